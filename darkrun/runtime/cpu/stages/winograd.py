"""3×3 convolutions with fewer multiplications: transform tiles, multiply, transform back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from darkrun.model.shape import Shape
from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.kernels.calls import (
    FLOAT_VECTORS,
    FUNCTIONS,
    LONGEST_SPAN,
    ROUNDED_TOGETHER,
    Matmul,
    TransformInput,
    TransformOutput,
)
from darkrun.runtime.cpu.kernels.schemes import Scheme
from darkrun.runtime.cpu.memory import (
    LINE,
    WORD,
    Value,
    View,
    lasting,
    lengthened,
    staggered,
    whole_lines,
)
from darkrun.runtime.cpu.packing import Packed, Packer, fold_into
from darkrun.runtime.cpu.stages.base import Box, Planes, Stage, Step, clipped, rows_read
from darkrun.runtime.cpu.stages.direct import Filtering
from darkrun.runtime.cpu.stages.moving import zeros
from darkrun.runtime.cpu.stages.tiles import Groups, Part, Run, Tiling
from darkrun.runtime.native.abi import NULL, SCRATCH, Call, FloatPtr
from darkrun.runtime.native.tape import Task
from darkrun.runtime.native.target import Target

SHORTEST_RUN = 12  # In tiles.
WIDE_RUN = 18  # Long vectors use weights up faster, so more tiles must share them.


def filter_transform(scheme: Scheme) -> FloatPtr:
    """From a filter's nine taps to its points."""
    one_axis = scheme.matrices().filters
    return lasting(("filters", scheme), lambda: np.kron(one_axis, one_axis).astype(np.float32))


def _cut_transform(scheme: Scheme, outputs: int) -> FloatPtr:
    """Bᵀ for a tile with this many outputs along an axis, as the kernel reads it."""
    return lasting(
        (scheme, outputs), lambda: lengthened(scheme.short_inputs(outputs).T, LONGEST_SPAN)
    )


