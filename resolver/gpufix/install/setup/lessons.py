"""What earlier runs learnt about a project, kept in its environment so that the next one agrees."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpufix.errors import InputError
from gpufix.files import read_text, write_all
from gpufix.inputs.lines import Kind, Line, parse_requirement
from gpufix.model import Environment

_FILE = "gpufix-setup.json"
_FORMAT = 1
_KINDS: tuple[Kind, ...] = ("requirement", "constraint", "override")


@dataclass(frozen=True)
class Lessons:
    """Limits and additions that no file of the project states."""

    lines: tuple[Line, ...] = ()
    #: The packages among them that were added.
    added: tuple[str, ...] = ()
    #: What the environment held once all of that was installed, as `contents_of` gives it.
    contents: str = ""


def key_of(facts: Iterable[object]) -> str:
    """What lessons are filed under. With any of these facts changed, they are learnt anew."""
    return hashlib.sha256("\n".join(map(str, facts)).encode("utf-8", "replace")).hexdigest()


def contents_of(environment: Environment) -> str:
    """A digest of the installed packages and their versions."""
    return key_of(sorted((name, each.version) for name, each in environment.packages.items()))


def recall(prefix: str, key: str) -> Lessons | None:
    """The lessons that an environment holds for this key. A damaged file holds none."""
    path = Path(prefix, _FILE)
    with contextlib.suppress(InputError, KeyError, TypeError, ValueError):
        stored = json.loads(read_text(path)) if path.is_file() else {}
        if (stored["format"], stored["key"]) == (_FORMAT, key):
            lines = (Line(text, kind) for kind in _KINDS for text in stored[kind])
            checked = tuple(line for line in lines if not parse_requirement(line.text).url)
            return Lessons(checked, tuple(map(str, stored["added"])), stored["contents"])
    return None


def remember(prefix: str, key: str, lessons: Lessons) -> None:
    """Keep the lessons in the environment."""
    stored = {"format": _FORMAT, "key": key, "added": lessons.added, "contents": lessons.contents}
    for kind in _KINDS:
        stored[kind] = [line.text for line in lessons.lines if line.kind == kind]
    write_all({Path(prefix, _FILE): json.dumps(stored, indent=2) + "\n"})
