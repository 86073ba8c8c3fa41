"""The memory that a plan's callers compute in."""

import os
import threading
from itertools import count

from darkrun.runtime.cpu.memory import WORD, allocate
from darkrun.runtime.native.tape import address_of


class Buffers:
    """An arena, and scratch memory for each thread, for whoever holds ``lock``."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # Unlike a semaphore, it cannot be lost to Ctrl-C.
        self.start = 0  # The arena's address, once there is one.

    def allocate(self, arena_bytes: int, scratch_bytes: int, threads: int) -> None:
        self._arrays = [allocate(n // WORD) for n in (arena_bytes, *[scratch_bytes] * threads)]
        self.arena = self._arrays[0].data
        *self.scratch, self.start = map(address_of, self._arrays[::-1])


class WorkingMemory:
    """There are never more than ``most`` sets of buffers, so further callers wait."""

    def __init__(self, most: int) -> None:
        self._most, self._turns = most, count()
        self._sets: dict[int, list[Buffers]] = {}  # By process, since a fork keeps no holder.

    def next_set(self) -> Buffers:
        """The first that is free, or else each in turn."""
        if (process := os.getpid()) not in self._sets:
            self._sets.setdefault(process, [Buffers() for _ in range(self._most)])
        for buffers in self._sets[process]:
            if not buffers.lock.locked():
                return buffers
        return self._sets[process][next(self._turns) % self._most]
