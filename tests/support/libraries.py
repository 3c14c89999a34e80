"""Invented libraries whose names come and go, on a look-alike index or installed."""

import io
import zipfile


def wheel_with(name, version, files, requires=()):
    stem = f"{name.replace('-', '_')}-{version}"
    requirements = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        **files,
        f"{stem}.dist-info/METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirements}"
        ),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = [f"{path},,{len(text)}" for path, text in files.items()]
    files[f"{stem}.dist-info/RECORD"] = "\n".join([*record, f"{stem}.dist-info/RECORD,,"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{stem}-py3-none-any.whl", buffer.getvalue()


def install(venv, name, version, files, requires=()):
    zipfile.ZipFile(io.BytesIO(wheel_with(name, version, files, requires)[1])).extractall(venv.site)


def hub(minor):
    """`cached` is in 0.3 to 0.11, `fetch` from 0.8 on, and its argument `force` up to 0.14."""
    source = "def cached(): pass\n" if 3 <= minor <= 11 else ""
    if minor >= 8:
        source += f"def fetch(url=None{', force=False' * (minor <= 14)}): pass\n"
    return "hub", f"0.{minor}", {"hub/__init__.py": source}


def painter(major):
    """From 3 on, it does without `cached`."""
    source = f"from hub import {'cached' if major < 3 else 'fetch'}\n"
    files = {"painter/__init__.py": "from . import loading\n", "painter/loading.py": source}
    return "painter", f"{major}.0", files, ["hub"]


def publish(indexes):
    releases = [*map(hub, range(1, 21)), *map(painter, range(1, 5))]
    for release in releases:
        indexes._put(f"/pypi/{release[0]}/", *wheel_with(*release))
