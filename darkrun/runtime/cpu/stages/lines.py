"""Direct convolutions on integers that read one narrow copy of their input.

A line of that copy has one scale, and holds the window's padding on either side.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from darkrun.model.shape import Shape, Window
from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.kernels import calls
from darkrun.runtime.cpu.kernels.calls import PANEL_HEADER, ROW_HEADER, SHORT_SUM
from darkrun.runtime.cpu.memory import Value, whole_lines
from darkrun.runtime.cpu.packing import Packed, Packer, fold_into
from darkrun.runtime.cpu.stages.base import Box, Stage, clipped
from darkrun.runtime.cpu.stages.integer import (
    LARGEST_SUM,
    UNTRANSFORMED,
    IntegerFiltering,
    direct_cycles,
    input_levels,
    quantize_panel,
    rounding_room,
)
from darkrun.runtime.cpu.stages.moving import zeros
from darkrun.runtime.native.abi import SCRATCH, Call, FloatPtr
from darkrun.runtime.native.target import Target

LONGEST_SHORT_SUM = 9 * 32  # With more terms, staying short would cost the weights precision.


class Lines(NamedTuple):
    """How a window's taps lie in the narrow copy of an input of this ``shape``."""

    shape: Shape
    window: Window
    target: Target

    @property
    def pixel(self) -> int:
        return self.target.words(self.shape.c)

    @property
    def row_runs(self) -> int:
        """Adjacent taps make one run of words."""
        return 1 if self.window.dilation == 1 else self.window.size[1]

    @property
    def run_taps(self) -> int:
        return self.window.size[1] // self.row_runs

    @property
    def runs(self) -> int:
        return self.window.size[0] * self.row_runs

    @property
    def depth(self) -> int:
        """The words of a run, with those that fill its last burst."""
        return self.target.bursts(self.run_taps * self.pixel)

    @property
    def words(self) -> int:
        """Of a whole sum."""
        return self.runs * self.depth

    @property
    def terms(self) -> int:
        return self.words * self.target.per_word

    @property
    def short(self) -> bool:
        return self.target.bits == 8 and self.terms <= LONGEST_SHORT_SUM

    @property
    def filter_words(self) -> int:
        return PANEL_HEADER + self.words + self.runs

    @property
    def quantizing_cycles(self) -> float:
        channels, height, width = self.shape
        return height * width * costs.QUANTIZE * self.target.padded(channels) / self.target.lanes

    @property
    def vector_cycles(self) -> float:
        """For one vector of output."""
        rescaling = 0 if self.short else (self.runs - 1) * costs.RESCALE
        return direct_cycles(self.words, self.target) + rescaling

    def quantize_panel(self, x: FloatPtr, width: int, out: FloatPtr) -> Call:
        """A short sum must allow for an input's offset, which makes that up to twice as large."""
        target = self.target
        largest = SHORT_SUM // (2 if target.input_offset else 1) if self.short else LARGEST_SUM
        runs = self.runs, self.run_taps, self.pixel * target.per_word
        return quantize_panel(x, self.terms, width, UNTRANSFORMED, out, target, largest, runs)

    def narrow_copy(self) -> Value:
        """It has one pixel to a line, whose last vector is written whole."""
        words = ROW_HEADER + self.window.padded(self.shape).w * self.pixel + self.target.lanes
        words = whole_lines(words)
        return Value(Shape(words, self.shape.h, 1), words, self.target.arithmetic)


@dataclass(eq=False, repr=False, kw_only=True)
class QuantizeLines(Stage):
    name = "quantize"
    channelwise = False

    lines: Lines

    @property
    def channel_step(self) -> int:
        return self.channels

    @property
    def cycles(self) -> float:
        return self.lines.quantizing_cycles

    def calls(self, box: Box) -> Iterator[Call]:
        ((channels, _, width), window, target), first = self.lines, box.rows.start
        views = *box.x.rows_from(first), box.out.at(first), self.lines.pixel, box.out.line
        own = channels, input_levels(self.lines.terms, target), window.before[1], window.after[1]
        yield Call(calls.QuantizeLines(*views, width, len(box.rows), *own), target=target)


@dataclass(eq=False, repr=False, kw_only=True)
class IntegerLines(IntegerFiltering):
    lines: Lines

    @property
    def label(self) -> str:
        return "direct {}x{}".format(*self.window.size[::-1])

    @property
    def weight_words(self) -> int:
        return self.target.padded(self.channels) * self.lines.filter_words

    @property
    def multiplies(self) -> int:
        return super().multiplies * self.zoom**2

    @property
    def cycles(self) -> float:
        return (self.lines.vector_cycles * self.zoom**2 + self.gate_cycles) * self.output_vectors

    def pack(self, packer: Packer) -> Packed:
        """The taps are folded without gaps, and each run is then copied to its place."""
        packed, target, lines = self.empty(), self.target, self.lines
        floats, terms = FloatPtr.slot(SCRATCH), lines.terms
        for panel in self.panels(range(self.channels)):
            width, out = target.padded(len(panel)), self.weights_at(panel, packed)
            taps, tap = floats + terms * width, lines.pixel * target.per_word * width
            run, spaced = tap * lines.run_taps, terms // lines.runs * width
            task = [
                *zeros(taps, terms * width),
                fold_into(taps, (width, tap), self.filters, packed, panel),
                Call(calls.Copy(taps, run, 0, floats, spaced, 0, lines.runs, 1, run, spaced - run)),
                lines.quantize_panel(floats, width, out),
            ]
            packer.later(task, scratch=2 * terms * width + rounding_room(terms, target))
        return packed

    def calls(self, box: Box) -> Iterator[Call]:
        lines, window, wanted = self.lines, self.window, self.rows_read(box.rows)
        held = clipped(wanted, self.source.shape.h)
        x = box.x.at(held.start), lines.pixel * window.stride[1], box.x.line
        down = len(held), wanted.start - held.start, window.stride[0], window.size[0]
        runs = window.dilation, lines.row_runs, lines.pixel * window.dilation, lines.short
        for panel, ending in self.with_endings(box):
            out = *box.out.rows_from(box.rows.start, panel.start), self.output.shape.w
            own = self.weights_at(panel), lines.depth, *ending
            arguments = *x, *out, len(box.rows), *own, *down, *runs, self.pooled
            yield Call(calls.MultiplyLines(*arguments), self.vectors(panel), self.target)
