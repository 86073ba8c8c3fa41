"""What every stage offers to the planner."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

from darkrun.model.shape import Window
from darkrun.runtime.cpu.memory import Value, View
from darkrun.runtime.cpu.packing import Packer
from darkrun.runtime.native.abi import Call, FloatPtr
from darkrun.runtime.native.calls import PIXEL_FIELDS, Where
from darkrun.runtime.native.tape import Task
from darkrun.runtime.native.target import Target

SAME_PIXEL = Window()

Planes = tuple[FloatPtr, int, int, FloatPtr, int, int, int, int]  # How most kernels' calls begin.


class Box(NamedTuple):
    """The part of a stage's output that one task computes, and where it reads and writes."""

    rows: range
    channels: range
    x: View
    out: View
    room: FloatPtr  # Scratch memory of the stage's own.


class Gate(NamedTuple):
    """Limits a stage to the pixels at which some channel of ``values`` exceeds the threshold."""

    values: Value
    threshold: FloatPtr


@dataclass(eq=False, repr=False, kw_only=True)
class Stage:
    name: ClassVar[str]
    padded: ClassVar[bool] = False  # Whether it reads the window's padding, as zeros.
    channelwise: ClassVar[bool] = True  # Whether each channel reads only its own in the source.
    tiled: ClassVar[bool] = False  # Whether its boxes must keep to a grid of ``row_step``.
    effort: ClassVar[float] = 1.5  # Cycles for each vector of output.

    target: Target
    layers: range  # Those whose ops it does.
    source: Value
    output: Value
    other: Value | None = None  # A second input.
    window: Window | None = SAME_PIXEL  # None if it may read any row of the source.
    gate: Gate | None = None

    @property
    def label(self) -> str:
        return self.name

    @property
    def inputs(self) -> list[Value]:
        return [self.source, *self.side_inputs]

    @property
    def side_inputs(self) -> list[Value]:
        """Those that never lie in a strip."""
        return [value for value in (self.other, self.gate and self.gate.values) if value]

    @property
    def may_overwrite_other(self) -> bool:
        """Whether it writes each value once, after it has read the same one of ``other``."""
        return False

    @property
    def channels(self) -> int:
        return self.output.shape.c

    @property
    def row_step(self) -> int:
        """A box starts at a multiple of this row."""
        return 1

    @property
    def channel_step(self) -> int:
        return self.target.lanes

    @property
    def cycles(self) -> float:
        return self.effort * self.output_vectors

    @property
    def multiplies(self) -> int:
        """The multiply-adds that it really does, for the profile."""
        return 0

    @property
    def weight_words(self) -> int:
        return 0

    @property
    def output_vectors(self) -> int:
        _, height, width = self.output.shape
        return height * width * self.vectors(range(self.channels))

    @property
    def zoom(self) -> int:
        """2 if it pools what its window gives."""
        return 1

    def rows_read(self, rows: range) -> range:
        """The source's rows under these rows of the output, with those in the padding."""
        assert self.window
        return rows_read(self.window, range(rows.start * self.zoom, rows.stop * self.zoom))

    @cached_property
    def keeps_rows(self) -> bool:
        """Whether each row of the output comes from its own share of the source's rows."""
        share, rest = divmod(self.source.shape.h, self.output.shape.h)
        if self.window is None or rest:
            return False
        return all(
            self.rows_read(range(i, i + 1)) == range(i * share, i * share + share) for i in (0, 1)
        )

    @cached_property
    def rows_needed(self) -> Callable[[int], int]:
        """The most rows of the source that so many rows of the output need."""
        whole, height = self.source.shape.h, self.output.shape.h
        if not self.window:
            return lambda rows: math.ceil(whole * min(rows, height) / height)
        one, two = (len(self.rows_read(range(rows))) for rows in (1, 2))
        most = one + (height - 1) * (two - one)
        most = most if self.padded else min(most, whole)
        return lambda rows: min(one + (rows - 1) * (two - one), most)

    def room(self, rows: int) -> int:
        """The floats of ``Box.room`` that a box of this height needs."""
        return 0

    def chainable(self, threads: int) -> bool:
        return True

    def alone(self, threads: int) -> "list[Step] | None":
        """Steps that suit the stage better than bands of rows do, if it has any."""
        return None

    def prepare(self, packer: Packer) -> None:
        """Make the arrays that the calls point to. Every value has its memory by now."""

    def calls(self, box: Box) -> Iterator[Call]:
        raise NotImplementedError

    def gated_calls(self, box: Box) -> Iterator[Call]:
        if self.gate is None:
            return self.calls(box)
        (values, threshold), inner = self.gate, tuple(self.calls(box))
        pixels = len(box.rows) * self.output.shape.w
        for arguments, *_ in inner:
            own: Any = arguments
            assert own._fields[: len(PIXEL_FIELDS)] == PIXEL_FIELDS
            assert (own.pixels, own.lines) == (pixels, 1)
        tested = values.view.at(box.rows.start), values.view.pixel, values.shape.c
        return iter([Call(Where(*tested, threshold, pixels, len(inner)), inner=inner)])

    def vectors(self, channels: range) -> int:
        return -(-len(channels) // self.target.lanes)

    def planes(self, box: Box, source_channel: int, channel: int) -> Planes:
        """Both views at the box's first window, in steps of whole windows, and the box's size.

        Rows that follow each other without a gap become one long row, which fills tiles better.
        """
        assert self.window
        (down, across), (top, left) = self.window.stride, self.window.before
        first, lines, pixels = box.rows.start, len(box.rows), self.output.shape.w
        x = box.x.at(first * down - top, -left, source_channel)
        x_pixel, x_line = box.x.pixel * across, box.x.line * down
        if x_line == pixels * x_pixel and box.out.line == pixels * box.out.pixel:
            pixels, lines = pixels * lines, 1
        return x, x_pixel, x_line, *box.out.rows_from(first, channel), pixels, lines

    def taps(self, x: View) -> tuple[int, int, int, int]:
        """The window's rows and their stride, then its columns and theirs."""
        assert self.window
        (rows, columns), dilation = self.window.size, self.window.dilation
        return rows, x.line * dilation, columns, x.pixel * dilation


class Step(Protocol):
    """Tasks that may run at once. All threads meet between two steps."""

    @property
    def stages(self) -> list[Stage]: ...

    @property
    def values(self) -> list[Value]:
        """Those that it reads or writes outside the scratch memory."""

    @property
    def scratch_bytes(self) -> int:
        """What each thread needs."""

    def tasks(self) -> Iterator[Task]: ...


def rows_read(window: Window, rows: range) -> range:
    """The source's rows under these rows of the output, with those in the padding."""
    top = rows.start * window.stride[0] - window.before[0]
    return range(top, top + (len(rows) - 1) * window.stride[0] + window.reach[0])


def clipped(rows: range, height: int) -> range:
    start = min(max(rows.start, 0), height)
    return range(start, max(start, min(rows.stop, height)))
