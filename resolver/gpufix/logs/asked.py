"""What a message asks its reader to install. Each library words that in its own way.

So this starts from the names of packages in a message, and judges each by the words around it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gpufix.catalog import import_names
from gpufix.catalog.name_history import History, history_within
from gpufix.logs.lack_blame import distribution_behind, is_known
from gpufix.logs.scanning import Hit
from gpufix.model.signature import Signatures

_State = Literal["absent", "outdated", "rejected", "requested"]


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII | re.IGNORECASE)


_QUOTES = re.compile("[`'\"]")
_COMMON_NAMES = {
    "mmdetection": "mmdet",
    "pytorch": "torch",
    "opencv": "opencv-python",
    "pyg": "torch-geometric",
}
#: A word that is no part of a path, an address, an option or a dotted name.
_WORD = _words(r"(?<![\w./\\-])[a-z][\w-]{0,40}\w(?![\w/\\+(-]|\.[a-z]|:/)")
_KIND = r"(?: (?:python )?(?:package|library|module|devkit|distribution))"
_RELEASE = r"\d{1,4}(?:\.\d{1,4}){0,3}(?:rc\d{1,2})?"
_CLAUSE = rf"(?:[<>]=?|[=!~]=) ?v?{_RELEASE}(?:\.\*)?"
_LINK = (
    r"(?:[ ,]+(?:package|library|versions?|must|should|needs|has|is|to|be|of|that|with|a))*[ (]*"
)
_LATER = "(?:higher|later|newer|above|greater)"
#: How a limit follows a name.
_LIMITS = (
    _words(rf"{_LINK}(?P<clauses>{_CLAUSE}(?:, ?{_CLAUSE}){{0,8}})"),
    _words(rf"{_LINK}(?:at least|(?:greater|higher|newer) than) (?:version )?v?({_RELEASE})"),
    _words(rf"{_LINK}v?({_RELEASE})(?:\+(?!\w)|(?: version)? (?:or|and) {_LATER})"),
)
_DEMAND = _words(
    r"requir|need|must|should|only|upgrad|updat|downgrad|install|use |expect|assert|distribution"
)
#: A limit after these words is that of the releases that do not work.
_REFUSAL = _words(
    r"(?:\bnot|n't|\bno) (?!installed|found|sat|met\b)|incompatible|deprecated|removed|\bbug"
)
_PIP = r"\bpip3? install (?:-[Uq] |--(?:upgrade|user|pre|no-[\w-]+|force-reinstall) )*"
#: The words that lead to a name, or follow it, in a request for a newer release, or for any.
_BEFORE_OLD = _words(
    r"(?:\b(?:upgrad|updat)(?:e|ing) (?:your |the )?|install (?:-U|--upgrade) "
    r"|(?:newer|latest|recent|higher|later|old|older|outdated) (?:version|release) of )$"
)
_AFTER_OLD = _words(rf"{_KIND}?(?: version| installation)?(?: is)? (?:too old|out ?(?:of )?dated?)")
_BEFORE_ABSENT = _words(
    r"(?:(?<!nt )(?<!not )(?<!ed to )(?<!able to )\binstall (?:the )?|requires installing "
    r"|(?:not|n't|nt|unable to|failed to) (?:find|import|load) (?:the )?"
    r"|\brequires: |(?:请先?|需要|未|没有)安装 ?|缺少 ?"
    r"|missing (?:\w+ )?(?:dependency|dependencies|packages?|modules?):? "
    r"|metadata was found for |PackageNotFoundError: "
    r"|ImportError: .*\b(?:requires|needs) (?:the )?)$"
)
_AFTER_ABSENT = _words(
    rf"\)?{_KIND}?(?: is| was)?(?: \w+ly)? (?:required(?! to be)|missing|unavailable"
    r"|failed to (?:load|import)"
    r"|(?:not|isnt)(?: \w+ly)? (?:installed|available|importable|detected|found(?! in))"
    r"|(?:could not|cannot) be (?:imported|found|loaded)|(?:must|needs to) be available)"
    rf"|{_KIND}?(?: (?:must|needs to|has to|should|to) be| is)? installed(?! but| in| and)"
    r"| ?[库包]?(?:未|没有)安装"
)
#: After a name, these make it the kind of a file, as in 'could not load torch weights'.
_A_THING = _words(
    r" (?:\w+ )?(?:model|checkpoint|weight|file|config|data|tokenizer|pipeline|graph|engine|image"
    r"|session|state|format|run|cache)"
)
#: What stands before a name that is the subject of its sentence.
_OPENING = _words(
    r"(?:^|[.,:;!\]-] | \(|\b(?:the|but|and|that|package|module|requires|needs|sure) )$"
)
_IS_ABSENT = _words(r"not (?:installed|available|found)|no module named")
#: What shows that the package is there, in another release.
_IS_THERE = _words(
    r"you have|(?<!not )found|but got|or (?:higher|later|newer)|compatible"
    r"|upgrad|updat|downgrad|version|is installed"
)
#: A name in one of the wordings below, which a word such as 'this' is not.
_NAME = (
    r"(?!(?:the|this|that|an?|any|no|one|(?:an)?other|same|new|right|correct|which"
    r"|required|following|missing|python|\w+al|shared) )"
    r"([a-z][\w-]{1,40}\w)"
)
#: Wordings in which a word can be nothing but a package's name.
_ONLY_A_NAME = (
    _words(rf"{_PIP}([a-z][\w-]{{1,40}}\w)(?![\w+:/-])"),
    _words(r"(?:must|need to) install ([a-z]\w{1,40})(?: first|\.?$)"),
    _words(rf"\bupgrade (?:the |your )?([a-z][\w-]{{1,40}}\w){_KIND}"),
    _words(rf"\b{_NAME}{_KIND} (?:is |was )?not installed"),
    _words(
        rf"\b(?:requires|needs|install|import) (?:the )?{_NAME} (?:python )?(?:package|library)\b"
    ),
    _words(rf"\b{_NAME} (?:package|library) (?:is |was )?(?:required|missing|not found|not avail)"),
    _words(rf"(?:metadata was found for|PackageNotFoundError:|DistributionNotFound: The) {_NAME}"),
)


@dataclass(frozen=True)
class Request:
    """A package that a message asks for."""

    module: str
    #: What is wrong with it. Programs also say 'not installed' of a package whose import fails.
    state: _State
    #: The releases that would do. None for a name that the matrices do not know.
    history: History | None = None


@dataclass(frozen=True)
class _Mention:
    """The name of a known distribution in a message, with the text on each side."""

    distribution: str
    before: str
    after: str
    #: False for a module that is not taken from an index under that name.
    is_indexed: bool = True

    def request(self, state: _State, limit: str = "") -> Request:
        if not self.is_indexed:
            return Request(self.distribution, "requested" if state == "absent" else state)
        modules = import_names.modules_of(self.distribution)
        module = modules[0] if modules else self.distribution.replace("-", "_")
        return Request(module, state, history_within(self.distribution, limit))


def limit_of(hits: Sequence[Hit], signatures: Signatures) -> History | None:
    """The releases that a cause's signature names, or that its error asks for."""
    signature = hits[0].signature
    if signature.limit:
        name = re.split("[<>]", signature.limit)[0]
        return history_within(name, signature.limit.removeprefix(name))
    return limit_asked(hits, signatures) if signature.cure == "asked" else None


