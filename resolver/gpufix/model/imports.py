"""Something that code takes from a package."""

from __future__ import annotations

from typing import NamedTuple


class Target(NamedTuple):
    """`import module` or `from module import name`, and what is then asked of that.

    After `import numpy as np`, `np.random.rand` has the module "numpy" and two attributes.
    """

    module: str
    name: str | None = None
    attributes: tuple[str, ...] = ()
    #: If it is called, the names of the keyword arguments.
    keywords: tuple[str, ...] = ()
    #: What one of gpufix's own first uses of the module does, such as 'a step of Adam'.
    first_use: str | None = None

    @property
    def is_import(self) -> bool:
        """Whether an import statement is all of it."""
        return not (self.attributes or self.keywords or self.first_use)

    @property
    def top_level(self) -> str:
        """The first part of its module's name."""
        return self.module.partition(".")[0]

    @property
    def dotted(self) -> str:
        """Its whole name, such as 'torch.jit.script'."""
        return ".".join(filter(None, (self.module, self.name, *self.attributes)))

    @property
    def code(self) -> str:
        """As a program would write it."""
        if not self.is_import:
            return self.dotted
        return f"from {self.module} import {self.name}" if self.name else f"import {self.module}"
