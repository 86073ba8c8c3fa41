"""The helper threads. They sleep on a queue, and are shared by every network in the process."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue

Job = Callable[[], object]

if sys.platform == "win32":
    _give_way = ctypes.windll.kernel32.SwitchToThread
else:
    _give_way = ctypes.CDLL(None).sched_yield
GIVE_WAY = ctypes.cast(_give_way, ctypes.c_void_p).value or 0


class _Team:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Job] = SimpleQueue()
        self.helpers: list[threading.Thread] = []

    def serve(self) -> None:
        while True:
            self.jobs.get()()


_team = _Team()
if hasattr(os, "register_at_fork"):  # A child inherits no threads.
    os.register_at_fork(after_in_child=_team.__init__)  # type: ignore[misc]


def offer(jobs: Iterable[Job]) -> None:
    """Hand each job to a helper. It may start late or never, so nothing may depend on it."""
    for count, job in enumerate(jobs, 1):
        if len(_team.helpers) < count:
            helper = threading.Thread(target=_team.serve, name="darkrun", daemon=True)
            with suppress(RuntimeError):  # The system allows no more threads.
                helper.start()
                _team.helpers.append(helper)
        if len(_team.helpers) >= count:
            _team.jobs.put(job)
