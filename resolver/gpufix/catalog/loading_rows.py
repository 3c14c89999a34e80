"""matrices/loading.toml: how packages find their native libraries."""

from functools import cache
from typing import Literal, Optional

from gpufix.catalog import Catalog, schema
from gpufix.versions import matches


class Loading(schema.Row, kw_only=True):
    """What some releases of a package do as they load. The defaults describe most packages."""

    name: str
    source: Optional[schema.SourceIds] = None
    release: Optional[schema.Specifier] = None
    #: The name to import, where its files are under another.
    module: Optional[str] = None
    #: It compiles its kernels as it runs, for the CUDA major that this package's version has.
    cuda_of: Optional[str] = None
    #: How it chooses among its libraries for several CUDA levels, and the variable that overrules
    #: the choice.
    picks: Optional[Literal["same-level", "nearest-level"]] = None
    picks_variable: Optional[str] = None
    #: It works without its native libraries, which serve only some features.
    optional: bool = False
    #: The call with which a program loads the libraries of NVIDIA's wheels for it.
    preloader: Optional[str] = None
    #: The libraries of NVIDIA's wheels that its import loads, though none of its files links them.
    preloads: tuple[str, ...] = ()
    #: Patterns for the other distributions that hold its native code.
    parts: tuple[str, ...] = ()
    #: The conda package that holds its native code, where conda has installed it.
    conda_part: Optional[str] = None
    #: Words in the name of a library that has it use a GPU by other means, such as Vulkan.
    backends: tuple[str, ...] = ()
    #: The libraries that it opens under names which it puts together as it runs; the extra whose
    #: requirements give their versions; and the file that opens them, if nothing preloads them.
    opens: tuple[str, ...] = ()
    extra: Optional[str] = None
    opener: Optional[str] = None


class _File(schema.Row):
    package: list[Loading]


@cache
def _rows(catalog: Catalog) -> list[Loading]:
    return schema.load(catalog.folder / "loading.toml", _File, catalog.names).package


def loading_of(name: str, version: str, catalog: Catalog) -> Loading:
    """The row for a release of any package."""
    rows = (r for r in _rows(catalog) if r.name == name and matches(r.release or "", version))
    return next(rows, Loading(name=name))
