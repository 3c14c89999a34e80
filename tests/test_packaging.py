"""The editable install that the tests use would not show a package that the wheel lacks."""

from pathlib import Path

import tomli

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_package():
    settings = tomli.loads((ROOT / "pyproject.toml").read_text())
    folders = (file.parent for file in (ROOT / "resolver/gpufix").rglob("__init__.py"))
    names = {".".join(folder.relative_to(ROOT / "resolver").parts) for folder in folders}
    assert names <= set(settings["tool"]["setuptools"]["packages"])
