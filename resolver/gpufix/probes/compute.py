"""Import some packages, and compute with them on each device.

The argument is a job, as JSON:

    modules   [module, probe] pairs, the framework first. A probe is a file's name, or null.
    device    The kind of GPU to use: "cuda", "xpu" or "mps". With null, only the CPU is used.
    work      "import", "compute", or "run_check" for the framework's own self-test.
    skip      The [module, stage] pairs to leave out. "gpus" stands for every GPU.
    nvidia    Whether to ask NVIDIA's driver for its own count of the GPUs.
    unused    The architectures of GPUs that the framework lists and nobody computes on.

The probe NAME is the file NAME_probe.py. It has OPERATIONS, which maps a module to functions of
that module and a device; each returns a Result, or None where it does not apply. A framework's
probe also has `find_gpus(module, kind)`.

A stage is "import", "devices", "run_check" or a device. Its start and its end are each reported at
once, so that a crash or a hang can be traced to it. The first failure ends the process, since a
CUDA error spoils every later call.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import importlib
import json
import os
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

HERE = os.path.dirname(os.path.realpath(__file__))
MARK = "@gpufix "
#: The name of this folder as a package. No package of the user's has it.
PACKAGE = "_gpufix_probes"


def sibling(name: str) -> Any:
    """Import a file of this folder, which is not on the path."""
    if PACKAGE not in sys.modules:
        sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
        sys.modules[PACKAGE].__path__ = [HERE]
    return importlib.import_module(f"{PACKAGE}.{name}")


def mapped_libraries() -> list[str]:
    """The shared libraries that this process has loaded. Only Linux tells."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            return sorted({line.split(None, 5)[-1].strip() for line in maps if ".so" in line})
    except OSError:
        return []


def ask_driver() -> dict[str, object]:
    """How many devices the CUDA driver itself gives this process."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        count = ctypes.c_int()
        code = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    except (OSError, AttributeError) as error:
        return {"driver_error": str(error)}
    return {"driver_error": f"cuInit: CUDA error {code}"} if code else {"driver_count": count.value}


class Run:
    """One job, and the channel on which its stages are reported."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.channel = os.dup(1)  # A framework may close or redirect stdout.
        self.answers = sibling("answers")
        self.probes = {name: sibling(f"{probe}_probe") for name, probe in job["modules"] if probe}

    def report(self, **event: object) -> None:
        """Tell the parent process."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os.write(self.channel, f"\n{MARK}{json.dumps(event)}\n".encode())

    def leave(self) -> None:
        """End the process at once. Unloading a framework is slow, and some crash in it."""
        self.report(libraries=mapped_libraries())
        os._exit(0)

    def stage(self, module: str, stage: str, name: str, work: Callable[[], Any]) -> Any:
        """Do one piece of work, and report its start and its end."""
        self.report(start=[module, stage, name])
        try:
            facts = work()
        except self.answers.OnCpu as error:
            facts = {"error": str(error)[:8000], "on_cpu": True}
        except BaseException as error:
            told = "".join(traceback.format_exception_only(type(error), error))
            facts = {"error": told[:8000], "trace": traceback.format_exc()[-8000:]}
        self.report(end=facts)
        if facts.get("error") or facts.get("wrong"):
            self.leave()
        return facts

    def load(self, name: str) -> None:
        """Import a module, as a stage."""
        self.stage(
            name, "import", "import", lambda: {"file": importlib.import_module(name).__file__}
        )
        self.report(libraries=mapped_libraries())

    def find_gpus(self, name: str) -> dict[str, Any]:
        """The GPUs that a framework offers, beside the number that NVIDIA's driver does."""
        facts = self.probes[name].find_gpus(sys.modules[name], self.job["device"])
        facts["count"] = len(facts["gpus"])
        for device, arch in facts.get("archs", {}).items():
            if arch in self.job["unused"]:
                facts["gpus"].remove(device)
        if self.job["nvidia"]:
            facts.update(ask_driver())
        return dict(facts)

    def check(self, operation: Any, name: str, device: str) -> dict[str, object]:
        """Run one operation, and compare its result with the answer."""
        result = operation(sys.modules[name], device)
        if result is None:
            return {"absent": True}
        return {"wrong": self.answers.difference(result), "own_kernels": result.has_own_kernels}

    def compute(self, name: str, device: str) -> None:
        """Run each of a module's operations on one device."""
        skipped = [stage for module, stage in self.job["skip"] if module == name]
        if device in skipped or (device != "cpu" and "gpus" in skipped):
            return
        if self.job["work"] == "compute" and name in self.probes:
            for operation in self.probes[name].OPERATIONS.get(name, ()):
                work = functools.partial(self.check, operation, name, device)
                self.stage(name, device, operation.__name__, work)

    def run(self) -> None:
        """Do the whole job, and end the process."""
        root, *others = [name for name, _ in self.job["modules"]]
        self.load(root)
        self.compute(root, "cpu")
        gpus = []
        if self.job["work"] == "run_check":
            work = functools.partial(self.probes[root].run_check, sys.modules[root])
            self.stage(root, "run_check", "run_check", work)
        elif self.job["device"] and root in self.probes:
            gpus = self.stage(root, "devices", "devices", lambda: self.find_gpus(root))["gpus"]
        for device in gpus:
            self.compute(root, device)
        for name in others:
            self.load(name)
            for device in ["cpu", *gpus]:
                self.compute(name, device)
        self.report(done=True)
        self.leave()


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != HERE]
    faulthandler.enable()
    Run(json.loads(sys.argv[1])).run()
