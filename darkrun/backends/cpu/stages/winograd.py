"""3×3 convolutions with fewer multiplications: transform tiles, multiply, transform back."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from darkrun.backends.cpu import costs
from darkrun.backends.cpu.kernels.calls import (
    CUT,
    FUNCTIONS,
    LONGEST_SPAN,
    Matmul,
    TransformInput,
    TransformOutput,
)
from darkrun.backends.cpu.kernels.schemes import SCHEMES, Scheme
from darkrun.backends.cpu.memory import LINE, Value, View, lengthened, staggered, whole_lines
from darkrun.backends.cpu.packing import Packed, Packer, fold_into
from darkrun.backends.cpu.stages.base import Box, Stage, Step, clipped, rows_read
from darkrun.backends.cpu.stages.direct import Filtering
from darkrun.backends.cpu.stages.moving import zeros
from darkrun.backends.cpu.stages.tiles import Part, Tiling
from darkrun.graph.shape import Shape
from darkrun.native.abi import NULL, SCRATCH, Call, FloatPtr
from darkrun.native.tape import Task
from darkrun.native.target import Target

# Tapes point into these. A lazy cache could free one, if two threads were the first to ask for it.
_FILTER_TRANSFORMS = {  # From a filter's nine taps to its points.
    scheme: np.kron(scheme.matrices().filters, scheme.matrices().filters).astype(np.float32)
    for scheme in SCHEMES
}
_CUT_TRANSFORMS = {  # Bᵀ for a tile with this many outputs along an axis, as the kernel reads it.
    (scheme, outputs): lengthened(scheme.short_inputs(outputs).T, LONGEST_SPAN)
    for scheme in SCHEMES
    for outputs in range(1, scheme.side + 1)
}


def _point_stride(tiles: int, tile_stride: int) -> int:
    """An odd number of cache lines, so that a tile's points fall in different cache sets."""
    return whole_lines(tiles * tile_stride) | LINE


