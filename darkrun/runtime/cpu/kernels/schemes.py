"""Winograd's F(m×m, 3×3) as matrices: a tile is ``Aᵀ·[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]·A``.

A tile that the map's edge cuts short needs only the first few points. It has a Bᵀ of its own, and
the same G and Aᵀ, so it shares the weights. That spares a 13×13 map a quarter of its products.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Where polynomials are evaluated, besides at infinity, by the number of points. Points near ±1 keep
# the rounding error small, and ± pairs halve the work of the transforms.
_POINTS = {
    2: (0, 1),
    3: (0, 1, -1),
    4: (0.375, -0.375, 1.25, -1.25),
    5: (0.625, -0.625, 1.5, -1.5, 0),
    7: (0, 1, -1, 0.5, -0.5, 2, -2),
}


class Matrices(NamedTuple):
    inputs: NDArray[np.float64]  # Bᵀ
    filters: NDArray[np.float64]  # G
    outputs: NDArray[np.float64]  # Aᵀ


class Scheme(NamedTuple):
    side: int  # Of a tile of output.
    stride: int = 1

    @property
    def span(self) -> int:
        """The side of a tile of input, and of its transform."""
        return self.reach(self.side)

    @property
    def step(self) -> int:
        """From one tile of input to the next."""
        return self.side * self.stride

    @property
    def points(self) -> int:
        return self.span**2

    @property
    def room(self) -> int:
        """In vectors, for each vector of channels. It is odd, so that they use all cache sets."""
        return self.points | 1

    @property
    def variant(self) -> int:
        return 10 * self.stride + self.side

    def tiles(self, length: int) -> int:
        return -(-length // self.side)

    def reach(self, outputs: int) -> int:
        """The inputs under this many outputs in a row. In one tile, the points that they need."""
        return (outputs - 1) * self.stride + 3

    def last_span(self, length: int) -> int:
        return self.reach((length - 1) % self.side + 1)

    def points_along(self, length: int) -> int:
        return (self.tiles(length) - 1) * self.span + self.last_span(length)

    def matrices(self) -> Matrices:
        return _unstrided(self.side, 3) if self.stride == 1 else _strided(self.side)

    def short_inputs(self, outputs: int) -> NDArray[np.float64]:
        """Bᵀ for a tile of this many outputs: what makes each tap meet just its own input."""
        (_, filters, sums), span = self.matrices(), self.reach(outputs)
        meetings = (sums[:outputs, None, :span] * filters[:span].T).reshape(-1, span)
        places = np.add.outer(np.arange(outputs) * self.stride, np.arange(3)).ravel()
        solved = np.linalg.lstsq(meetings, np.eye(span)[places], rcond=None)[0]
        return solved.round(10).astype(np.float64)


SCHEMES = (Scheme(2), Scheme(3), Scheme(4), Scheme(6), Scheme(2, 2), Scheme(4, 2))


def schemes_for(bits: int) -> list[Scheme]:
    """The largest tile magnifies rounding twenty times, which eight bits cannot bear."""
    return [scheme for scheme in SCHEMES if bits > 8 or scheme.side < 6]


@cache
def _unstrided(side: int, taps: int) -> Matrices:
    points = np.array(_POINTS[side + taps - 2], np.float64)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = [[*np.poly(roots)[::-1], 0] for roots in others] + [np.poly(points)[::-1]]
    divisors = [[np.prod(point - roots)] for point, roots in zip(points, others, strict=True)]
    filters = [*(points[:, None] ** np.arange(taps) / divisors), np.eye(taps)[-1]]
    outputs = [*(points[:, None] ** np.arange(side)), np.eye(side)[-1]]
    return Matrices(np.array(inputs).round(12), np.array(filters), np.array(outputs).T)


@cache
def _strided(side: int) -> Matrices:
    """At stride 2 the even inputs meet the outer taps, as F(m, 2), and the odd ones the middle."""
    even, span = _unstrided(side, 2), 2 * side + 1
    inputs, filters = np.zeros((span, span)), np.zeros((span, 3))
    inputs[: side + 1, ::2], inputs[side + 1 :, 1::2] = even.inputs, np.eye(side)
    filters[: side + 1, ::2], filters[side + 1 :, 1] = even.filters, 1
    outputs = np.hstack([even.outputs, np.eye(side)])
    # Points go in the order in which a growing tile comes to need them. Pairs ±p stay neighbours.
    needed_from = [
        0.1,
        0.2,
        *np.arange(1, side) + np.resize([0.2, 0], side - 1),
        *np.arange(side) + 0.05,
    ]
    order = np.argsort(needed_from)
    return Matrices(inputs[order], filters[order], outputs[:, order])
