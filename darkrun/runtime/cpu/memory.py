"""Tensors as kernels see them: rows of pixels, each with its channels side by side."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from darkrun.model.shape import Shape
from darkrun.runtime.native.abi import FloatPtr
from darkrun.support.arrays import Floats

WORD = 4  # The bytes of a float, or of the narrower integers in a lane. Strides count words.
LINE = 16  # Words in a cache line.
# In words. NumPy asks Linux for such pages under an array of twice this size. They are ten times
# quicker to touch for the first time, but serve only its aligned parts.
HUGE_PAGE = (2 << 20) // WORD

_tables: dict[Hashable, Floats] = {}


def allocate(*shape: int, cleared: bool = True) -> Floats:
    """Zeros that start on a cache line. Kernels are given no other memory of the backend's."""
    size = math.prod(shape)
    step = HUGE_PAGE if cleared and 2 * size >= HUGE_PAGE else LINE
    room = (np.zeros if cleared else np.empty)(max(size, step) + step, np.float32)
    start = -FloatPtr.to(room) // WORD % step
    return room[start : start + size].reshape(shape)


def lengthened(values: ArrayLike, length: int) -> Floats:
    """A copy with zeros after the last axis, up to ``length``."""
    given = np.asarray(values)
    result = allocate(*given.shape[:-1], length)
    result[..., : given.shape[-1]] = given
    return result


def lasting(key: Hashable, make: Callable[[], Floats]) -> FloatPtr:
    """A table for tapes to point into. ``cache`` could free one, if two threads first asked."""
    return FloatPtr.to(_tables[key] if key in _tables else _tables.setdefault(key, make()))


def whole_lines(words: int) -> int:
    return -(-words // LINE) * LINE


def staggered(stride: int) -> int:
    """A stride a little longer if need be, so that successive rows use different cache sets."""
    return stride + LINE if stride % 256 == 0 else stride


class View(NamedTuple):
    origin: FloatPtr  # The address of row, column and channel 0, which a strip need not hold.
    pixel: int
    line: int

    def at(self, row: int = 0, column: int = 0, channel: int = 0) -> FloatPtr:
        return self.origin + (row * self.line + column * self.pixel + channel)

    def from_corner(self, row: int, column: int, channel: int = 0) -> tuple[FloatPtr, int, int]:
        """A pointer with its two strides, as kernels take them."""
        origin, pixel, line = self
        return origin + (row * line + column * pixel + channel), pixel, line

    def rows_from(self, row: int, channel: int = 0) -> tuple[FloatPtr, int, int]:
        origin, pixel, line = self
        return origin + (row * line + channel), pixel, line


@dataclass(eq=False)
class Value:
    """A tensor, or some channels of its ``parent``."""

    shape: Shape
    pixel: int  # Words from one pixel to the next, if it has memory of its own.
    type: str = "float32"  # Or "int16", "int8" or "sign": then its channels are words of those.
    parent: "Value | None" = None
    channel: int = 0  # Where in the parent it starts.
    shared: bool = False  # Whether another value lies in it, or it in another.
    address: FloatPtr | None = None  # Known at once only for the caller's arrays and constants.
    array: Floats | None = None  # Keeps a constant alive.

    @property
    def bytes(self) -> int:
        return WORD * self.shape.h * self.shape.w * self.pixel

    def move_into(self, parent: "Value", channel: int) -> "Value":
        self.parent, self.channel = parent, channel
        self.shared = parent.shared = True
        return self

    def root(self) -> "Value":
        """The value that owns the memory. Shortens the path, so that nested routes stay cheap."""
        path, root = [], self
        while root.parent is not None:
            path.append(root)
            root = root.parent
        channel = 0
        for value in reversed(path):
            channel += value.channel
            value.parent, value.channel = root, channel
        return root

    def overlaps(self, other: "Value") -> bool:
        if self.root() is not other.root():
            return False
        return -self.shape.c < self.channel - other.channel < other.shape.c

    @property
    def view(self) -> View:
        root = self.root()
        assert root.address is not None
        return View(root.address + self.channel, root.pixel, root.pixel * root.shape.w)
