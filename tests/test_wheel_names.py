"""Which names a wheel has, by its files alone."""

import io
import zipfile

import pytest

from gpufix.errors import SourceError
from gpufix.indexes.downloads import open_wheel
from gpufix.indexes.wheel_names import WheelNames

FILES = {
    "kit/__init__.py": "from .core import *\nfrom .optim import Plateau\nfrom . import jit\n",
    "kit/core.py": "try:\n    import fast\nexcept ImportError:\n    LIMIT, STEP = 1, 2\n",
    "kit/optim.py": (
        "class Plateau:\n    def __init__(self, patience):\n        self.best = 0\n"
        "def step(rate, **more): pass\n"
    ),
    "kit/jit/__init__.py": "def trace(): pass\n",
    "kit/jit/__init__.pyi": "def script(): ...\n",
    "kit/lazy/__init__.py": "def __getattr__(name): pass\n",
    "kit/lazy/__init__.pyi": "from .far import load as load\n",
    "kit/_C.cpython-311-x86_64-linux-gnu.so": "",
    "kit/old.py": "print 'Python 2'\n",
    "kit/borrowed.py": "from elsewhere import *\n",
    "kit-1.0.data/purelib/shared/part/__init__.py": "",
}


@pytest.fixture(scope="module")
def names():
    archive = zipfile.ZipFile(io.BytesIO(), "w")
    for path, text in FILES.items():
        archive.writestr(path, text)
    return WheelNames(archive)


@pytest.mark.parametrize(
    ("dotted", "keyword", "answer"),
    [
        ("kit.jit.trace", None, True),
        ("kit.jit.script", None, False),
        ("kit.gone", None, False),
        ("pkg_resources", None, False),
        ("kit.STEP", None, True),
        ("kit.Plateau", "patience", True),
        ("kit.Plateau", "verbose", False),
        ("kit.Plateau.best", None, True),
        ("kit.Plateau.inherited", None, None),
        ("kit.optim.step", "any", None),
        ("kit.lazy.load", None, True),
        ("kit.lazy.other", None, None),
        ("kit._C.anything", None, None),
        ("kit.old.anything", None, None),
        ("kit.borrowed.anything", None, None),
        ("shared.part", None, True),
        ("shared.other_part", None, None),
    ],
)
def test_a_name_is_there_or_not_or_unknown(names, dotted, keyword, answer):
    assert names.has(dotted, keyword) is answer
    assert names.lacks(dotted, keyword) is (answer is False)


def test_a_wheel_in_a_folder_is_read_in_place(tmp_path):
    path = tmp_path / "a folder.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("kit.py", "found = 1")
    with open_wheel(None, path.as_uri()) as archive:
        assert WheelNames(archive).has("kit.found")
    with pytest.raises(SourceError, match="No such file"):
        open_wheel(None, (tmp_path / "gone.whl").as_uri())


def test_the_names_of_a_module_follow_its_stars(names):
    assert names.names_in("kit") == {"Plateau", "jit", "fast", "LIMIT", "STEP"}
