"""The least pace that a server must keep. A socket's timeout starts afresh with every byte."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

MIN_BYTES_A_SECOND = 1024


class TooSlow(Exception):
    """A transfer fell below the least pace for a whole period."""


class Meter:
    """How far one transfer has come."""

    def __init__(self) -> None:
        self.received = 0
        #: Once all has arrived, what is done with it may take any time.
        self.is_complete = False
        self.is_abandoned = False

    def count(self, size: int) -> None:
        """Note that bytes have arrived. Raises TooSlow if nobody waits for them any more."""
        if self.is_abandoned:
            raise TooSlow
        self.received += size


def paced(transfer: Callable[[Meter], T], period: float) -> T:
    """The result of `transfer`, or TooSlow after a period in which it counted too little.

    It runs in a thread, since a server can also drip its headers, where no reader has a say.
    """
    meter = Meter()
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(transfer(meter))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        while True:
            due = meter.received + MIN_BYTES_A_SECOND * period
            if wait([outcome], period).done:
                return outcome.result()
            if meter.received < due and not meter.is_complete:
                raise TooSlow
    finally:
        meter.is_abandoned = True
