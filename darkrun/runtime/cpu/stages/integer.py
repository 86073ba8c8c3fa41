"""Convolutions on int16 and int8, whose scales come from the data as it passes.

A scale belongs to one pixel's window, or to one point of one tile, and so does not depend on how
work is shared among threads. Sums leave the matrix kernel as floats.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from darkrun.model.shape import Shape, Window
from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.kernels import calls
from darkrun.runtime.cpu.kernels.calls import PANEL_HEADER, QUANTIZED_TOGETHER, ROW_HEADER
from darkrun.runtime.cpu.memory import LINE, Value, View, lengthened, staggered, whole_lines
from darkrun.runtime.cpu.packing import Packed, Packer, fold_into
from darkrun.runtime.cpu.stages.base import Box, Stage
from darkrun.runtime.cpu.stages.direct import Filtering
from darkrun.runtime.cpu.stages.moving import zeros
from darkrun.runtime.cpu.stages.tiles import Run
from darkrun.runtime.cpu.stages.winograd import Winograd, filter_transform, point_groups
from darkrun.runtime.native.abi import NULL, SCRATCH, Call, FloatPtr
from darkrun.runtime.native.target import SPARE_ADDERS, Target

LONGEST_SUM = 1 << 15  # Longer ones would leave each factor too few levels, and stay in floats.
SHORTEST_CROSSED = 64  # In words. Shorter sums do not repay their start.

_ONE = lengthened([1], 1)
UNTRANSFORMED = FloatPtr.to(_ONE), 1, 1  # The factors of ``quantize_panel`` that change nothing.


def input_levels(terms: int, target: Target) -> int:
    """The largest integer of an input. This share of a sum's 31 bits gives the least rounding."""
    return min(target.largest_input, math.isqrt(2**33 // terms))


def row_words(taps: int, channels: int, target: Target) -> int:
    """From one quantised row to the next. Its last vector is written whole."""
    words = (taps - 1) * target.words(channels) + target.words(target.padded(channels))
    return ROW_HEADER + -(-words // 4) * 4


def can_cross(words: int, width: int, target: Target) -> bool:
    """Whether the variant ``CROSSED`` suits a panel of this size."""
    widest = width == target.panel * target.lanes
    return target.can_cross and widest and words % target.lanes == 0 and words >= SHORTEST_CROSSED


def variant_for(words: int, vectors: int, target: Target) -> int:
    crossed = SPARE_ADDERS and can_cross(words, vectors * target.lanes, target)
    return calls.CROSSED if crossed else vectors


def rounding_room(depth: int, target: Target) -> int:
    """The floats that ``quantize_panel`` needs after its input."""
    return calls.ROUNDED_TOGETHER * depth * target.lanes


def quantize_panel(
    x: FloatPtr,
    depth: int,
    width: int,
    factors: tuple[FloatPtr, int, int],
    out: FloatPtr,
    target: Target,
) -> Call:
    """No sum can overflow: the largest input times a filter's total size is under 2³¹.

    ``factors`` is a matrix with its points and taps.
    """
    matrix, points, taps = factors
    most_total = 0.99 * 2**31 / input_levels(depth, target) - depth  # Less what rounding adds.
    room, each = x + depth * taps * width, (PANEL_HEADER + target.words(depth)) * width
    levels = target.largest_weight
    if can_cross(target.words(depth), width, target):  # An input plus a weight must fit 16 bits.
        levels -= input_levels(depth, target)
    sizes = depth, taps, width, matrix, points, levels, 1 / most_total
    return Call(calls.QuantizePanel(x, *sizes, room, out, each), target=target)


def quantized(source: Shape, window: Window, target: Target) -> Value:
    shape = window.over(source, target.bursts(window.taps * target.words(source.c)))
    return Value(shape, row_words(window.taps, source.c, target), target.arithmetic)


def quantizing_cycles(taps: int, channels: int, target: Target) -> float:
    """For one row."""
    return costs.QUANTIZE_ROW + costs.QUANTIZE * taps * target.padded(channels) / target.lanes


@dataclass(eq=False, repr=False, kw_only=True)
class QuantizeWindows(Stage):
    """Each window becomes one row of integers, so that any convolution is a matrix product."""

    name = "quantize"
    padded = True
    channelwise = False

    window: Window

    @property
    def channel_step(self) -> int:
        return self.channels

    @property
    def cycles(self) -> float:
        _, height, width = self.output.shape
        each_row = quantizing_cycles(self.window.taps, self.source.shape.c, self.target)
        return height * width * each_row

    def calls(self, box: Box) -> Iterator[Call]:
        target, depth = self.target, self.source.shape.c
        rows, row_stride, columns, column_stride = self.taps(box.x)
        if column_stride == depth == target.padded(depth):  # A row of the window is one run.
            depth, columns = depth * columns, 1
        levels = input_levels(self.channels * target.per_word, target)
        whole = calls.Quantize(
            *self.planes(box, 0, 0), depth, levels, rows, row_stride, columns, column_stride
        )
        if whole.pixels >= QUANTIZED_TOGETHER:
            yield Call(whole, target=target)
            return
        repeated = whole._replace(x_pixel=0, out_pixel=0, pixels=QUANTIZED_TOGETHER)
        for pixel in range(whole.pixels):
            x, out = whole.x + pixel * whole.x_pixel, whole.out + pixel * whole.out_pixel
            yield Call(repeated._replace(x=x, out=out), target=target)


class IntegerDirect(Filtering):
    """Multiplies the rows of ``QuantizeWindows``."""

    @property
    def label(self) -> str:
        return "direct {}x{}".format(*self.filters.raw.shape[:1:-1])

    @property
    def weight_words(self) -> int:
        return self.target.padded(self.channels) * (PANEL_HEADER + self.source.shape.c)

    @property
    def cycles(self) -> float:
        return direct_cycles(self.source.shape.c, self.target) * self.output_vectors

    def pack(self, packer: Packer) -> Packed:
        packed, target, floats = self.empty(), self.target, FloatPtr.slot(SCRATCH)
        depth = self.source.shape.c * target.per_word
        each_tap = target.words(self.filters.raw.shape[1]) * target.per_word
        for panel in self.panels(range(self.channels)):
            width, out = target.padded(len(panel)), self.weights_at(panel, packed)
            task = [
                *zeros(floats, depth * width),
                fold_into(floats, (width, width * each_tap), self.filters, packed, panel),
                quantize_panel(floats, depth, width, UNTRANSFORMED, out, target),
            ]
            packer.later(task, scratch=depth * width + rounding_room(depth, target))
        return packed

    def calls(self, box: Box) -> Iterator[Call]:
        planes, words = self.planes(box, 0, 0), self.source.shape.c
        # After an odd channel each tap has junk, which could overflow in a crossed word.
        odd = self.filters.raw.shape[1] % 2
        for panel, addend in self.with_addends(box):
            views = *planes[:3], planes[3] + panel.start, *planes[4:]
            vectors = self.vectors(panel)
            own = self.weights_at(panel), words, self.bias_at(panel), self.slope
            variant = vectors if odd else variant_for(words, vectors, self.target)
            yield Call(calls.MultiplyRows(*views, *own, *addend), variant, self.target)


def direct_cycles(words: int, target: Target) -> float:
    """For one vector of output."""
    return words * target.per_word * target.lanes / target.multiply_rate + costs.DEQUANTIZE


class IntegerWinograd(Winograd):
    """Quantises after the transform, which keeps both gains. The transforms stay in floats."""

    def transforms_at(self, start: FloatPtr, tiles: int) -> View:
        """A point's tiles lie side by side, so that the products can fetch the next ones."""
        target = self.target
        words = target.bursts(target.words(target.padded(self.source.shape.c)))
        tile = staggered(max(words, target.lanes))
        return View(start, tile, whole_lines(tiles * tile) | LINE)

    def transform_words(self, tiles: int) -> int:
        points = self.scheme.points
        return (points + self.vectors(range(points))) * self.transforms_at(NULL, tiles).line

    @property
    def transform_room(self) -> int:
        return self.scheme.room * self.target.padded(self.source.shape.c)

    @cached_property
    def levels(self) -> int:
        return input_levels(self._terms, self.target)

    @property
    def tile_rows(self) -> int:
        variant = variant_for(self.depth, self.vectors(range(self.channel_step)), self.target)
        return calls.CROSSED_ROWS if variant == calls.CROSSED else super().tile_rows

    @property
    def panel_rows(self) -> int:
        return PANEL_HEADER + self.depth

    @property
    def _terms(self) -> int:
        return self.depth * self.target.per_word

    def transform_filters(self, taps: FloatPtr, out: FloatPtr, width: int) -> Iterator[Call]:
        factors = filter_transform(self.scheme), self.scheme.points, 9
        yield quantize_panel(taps, self._terms, width, factors, out, self.target)

    def multiply(self, run: Run, panel: range, x: View, out: View) -> Iterator[Call]:
        vectors, first = self.vectors(panel), self.weights_at(panel)
        each = self.panel_rows * vectors * self.target.lanes
        for point, views in point_groups(run.groups, x, out):
            steps = views[0] + (self.scheme.points - point) * x.line
            arguments = calls.MultiplyTiles(*views, first + point * each, self.depth, steps, point)
            yield Call(arguments, variant_for(self.depth, vectors, self.target), self.target)
