"""Weights in the order in which kernels read them."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from darkrun.runtime.cpu.kernels.calls import PackPanel
from darkrun.runtime.cpu.memory import lengthened
from darkrun.runtime.native.abi import Call, FloatPtr
from darkrun.runtime.native.tape import Task
from darkrun.runtime.program.filters import Filters
from darkrun.support.arrays import Floats


class Packed(NamedTuple):
    weights: Floats
    bias: Floats
    scale: Floats


# Each layer's last packing, so that a resized network packs only what it runs differently. Plans
# hold their own, so older ones are freed with the plans that use them.
_latest: WeakKeyDictionary[Filters, tuple[Hashable, Packed]] = WeakKeyDictionary()


class Packer:
    """Collects the packing that a plan needs, so that all threads can do it in one go."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self.scratch = 0
        self._new: dict[tuple[Filters, Hashable], Packed] = {}

    def get(self, filters: Filters, form: Hashable, make: Callable[[], Packed]) -> Packed:
        """``make`` may return empty arrays, and leave filling them to ``later``."""
        known_form, known = _latest.get(filters, (None, None))
        if known is not None and known_form == form:
            return known
        if (filters, form) not in self._new:
            self._new[filters, form] = make()
        return self._new[filters, form]

    def later(self, task: Iterable[Call], scratch: int = 0) -> None:
        self.tasks.append(task)
        self.scratch = max(self.scratch, scratch)

    def publish(self) -> None:
        """Share the new arrays with other plans. Only once the tasks have run."""
        for (filters, form), packed in self._new.items():
            _latest[filters] = form, packed


def with_vectors(weights: Floats, filters: Filters, length: int) -> Packed:
    with np.errstate(over="ignore"):
        return Packed(weights, lengthened(filters.bias, length), lengthened(filters.scale, length))


def fold_into(
    out: FloatPtr, strides: tuple[int, int], filters: Filters, packed: Packed, some: range
) -> Call:
    """Write ``some`` filters side by side. ``strides`` lead to the next channel and tap."""
    _, channels, rows, columns = filters.raw.shape
    raw, scale = FloatPtr.to(filters.raw[some.start]), FloatPtr.to(packed.scale) + some.start
    return Call(PackPanel(raw, scale, len(some), channels, rows * columns, out, *strides))


def without_denormals(weights: Floats) -> Floats:
    """As ``PackPanel`` leaves them."""
    return np.where(abs(weights) < np.finfo(np.float32).tiny, np.float32(0), weights)
