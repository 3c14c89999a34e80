"""Finding what a project needs, running none of it."""

from gpufix.project.model import NamedPython, Project, Use
from gpufix.project.reading import read_project

__all__ = ["NamedPython", "Project", "Use", "read_project"]
