"""A tape: steps of independent tasks, each a list of kernel calls, run as one compiled call."""

import ctypes
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkrun.runtime.native import helpers, library
from darkrun.runtime.native.abi import FIRST_FREE_SLOT, Call, WordPtr, layout
from darkrun.runtime.native.calls import Run
from darkrun.runtime.native.target import TARGETS, Target
from darkrun.runtime.native.units import Unit, unit_of

Task = Iterable[Call]

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)  # Releases the GIL.
_PROCEDURE = ctypes.CFUNCTYPE(None)
_BYTES: Any = ctypes.c_char * 0
_NO_BASES = bytes(8)  # Only the absolute slot.
_LINE = 16  # Words that keep two counters out of one cache line, and its prefetched twin.
# Each run has a record of its own, so that a helper that comes too late disturbs no later one. It
# starts with 0, its own address and ``on_step``'s, so it also serves as the runner's slots.
_OWN_ADDRESS, _ON_STEP, _BUFFERS = 1, 2, 3

_address = cache(library.address)


def address_of(values: NDArray[Any]) -> int:
    if values.flags.carray:  # Four times quicker, but only for a writable array without gaps.
        return ctypes.addressof(_BYTES.from_buffer(values))
    return values.ctypes.data


@cache
def _function(arguments: type, variant: int, target: Target) -> Any:
    return _KERNEL(_address(arguments, variant, target))


def call(arguments: tuple[Any, ...], target: Target, variant: int = 0) -> None:
    """Run one kernel on this thread. Its pointers must be absolute."""
    words = layout(type(arguments)).pack(0, 0, *arguments)[16:]
    _function(type(arguments), variant, target)(words, _NO_BASES)


class _Launch(NamedTuple):
    """All that is the same in each run. Python is slow on the caches that the last one left."""

    record: Any  # Its type.
    caller: Callable[[Any], None]
    helpers: Sequence[Callable[[Any], None]]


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
        self._launches: dict[tuple[int, int], _Launch] = {}  # By the threads and the buffers.

    @property
    def units(self) -> list[Unit]:
        used = [unit_of(kind, TARGETS[name]) for kind, _, name in self._kernels]
        return [*used, unit_of(Run, self._target)]

    def _link(self) -> None:
        library.require(self.units)
        for (kind, variant, name), (_, _, places) in self._kernels.items():
            self._arrays[0][places] = _address(kind, variant, TARGETS[name])

    def _launch(self, threads: int, buffers: int) -> _Launch:
        if not self._launches:
            self._link()
        at, steps = WordPtr.slot(_OWN_ADDRESS), len(self.task_counts)
        scratch, stride = at + (_BUFFERS + buffers), steps + _LINE
        begun, done, claimed = (scratch + (threads + n * _LINE) for n in (1, 2, 3))
        threads, slots = min(threads, self.widest), FIRST_FREE_SLOT + buffers
        bases = claimed + (threads + 1) * stride
        shared = *map(address_of, self._arrays), steps, begun, done, claimed, stride, threads
        runner, joins = _function(Run, 0, self._target), []
        for me in range(threads):
            own = me, bases + me * slots, scratch + me, at + _BUFFERS, buffers, helpers.GIVE_WAY
            words = layout(Run).pack(0, 0, *shared, *own, at + (0 if me else _ON_STEP))
            joins.append(partial(runner, words[16:]))
        length = (bases + threads * slots - at) // WordPtr.itemsize
        return _Launch(ctypes.c_uint64 * length, joins[0], joins[1:])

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
        if (key := (threads, len(buffers))) not in self._launches:
            self._launches[key] = self._launch(*key)
        record_type, caller, others = self._launches[key]
        record = record_type(0, 0, 0, *buffers, *scratch[:threads])
        record[_OWN_ADDRESS] = ctypes.addressof(record)
        record.tape = self._arrays  # A helper that comes too late still reads them.
        if others:
            helpers.offer([partial(join, record) for join in others])
        if on_step is None:
            caller(record)
        else:
            raised: list[BaseException] = []
            next(calls := _calling(on_step, raised))
            callback = _PROCEDURE(partial(next, calls, None))
            record[_ON_STEP] = ctypes.cast(callback, ctypes.c_void_p).value
            caller(record)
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
