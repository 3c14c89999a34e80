"""uv's exclude-newer, for the releases that uv does not choose."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta, timezone

from packaging.version import Version

from gpufix.errors import InputError
from gpufix.indexes.pages import Sdist, Wheel

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_UNIT = r"w(?:eeks?|ks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
_AMOUNT = rf"(\d{{1,9}})\s*({_UNIT})"
#: '1 week', '2d 12h', '30 days ago'; or 'P7D', 'PT24H'. In 'P1M', the M would be a month.
_DURATION = re.compile(
    rf"(?:{_AMOUNT}[, ]*)+(?:ago)?|p(?=.*\d)(?:\d{{1,9}}[wd])*(?:t(?:\d{{1,9}}[hms])+)?"
)


def cutoff_of(text: str) -> datetime:
    """The moment that a date, a time or a duration stands for, as uv reads it."""
    with contextlib.suppress(ValueError, OverflowError):
        if _DURATION.fullmatch(text.lower()):
            amounts = re.findall(_AMOUNT, text.lower())
            seconds = sum(int(count) * _SECONDS[unit[0]] for count, unit in amounts)
            return datetime.now(timezone.utc) - timedelta(seconds=seconds)
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):  # That whole day counts, in local time.
            next_day = date.fromisoformat(text) + timedelta(days=1)
            return datetime.combine(next_day, time()).astimezone()
        return _moment(text)
    raise InputError(f"uv's exclude-newer must be a date, a time or a duration, not {text!r}")


def _moment(text: str) -> datetime:
    """Raises ValueError. Before 3.11, Python reads neither a Z nor most fractions of a second."""
    moment = datetime.fromisoformat(re.sub(r"\.\d+", "", text.upper()).replace("Z", "+00:00"))
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def releases_before(files: Iterable[Wheel | Sdist], cutoff: datetime) -> set[Version]:
    """The releases with a file from before the cutoff. As in uv, one with no date is too new."""
    releases = set()
    for file in files:
        with contextlib.suppress(ValueError):
            if _moment(str(file.uploaded)) < cutoff:
                releases.add(Version(file.version.public))
    return releases
