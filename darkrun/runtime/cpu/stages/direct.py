"""Convolutions that multiply each input by each weight."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from darkrun.model.shape import Window
from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.kernels import calls
from darkrun.runtime.cpu.memory import WORD, View, allocate
from darkrun.runtime.cpu.packing import Packed, Packer, fold_into, with_vectors, without_denormals
from darkrun.runtime.cpu.stages.base import Box, Stage, clipped
from darkrun.runtime.native.abi import NULL, Call, FloatPtr
from darkrun.runtime.program.filters import Filters

LIGHT_BYTES = 128 << 10  # Fewer weights than this are not worth the instructions to prefetch them.
NO_ADDEND = View(NULL, 0, 0)
_SLIDING = [Window.square(side, (n, n), side - 1) for side, n in calls.SLIDING]


@dataclass(eq=False, repr=False, kw_only=True)
class Filtering(Stage):
    """A stage with weights, packed in panels: ``channel_step`` filters side by side."""

    channelwise = False

    window: Window
    filters: Filters
    slope: float = 1  # Of the rectifier in the store.
    table: FloatPtr = NULL  # From ``gate_table``, for those kinds that can use one instead.
    pooled: bool = False  # Whether the store takes 2×2 maxima, as only some kinds can.

    @property
    def arithmetic(self) -> str:
        return self.target.arithmetic

    @property
    def zoom(self) -> int:
        return 2 if self.pooled else 1

    @property
    def channel_step(self) -> int:
        """Nine vectors are 3 + 3 + 3, since a panel of one would crawl."""
        vectors = self.vectors(range(self.channels))
        panels = -(-vectors // self.target.panel)
        return -(-vectors // panels) * self.target.lanes

    @property
    def weight_words(self) -> int:
        return self.target.padded(self.channels) * self.filters.terms

    @property
    def multiplies(self) -> int:
        return self.output.shape.size * self.filters.terms

    @property
    def cycles(self) -> float:
        each = self.filters.terms * self.target.lanes / self.target.rate
        return (each + self.effort) * self.output_vectors

    @property
    def panel_width(self) -> int:
        return self.channel_step

    @property
    def addend(self) -> View:
        """What the store adds: the other side of a shortcut, if there is one."""
        return self.other.view if self.other else NO_ADDEND

    @property
    def may_overwrite_other(self) -> bool:
        return self.tiled or self.window.taps == 1  # Else it may keep partial sums in its output.

    def with_addends(self, box: Box) -> list[tuple[range, tuple[FloatPtr, int, int]]]:
        """The box's panels, each with its part of the ``addend``."""
        view, row = self.addend, box.rows.start
        return [
            (panel, view.rows_from(row, panel.start) if self.other else view)
            for panel in self.panels(box.channels)
        ]

    def panels(self, channels: range) -> list[range]:
        step = self.panel_width
        return [range(first, min(first + step, channels.stop)) for first in channels[::step]]

    def prepare(self, packer: Packer) -> None:
        form = self.label, self.target, self.channel_step, self.weight_words
        self.packed = packer.get(self.filters, form, lambda: self.pack(packer))

    def pack(self, packer: Packer) -> Packed:
        raise NotImplementedError

    def empty(self) -> Packed:
        length = self.target.padded(self.channels)
        return with_vectors(allocate(self.weight_words), self.filters, length)

    @cached_property
    def _filter_words(self) -> int:
        return self.weight_words // self.target.padded(self.channels)

    @cached_property
    def _starts(self) -> tuple[FloatPtr, FloatPtr]:
        return FloatPtr.to(self.packed.weights), FloatPtr.to(self.packed.bias)

    def weights_at(self, panel: range, packed: Packed | None = None) -> FloatPtr:
        start = FloatPtr.to(packed.weights) if packed else self._starts[0]
        return start + panel.start * self._filter_words

    def bias_at(self, panel: range) -> FloatPtr:
        return self._starts[1] + panel.start


class _Reach(NamedTuple):
    inputs: range  # The channels that a panel's groups read.
    offset: int  # Of its weights.


