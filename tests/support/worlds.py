"""Seeded problems that are small enough for brute force: a few releases of each package."""

import random
from typing import NamedTuple

from gpufix.catalog import Catalog, bundled
from gpufix.inputs.lines import Line
from gpufix.inputs.requirements import build_request
from gpufix.model import Environment, Installed
from gpufix.model.build import Requirements
from gpufix.solver import Problem, compat
from gpufix.versions import has_ceiling, matches, minor_of, parsed_requirement, ver
from support.grid import MACHINES

WHOLE = bundled()
PACKAGES = WHOLE.packages
#: Every catalogued package. The seeds take them in turn.
NAMES = list(PACKAGES.known)
APPS = ["app-a", "app-b", "app-c"]
NUMPY = ["1.26.4", "2.3.5", "2.4.6"]
#: An integrated GPU falls back to the CPU, which test_choosing_makers.py covers.
_MACHINES = [name for name in MACHINES if name != "780M"]
_MACHINES += ["A100 580", "A100 570", "2xA100 535"] * 3


class SmallCatalog(Catalog):
    """The matrices, with only some releases of each package, and short lists of requirements."""

    def __init__(self, kept):
        super().__init__(WHOLE.folder)
        vars(self).update(vars(WHOLE))  # What has been read already is not read again.
        self.kept = kept

    def builds(self, name, platform, accelerator=None):
        if name not in self.kept:
            return ()
        rows = WHOLE.builds(name, platform, accelerator)
        return tuple(build for build in rows if build.release in self.kept[name])

    def releases(self, name):
        return set(self.kept.get(name, ())) & WHOLE.releases(name)

    def requirements(self, build):
        is_from_a_vendor = build.origin != "pypi" and not build.is_conda
        return Requirements(declared_by(build), "seen") if is_from_a_vendor else None


class Record(NamedTuple):
    requirements: list
    is_self_built: bool = False
    links_torch: bool = False


class World(NamedTuple):
    title: str
    problem: Problem
    #: The user's index: name -> version -> the requirements' lines.
    index: dict


def declared_by(build):
    """What a build's metadata says. As in life, an extension's says nothing of its torch."""
    package = PACKAGES.get(build.name)
    if build.name == "torch" and build.cuda_major and build.platform.startswith("linux"):
        return (f"nvidia-cudnn-cu{build.cuda_major}",) if build.cuda_major > 10 else ()
    if package.host and not package.is_compiled:
        return (package.host + (build.torch or ""),)
    return ()


def world_of(seed):
    pick = random.Random(seed)
    target, python = pick.choice(_MACHINES), pick.choice(["3.10", "3.11", "3.11", "3.12", "3.13"])
    names = _names(pick, NAMES[seed % len(NAMES)])
    if names[0] == "triton-windows":
        target = pick.choice([target, "Windows", "Windows"])
    if names[0] == "mmcv-full":  # Its wheels end with that Python, and with torch 1.13.
        python = "3.10"
    machine = MACHINES[target](python)
    catalog = SmallCatalog(_releases(pick, names, machine.platform))
    has_torch = not any(PACKAGES.get(name).framework == "paddle" for name in names)
    apps = _apps(pick, catalog, has_torch)
    lines = [name + _limit(pick, catalog.releases(name), 0.2) for name in names]
    for name in pick.sample(APPS, pick.randrange(3)):
        lines.append(name + _limit(pick, apps[name], 0.1))
    if pick.random() < 0.15:
        lines.append("numpy" + _limit(pick, NUMPY, 1))
    environment = Environment()
    if "torch" in names and pick.random() < 0.5:
        environment = _environment(pick, catalog, machine)
    present = ", ".join(each.label for each in environment.packages.values())
    title = f"seed {seed}: {' '.join(lines)} | {target} | {python} | {present or 'fresh'}"
    return make_world(title, lines, machine, catalog, apps, environment)


def make_world(title, lines, machine, catalog, apps, environment):
    index = {**_libraries(catalog, machine), **_on_pypi(catalog, machine), **apps}
    request = build_request(map(Line, lines), (), machine, PACKAGES)
    return World(title, Problem(request, machine, environment, catalog), index)


def _names(pick, first):
    """Catalogued packages, with no twins among them and one framework at most."""
    names = [first]
    for name in [*["torch"] * pick.randrange(2), *pick.sample(NAMES, pick.choice([0, 1, 1, 2]))]:
        frameworks = {PACKAGES.get(each).framework for each in (*names, name)}
        is_apart = {"torch", "paddle"} <= frameworks or ("paddle" in frameworks and name == "mmdet")
        twins = {name, *PACKAGES.twins(name), *["mmdet"] * ("mmcv" in name)}
        if not is_apart and twins.isdisjoint(names) and name != "mmdet":
            names.append(name)
    return names[:1] if first == "mmdet" else names


def _releases(pick, names, platform):
    """Four releases of torch, and of the others a few that go with those and one that may not."""
    era = ">=1.11,<2.1" if names[0] == "mmcv-full" else ">=2"
    of_era = sorted((r for r in WHOLE.releases("torch") if matches(era, r)), key=ver)
    kept = {"torch": set(pick.sample(of_era, 4))}
    for name in _reachable(names):
        every = sorted(WHOLE.releases(name), key=ver)
        if name == "torch" or not every:
            continue
        kept[name] = {pick.choice(every)}
        for torch in sorted(kept["torch"]):
            rows = WHOLE.builds(name, platform)
            near = {b.release for b in rows if b.torch and matches(b.torch, torch)}
            kept[name].add(pick.choice(sorted(near, key=ver)[-2:] or every[-12:]))
    return kept


