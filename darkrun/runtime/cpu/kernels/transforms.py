"""A small constant matrix times a column of vectors, in as few instructions as it allows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkrun.runtime.native.intrinsics import instruction
from darkrun.runtime.native.simd import (
    FLOATS,
    LANES,
    Block,
    BlockType,
    emit_fma,
    pack,
    unpack,
)


def _weighted_sum(builder: Any, factors: Sequence[float], vectors: Sequence[Any]) -> Any:
    terms = [(float(f), v) for f, v in zip(factors, vectors, strict=True) if f]
    (first, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    if first != 1:
        total = builder.fmul(total, FLOATS([first] * LANES))
    for factor, vector in rest:  # LLVM turns a factor of ±1 into an addition.
        total = emit_fma(builder, vector, FLOATS([factor] * LANES), total)
    return total


def _mirrored(matrix: NDArray[np.float64], index: int) -> bool:
    """Whether this row and the next differ only in some of their signs, as those of ±p do."""
    if index + 1 >= len(matrix):
        return False
    a, b = matrix[index : index + 2]
    return bool((abs(a) == abs(b)).all() and (a + b).any() and (a - b).any())


def emit_product(builder: Any, matrix: NDArray[np.float64], column: Sequence[Any]) -> list[Any]:
    """``matrix @ column``, sharing what the points ±p have in common."""
    vectors, factors = list(column), matrix.copy()
    for j in range(len(vectors)):  # Mirrored columns meet as a sum and a difference.
        if _mirrored(matrix.T, j):
            a, b = vectors[j : j + 2]
            vectors[j : j + 2] = builder.fadd(a, b), builder.fsub(a, b)
            factors[:, j : j + 2] = matrix[:, j : j + 2] @ [[0.5, 0.5], [0.5, -0.5]]
    results: list[Any] = []
    while (i := len(results)) < len(factors):
        if _mirrored(factors, i):  # Mirrored rows are a sum and a difference of two halves.
            same, opposed = (factors[i] + factors[i + 1]) / 2, (factors[i] - factors[i + 1]) / 2
            lead = opposed[np.flatnonzero(opposed)[-1]]
            halves = [_weighted_sum(builder, f, vectors) for f in (same, opposed / lead)]
            results += [_weighted_sum(builder, [1, sign * lead], halves) for sign in (1, -1)]
        else:
            results.append(_weighted_sum(builder, list(factors[i]), vectors))
    return results


def multiplier(matrix: NDArray[np.float64]) -> Callable[[Block], Block]:
    """An instruction for ``matrix @ column``."""

    def emit(builder: Any, column: Any) -> Any:
        results = emit_product(builder, matrix, [row[0] for row in unpack(builder, column)])
        return pack(builder, [[vector] for vector in results])

    return instruction(lambda _: BlockType(len(matrix), 1))(emit)
