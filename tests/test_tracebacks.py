"""Reading Python's tracebacks into values."""

import pytest

from gpufix.logs.tracebacks import lacks_in


@pytest.mark.parametrize(
    ("line", "kind", "dotted"),
    [
        ("ModuleNotFoundError: No module named 'torch._six'", "module", "torch._six"),
        ("ImportError: No module named yaml", "module", "yaml"),
        ("ImportError: cannot import name 'a' from 'b.c' (/x/b/c.py)", "name", "b.c.a"),
        ("AttributeError: module 'PIL.Image' has no attribute 'X'", "attribute", "PIL.Image.X"),
        ("AttributeError: `np.float_` was removed in the NumPy 2.0", "attribute", "numpy.float_"),
        ("AttributeError: 'Font' object has no attribute 'size'", "attribute", "Font.size"),
        ("TypeError: A.f() got an unexpected keyword argument 'x'", "argument", "A.f.x"),
    ],
)
def test_an_error_says_what_is_lacking(line, kind, dotted):
    [lack] = lacks_in(line)
    assert (lack.kind, lack.dotted) == (kind, dotted)


@pytest.mark.parametrize(
    "frame",
    [
        r'  File "C:\env\Lib\site-packages\diffusers\utils\hub.py", line 3, in <module>',
        "File ~/env/lib/python3.10/site-packages/diffusers/utils/hub.py:3, in load()",
        "/usr/lib/python3.10/dist-packages/diffusers/utils/hub.py in <module>",
    ],
)
def test_the_caller_is_the_deepest_frame_outside_python_and_the_provider(frame):
    [lack] = lacks_in(
        f'Traceback (most recent call last):\n  File "run.py", line 1, in <module>\n{frame}\n'
        "    np.float\n"
        '  File "<frozen importlib._bootstrap>", line 1, in _handle_fromlist\n'
        '  File "/env/lib/python3.10/site-packages/numpy/__init__.py", line 9, in __getattr__\n'
        "    raise AttributeError(\"module 'numpy' has no attribute 'other'\")\n"
        "AttributeError: module 'numpy' has no attribute 'float'.\n"
    )
    assert (lack.caller.module, lack.caller.source) == ("diffusers.utils.hub", "np.float")