@dataclass(eq=False, repr=False, kw_only=True)
class Direct(Filtering):
    """Any convolution. A panel that spans several groups has zeros off its diagonal."""

    padded = True

    groups: int = 1

    @property
    def label(self) -> str:
        return "direct {}x{}".format(*self.window.size[::-1])

    @property
    def channel_step(self) -> int:
        return min(super().channel_step, self.target.padded(self.channels // self.groups))

    @cached_property
    def _reaches(self) -> dict[int, _Reach]:
        """By each panel's first filter, then one more entry for the end."""
        count, depth = self.channels // self.groups, self.filters.raw.shape[1]
        reaches, offset = {}, 0
        for panel in self.panels(range(self.channels)):
            inputs = range(panel.start // count * depth, -(-panel.stop // count) * depth)
            reaches[panel.start] = _Reach(inputs, offset)
            offset += self.window.taps * len(inputs) * self.target.padded(len(panel))
        return reaches | {self.channels: _Reach(range(0), offset)}

    @property
    def weight_words(self) -> int:
        return self._reaches[self.channels].offset

    @property
    def cycles(self) -> float:
        _, height, width = self.output.shape
        sums = height * width * self.weight_words / self.target.rate
        return sums + self.effort * self.output_vectors

    def pack(self, packer: Packer) -> Packed:
        packed = self.empty()
        count, depth = self.channels // self.groups, self.filters.raw.shape[1]
        for panel in self.panels(range(self.channels)):
            (inputs, offset), width = self._reaches[panel.start], self.target.padded(len(panel))
            task, strides = [], (width, width * len(inputs))
            for index, group in enumerate(range(panel.start // count, -(-panel.stop // count))):
                own = range(group * count, group * count + count)
                some = range(max(own.start, panel.start), min(own.stop, panel.stop))
                place = offset + index * depth * width + some.start - panel.start
                out = FloatPtr.to(packed.weights) + place
                task.append(fold_into(out, strides, self.filters, packed, some))
            packer.later(task)
        return packed

    def calls(self, box: Box) -> Iterator[Call]:
        rows, row_stride, columns, column_stride = self.taps(box.x)
        light = self.window.taps == 1 and WORD * self.weight_words <= LIGHT_BYTES
        planes = self.planes(box, 0, 0)
        for panel, addend in self.with_addends(box):
            (inputs, offset), vectors = self._reaches[panel.start], self.vectors(panel)
            row_floats = columns * len(inputs) * vectors * self.target.lanes
            # A panel too large for the cache is summed one row of the window at a time.
            at_once = 1 if WORD * rows * row_floats > costs.CACHE // 2 else rows
            for row in range(0, rows, at_once):
                last = row + at_once == rows
                added, added_pixel, added_line = addend if last else NO_ADDEND
                arguments = calls.Matmul(
                    planes[0] + (inputs.start + row * row_stride),
                    *planes[1:3],
                    planes[3] + panel.start,
                    *planes[4:],
                    self._starts[0] + (offset + row * row_floats),
                    len(inputs),
                    0,
                    at_once,
                    row_stride,
                    columns,
                    column_stride,
                    calls.FROM_OUT if row else calls.FROM_BIAS,
                    self.bias_at(panel),
                    self.slope if last else 1,
                    added,
                    added_pixel,
                    added_line,
                )
                yield Call(arguments, calls.matmul_variant(vectors, light=light), self.target)


class Paired(Filtering):
    """A 1×1 convolution whose ``target`` has half vectors, though it multiplies whole ones."""

    name = "paired 1x1"

    @property
    def weight_words(self) -> int:
        return self.target.lanes * (2 + self.source.shape.c)

    @property
    def cycles(self) -> float:
        return super().cycles * 0.6

    def pack(self, packer: Packer) -> Packed:
        packed, count = self.empty(), self.channels
        rows = packed.weights.reshape(-1, self.target.lanes, 2)
        rows[0, :, 0] = packed.bias
        rows[1:, :count] = (
            without_denormals(self.filters.folded()).reshape(count, -1, 2).swapaxes(0, 1)
        )
        return packed

    def calls(self, box: Box) -> Iterator[Call]:
        ((panel, addend),), pairs = self.with_addends(box), self.source.shape.c // 2
        own = self.weights_at(panel), pairs, self.slope
        yield Call(calls.MultiplyPairs(*self.planes(box, 0, 0), *own, *addend))


class Depthwise(Filtering):
    name = "depthwise"
    channelwise = True

    @cached_property
    def padded(self) -> bool:  # type: ignore[override]
        return self.window not in _SLIDING

    @property
    def channel_step(self) -> int:
        return self.target.lanes

    @property
    def weight_words(self) -> int:
        return self.target.padded(self.channels) * (1 + self.window.taps)

    def pack(self, packer: Packer) -> Packed:
        packed, lanes = self.empty(), self.target.lanes
        vectors = packed.weights.reshape(-1, 1 + self.window.taps, lanes)
        vectors[:, 0] = packed.bias.reshape(-1, lanes)
        for panel in self.panels(range(self.channels)):
            out = self.weights_at(panel, packed) + lanes
            packer.later([fold_into(out, (0, lanes), self.filters, packed, panel)])
        return packed

    def calls(self, box: Box) -> Iterator[Call]:
        first = box.channels.start
        own = self.vectors(box.channels), self.weights_at(box.channels)
        if self.padded:
            planes, taps = self.planes(box, first, first), self.taps(box.x)
            yield Call(calls.Depthwise(*planes, *own, *taps, self.slope), target=self.target)
            return
        wanted, (_, height, width) = self.rows_read(box.rows), self.source.shape
        held = clipped(wanted, height)
        views = *box.x.rows_from(held.start, first), *box.out.rows_from(box.rows.start, first)
        size, source = (
            (self.output.shape.w, len(box.rows)),
            (len(held), width, wanted.start - held.start),
        )
        arguments = calls.Slide(*views, *size, *own, self.slope, *source)
        yield Call(arguments, _SLIDING.index(self.window), self.target)
