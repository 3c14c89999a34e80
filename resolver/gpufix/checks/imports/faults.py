"""A failed import or program -> what is lacking, who asked for it, and who should have had it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from gpufix.catalog import Catalog, import_names
from gpufix.checks import failures
from gpufix.checks.child import Stage
from gpufix.checks.imports.owners import definers_of, owner_of
from gpufix.environment import InstalledDistribution
from gpufix.logs.asked import limit_asked, limit_of
from gpufix.logs.ranking import cause_in, rank
from gpufix.logs.scanning import scan
from gpufix.logs.tracebacks import Frame, Lack, frames_in, lacks_in
from gpufix.logtext import text_chunks
from gpufix.model import Finding
from gpufix.model.imports import Target
from gpufix.versions import matches, ver

#: The first four are things that an installed provider lacks. A 'package' is not installed at all;
#: 'python' is a part of the standard library; and 'built-for' is code that was compiled or
#: generated for another release of the provider.
Kind = Literal[
    "module",
    "name",
    "attribute",
    "argument",
    "package",
    "python",
    "built-for",
    "library",
    "gpu",
    "crash",
    "hang",
    "error",
]

_LIBRARY = re.compile(
    r"([\w+.-]+\.so[.\d]*): cannot open shared object|Library not loaded: \S*?([\w+.-]+\.dylib)"
    # With a path in place of a bare name, Windows may mean one of that file's own DLLs.
    r"|Could not find module '([\w+.-]+)'"
)
_OLD_GENERATED = re.compile(r"Descriptors can ?not (not )?be created directly")
_NEW_GENERATED = re.compile(r"Gencode/Runtime version.*gencode (\d+\.\d+\.\d+) runtime")
#: An import that is the last line of source in its traceback.
_LAST_IMPORT = re.compile(r"^ +(?:from|import) +(\w[\w.]*).*\n(?: +[~^]+\n)?\w", re.A | re.M)
#: A library that was not found is often left as None, and fails only where it is first used.
_OF_CODE = re.compile(r"(Type|Attribute|Name|Syntax)Error: (?!.*NoneType)")
#: The causes that `explain` knows, and that other releases may not have.
_OF_RELEASES = (
    "api-mismatch",
    "dependency-conflict",
    "extension-mismatch",
    "known-issue",
    "package-clash",
)
#: What `explain` calls a package that an error's own words ask for.
_ASKED_FOR = ("absent", "outdated", "rejected", "requested")
_TRACEBACK = "Traceback (most recent call last)"
_CHAINED = re.compile(r"(another exception occurred|cause of the following exception):\s*$")
#: The parts of the standard library that a Python has only if it was built with a system library.
_OPTIONAL = ("_bz2", "_ctypes", "_curses", "_lzma", "_sqlite3", "_ssl", "_tkinter")


class Release(NamedTuple):
    """One release of a distribution."""

    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class Fault:
    """Why something does not import, or does not start."""

    kind: Kind
    #: What happened, and then a few lines of what was printed.
    evidence: tuple[str, ...] = ()
    #: What is lacking: 'huggingface_hub.cached_download' or 'libGL.so.1'. For an argument, this
    #: is the function, and `keyword` is the argument.
    wanted: str = ""
    keyword: str | None = None
    #: The package whose code asked for it, and the module that did. None is the user's own code.
    caller: Release | None = None
    caller_module: str = ""
    #: The installed package that should have had it.
    provider: Release | None = None
    #: The requirement that is known to cure it: a package to add, or a limit on the provider.
    requirement: str | None = None
    #: What the signatures of `explain` make of it.
    cause: Finding | None = None
    #: The packages in its traceback, from the one that was imported inwards, and the provider.
    involved: tuple[Release, ...] = ()
    #: The first line of the exception, such as "TypeError: 'type' object is not subscriptable".
    error: str = ""
    #: The first use that failed, if the import itself did not.
    first_use: str | None = None

    @property
    def is_unexplained(self) -> bool:
        """Whether it is an error for which neither a cure nor a cause outside the code is known."""
        has_cause = self.cause is not None and self.cause.id not in _OF_RELEASES
        return self.kind == "error" and not self.requirement and not has_cause

    @property
    def is_in_the_code(self) -> bool:
        """Whether it is an error that no lack of a display, a login or a file would raise."""
        return self.is_unexplained and bool(_OF_CODE.match(self.error))

    @property
    def may_be_of_releases(self) -> bool:
        """Whether other releases of what is installed could cure it."""
        if self.kind == "package":
            return False
        return bool(
            self.provider or self.requirement or self.is_unexplained or self.kind == "crash"
        )

    @property
    def identity(self) -> object:
        """What two failures with one cause have in common."""
        if self.wanted:
            return self.wanted, self.keyword, self.caller
        return self.kind, self.caller or self.evidence


@dataclass(frozen=True)
class Blamer:
    """Reads failures against what is installed."""

    distributions: Mapping[str, InstalledDistribution]
    catalog: Catalog
    #: The distributions that the user's own code imports.
    used: tuple[str, ...] = ()

    def of_import(self, target: Target, stage: Stage) -> Fault:
        """The fault behind a target that failed."""
        what, *printed = failures.evidence_of(stage)
        doing = f"`{target.code}`"
        if target.first_use:
            doing = f"with {target.module}, {target.first_use}"
        evidence = (what.replace(f"`import {stage.module}`", doing, 1), *printed)
        if stage.facts is not None:
            fault = self.of_output(stage.fact("trace"))
        elif failures.NEEDS_GPU.search("\n".join(stage.stderr[-20:])):
            fault = Fault("gpu")
        else:
            fault = Fault("hang" if stage.hung else "crash")
        # Cython's frames name no installed file, so the module that was imported is blamed.
        if fault.caller is None and (not fault.wanted or fault.kind == "built-for"):
            fault = replace(fault, caller=self._release_of(target.module))
        frames = frames_in(_last_chain(stage.fact("trace") or ""))
        modules = dict.fromkeys([target.module, *(each.module or "" for each in frames)])
        releases = (*map(self._release_of, modules), fault.caller, fault.provider)
        involved = tuple(dict.fromkeys(each for each in releases if each and each.name != "gpufix"))
        error = (stage.fact("error") or "").partition("\n")[0]
        return replace(
            fault, evidence=evidence, involved=involved, error=error, first_use=target.first_use
        )

    def of_output(self, output: str) -> Fault:
        """The fault behind the last error that a program printed. It has no evidence."""
        text = _last_chain(output)
        caller, module = self._failing(frames_in(text))
        fault = Fault("error", caller=caller, caller_module=module)
        said = "\n".join(line for line in text.splitlines() if not line.startswith("  "))
        if failures.NEEDS_GPU.search(said):
            return replace(fault, kind="gpu", cause=cause_in(text, self.catalog))
        fault = replace(fault, cause=cause_in(text, self.catalog))
        if built_for := self._built_for(said, fault, text):
            return built_for
        if library := _LIBRARY.search(said):
            return replace(fault, kind="library", wanted=library[1] or library[2] or library[3])
        lack = _root_lack(text)
        lacking = self._lacking(lack) if lack else None
        if lacking and (lacking.provider or lacking.requirement):
            return lacking
        error = self._error(fault, text)
        has_a_limit = error.kind == "error" and error.requirement
        return error if has_a_limit or lacking is None else lacking

    def _error(self, fault: Fault, text: str) -> Fault:
        """An error that lacks no name, with the limit or the package that it asks for."""
        signatures = self.catalog.signatures
        ranking = rank(scan(text_chunks(text), signatures), signatures)
        asked = ranking.lack if ranking.lack and ranking.lack.fault in _ASKED_FOR else None
        limit = asked.history if asked else None
        if fault.cause and ranking.causes:
            hits = ranking.causes[0].hits
            limit = limit_of(hits, signatures)
            # One package may say what it wants of another.
            if fault.cause.id == "dependency-conflict":
                limit = limit or limit_asked(hits, signatures)
        installed = self._standing_for(limit.distribution) if limit else None
        if limit and installed and not matches(limit.specifier, ver(installed.version).public):
            return replace(fault, requirement=installed.name + limit.specifier)
        known = import_names.providers_of(asked.provider) if asked and not fault.cause else ()
        if asked and known and not any(map(self._installed, known)):
            requirement = known[0] + (limit.specifier if limit else "")
            return replace(fault, kind="package", wanted=asked.provider, requirement=requirement)
        return fault

    def _release_of(self, module: str) -> Release | None:
        owner = owner_of(module, self.distributions.values()) if module else None
        return Release(owner.name, owner.version) if owner else None

    def _installed(self, name: str) -> Release | None:
        found = self.distributions.get(name)
        return Release(name, found.version) if found else None

    def _standing_for(self, name: str) -> Release | None:
        """A distribution, or the build of it that is installed under another name."""
        names = (name, *self.catalog.packages.twins(name))
        return next(filter(None, map(self._installed, names)), None)

    def _deepest(
        self, frames: Iterable[Frame], outside: Release | None = None
    ) -> tuple[Release | None, str]:
        """The package and module of the last frame that is not Python's own, or `outside`'s."""
        for frame in reversed([each for each in frames if not each.is_standard]):
            if frame.module is None or frame.package == "gpufix":
                break
            release = self._release_of(frame.module)
            if release is None or release != outside:
                return release, frame.module
        return None, ""

    def _failing(self, frames: list[Frame]) -> tuple[Release | None, str]:
        """As `_deepest`, but a framework that has loaded only reports what its caller got wrong."""
        release, module = self._deepest(frames)
        if release is None or not self.catalog.packages.get(release.name).computes_alone:
            return release, module
        is_loading = any(frame.module == module.partition(".")[0] for frame in frames)
        caller = self._deepest(frames, outside=release)
        return (release, module) if is_loading or caller[0] is None else caller

    def _built_for(self, said: str, fault: Fault, text: str) -> Fault | None:
        """Code that was compiled for another NumPy, or generated for another protobuf."""
        provider, requirement = self._installed("protobuf"), None
        if _OLD_GENERATED.search(said):
            requirement = "protobuf<3.21"
        elif generated := _NEW_GENERATED.search(said):
            requirement = f"protobuf>={generated[1]}"
        elif fault.cause and fault.cause.id == "numpy-abi":
            provider = self._installed("numpy")
            if provider:
                is_second = ver(provider.version).major >= 2
                requirement = "numpy<2" if is_second else f"numpy>{provider.version}"
        if provider is None or requirement is None:
            return None
        caller, module = self._deepest(frames_in(text), outside=provider)
        # A compiled module leaves no frame, so only the line that imports it tells whose it is.
        for imported in _LAST_IMPORT.findall(text)[-1:]:
            if (owner := self._release_of(imported)) not in (None, provider, caller):
                caller, module = owner, imported
        return Fault(
            "built-for",
            wanted=provider.name,
            caller=caller,
            caller_module=module,
            provider=provider,
            requirement=requirement,
            cause=fault.cause,
        )

    def _lacking(self, lack: Lack) -> Fault | None:
        """None where the error does not show that two packages disagree."""
        if lack.is_circular:
            return None
        if not lack.module:
            return self._lacking_member(lack)
        provider = self._release_of(lack.module)
        caller, module = self._deepest(lack.frames, outside=provider)
        fault = Fault(lack.kind, (), lack.dotted, None, caller, module, provider)
        if provider is None:
            return self._without_provider(lack, fault)
        # An attribute's error may well be raised by the provider's own `__getattr__`.
        is_internal = lack.kind != "attribute" and self._deepest(lack.frames)[0] == provider
        return None if is_internal else fault

    def _without_provider(self, lack: Lack, fault: Fault) -> Fault | None:
        if lack.kind != "module":
            is_standard = import_names.is_standard(lack.module) and not lack.top.startswith("_")
            return replace(fault, kind="python") if is_standard else None
        lack = replace(lack, module=_as_written(lack))
        fault = replace(fault, wanted=lack.module)
        known = import_names.providers_of(lack.module)
        if installed := next(filter(None, map(self._installed, known)), None):
            return replace(fault, provider=installed)  # As setuptools, with no pkg_resources.
        if requirement := self._declared_for(lack, fault.caller) or next(iter(known), None):
            return replace(fault, kind="package", requirement=requirement)
        is_standard = import_names.is_standard(lack.module) and not lack.top.startswith("_")
        if is_standard or lack.top in _OPTIONAL or import_names.removed_in(lack.module):
            return replace(fault, kind="python")
        return replace(fault, kind="package")

    def _declared_for(self, lack: Lack, caller: Release | None) -> str | None:
        """The caller's own requirement for a module, if that was not installed."""
        names = {canonicalize_name(lack.top), *import_names.providers_of(lack.module)}
        for requirement in self.distributions[caller.name].requirements if caller else ():
            name = canonicalize_name(requirement.name)
            if name in names and name not in self.distributions and not requirement.url:
                return name if requirement.marker else f"{name}{requirement.specifier}"
        return None

    def _lacking_member(self, lack: Lack) -> Fault | None:
        """An error that names only a class or a function, which must then be found."""
        caller, module = self._deepest(lack.frames)
        fault = Fault(lack.kind, caller=caller, caller_module=module)
        first = lack.owner.partition(".")[0]
        if provider := self._release_of(lack.owner) if "." in lack.owner else None:
            owner = lack.owner
        elif definer := self._definer(first, caller):
            provider, owner = self._release_of(definer), f"{definer}.{lack.owner}"
        else:
            return None
        if lack.kind == "argument":
            function = owner.removesuffix(".__init__")
            return replace(fault, wanted=function, keyword=lack.name, provider=provider)
        return replace(fault, wanted=f"{owner}.{lack.name}", provider=provider)

    def _definer(self, name: str, caller: Release | None) -> str | None:
        """The one module, among those of what the caller uses, that defines a name."""
        if not name or name.startswith("__") or name == "NoneType":
            return None
        used: Iterable[str] = self.used
        if caller:  # What it uses only in a function is often in an extra.
            used = {canonicalize_name(r.name) for r in self.distributions[caller.name].requirements}
        others = (each for each in used if caller is None or each != caller.name)
        installed = [self.distributions[each] for each in others if each in self.distributions]
        modules = [module for each in installed for module in definers_of(name, each)]
        return modules[0] if len(modules) == 1 else None


def _as_written(lack: Lack) -> str:
    """Python says that `google` is missing, where only `google.protobuf` tells whose it is."""
    source = lack.frames[-1].source if lack.frames else ""
    written = re.match(rf"(?:from|import) +({re.escape(lack.module)}\.\w+)", source, re.ASCII)
    if written and not import_names.providers_of(lack.module):
        return written[1] if import_names.providers_of(written[1]) else lack.module
    return lack.module


def _last_chain(output: str) -> str:
    """The last traceback, with those that led to it. Earlier ones were caught and only printed."""
    start = output.rfind(_TRACEBACK)
    while start > 0 and _CHAINED.search(output[max(start - 200, 0) : start]):
        start = output.rfind(_TRACEBACK, 0, start)
    return output[max(start, 0) :]


def _root_lack(text: str) -> Lack | None:
    """The last lack, where it first arose: a lazy module raises it again from its own frames."""
    lacks = lacks_in(text)
    if not lacks:
        return None
    last = lacks[-1]
    return next(each for each in lacks if (each.kind, each.dotted) == (last.kind, last.dotted))
