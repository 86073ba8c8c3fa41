"""Winograd's transforms of the input and the output. The products between are ``Matmul``'s."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkrun.backends.cpu.kernels import functions
from darkrun.backends.cpu.kernels.calls import (
    CUT,
    FUNCTIONS,
    LONGEST_SPAN,
    ExpandFilters,
    TransformInput,
    TransformOutput,
)
from darkrun.backends.cpu.kernels.schemes import SCHEMES, Scheme
from darkrun.native.abi import FloatPtr
from darkrun.native.entry import inline, kernel
from darkrun.native.intrinsics import instruction
from darkrun.native.scalars import stack_floats
from darkrun.native.simd import (
    FLOATS,
    LANES,
    Block,
    BlockType,
    broadcast,
    emit_fma,
    fma,
    full,
    load,
    load_block,
    load_rows,
    maximum,
    pack,
    pairwise_maximum,
    store,
    store_block,
    store_rows,
    unpack,
)

RECTIFY, SWISH, MISH = map(FUNCTIONS.index, ["rectify", "swish", "mish"])


def _weighted_sum(builder: Any, factors: Sequence[float], vectors: Sequence[Any]) -> Any:
    terms = [(float(f), v) for f, v in zip(factors, vectors, strict=True) if f]
    (first, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    if first != 1:
        total = builder.fmul(total, FLOATS([first] * LANES))
    for factor, vector in rest:  # LLVM turns a factor of ±1 into an addition.
        total = emit_fma(builder, vector, FLOATS([factor] * LANES), total)
    return total


def _mirrored(matrix: NDArray[np.float64], index: int) -> bool:
    """Whether this row and the next differ only in the sign of every other entry."""
    if index + 1 >= len(matrix):
        return False
    flipped = matrix[index] * (-1) ** np.arange(matrix.shape[1])
    return bool((flipped == matrix[index + 1]).all() or (flipped == -matrix[index + 1]).all())


def multiplier(matrix: NDArray[np.float64]) -> Callable[[Block], Block]:
    """An instruction for ``matrix @ column``, sharing what the points ±p have in common."""

    def emit(builder: Any, column: Any) -> Any:
        vectors, factors = [row[0] for row in unpack(builder, column)], matrix.copy()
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
        return pack(builder, [[vector] for vector in results])

    return instruction(lambda _: BlockType(len(matrix), 1))(emit)


@inline
def copy_clipped(
    t: TransformInput, x: FloatPtr, top: int, left: int, span: int, patch: FloatPtr
) -> None:
    for i in range(span):
        for j in range(span):
            cell = patch + (i * span + j) * LANES
            if 0 <= top + i < t.height and 0 <= left + j < t.width:
                store(cell, load(x + (i * t.x_line + j * t.x_pixel)))
            else:
                store(cell, 0)


def define_input(scheme: Scheme) -> None:
    span, step, times = scheme.span, scheme.step, multiplier(scheme.matrices().inputs)
    row, room = span * LANES, span * span * LANES

    def transform_input(t: TransformInput) -> None:
        patch, half = stack_floats(room), stack_floats(room)
        for tile in range(t.tiles):
            top = t.top + (t.first + tile) // t.across * step
            left = t.left + (t.first + tile) % t.across * step
            inside = 0 <= top <= t.height - span and 0 <= left <= t.width - span
            for vector in range(t.vectors):
                x = t.x + (top * t.x_line + left * t.x_pixel + vector * LANES)
                pixel, line = t.x_pixel, t.x_line
                if not inside:
                    copy_clipped(t, x, top, left, span, patch)
                    x, pixel, line = patch, LANES, row
                for i in range(span):
                    cells = load_block(x + i * line, pixel, span, 1)
                    store_block(half + i * LANES, row, times(cells))
                out = t.out + (tile * t.out_tile + vector * LANES)
                for j in range(span):
                    points = times(load_block(half + j * row, LANES, span, 1))
                    store_block(out + j * t.out_point, span * t.out_point, points)

    kernel(transform_input, scheme.variant)


HALF_ROW, HALF_ROOM = LONGEST_SPAN * LANES, LONGEST_SPAN**2 * LANES


@inline
def weigh(matrix: FloatPtr, x: FloatPtr, stride: int, start: int, stop: int) -> Block:
    """``matrix @ column``, where the column is zero but from ``start`` to ``stop``."""
    points = full(0, LONGEST_SPAN, 1)
    for k in range(start, stop):
        factors = broadcast(matrix + k * LONGEST_SPAN, 1, LONGEST_SPAN)
        points = fma(factors, load(x + k * stride), points)
    return points


def transform_cut(t: TransformInput) -> None:
    half = stack_floats(HALF_ROOM)
    for tile in range(t.tiles):
        top = t.top + (t.first + tile) // t.across * t.step
        left = t.left + (t.first + tile) % t.across * t.step
        first_row, stop_row = max(0, -top), min(t.rows, t.height - top)
        first_column, stop_column = max(0, -left), min(t.columns, t.width - left)
        for lane in range(0, t.vectors * LANES, LANES):
            for i in range(first_row, stop_row):
                x = t.x + ((top + i) * t.x_line + left * t.x_pixel + lane)
                cells = weigh(t.along, x, t.x_pixel, first_column, stop_column)
                store_rows(half + i * LANES, HALF_ROW, cells, t.columns)
            for j in range(t.columns):
                points = weigh(t.down, half + j * HALF_ROW, LANES, first_row, stop_row)
                out = t.out + (tile * t.out_tile + j * t.out_point + lane)
                store_rows(out, t.span * t.out_point, points, t.rows)


kernel(transform_cut, CUT)


def define_filters(scheme: Scheme) -> None:
    times = multiplier(scheme.matrices().filters)

    def expand_filters(e: ExpandFilters) -> None:
        width = e.vectors * LANES
        for channel in range(e.depth):
            for lane in range(0, width, LANES):
                taps = load_block(e.half + (3 * channel * width + lane), width, 3, 1)
                store_block(e.out + (channel * width + lane), e.out_point, times(taps))

    kernel(expand_filters, scheme.variant)


@inline
def finish_clipped(
    t: TransformOutput, cells: FloatPtr, side: int, top: int, left: int, lane: int
) -> None:
    """The general end of a tile: any function, and only the pixels inside the image."""
    for i in range(top, min(top + side, t.height)):
        for j in range(left, min(left + side, t.width)):
            v = load(cells + ((i - top) * side + j - left) * LANES)
            if t.function == MISH:
                v = functions.mish(v)
            elif t.function == SWISH:
                v = functions.swish(v)
            else:
                v = maximum(v * t.slope, v)
            if t.addend_pixel:
                v = v + load(t.addend + (i * t.addend_line + j * t.addend_pixel + lane))
            out = t.out + ((i >> t.pooled) * t.out_line + (j >> t.pooled) * t.out_pixel + lane)
            if (i | j) & t.pooled:
                v = maximum(v, load(out))
            store(out, v)


def define_output(scheme: Scheme) -> None:
    side, span, times = scheme.side, scheme.span, multiplier(scheme.matrices().outputs)
    row, room = span * LANES, span * span * LANES

    def transform_output(t: TransformOutput) -> None:
        half, cells = stack_floats(room), stack_floats(room)
        for tile in range(t.tiles):
            top, left = (t.first + tile) // t.across * side, (t.first + tile) % t.across * side
            plain = top + side <= t.height and left + side <= t.width and t.function == RECTIFY
            corner = t.out + ((top >> t.pooled) * t.out_line + (left >> t.pooled) * t.out_pixel)
            for vector in range(t.vectors):
                lane = vector * LANES
                products, bias = t.products + (tile * t.products_tile + lane), load(t.bias + lane)
                for j in range(t.columns):
                    column = products + j * t.products_point
                    if t.rows < span:
                        points = load_rows(column, span * t.products_point, span, t.rows)
                    else:
                        points = load_block(column, span * t.products_point, span, 1)
                    store_block(half + j * LANES, row, times(points))
                for j in range(t.columns, span):
                    store_block(half + j * LANES, row, full(0, side, 1))
                if plain and t.pooled:
                    for i in range(side // 2):
                        upper = times(load_block(half + 2 * i * row, LANES, span, 1))
                        lower = times(load_block(half + (2 * i + 1) * row, LANES, span, 1))
                        most = pairwise_maximum(maximum(upper, lower)) + bias
                        out = corner + (i * t.out_line + lane)
                        store_block(out, t.out_pixel, maximum(most * t.slope, most))
                    continue
                for i in range(side):
                    v = times(load_block(half + i * row, LANES, span, 1)) + bias
                    if not plain:
                        store_block(cells + i * side * LANES, LANES, v)
                        continue
                    v = maximum(v * t.slope, v)
                    if t.addend_pixel:
                        offset = (top + i) * t.addend_line + left * t.addend_pixel + lane
                        v = v + load_block(t.addend + offset, t.addend_pixel, side, 1)
                    store_block(corner + (i * t.out_line + lane), t.out_pixel, v)
                if not plain:
                    finish_clipped(t, cells, side, top, left, lane)

    kernel(transform_output, scheme.variant)


for each in SCHEMES:
    define_input(each)
    define_filters(each)
    define_output(each)
