"""Winograd's F(m×m, 3×3) as matrices: a tile is ``Aᵀ·[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]·A``."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Where each scheme evaluates its polynomials, besides at infinity. Points near ±1 keep the rounding
# error small, and ± pairs halve the work of the transforms.
POINTS = {
    2: (0, 1, -1),
    3: (0, 1, -1, 2),
    4: (0, 0.625, -0.625, 1.5, -1.5),
    6: (0, 1, -1, 0.5, -0.5, 2, -2),
}


class Scheme(NamedTuple):
    inputs: NDArray[np.float64]  # Bᵀ
    filters: NDArray[np.float64]  # G
    outputs: NDArray[np.float64]  # Aᵀ


@cache
def scheme(side: int) -> Scheme:
    points = np.array(POINTS[side], np.float64)
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = [[*np.poly(roots)[::-1], 0] for roots in others] + [np.poly(points)[::-1]]
    divisors = [[np.prod(point - roots)] for point, roots in zip(points, others, strict=True)]
    filters = [*(points[:, None] ** np.arange(3) / divisors), np.eye(3)[-1]]
    outputs = [*(points[:, None] ** np.arange(side)), np.eye(side)[-1]]
    return Scheme(np.array(inputs).round(12), np.array(filters), np.array(outputs).T)
