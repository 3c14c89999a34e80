"""Which installed distribution has a module, and which modules a distribution is for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from gpufix.catalog.import_names import modules_of
from gpufix.environment import InstalledDistribution
from gpufix.environment.gpu_files import EXTENSION_MODULE, is_test_file
from gpufix.files import read_file

#: Folders that a careless find_packages() takes along.
_STRAYS = {"benchmarks", "docs", "examples", "scripts", "tools", "utils", "src", "setup"}
_MAX_SOURCES = 4000


def owner_of(
    module: str, distributions: Iterable[InstalledDistribution]
) -> InstalledDistribution | None:
    """The distribution with a module, or with the nearest package above it."""
    distributions, parts = list(distributions), module.split(".")
    for length in range(len(parts), 0, -1):
        path = "/".join(parts[:length])
        for each in distributions:
            if f"{path}/__init__.py" in each.files or f"{path}.py" in each.files:
                return each
    return next((each for each in distributions if _is_only_named(parts[0], each)), None)


def _is_only_named(top_level: str, distribution: InstalledDistribution) -> bool:
    """Whether it has a compiled module, or one in no RECORD. A namespace is nobody's."""
    if top_level not in distribution.top_level:
        return False
    return not any(path.startswith(f"{top_level}/") for path in distribution.files)


def main_module(distribution: InstalledDistribution) -> str | None:
    """What a program imports to use it. None where that would be a guess."""
    modules = set(_outermost_modules(distribution))
    plain = distribution.name.replace("-", "")
    for module in sorted(modules, key=lambda each: (each.startswith("_"), each)):
        if re.sub(r"[._]", "", module).lower() == plain:
            return module
    for module in modules_of(distribution.name):
        if module in modules:
            return module
    # A loose file under another name may be a script, which does its work as it is imported.
    packages = [each for each in modules if _init_of(each) in distribution.files]
    public = [each for each in packages if each not in _STRAYS and not each.startswith("_")]
    named = [each for each in public if each.lower() in distribution.name.split("-")]
    return next((found[0] for found in (public, named) if len(found) == 1), None)


def _init_of(module: str) -> str:
    return f"{module.replace('.', '/')}/__init__.py"


def _outermost_modules(distribution: InstalledDistribution) -> Iterator[str]:
    """Its loose modules, and the packages that are inside no other."""
    for path in distribution.files:
        folder, _, file = path.rpartition("/")
        if not folder and (file.endswith(".py") or EXTENSION_MODULE.search(file)):
            module = file.partition(".")[0]
        elif file == "__init__.py" and not _is_in_a_package(folder, distribution):
            module = folder.replace("/", ".")
        else:
            continue
        if _is_module_name(module) and not is_test_file(path):
            yield module


def _is_in_a_package(path: str, distribution: InstalledDistribution) -> bool:
    while path := path.rpartition("/")[0]:
        if f"{path}/__init__.py" in distribution.files:
            return True
    return False


def _is_module_name(module: str) -> bool:
    return all(part.isidentifier() for part in module.split("."))


def extension_holders(distribution: InstalledDistribution, module: str) -> list[str]:
    """The public subpackages of `module` that have an extension module in their own folder."""
    paths = (path for path in distribution.files if EXTENSION_MODULE.search(path))
    holders = {path.rpartition("/")[0].replace("/", ".") for path in paths}
    return sorted(
        holder
        for holder in holders
        if holder.startswith(f"{module}.")
        and _is_module_name(holder)
        and "._" not in holder
        and _init_of(holder) in distribution.files
        and not is_test_file(_init_of(holder))
    )


def definers_of(name: str, distribution: InstalledDistribution) -> list[str]:
    """The modules of a distribution that define a class or a function of this name."""
    return list(_modules_with(name, rf"^(?:class|def) {re.escape(name)}[(:\[]", distribution))


def is_imported_by(module: str, distribution: InstalledDistribution) -> bool:
    """Whether some module of a distribution imports this one at its top, and so always."""
    return any(_modules_with(module, rf"^(?:import|from) {re.escape(module)}\b", distribution))


def _modules_with(word: str, pattern: str, distribution: InstalledDistribution) -> Iterator[str]:
    """The modules with a line that matches. Searching for the word first costs less."""
    sources = [path for path in distribution.files if path.endswith(".py")][:_MAX_SOURCES]
    for path in sources:
        text = read_file(distribution.site / path)
        if word in text and re.search(pattern, text, re.MULTILINE):
            yield path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
