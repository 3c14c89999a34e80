"""Taking the inventory of an environment. Nothing is imported or run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from gpufix import accelerators
from gpufix.arguments import StrPath, several
from gpufix.binaries import Loader, WindowsLoader
from gpufix.catalog import current
from gpufix.checks import discovery
from gpufix.checks.inventory import Inventory
from gpufix.checks.reading import read_package
from gpufix.environment import InstalledDistribution, distributions, read_environment
from gpufix.environment.interpreter import existing_interpreter
from gpufix.environment.shadows import find_shadow
from gpufix.inputs.lines import Line
from gpufix.inputs.requirements import build_request
from gpufix.model import Interpreter, Machine


def inspect_environment(
    machine: Machine,
    python: StrPath | None,
    variants: Iterable[str] | str,
    variables: Mapping[str, str] | None = None,
) -> Inventory:
    """Read what is installed for `python`. `variants` say what each framework is meant to be.

    `variables` are all that the packages are to run under; by default, this process's.
    """
    variables = os.environ if variables is None else variables
    catalog = current()
    interpreter = existing_interpreter(python, catalog.packages)
    machine = replace(machine, python=interpreter.python, python_full=interpreter.python_full)
    roots = [Line(p.name) for p in catalog.packages.known.values() if p.is_framework]
    installed = distributions(interpreter.path)
    inventory = Inventory(
        machine,
        interpreter,
        read_environment(interpreter, catalog.packages),
        catalog,
        installed,
        _loader(interpreter, installed.values(), variables),
        build_request(roots, several(variants), machine, catalog.packages).variants,
        variables=variables,
    )
    # The frameworks come first, since the rest are read against them and their maker's GPUs.
    inventory = _with_packages(inventory, discovery.frameworks(inventory))
    inventory = _with_machine_as_used(inventory)
    inventory = _with_packages(inventory, discovery.companions(inventory))
    inventory = _with_packages(inventory, discovery.gpu_distributions(inventory))
    packages = [
        replace(each, is_optional=discovery.is_optional(each, inventory))
        for group in inventory.groups
        for each in group
    ]
    modules = dict.fromkeys(each.package.module for each in packages)
    shadows = (find_shadow(module, interpreter) for module in modules if module)
    return replace(
        inventory,
        packages=tuple(packages),
        orphans=discovery.orphans(inventory),
        shadows=tuple(filter(None, shadows)),
    )


def _loader(
    interpreter: Interpreter,
    installed: Iterable[InstalledDistribution],
    variables: Mapping[str, str],
) -> Loader:
    executable = Path(interpreter.executable)
    if not interpreter.platform.startswith("windows"):
        return Loader(executable, variables.get("LD_LIBRARY_PATH", ""))
    homes = [Path(home) for home in (interpreter.base_prefix, interpreter.prefix) if home]
    libraries = (path for each in installed for path in each.libraries)
    return WindowsLoader(executable, homes, variables, libraries)


def _with_packages(inventory: Inventory, found: Iterable[discovery.Found]) -> Inventory:
    added = [read_package(package, files, inventory) for package, files in found]
    return replace(inventory, packages=(*inventory.packages, *added))


def _with_machine_as_used(inventory: Inventory) -> Inventory:
    """Of several makers' GPUs, take those that the first GPU framework is built for."""
    machine = inventory.machine
    if root := next((p for p in inventory.packages if p.is_root and p.build.is_gpu), None):
        variant = inventory.variants.get(root.package.framework, root.build.variant)
        machine = accelerators.for_variant_on(machine, variant, inventory.catalog)
    as_seen = machine if machine.described else accelerators.as_seen(machine, inventory.variables)
    return replace(inventory, machine=as_seen, true_gpus=machine.gpus)