def limit_asked(hits: Sequence[Hit], signatures: Signatures) -> History | None:
    """The releases that a cause's error asks for in its own words."""
    asked = request_in(" ".join(hits[0].lines), signatures)
    return asked.history if asked and asked.history and asked.history.specifier else None


def request_in(message: str, signatures: Signatures) -> Request | None:
    """What a message asks for most exactly: some releases, else the first package to get."""
    text = " ".join(_QUOTES.sub("", message).split()).replace(".__version__", " version")
    mentions = list(_mentions(text, signatures))
    is_absent = bool(_IS_ABSENT.search(text))
    for mention in mentions:
        if limit := _limit_after(mention):
            is_there = "==" in limit or _IS_THERE.search(text)
            return mention.request("rejected" if is_there and not is_absent else "absent", limit)
    for mention in mentions:
        if _BEFORE_OLD.search(mention.before) or _AFTER_OLD.match(mention.after):
            return mention.request("requested" if is_absent else "outdated")
        is_subject = _OPENING.search(mention.before) and _AFTER_ABSENT.match(mention.after)
        is_object = _BEFORE_ABSENT.search(mention.before) and not _A_THING.match(mention.after)
        if is_subject or is_object:
            return mention.request("requested")
    found = next(filter(None, (wording.search(text) for wording in _ONLY_A_NAME)), None)
    return Request(found[1].replace("-", "_"), "requested") if found else None


def is_named_in(message: str, signatures: Signatures) -> bool:
    """Whether a message names a package that the matrices know."""
    return any(_mentions(_QUOTES.sub("", message), signatures))


def _mentions(text: str, signatures: Signatures) -> Iterator[_Mention]:
    for found in _WORD.finditer(text):
        before, after = text[: found.start()], text[found.end() :]
        if after.startswith("["):  # The extra is what it lacks, and no command may hold that.
            continue
        name = _distribution(found[0], signatures)
        module = _unindexed(found[0], signatures)
        if (name or module) and _is_a_name(found[0], before, after, signatures):
            yield _Mention(name or module, before, after, is_indexed=bool(name))


def _unindexed(word: str, signatures: Signatures) -> str:
    """The known module that a word names, however it is installed; or ''."""
    spellings = (word, word.lower().replace("-", "_"))
    return next((each for each in spellings if is_known(each, signatures)), "")


def _is_a_name(word: str, before: str, after: str, signatures: Signatures) -> bool:
    """False where a word that is also a package's name is not shown to be meant as that."""
    if word.lower() in signatures.words["also_a_program"]:
        return bool(re.search(f"{_PIP}$", before))
    if word.lower() in signatures.words["also_a_word"]:
        is_installed = re.search(f"(?:{_PIP}|(?:[Ii]nstall|[Uu]pgrade) (?:your |the )?)$", before)
        return bool(is_installed or re.match(f"{_KIND}| ?{_CLAUSE}", after))
    return True


def _distribution(word: str, signatures: Signatures) -> str | None:
    """The distribution that people mean by a word: its own name, its module's, or a common one."""
    name = word.lower().replace("_", "-")
    name = import_names.meant_by(name) or _COMMON_NAMES.get(name, name)
    if import_names.modules_of(name):
        return name
    return import_names.distribution_of(word) or distribution_behind(word.lower(), signatures)


def _limit_after(mention: _Mention) -> str:
    """The limit that follows a name, if its sentence demands those releases; else ''."""
    found = next(filter(None, (wording.match(mention.after) for wording in _LIMITS)), None)
    if found is None:
        return ""
    opening = re.split(r"[.,;:!] | but ", mention.before)[-1] + found[0]
    closing = re.split(r"[.,;:!] | but ", mention.after[found.end() :])[0][:20]
    if closing.startswith(" requires"):  # Those releases are the ones that ask.
        return ""
    if _REFUSAL.search(f"{opening}{closing}") or not _DEMAND.search(f"{opening}{closing}"):
        return ""
    clauses = found.groupdict().get("clauses")
    return re.sub("[ v]", "", clauses) if clauses else f">={found[1]}"
