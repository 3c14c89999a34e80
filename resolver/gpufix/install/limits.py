"""The limits in the user's pip and uv settings, as parts of a request that any solver obeys."""

from __future__ import annotations

from collections.abc import Mapping

from gpufix.errors import InputError
from gpufix.indexes.settings_files import may_have_limits
from gpufix.solver import Problem


def within_limits(problem: Problem, mirrors: Mapping[str, str]) -> Problem:
    """The problem, under its date and the user's constraints, exclude-newer and --no-index.

    Raises InputError for a limit that cannot be read, and ResolveError for one that cannot be
    checked. With no limit, this runs no program and asks no index.
    """
    request = problem.request
    if not (request.no_index or request.as_of or may_have_limits(problem.environment.prefix)):
        return problem
    from gpufix.install.limited import limited

    return limited(problem, mirrors)


def limited_for_lock(problem: Problem, mirrors: Mapping[str, str]) -> Problem:
    """The same for a lock, which cannot do without an index."""
    problem = within_limits(problem, mirrors)
    if problem.request.no_index:
        raise InputError(
            "a lock names files on the indexes, and --no-index forbids those; remove it from the "
            "requirements and from pip's and uv's settings, or use `gpufix resolve`"
        )
    return problem