@dataclass(eq=False, repr=False, kw_only=True)
class Winograd(Filtering):
    """Transformed tiles are viewed with a line for each point and a pixel for each tile."""

    tiled = True

    scheme: Scheme
    threads: int
    function: str = "rectify"

    @property
    def label(self) -> str:
        stride = "/2" if self.scheme.stride == 2 else ""
        return f"winograd {self.scheme.side}x{self.scheme.side}{stride}"

    @cached_property
    def tiling(self) -> Tiling:
        """Of the output before pooling."""
        return Tiling(self.scheme, *self.window.over(self.source.shape).plane)

    @property
    def tiles(self) -> int:
        return len(self.tiling.all)

    @cached_property
    def depth(self) -> int:
        """The words of each point's sum."""
        return self.target.bursts(self.target.words(self.source.shape.c))

    @property
    def panel_rows(self) -> int:
        """Of one point's weights."""
        return self.depth

    @property
    def transform_room(self) -> int:
        """The floats that ``TransformInput`` works in."""
        vectors = min(self.vectors(range(self.source.shape.c)), FLOAT_VECTORS)
        return self.scheme.room * vectors * self.target.lanes

    @property
    def levels(self) -> int:
        """The largest integer of a transformed tile."""
        return 0

    @cached_property
    def channel_step(self) -> int:
        """Narrow panels run slower, but give a small map enough tasks for many threads."""
        width, runs = super().channel_step, -(-self.tiles // 4)
        while width > self.target.lanes and runs * -(-self.channels // width) < self.threads * 0.7:
            width = self.target.padded(width // 2)
        return width

    @property
    def row_step(self) -> int:
        return self.scheme.side // self.zoom

    @cached_property
    def point_words(self) -> int:
        """Of the weights, wholly transformed."""
        return self.target.padded(self.channels) * self.panel_rows * self.scheme.points

    @property
    def weight_words(self) -> int:
        return self.point_words

    @property
    def multiplies(self) -> int:
        return self.tiling.products * self.channels * self.source.shape.c

    @property
    def cycles(self) -> float:
        return tiling_cycles(self.tiling, self.source.shape.c, self.channels, self.target)

    @property
    def tile_rows(self) -> int:
        """Of the matrix kernel's tile of registers."""
        return self.target.tile_rows(self.target.panel)

    @cached_property
    def run_length(self) -> int:
        """The tiles to take through all three phases at once.

        Weights that fit in the cache leave the tiles what room remains. Others are read again for
        each run, which must then be long enough to hide that, and is best no longer.
        """
        weights, tall = WORD * self.weight_words, self.tile_rows
        words = self.transform_words(SHORTEST_RUN) // SHORTEST_RUN
        each = WORD * (words + self.scheme.points * self.channel_step)
        if (fitting := (costs.CACHE - weights) // each) >= SHORTEST_RUN:
            enough = WIDE_RUN if self.target.lanes == 16 else SHORTEST_RUN
            return min(fitting, enough) // tall * tall
        longest = max(2 * SHORTEST_RUN, min(4 * SHORTEST_RUN, costs.CACHE // each)) // tall * tall
        if weights > costs.SHARED_CACHE:
            return longest
        hiding = 2 * self.target.multiply_rate * self.target.bits / 8 / costs.FAR
        return min(longest, math.ceil(max(hiding, SHORTEST_RUN) / tall) * tall)

    def room(self, rows: int) -> int:
        return self.transform_words(self.run_length) + self.product_floats(self.run_length)

    def transform_words(self, tiles: int) -> int:
        return tiles * self.transforms_at(NULL, tiles).pixel

    def product_floats(self, tiles: int) -> int:
        """Tiles are transformed in the same place, before there are products."""
        return max(tiles * self.products_at(NULL).pixel, self.transform_room)

    def transforms_at(self, start: FloatPtr, tiles: int) -> View:
        """Each tile takes an odd number of cache lines, so that they fall in different sets."""
        point = staggered(self.target.padded(self.source.shape.c))
        return View(start, whole_lines(self.scheme.points * point) | LINE, point)

    def products_at(self, start: FloatPtr) -> View:
        point = self.target.panel * self.target.lanes
        return View(start, whole_lines(self.scheme.points * point) | LINE, point)

    def chainable(self, threads: int) -> bool:
        """Only on large maps, where bands of whole tiles are fine enough to share out evenly."""
        many_bands = self.tiles // self.tiling.across >= 8 * threads
        return many_bands and WORD * self.weight_words <= costs.CACHE

    def alone(self, threads: int) -> list[Step]:
        """Either each task reads all weights, or each reads all transformed tiles.

        Tiles cost more to share, since one core writes what another reads.
        """
        runs, words = -(-self.tiles // self.run_length), self.transform_words(self.tiles)
        one_panel = self.channels <= self.channel_step
        few_weights = 4 * words > self.point_words and runs >= threads
        near = WORD * self.weight_words <= 2 * costs.CACHE and self.tiles >= 32 * threads
        if one_panel or few_weights or near:
            return [_Runs(self, min(-(-runs // threads) * threads, self.tiles))]
        transforms = Value(Shape(words, 1, 1), words, self.target.arithmetic)
        return [_AllTransforms(self, transforms, threads), _Panels(self, transforms, threads)]

    def pack(self, packer: Packer) -> Packed:
        packed, depth = self.empty(), self.depth * self.target.per_word
        taps = FloatPtr.slot(SCRATCH)
        for panel in self.panels(range(self.channels)):
            width = self.target.padded(len(panel))
            filled = (width, depth) == (len(panel), self.source.shape.c)
            task = [
                *zeros(taps, 0 if filled else 9 * width * depth),
                fold_into(taps, (9 * width, width), self.filters, packed, panel),
                *self.transform_filters(taps, self.weights_at(panel, packed), width),
            ]
            packer.later(task, scratch=(9 * width + ROUNDED_TOGETHER * self.target.lanes) * depth)
        return packed

    def transform_filters(self, taps: FloatPtr, out: FloatPtr, width: int) -> Iterator[Call]:
        """From a panel as [depth][tap][panel], to [point][depth][panel]."""
        matrix, depth = filter_transform(self.scheme), self.depth
        points = matrix, 9, 0, out, depth * width, width, self.scheme.points
        yield Call(Matmul(*points, depth, taps, 9, 9 * width), width // self.target.lanes)

    def calls(self, box: Box) -> Iterator[Call]:
        first, stop = box.rows.start // self.row_step, -(-box.rows.stop // self.row_step)
        count = (stop - first) * self.tiling.across
        for run in costs.pieces(count, 1, -(-count // self.run_length)):
            start = first * self.tiling.across
            yield from self.convolve(range(start + run.start, start + run.stop), box)

    def convolve(self, tiles: range, box: Box) -> Iterator[Call]:
        run, transforms = self.tiling.run(tiles), self.transforms_at(box.room, len(tiles))
        products = self.products_at(box.room + self.transform_words(len(tiles)))
        yield from self.transform(run.parts, box.x, transforms, products.origin)
        for panel in self.panels(box.channels):
            yield from self.finish(run, panel, transforms, products, box.out)

    def transform(self, parts: list[Part], x: View, out: View, room: FloatPtr) -> Iterator[Call]:
        """Some tiles of a run, into their places in it."""
        scheme, (channels, height, width) = self.scheme, self.source.shape
        for part in parts:
            wanted = rows_read(self.window, range(part.top, self.tiling.height))
            held = clipped(wanted, height)
            arguments = (
                *x.rows_from(held.start),
                len(held),
                width,
                wanted.start - held.start,
                part.left * scheme.stride - self.window.before[1],
                part.across,
                part.first,
                part.tiles,
                self.vectors(range(channels)),
                *out.from_corner(0, part.place),
                *_cut_arguments(scheme, part.height, part.width),
                room,
                channels,
                self.levels,
            )
            yield Call(TransformInput(*arguments), scheme.variant, self.target)

    def multiply(self, run: Run, panel: range, x: View, out: View) -> Iterator[Call]:
        """Each point's weights by the tiles that need it."""
        vectors, depth, first = self.vectors(panel), self.depth, self.weights_at(panel)
        each = self.panel_rows * vectors * self.target.lanes
        for point, views in point_groups(run.groups, x, out):
            weights = first + point * each
            arguments = Matmul(*views, weights, depth, each, ahead=weights + each, ahead_line=each)
            yield Call(arguments, vectors, self.target)

    def finish(
        self, run: Run, panel: range, transforms: View, products: View, out: View
    ) -> Iterator[Call]:
        """Multiply transformed tiles by one panel, and transform the products into ``out``."""
        yield from self.multiply(run, panel, transforms, products)
        scheme, tiling, zoom, addend = self.scheme, self.tiling, self.zoom, self.addend
        vectors, bias = self.vectors(panel), self.bias_at(panel)
        for top, left, across, first, tiles, height, width, place in run.parts:
            arguments = TransformOutput(
                products.at(0, place),
                products.pixel,
                across,
                first,
                tiles,
                scheme.reach(height),
                scheme.reach(width),
                vectors,
                *out.from_corner(top // zoom, left // zoom, panel.start),
                tiling.height - top,
                tiling.width - left,
                bias,
                FUNCTIONS.index("gated" if self.table else self.function),
                self.table,
                self.slope,
                *(addend.from_corner(top, left, panel.start) if self.other else addend),
                self.pooled,
            )
            yield Call(arguments, scheme.variant)


@lru_cache(64)
def point_groups(groups: Groups, x: View, out: View) -> list[tuple[int, Planes]]:
    """Each group's first point, and how its ``Matmul`` begins whatever the panel."""
    return [
        (
            points.start,
            (
                *x.from_corner(points.start, some.start),
                *out.from_corner(points.start, some.start),
                len(some),
                len(points),
            ),
        )
        for points, some in groups
    ]


@cache
def _cut_arguments(scheme: Scheme, height: int, width: int) -> tuple[int, int, FloatPtr, FloatPtr]:
    """Those of ``TransformInput`` that describe a tile of this many outputs."""
    down, along = _cut_transform(scheme, height), _cut_transform(scheme, width)
    return scheme.reach(height), scheme.reach(width), down, along


def tiling_cycles(tiling: Tiling, depth: int, count: int, target: Target) -> float:
    """The cost of a whole output, from ``depth`` channels to ``count``."""
    inputs, outputs = (target.padded(channels) / target.lanes for channels in (depth, count))
    each_point = (inputs + outputs) * costs.TRANSFORM
    if target.bits < 32:
        each_point += costs.QUANTIZE_POINT + inputs * costs.QUANTIZE + outputs * costs.RESCALE
    products = tiling.products * target.words(depth) * target.per_word * target.padded(count)
    return products / target.multiply_rate + len(tiling.all) * tiling.scheme.points * each_point


@dataclass
class _Runs:
    """For large maps: each task takes a run of tiles through all three phases."""

    stage: Winograd
    count: int

    @property
    def stages(self) -> list[Stage]:
        return [self.stage]

    @property
    def values(self) -> list[Value]:
        return [*self.stage.inputs, self.stage.output]

    @property
    def scratch_bytes(self) -> int:
        return WORD * self.stage.room(0)

    def tasks(self) -> Iterator[Task]:
        stage = self.stage
        views = stage.source.view, stage.output.view
        box = Box(range(0), range(stage.channels), *views, FloatPtr.slot(SCRATCH))
        return (stage.convolve(run, box) for run in costs.pieces(stage.tiles, 1, self.count))


@dataclass
class _AllTransforms:
    """For small maps with many weights: all tiles are transformed first, for ``_Panels``."""

    stage: Winograd
    transforms: Value
    threads: int

    @property
    def stages(self) -> list[Stage]:
        return [self.stage]

    @property
    def values(self) -> list[Value]:
        return [*self.stage.inputs, self.transforms, self.stage.output]

    @property
    def scratch_bytes(self) -> int:
        return WORD * self.stage.transform_room

    @cached_property
    def _runs(self) -> list[range]:
        stage, panels = self.stage, len(self.stage.panels(range(self.stage.channels)))
        fewest = -(-WORD * stage.product_floats(stage.tiles) // costs.CACHE)

        def cost(runs: int) -> float:
            each = stage.cycles / runs + WORD * stage.point_words / costs.FAR
            return costs.makespan(runs * panels, each / panels, self.threads)

        fewest = min(fewest, stage.tiles)
        most = max(fewest, min(fewest + self.threads, -(-stage.tiles // 4)))
        return costs.pieces(stage.tiles, 1, min(range(fewest, most + 1), key=cost))

    def _from(self, tile: int) -> View:
        view = self.stage.transforms_at(self.transforms.view.origin, self.stage.tiles)
        return view._replace(origin=view.at(0, tile))

    def tasks(self) -> Iterator[Task]:
        stage, runs = self.stage, self._runs
        for run in runs:
            out, count = self._from(run.start), min(len(run), -(-2 * self.threads // len(runs)))
            for piece in costs.pieces(len(run), 1, count):
                parts = stage.tiling.parts(run[piece.start : piece.stop], run)
                yield stage.transform(parts, stage.source.view, out, FloatPtr.slot(SCRATCH))


class _Panels(_AllTransforms):
    """Each task takes one panel, so that the weights are read only once."""

    @property
    def scratch_bytes(self) -> int:
        return WORD * self.stage.product_floats(max(map(len, self._runs)))

    def tasks(self) -> Iterator[Task]:
        stage, room = self.stage, FloatPtr.slot(SCRATCH)
        runs = [
            (stage.tiling.run(tiles), self._from(tiles.start), stage.products_at(room))
            for tiles in self._runs
        ]
        for panel in stage.panels(range(stage.channels)):
            for run, transforms, products in runs:
                yield stage.finish(run, panel, transforms, products, stage.output.view)