@dataclass(eq=False, kw_only=True)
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

    @property
    def tile_stride(self) -> int:
        return staggered(self.target.padded(self.source.shape.c))

    @property
    def channel_step(self) -> int:
        """Narrow panels run slower, but give a small map enough tasks for many threads."""
        width, runs = super().channel_step, -(-self.tiles // 4)
        while width > self.target.lanes and runs * -(-self.channels // width) < self.threads * 0.7:
            width = self.target.padded(width // 2)
        return width

    @property
    def row_step(self) -> int:
        return self.scheme.side // self.zoom

    @property
    def point_floats(self) -> int:
        """Of the weights, wholly transformed."""
        return self.target.padded(self.channels) * self.source.shape.c * self.scheme.points

    @property
    def weight_floats(self) -> int:
        return self.point_floats

    @property
    def multiplies(self) -> int:
        return self.tiling.products * self.channels * self.source.shape.c

    @property
    def cycles(self) -> float:
        return tiling_cycles(self.tiling, self.source.shape.c, self.channels, self.target)

    @property
    def run_length(self) -> int:
        """The tiles to take through all three phases at once.

        Weights that fit in the cache leave the tiles what room remains. Others are read again for
        each run, which must then be long enough to pay for that.
        """
        spare, tall = costs.CACHE - 4 * self.weight_floats, self.target.tile_rows(self.target.panel)
        each = 4 * self.scheme.points * (self.tile_stride + self.channel_step)
        if spare >= 2 * tall * each:
            return 2 * tall
        return max(4, min(8, costs.CACHE // each // tall)) * tall

    def room(self, rows: int) -> int:
        return self.transform_floats(self.run_length) + self.product_floats(self.run_length)

    def transform_floats(self, tiles: int) -> int:
        return self.scheme.points * _point_stride(tiles, self.tile_stride)

    def product_floats(self, tiles: int) -> int:
        return self.scheme.points * _point_stride(tiles, self.channel_step)

    def transforms_at(self, start: FloatPtr, tiles: int) -> View:
        return View(start, self.tile_stride, _point_stride(tiles, self.tile_stride))

    def products_at(self, start: FloatPtr, tiles: int) -> View:
        return View(start, self.channel_step, _point_stride(tiles, self.channel_step))

    def chainable(self, threads: int) -> bool:
        """Only on large maps, where bands of whole tiles are fine enough to share out evenly."""
        many_bands = self.tiles // self.tiling.across >= 6 * threads
        return many_bands and 4 * self.weight_floats <= 2 * costs.CACHE

    def alone(self, threads: int) -> list[Step]:
        """Either each task reads all weights, or each reads all transformed tiles: the lesser."""
        runs, floats = -(-self.tiles // self.run_length), self.transform_floats(self.tiles)
        one_panel = self.channels <= self.channel_step
        if one_panel or (floats > self.point_floats and runs >= threads):
            return [_Runs(self, min(-(-runs // threads) * threads, self.tiles))]
        transforms = Value(Shape(floats, 1, 1), floats)
        return [_AllTransforms(self, transforms, threads), _Panels(self, transforms, threads)]

    def pack(self, packer: Packer) -> Packed:
        packed, depth = self.empty(), self.source.shape.c
        taps = FloatPtr.slot(SCRATCH)
        for panel in self.panels(range(self.channels)):
            width = self.target.padded(len(panel))
            transforms = self.transform_filters(taps, self.weights_at(panel, packed), width)
            task = [
                *zeros(taps, 9 * width * depth if width != len(panel) else 0),
                fold_into(taps, (9 * width, width), self.filters, packed, panel),
                *(Call(transform, self.vectors(panel)) for transform in transforms),
            ]
            packer.later(task, scratch=9 * width * depth)
        return packed

    def transform_filters(self, taps: FloatPtr, out: FloatPtr, width: int) -> Iterator[Matmul]:
        """From a panel as [depth][tap][panel], to [point][depth][panel]."""
        matrix, depth = FloatPtr.to(_FILTER_TRANSFORMS[self.scheme]), self.source.shape.c
        points = matrix, 9, 0, out, depth * width, width, self.scheme.points
        yield Matmul(*points, depth, taps, 9, 9 * width)

    def calls(self, box: Box) -> Iterator[Call]:
        first, stop = box.rows.start // self.row_step, -(-box.rows.stop // self.row_step)
        count = (stop - first) * self.tiling.across
        for run in costs.pieces(count, 1, -(-count // self.run_length)):
            start = first * self.tiling.across
            yield from self.convolve(range(start + run.start, start + run.stop), box)

    def convolve(self, tiles: range, box: Box) -> Iterator[Call]:
        transforms = self.transforms_at(box.room, len(tiles))
        yield from self.transform(tiles, tiles, box.x, transforms)
        products = self.products_at(box.room + self.transform_floats(len(tiles)), len(tiles))
        for panel in self.panels(box.channels):
            yield from self.finish(tiles, panel, transforms, products, box.out)

    def transform(self, tiles: range, run: range, x: View, out: View) -> Iterator[Call]:
        """Some tiles of a run, into their places in it."""
        scheme, (channels, height, width) = self.scheme, self.source.shape
        for part in self.tiling.parts(tiles, run):
            size = part.height, part.width
            wanted = rows_read(self.window, range(part.top, self.tiling.height))
            held = clipped(wanted, height)
            arguments = TransformInput(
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
                scheme.step,
                scheme.span,
                scheme.reach(part.height),
                scheme.reach(part.width),
                *(FloatPtr.to(_CUT_TRANSFORMS[scheme, outputs]) for outputs in size),
            )
            yield Call(arguments, scheme.variant if min(size) == scheme.side else CUT)

    def multiply(self, tiles: range, panel: range, x: View, out: View) -> Iterator[Call]:
        """Each point's weights by the tiles that need it."""
        vectors, depth = self.vectors(panel), self.source.shape.c
        each = depth * vectors * self.target.lanes
        for points, some in self.tiling.groups(tiles):
            inputs, sums = (view.from_corner(points.start, some.start) for view in (x, out))
            weights = self.weights_at(panel) + points.start * each
            arguments = Matmul(*inputs, *sums, len(some), len(points), weights, depth, each)
            yield Call(arguments._replace(ahead=weights + each, ahead_line=each), vectors)

    def finish(
        self, tiles: range, panel: range, transforms: View, products: View, out: View
    ) -> Iterator[Call]:
        """Multiply transformed tiles by one panel, and transform the products into ``out``."""
        yield from self.multiply(tiles, panel, transforms, products)
        for part in self.tiling.parts(tiles, tiles):
            yield self._transform_back(part, panel, products, out)

    def _transform_back(self, part: Part, panel: range, products: View, out: View) -> Call:
        addend = self.other.view if self.other else View(NULL, 0, 0)
        arguments = TransformOutput(
            *products.from_corner(0, part.place),
            part.across,
            part.first,
            part.tiles,
            self.scheme.reach(part.height),
            self.scheme.reach(part.width),
            self.vectors(panel),
            *out.from_corner(part.top // self.zoom, part.left // self.zoom, panel.start),
            self.tiling.height - part.top,
            self.tiling.width - part.left,
            self.bias_at(panel),
            FUNCTIONS.index(self.function),
            self.slope,
            *addend.from_corner(part.top, part.left, panel.start),
            self.pooled,
        )
        return Call(arguments, self.scheme.variant)


def tiling_cycles(tiling: Tiling, depth: int, count: int, target: Target) -> float:
    """The cost of a whole output, from ``depth`` channels to ``count``."""
    vectors = (target.padded(depth) + target.padded(count)) / target.lanes
    transforms = len(tiling.all) * tiling.scheme.points * vectors * costs.TRANSFORM
    return tiling.products * depth * target.padded(count) / target.rate + transforms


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
    def scratch(self) -> int:
        return self.stage.room(0)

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
    def scratch(self) -> int:
        return 0

    @cached_property
    def _runs(self) -> list[range]:
        stage, panels = self.stage, len(self.stage.panels(range(self.stage.channels)))
        fewest = -(-4 * stage.product_floats(stage.tiles) // (2 * costs.CACHE))

        def cost(runs: int) -> float:
            each = stage.cycles / runs + 4 * stage.point_floats / costs.FAR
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
                yield stage.transform(run[piece.start : piece.stop], run, stage.source.view, out)


class _Panels(_AllTransforms):
    """Each task takes one panel, so that the weights are read only once."""

    @property
    def scratch(self) -> int:
        return self.stage.product_floats(max(map(len, self._runs)))

    def tasks(self) -> Iterator[Task]:
        stage, runs, room = self.stage, self._runs, FloatPtr.slot(SCRATCH)
        for panel in stage.panels(range(stage.channels)):
            for run in runs:
                products = stage.products_at(room, len(run))
                yield stage.finish(run, panel, self._from(run.start), products, stage.output.view)
