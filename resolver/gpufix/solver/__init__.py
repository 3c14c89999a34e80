"""A problem -> which builds go where, or why none can. Nothing here reads or runs anything.

docs/development.md walks one request through these modules.
"""

from gpufix.solver.problem import Problem
from gpufix.solver.solve import solve

__all__ = ["Problem", "solve"]
