"""Winograd on half-transformed weights, for layers whose weights are too many to keep or fetch."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.kernels import calls
from darkrun.runtime.cpu.memory import LINE, WORD, View, lasting
from darkrun.runtime.cpu.stages.tiles import Run, Tiling
from darkrun.runtime.cpu.stages.winograd import Winograd
from darkrun.runtime.native.abi import Call, FloatPtr
from darkrun.runtime.native.target import Target

RUN_TILES = 48  # About as many as share one expansion.
EXPANDED_BYTES = costs.CACHE // 3  # The rest is for what they come from, and for the tiles.


class HalfTransformedWinograd(Winograd):
    """Keeps three floats for each row of points, and expands them in the cache just before use.

    A panel is packed as [row of points][depth][3][panel].
    """

    @property
    def label(self) -> str:
        return f"half-transformed {super().label}"

    @property
    def weight_words(self) -> int:
        return self.point_words // self.scheme.span * 3

    @property
    def cycles(self) -> float:
        filters = self.point_words // self.scheme.points
        return super().cycles + expansion_cycles(self.tiling, filters, self.target)

    @cached_property
    def _chunks(self) -> list[range]:
        """The channels to expand at once."""
        depth, each = self.source.shape.c, WORD * self.scheme.span * self.channel_step
        longest = max(LINE, EXPANDED_BYTES // each)
        return costs.pieces(depth, LINE, -(-depth // longest))

    @cached_property
    def _expanded_point(self) -> int:
        return max(map(len, self._chunks)) * self.channel_step | LINE

    def product_floats(self, tiles: int) -> int:
        """The expanded weights lie after the products."""
        return super().product_floats(tiles) + self.scheme.span * self._expanded_point

    def transform_filters(self, taps: FloatPtr, out: FloatPtr, width: int) -> Iterator[Call]:
        one_axis, depth = self.scheme.matrices().filters, self.source.shape.c
        # From a filter's nine taps to G·g.
        matrix = lasting(("half", self.scheme), lambda: np.kron(one_axis, np.eye(3)).astype("f"))
        for row in range(self.scheme.span):
            rows = matrix + 27 * row, 9, 0, out + 3 * row * depth * width, width, 3 * width
            arguments = calls.Matmul(*rows, 3, depth, taps, 9, 9 * width)
            yield Call(arguments, width // self.target.lanes)

    def multiply(self, run: Run, panel: range, x: View, out: View) -> Iterator[Call]:
        span, vectors, stride = self.scheme.span, self.vectors(panel), self._expanded_point
        half, expanded = self.weights_at(panel), out.at(0, len(run.tiles))
        for groups in self.tiling.groups_by_row(run):
            for chunk in self._chunks:
                expansion = calls.ExpandFilters(half, len(chunk), vectors, expanded, stride)
                yield Call(expansion, self.scheme.variant)
                floats = 3 * len(chunk) * vectors * self.target.lanes
                half, share = half + floats, -(-floats // span)
                for points, some in groups:
                    corner, column = (points.start, some.start), points.start % span
                    arguments = calls.Matmul(
                        *x.from_corner(*corner, chunk.start),
                        *out.from_corner(*corner),
                        len(some),
                        len(points),
                        expanded + column * stride,
                        len(chunk),
                        stride,
                        start=calls.FROM_OUT if chunk.start else calls.FROM_ZERO,
                        ahead=half + column * share,
                        ahead_line=share,
                    )
                    yield Call(arguments, vectors)


def expansion_cycles(tiling: Tiling, filters: int, target: Target) -> float:
    """The cost of expanding this many 3×3 filters, again for each run of tiles."""
    runs = -(-len(tiling.all) // RUN_TILES)
    return runs * costs.EXPAND * tiling.scheme.points * filters / target.lanes
