"""The memory that a plan's callers compute in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from darkrun.runtime.cpu.memory import WORD, allocate
from darkrun.runtime.native.tape import address_of


class Buffers:
    """The arena with its address, and the address of each thread's scratch memory."""

    def __init__(self, arena_bytes: int, scratch_bytes: int, threads: int) -> None:
        self.arena = allocate(arena_bytes // WORD)
        self._scratch = [allocate(scratch_bytes // WORD) for _ in range(threads)]
        self.start, *self.scratch = map(address_of, [self.arena, *self._scratch])


class WorkingMemory:
    """Lends each caller a set of buffers. There are never more than ``most``: others wait."""

    def __init__(self, arena_bytes: int, scratch_bytes: int, threads: int, most: int) -> None:
        self._sizes, self._most = (arena_bytes, scratch_bytes, threads), most
        self._idle: list[Buffers] = []
        # By process, since a fork keeps no borrower. A queue is quicker than a semaphore.
        self._turns: dict[int, SimpleQueue[None]] = {}

    @contextmanager
    def borrow(self) -> Iterator[Buffers]:
        turns = self._turns.get(process := os.getpid())
        turns = turns or self._turns.setdefault(process, self._free_turns())
        turns.get()
        try:
            try:
                buffers = self._idle.pop()
            except IndexError:
                buffers = Buffers(*self._sizes)
            try:
                yield buffers
            finally:
                self._idle.append(buffers)
        finally:
            turns.put(None)

    def _free_turns(self) -> SimpleQueue[None]:
        turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(self._most):
            turns.put(None)
        return turns