def _reachable(names):
    found = [*names, "torchvision", "torch-scatter"]
    for name in found:
        package = PACKAGES.get(name)
        needed = [rule.needed.name for rule in WHOLE.rules_for(name, "need")]
        more = (*package.means, *PACKAGES.roots(package.framework), *needed)
        found += [each for each in more if each in PACKAGES.known and each not in found]
    return list(dict.fromkeys(found))


def _limit(pick, releases, chance):
    if not releases or pick.random() >= chance:
        return ""
    return pick.choice(["==", "<=", ">="]) + pick.choice(sorted(releases, key=ver))


def _apps(pick, catalog, has_torch):
    """Ordinary packages, which pin torch, numpy and each other."""
    versions, apps = ["1.0", "2.0", "3.0"], {}
    for number, name in enumerate(APPS):
        usual = {"numpy": NUMPY, **dict.fromkeys(APPS[number + 1 :], versions)}
        if has_torch:
            companion = pick.choice(["torchvision", "torch-scatter"])
            usual = {"torch": catalog.releases("torch"), **usual, companion: ()}
        apps[name] = {}
        for version in versions:
            needed = [each for each in usual if pick.random() < (0.8 if each == "torch" else 0.3)]
            apps[name][version] = [each + _limit(pick, usual[each], 0.6) for each in needed]
        _raise_limits_in_turn(apps[name], usual.get("torch", ()))
    return apps


def _raise_limits_in_turn(releases, torches):
    """The solver assumes that an upper limit on torch never falls from one release to the next."""
    capped = [lines for lines in releases.values() if lines and _highest(lines[0], torches)]
    ordered = sorted((lines[0] for lines in capped), key=lambda line: _highest(line, torches))
    for lines, line in zip(capped, ordered):
        lines[0] = line


def _highest(line, torches):
    requirement = parsed_requirement(line)
    specifier = str(requirement.specifier)
    if requirement.name != "torch" or not has_ceiling(specifier):
        return None
    return max((ver(each) for each in torches if matches(specifier, each)), default=ver("0.1"))


def _on_pypi(catalog, machine):
    """The catalogued releases that PyPI has a file of for this machine."""
    index = {}
    for name, package in PACKAGES.known.items():
        if package.is_compiled and WHOLE.recipes.find(name):  # It has only the source of these.
            index[name] = {release: [] for release in catalog.releases(name)}
        elif not WHOLE.releases(name) and not package.source_only:
            twins = (release for twin in PACKAGES.twins(name) for release in WHOLE.releases(twin))
            index[name] = {max(twins, key=ver, default="1.0"): []}
        for build in catalog.builds(name, machine.platform):
            against = compat.judge_file(build, machine, catalog)
            if build.origin == "pypi" and not any(each.blocks for each in against):
                lines = index.setdefault(name, {}).setdefault(build.release, [*declared_by(build)])
                cudnn = f"nvidia-cudnn-cu{build.cuda_major}"
                lines += [f'{cudnn}; extra == "{extra}"' for extra in build.extras]
    return index


def _libraries(catalog, machine):
    """The packages that require nothing."""
    versions = {"numpy": {*NUMPY}, "scipy": {"1.0"}, "setuptools": {"80.0"}}
    versions.update({f"nvidia-cudnn-cu{major}": {"9.10", "9.20"} for major in (11, 12, 13)})
    for name in catalog.kept:
        for build in catalog.builds(name, machine.platform):
            for wheel in catalog.library_wheels(build):
                needed = parsed_requirement(wheel.requirement)
                floor = min((clause.version for clause in needed.specifier), key=ver)
                versions.setdefault(needed.name, set()).add(f"{floor}.1")
    return {name: {version: [] for version in sorted(own)} for name, own in versions.items()}


def _environment(pick, catalog, machine):
    """Some torch, which need not suit the machine, and some of the companions that go with it."""

    def wheels(name):
        rows = catalog.builds(name, machine.platform, "cuda")
        usable = (b for b in rows if b.has_python(machine.python) and b.known != "guessed")
        return [b for b in usable if b.origin in ("pypi", "pytorch", "pyg")]

    # With no GPU in sight a GPU build stays, which test_installed.py covers.
    hosts = [build for build in wheels("torch") if machine.has_gpu or not build.is_gpu]
    if not hosts:
        return Environment()
    builds = [torch := pick.choice(hosts)]
    for name in pick.sample(["torchvision", "torch-scatter"], pick.randrange(3)):
        same = (b for b in wheels(name) if b.variant == torch.variant)
        beside = (b for b in same if compat.is_published_for(b, torch, catalog))
        builds += [b for b in beside if matches(b.torch, torch.release)][:1]
    packages = {"numpy": Installed("numpy", pick.choice(NUMPY))}
    records = {}
    for build in builds:
        host = minor_of(torch.release) if "+pt" in build.version else None
        packages[build.name] = Installed(build.name, build.version, build.variant, host)
        records[build.name] = Record([*map(parsed_requirement, declared_by(build))])
    return Environment("python", "/env", packages=packages, records=records)
