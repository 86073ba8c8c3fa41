"""Convolutions on int16 and int8, whose scales come from the data as it passes.

A scale belongs to a pixel, a line or one point of a tile, and so does not depend on how work is
shared among threads. Sums leave the matrix kernel as floats.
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

LARGEST_SUM = 1 << 31
LONGEST_SUM = 1 << 15  # Longer ones would leave each factor too few levels, and stay in floats.
SHORTEST_CROSSED = 64  # In words. Shorter sums do not repay their start.

Ending = tuple[FloatPtr, int, FloatPtr, float, FloatPtr, int, int]

_ONE = lengthened([1], 1)
UNTRANSFORMED = FloatPtr.to(_ONE), 1, 1  # The factors of ``quantize_panel`` that change nothing.


def input_levels(terms: int, target: Target) -> int:
    """The largest integer of an input. This share of a sum's 31 bits gives the least rounding."""
    return min(target.largest_input, math.isqrt(2**33 // terms))


def row_words(channels: int, target: Target) -> int:
    """From one quantised row to the next. Its last vector is written whole."""
    return ROW_HEADER + -(-target.words(target.padded(channels)) // 4) * 4


def pixel_words(channels: int, target: Target) -> int:
    """Those that a sum takes of each pixel."""
    return target.bursts(target.words(channels))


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
    largest_sum: int = LARGEST_SUM,
    runs: tuple[int, int, int] = (0, 0, 0),
) -> Call:
    """No sum can overflow: the largest input times a filter's total size is under ``largest_sum``.

    ``factors`` is a matrix with its points and taps, and ``runs`` the kernel's last arguments.
    """
    matrix, points, taps = factors
    most_total = 0.99 * largest_sum / input_levels(depth, target) - depth  # Rounding adds that.
    room, each = x + depth * taps * width, (PANEL_HEADER + target.words(depth)) * width
    levels = target.largest_weight
    if can_cross(target.words(depth), width, target):  # An input plus a weight must fit 16 bits.
        levels -= input_levels(depth, target)
    sizes = depth, taps, width, matrix, points, levels, 1 / most_total
    return Call(calls.QuantizePanel(x, *sizes, room, out, each, *runs), target=target)


def quantized(source: Shape, window: Window, target: Target) -> Value:
    shape = window.over(source, pixel_words(source.c, target))
    return Value(shape, row_words(source.c, target), target.arithmetic)


def quantizing_cycles(channels: int, target: Target) -> float:
    """For one row."""
    return costs.QUANTIZE_ROW + costs.QUANTIZE * target.padded(channels) / target.lanes


@dataclass(eq=False, repr=False, kw_only=True)
class QuantizePixels(Stage):
    """Each pixel that a window of one tap reads becomes a row of integers."""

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
        return height * width * quantizing_cycles(self.source.shape.c, self.target)

    def calls(self, box: Box) -> Iterator[Call]:
        target = self.target
        levels = input_levels(self.channels * target.per_word, target)
        whole = calls.Quantize(*self.planes(box, 0, 0), self.source.shape.c, levels)
        if whole.pixels >= QUANTIZED_TOGETHER:
            yield Call(whole, target=target)
            return
        repeated = whole._replace(x_pixel=0, out_pixel=0, pixels=QUANTIZED_TOGETHER)
        for pixel in range(whole.pixels):
            x, out = whole.x + pixel * whole.x_pixel, whole.out + pixel * whole.out_pixel
            yield Call(repeated._replace(x=x, out=out), target=target)


class IntegerFiltering(Filtering):
    """A direct convolution, whose store can use the ``table``."""

    @property
    def may_overwrite_other(self) -> bool:
        return True

    @property
    def gate_cycles(self) -> float:
        return costs.GATE if self.table else 0

    def with_endings(self, box: Box) -> Iterator[tuple[range, Ending]]:
        """The box's panels, each with the arguments for what follows its sums."""
        for panel, addend in self.with_addends(box):
            yield panel, (self.bias_at(panel), bool(self.table), self.table, self.slope, *addend)


class IntegerDirect(IntegerFiltering):
    """Multiplies the rows of ``QuantizePixels``."""

    name = "direct 1x1"

    @property
    def weight_words(self) -> int:
        return self.target.padded(self.channels) * (PANEL_HEADER + self.source.shape.c)

    @property
    def cycles(self) -> float:
        each = direct_cycles(self.source.shape.c, self.target) + self.gate_cycles
        return each * self.output_vectors

    def pack(self, packer: Packer) -> Packed:
        packed, target, floats = self.empty(), self.target, FloatPtr.slot(SCRATCH)
        depth = self.source.shape.c * target.per_word
        for panel in self.panels(range(self.channels)):
            width, out = target.padded(len(panel)), self.weights_at(panel, packed)
            task = [
                *zeros(floats, depth * width),
                fold_into(floats, (width, 0), self.filters, packed, panel),
                quantize_panel(floats, depth, width, UNTRANSFORMED, out, target),
            ]
            packer.later(task, scratch=depth * width + rounding_room(depth, target))
        return packed

    def calls(self, box: Box) -> Iterator[Call]:
        planes, words = self.planes(box, 0, 0), self.source.shape.c
        # After an odd channel a row has junk, which could overflow in a crossed word.
        odd = self.filters.raw.shape[1] % 2
        for panel, ending in self.with_endings(box):
            x, out = planes[:3], (planes[3] + panel.start, *planes[4:])
            vectors = self.vectors(panel)
            variant = vectors if odd else variant_for(words, vectors, self.target)
            arguments = *x, *out, self.weights_at(panel), words, *ending
            yield Call(calls.MultiplyRows(*arguments), variant, self.target)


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
