"""The finding for something that a program lacks.

The log's own names stand only in prose. A command holds only names from the matrices.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from gpufix.catalog import import_names
from gpufix.catalog.name_history import History
from gpufix.logs.lack_blame import Blame, distribution_behind
from gpufix.logs.windows import shortened
from gpufix.logs.wording import by_hand
from gpufix.model import Finding
from gpufix.model.signature import Signatures
from gpufix.versions import ver

_SETUP = 'in the project\'s folder, `gpufix setup --run "YOUR COMMAND"`'
_FIND_OUT = f"{_SETUP} finds the releases that go together"


@dataclass(frozen=True)
class Setting:
    """What the advice must suit."""

    signatures: Signatures
    #: The minor release that the log shows, or ''.
    python: str = ""
    #: Which of `resolve` and `build` would refuse the provider on the log's system.
    refused: Collection[str] = ()


def finding_of(blamed: Blame, setting: Setting) -> Finding:
    """Name the caller, the provider and the cure."""
    signatures = setting.signatures
    evidence = (f"| {shortened(blamed.lack.line)}",)
    provider = _name(blamed.provider, signatures)
    caller = _name(blamed.caller or "", signatures) or "the program"
    if blamed.fault == "absent":
        id = "package-missing"
        summary, fix = _absent(blamed, caller, setting)
    elif blamed.fault == "damaged":
        id = "package-broken"
        summary = f"{provider} lacks {blamed.lack.dotted}, which is a part of itself"
        fix = ["uninstall it, delete what is left of its folder, and install it again"]
    elif blamed.fault == "python":
        id = "api-mismatch"
        summary, fix = _other_python(blamed, caller)
    elif provider == "torch" and _goes_with_torch(caller, signatures):
        id = "extension-mismatch"
        summary = f"{caller} was made for another torch: it needs {blamed.lack.dotted}"
        fix = ["`gpufix fix` matches it to the installed torch"]
    else:
        id = "api-mismatch"
        summary, fix = _other_release(blamed, provider, caller, setting)
    if not blamed.is_sure:
        summary = f"unless the mistake is in your own code, {summary}"
    return Finding(id, "fail" if blamed.is_sure else "warn", summary, evidence, tuple(fix))


def _name(module: str, signatures: Signatures) -> str:
    return distribution_behind(module, signatures) or module.partition(".")[0]


def _goes_with_torch(name: str, signatures: Signatures) -> bool:
    """Whether each release of a package is made for one release of torch."""
    return name in signatures.words["companion"]


def _install(distribution: str, specifier: str, setting: Setting) -> str:
    """The command for a requirement. Double quotes serve every shell."""
    word = f'"{distribution}{specifier}"' if specifier else distribution
    package = setting.signatures.packages.get(distribution)
    if package is None or not (package.wheels or package.framework or package.source):
        return f"run `python -m pip install {word}`"
    if (package.wheels or package.framework) and "resolve" not in setting.refused:
        return f"`gpufix resolve {word}` prints the commands"
    if package.source and "build" not in setting.refused:
        return f"`gpufix build {word}` compiles it"
    return "; ".join(by_hand(distribution)[:2])


def _absent(blamed: Blame, caller: str, setting: Setting) -> tuple[str, list[str]]:
    module = blamed.provider
    distribution = distribution_behind(module, setting.signatures)
    summary = f"{caller} imports {module}, which is not installed"
    if distribution and distribution != module.replace("_", "-"):
        summary += f"; it comes with {distribution}"
    fix = []
    if distribution:
        specifier = blamed.history.specifier if blamed.history else ""
        fix.append(_install(distribution, specifier, setting))
    else:
        fix.append("the project's README says where it comes from; PyPI's may be a stranger's")
    fix.append("if it was installed, another Python ran the program: activate its environment")
    fix.append(f"{_SETUP} installs all that it imports")
    return summary, fix


def _other_python(blamed: Blame, caller: str) -> tuple[str, list[str]]:
    lack = blamed.lack
    removed = import_names.removed_in(lack.module) if lack.kind == "module" else None
    if removed is None:
        summary = f"{caller} needs {lack.dotted}, which this Python does not have"
        return summary, [
            "use the Python that the project names",
            *_upgrade(blamed, caller),
            f"{_SETUP} chooses one",
        ]
    last = f"3.{ver(removed).minor - 1}"
    summary = f"{caller} imports {lack.module}, which Python {removed} removed"
    return summary, [
        f"use Python {last}: in the project's folder, `gpufix setup --python {last}`",
        *_upgrade(blamed, caller),
    ]


def _upgrade(blamed: Blame, caller: str) -> list[str]:
    return [f"a newer {caller} may do without it"] if blamed.caller else []


def _other_release(
    blamed: Blame, provider: str, caller: str, setting: Setting
) -> tuple[str, list[str]]:
    lack, history = blamed.lack, blamed.history
    needed = lack.dotted
    if lack.kind == "argument":
        needed = f"the argument {lack.name}" + (f" of {lack.owner}()" if lack.owner else "")
    if history is None:
        provider = provider or "a package that it calls"
        summary = f"{caller} was written for another release of {provider}: it needs {needed}"
        return summary, [_FIND_OUT, "by hand, install the release that the project names"]
    summary = f"{caller} needs {needed}, which is in {history.requirement}"
    upgrade = _upgrade(blamed, caller) if history.is_gone else []
    return summary, [*_limit(history, setting), *upgrade]


def _limit(history: History, setting: Setting) -> list[str]:
    """How to get a release that has the name, on the log's Python if that has one."""
    newest, python = history.newest_python, setting.python
    install = _install(history.distribution, history.specifier, setting)
    if newest is None or (python and ver(python) <= ver(newest)):
        return [install, _FIND_OUT]
    older = f'`gpufix setup --python {newest} --override "{history.requirement}"`'
    if python:
        return [
            f"{history.requirement} has no wheel for Python {python}",
            f"in the project's folder, {older} makes an environment with Python {newest}",
        ]
    return [f"on Python {newest} or older, {install}", f"on a newer one, run {older}"]
