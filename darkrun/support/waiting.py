"""The wait while kernels compile: its progress, and a clock that leaves it out."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int, int | None], None]  # Takes how many are done, and of how many if known.

log = logging.getLogger("darkrun")

_SECONDS_BETWEEN_LINES = 2
_seconds_waited = 0.0


def working_seconds() -> float:
    """As ``time.perf_counter``, less the time that was left out."""
    return time.perf_counter() - _seconds_waited


def seconds_left_out() -> float:
    return _seconds_waited


def leave_out(seconds: float) -> None:
    global _seconds_waited
    _seconds_waited += seconds


@contextmanager
def not_counted() -> Iterator[None]:
    started = working_seconds()
    try:
        yield
    finally:
        leave_out(working_seconds() - started)


@contextmanager
def _logged_progress(title: str) -> Iterator[Advance]:
    started = said = time.perf_counter()

    def advance(done: int, total: int | None) -> None:
        nonlocal said
        now = time.perf_counter()
        if done == total or now >= said + _SECONDS_BETWEEN_LINES:
            log.warning("darkrun: %s, %d of %s done in %.0f s", title, done, total, now - started)
            said = now

    yield advance


# A command on a terminal puts a bar in its place.
progress: Callable[[str], AbstractContextManager[Advance]] = _logged_progress
