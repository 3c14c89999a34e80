#!/usr/bin/env python3
"""Make real environments one at a time, and score `verify` and `fix` on them. See docs/verify.md.

It needs Linux, Python 3.11 and micromamba. It installs from PyPI and conda-forge. gpufix is told to
do without the vendors' sites, and an empty folder on loopback stands in for each of them.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Optional, TextIO

import msgspec
from uv import find_uv_bin

from gpufix.catalog.mirrors import default_urls

CHANNEL = ["-qy", "--override-channels", "-c", "conda-forge"]
LATEST_SET = Path(__file__).with_name("environments") / "twelfth.toml"


class Case(msgspec.Struct, forbid_unknown_fields=True):
    """An entry of a list in environments/, where first.toml explains the keys."""

    steps: list[str]
    machine: str
    proof: str
    conda: list[str] = []
    at_fault: list[str] = []
    curable: bool = False


class Result(msgspec.Struct):
    name: str
    verify_code: int
    failures: list[str]
    warnings: list[str]
    fix_code: Optional[int] = None
    works_after_fix: Optional[bool] = None


class Trial:
    """One environment, with a log of everything that is run on it."""

    def __init__(self, case: Case, folder: Path, log: TextIO) -> None:
        self.case, self.folder, self.log = case, folder, log
        self.python = folder / "bin/python"

    def run(self, *argv: object, check: bool = False) -> subprocess.CompletedProcess[str]:
        words = list(map(str, argv))
        done = subprocess.run(words, cwd=self.folder.parent, capture_output=True, text=True)
        self.log.write(f"$ {shlex.join(words)}\n{done.stderr}{done.stdout}[{done.returncode}]\n")
        self.log.flush()
        if check:
            done.check_returncode()
        return done

    def make(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if self.case.conda:
            self.run(
                "micromamba", "create", *CHANNEL, "-p", self.folder, *self.case.conda, check=True
            )
        else:
            self.run("uv", "venv", "--python", sys.executable, self.folder, check=True)
        for step in self.case.steps:
            self.take(*step.split())

    def take(self, tool: str, *words: str) -> None:
        if tool == "pip":
            wheels_only = ["--no-build"] * (words[0] == "install")
            self.run("uv", "pip", *words, *wheels_only, "--python", self.python, check=True)
        elif tool == "conda":
            options = ["-qy"] if words[0] == "remove" else CHANNEL
            self.run("micromamba", *words, *options, "-p", self.folder, check=True)
        else:
            (path,) = self.folder.glob(f"lib/*/site-packages/{words[0]}")
            half = path.read_bytes()[: path.stat().st_size // 2]
            path.unlink()  # It is a hard link into uv's cache.
            path.write_bytes(half)

    def works(self) -> bool:
        return self.run(self.python, "-c", self.case.proof).returncode == 0

    def gpufix(self, *words: str) -> subprocess.CompletedProcess[str]:
        machine = shlex.split(self.case.machine)
        return self.run(sys.executable, "-m", "gpufix", *words, "--python", self.python, *machine)

    def result(self, name: str) -> Result:
        verified = self.gpufix("verify", "--json")
        findings = json.loads(verified.stdout)["findings"]
        failures, warnings = (summaries(findings, status) for status in ("fail", "warn"))
        result = Result(name, verified.returncode, failures, warnings)
        if self.case.at_fault:
            result.fix_code = self.gpufix("fix", "--yes").returncode
            result.works_after_fix = self.works()
        return result


def summaries(findings: Sequence[dict[str, Any]], status: str) -> list[str]:
    return [f"{each['id']}: {each['summary']}" for each in findings if each["status"] == status]


def is_caught(case: Case, result: Result) -> bool:
    told = " ".join(result.failures)
    return result.verify_code == 1 and any(name in told for name in case.at_fault)


def score(cases: dict[str, Case], results: Sequence[Result]) -> str:
    healthy = [each for each in results if not cases[each.name].at_fault]
    broken = [each for each in results if cases[each.name].at_fault]
    curable = [each for each in broken if cases[each.name].curable]
    alarms = sum(each.verify_code != 0 for each in healthy)
    caught = sum(is_caught(cases[each.name], each) for each in broken)
    cured = sum(each.fix_code == 0 and bool(each.works_after_fix) for each in curable)
    return (
        f"false alarms: {alarms} of {len(healthy)}\ncaught: {caught} of {len(broken)}\n"
        f"cured: {cured} of {len(curable)}\n"
    )


def stand_in_for_vendors(empty_folder: str) -> None:
    handler = partial(SimpleHTTPRequestHandler, directory=empty_folder)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ["GPUFIX_NO_VENDOR_SITES"] = "1"
    for name in filter(default_urls().get, default_urls()):
        variable = f"GPUFIX_MIRROR_{name.upper().replace('-', '_')}"
        os.environ[variable] = f"http://127.0.0.1:{server.server_port}/{name}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the environment, the logs and results.jsonl")
    parser.add_argument("names", nargs="*", help="the environments to make; by default, all")
    parser.add_argument("--list", type=Path, default=LATEST_SET, help="the file that lists them")
    parser.add_argument("--labels", action="store_true", help="check those, and run no gpufix")
    given = parser.parse_args()
    cases = msgspec.toml.decode(given.list.read_bytes(), type=dict[str, Case])
    folder, results = given.folder.resolve(), []
    folder.mkdir(exist_ok=True)
    # Whoever made an environment with uv has it, and `fix` looks for it.
    os.environ["PATH"] += os.pathsep + os.path.dirname(find_uv_bin())
    with tempfile.TemporaryDirectory() as empty:
        stand_in_for_vendors(empty)
        for name in given.names or cases:
            with (folder / f"{name}.log").open("w") as log:
                trial = Trial(cases[name], folder / "env", log)
                try:
                    trial.make()
                except subprocess.CalledProcessError:
                    sys.stdout.write(f"{name} could not be made; see {log.name}\n")
                    continue
                if trial.works() == bool(trial.case.at_fault):  # gpufix must not see it yet.
                    sys.stdout.write(f"{name} contradicts its label; see {log.name}\n")
                    continue
                if given.labels:
                    continue
                results.append(trial.result(name))
            with (folder / "results.jsonl").open("ab") as file:
                file.write(msgspec.json.encode(results[-1]) + b"\n")
    sys.stdout.write(score(cases, results))


if __name__ == "__main__":
    main()
