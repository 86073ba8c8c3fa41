"""A tape: steps of independent tasks, each a list of kernel calls, run as one compiled call."""

import array
import ctypes
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkrun.runtime.native import helpers, library
from darkrun.runtime.native.abi import FIRST_FREE_SLOT, Call, layout
from darkrun.runtime.native.calls import Run
from darkrun.runtime.native.target import TARGETS, Target
from darkrun.runtime.native.units import Unit, unit_of

Task = Iterable[Call]

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)  # Releases the GIL.
_PROCEDURE = ctypes.CFUNCTYPE(None)
_NO_BASES = bytes(8)  # Only the absolute slot.
_LINE = 16  # Words that keep two counters out of one cache line, and its prefetched twin.

_address = cache(library.address)


def address_of(values: NDArray[Any]) -> int:
    return values.ctypes.data


@cache
def _function(arguments: type, variant: int, target: Target) -> Any:
    return _KERNEL(_address(arguments, variant, target))


def call(arguments: tuple[Any, ...], target: Target, variant: int = 0) -> None:
    """Run one kernel on this thread. Its pointers must be absolute."""
    words = layout(type(arguments)).pack(0, 0, *arguments)[16:]
    _function(type(arguments), variant, target)(words, _NO_BASES)


class Tape:
    """Any number of callers may run it at once. The first run loads its ``units``."""

    def __init__(self, steps: Iterable[Iterable[Task]], target: Target) -> None:
        """A step's tasks may run in any order, and at once."""
        packed, tasks, firsts = bytearray(), [0], [0]
        # By the kind of arguments, variant and target: how they are packed, how many words that
        # makes, and where among all words the kernel's address belongs.
        self._kernels: dict[tuple[type, int, str], tuple[Any, int, list[int]]] = {}

        def append(calls: Task) -> None:
            for arguments, variant, own, inner in calls:
                key = type(arguments), variant, (own or target).name
                if key not in self._kernels:
                    self._kernels[key] = layout(key[0]).pack, layout(key[0]).size // 8, []
                (pack, length, places), start = self._kernels[key], len(packed)
                places.append(start // 8)
                packed.extend(pack(0, length, *arguments))
                if inner:  # They count as part of this call, so that the runner steps over them.
                    append(inner)
                    struct.pack_into("=q", packed, start + 8, (len(packed) - start) // 8)

        for step in steps:
            for task in step:
                append(task)
                tasks.append(len(packed) // 8)
            firsts.append(len(tasks) - 1)
        self._arrays = (
            np.frombuffer(packed, np.int64),
            np.array(tasks, np.int64),
            np.array(firsts, np.int64),
        )
        self.task_counts: list[int] = np.diff(firsts).tolist()
        self.widest = max([1, *self.task_counts])  # More threads than this find no task.
        self._target = target
        self._start: tuple[int, ...] = ()

    @property
    def units(self) -> list[Unit]:
        used = [unit_of(kind, TARGETS[name]) for kind, _, name in self._kernels]
        return [*used, unit_of(Run, self._target)]

    def load(self) -> None:
        library.require(self.units)
        for (kind, variant, name), (_, _, places) in self._kernels.items():
            self._arrays[0][places] = _address(kind, variant, TARGETS[name])
        _function(Run, 0, self._target)  # Loaded now, since helpers do not wait for long.
        self._start = (*map(address_of, self._arrays), len(self.task_counts))

    def run(
        self,
        threads: int,
        buffers: Sequence[int] = (),
        scratch: Sequence[int] = (),
        on_step: Callable[[], object] | None = None,
    ) -> None:
        """``buffers`` are the free slots' addresses, and ``scratch`` has one for each thread.

        This thread calls ``on_step`` before each step, which the others do not wait for, and at the
        end. Tasks run only during this call, however it ends, so what they point to need last no
        longer.
        """
        if not self._start:
            self.load()
        threads = min(threads, self.widest)
        slots, stride = FIRST_FREE_SLOT + len(buffers), self._start[3] + _LINE
        bases = [base for own in scratch[:threads] or [0] * threads for base in (0, own, *buffers)]
        words = array.array("q", bases)  # Then the counters.
        words.frombytes(bytes(8 * (3 * _LINE + (threads + 1) * stride)))
        first_bases = words.buffer_info()[0]
        begun, done, claimed = (first_bases + 8 * (len(bases) + n * _LINE) for n in (1, 2, 3))
        shared = (*self._start, begun, done, claimed, stride, threads)
        memory = self, words  # What a helper that comes too late still reads.
        runner, pack = _function(Run, 0, self._target), layout(Run).pack

        def join(me: int, _held: object, procedure: int = 0) -> None:
            own = me, first_bases + 8 * slots * me, helpers.GIVE_WAY, procedure
            runner(pack(0, 0, *shared, *own)[16:], _NO_BASES)

        helpers.offer([partial(join, me, memory) for me in range(1, threads)])
        if on_step is None:
            join(0, memory)
        else:
            raised: list[BaseException] = []
            next(calls := _calling(on_step, raised))
            callback = _PROCEDURE(partial(next, calls, None))
            join(0, memory, ctypes.cast(callback, ctypes.c_void_p).value or 0)
            if raised:
                raise raised[0]


def _calling(procedure: Callable[[], object], raised: list[BaseException]) -> Iterator[None]:
    """Keeps what a callback raises, which ctypes would drop.

    A function could not: a waiting Ctrl-C strikes as it is entered, before its ``try``.
    """
    try:
        while True:
            yield
            procedure()
    except GeneratorExit:
        raise
    except BaseException as error:  # A program's signal handler may raise anything.
        raised.append(error)
