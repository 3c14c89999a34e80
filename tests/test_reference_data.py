"""Against reference data kept outside the repository. Skipped where that is absent."""

import csv
import json

import pytest
from packaging.version import Version

import gpufix
from gpufix.catalog import bundled
from gpufix.model import PLATFORMS
from gpufix.versions import matches

CATALOG = bundled()
#: A report of a failing extension names its torch in prose.
BESIDE = {"scatter-pt20-on-torch211": "torch==2.1.1+cu118"}


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def plans(case, pin):
    """The plan, or None for a refusal, for each listed build that `pin` can stand for."""
    name, version = pin.split("==")
    release, _, tag = version.partition("+")
    platform = f"{case['os']}-x86_64"
    builds = [
        build
        for build in CATALOG.builds(name, platform)
        if not build.is_conda and (release == "*" or matches(f"=={release}", build.release))
        if tag in (build.variant, Version(build.version).local)
    ]
    for build in {build.version: build for build in builds}.values():
        python = case["python"] or max((p for p in build.pythons if p[-1].isdigit()), key=Version)
        machine = gpufix.detect(
            gpus=case["compute_capability"],
            driver=case["driver"],
            cuda=None if case["driver"] else case.get("driver_cuda"),
            platform=platform,
            python=python,
            glibc="2.32" if case["os"] == "linux" else None,
        )
        request = [f"{name}=={build.release}+{tag}", *filter(None, [BESIDE.get(case["id"])])]
        try:
            yield build, gpufix.resolve(request, machine=machine, python=python)
        except gpufix.ResolveError:
            yield build, None


def cases(shared, outcome):
    for line in (shared / "cases/installs.jsonl").read_text().splitlines():
        case = json.loads(line)
        if not case["gpus"] and not case["driver"]:
            case.setdefault("driver_cuda", "12.2")
        for pin in case[outcome]:
            if found := list(plans(case, pin)):
                yield case["id"], found


def test_build_that_failed_is_never_offered_without_a_warning(shared):
    covered = list(cases(shared, "failed"))
    assert len(covered) >= 12
    for name, found in covered:
        for build, plan in found:
            ids = {finding.id for finding in plan.findings} if plan else {"refused"}
            assert ids & {"refused", "arch-unsupported", "known-issue", "scatter-device-guard"}, (
                name,
                build,
            )


def test_build_that_worked_is_never_refused(shared):
    covered = list(cases(shared, "worked"))
    assert len(covered) >= 8
    for name, found in covered:
        # `*` is one release that the report does not name.
        assert any(plan for _, plan in found), name


def test_torch_wheels_are_those_of_the_facts(shared):
    def fact(row):
        cubin = () if row["cubin"] == "-" else tuple(row["cubin"].split())
        return row["torch"], row["variant"], row["platform"], cubin

    facts = {fact(row) for row in rows(shared / "facts/torch-nvidia/torch-builds.tsv")}
    facts = {each for each in facts if each[1].startswith(("cpu", "cu")) and each[2] in PLATFORMS}
    ours = {
        (build.release, build.variant, platform, build.cubin)
        for platform in PLATFORMS
        for build in CATALOG.builds("torch", platform, "cpu")
        if not build.is_conda
    }
    assert ours == facts


@pytest.mark.parametrize("file", ["pyg-wheels.tsv", "paddle-builds.tsv"])
def test_every_wheel_of_the_facts_is_listed(shared, file):
    platforms = {"linux_x86_64": "linux-x86_64", "win_amd64": "windows-x86_64"}
    for row in rows(shared / "facts/pyg-paddle-conda" / file):
        if row["platform"] in platforms:
            builds = CATALOG.builds(
                row.get("package", "paddlepaddle-gpu"), platforms[row["platform"]]
            )
            assert (row["version"], row["variant"]) in {(b.version, b.variant) for b in builds}, row


def test_torch_of_each_library_release_is_that_of_the_facts(shared):
    checked = 0
    for row in rows(shared / "facts/wider-stack/torch-pins.tsv"):
        if row["package"] in ("vllm", "torchcodec", "mslk"):
            first, _, last = row["releases"].partition("-")
            within = f">={first},<={last}" if last else f"=={first}"
            for build in CATALOG.builds(row["package"], "linux-x86_64"):
                if matches(within, build.release):
                    assert build.torch == row["torch"], (build, row)
                    checked += 1
    assert checked > 80


def test_architectures_of_the_opened_wheels_are_those_of_the_facts(shared):
    checked = 0
    for row in rows(shared / "facts/wider-stack/builds.tsv"):
        if row["package"] in ("xformers", "vllm", "onnxruntime-gpu", "ctranslate2", "tensorflow"):
            platform = "windows-x86_64" if row["platforms"] == "win_amd64" else "linux-x86_64"
            cubin = tuple(a.removesuffix("+PTX") for a in row["archs"].split() if a[0].isdigit())
            for release in set(row["opened"].split()) - {"-"}:
                for build in CATALOG.builds_of(row["package"], release, platform):
                    if build.cuda and build.origin == "pypi":
                        assert (build.cubin, build.cuda) == (cubin, row["cuda"][:2]), build
                        checked += 1
    assert checked > 40
