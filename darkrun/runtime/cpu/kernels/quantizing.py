"""Floats to integers, with scales taken from the numbers themselves.

A quantised row starts with ``step`` and ``zero``, and an integer q in it means ``step·(q − zero)``.
Sizes are compared as their bits, which puts NaN and infinity above all else. Either then becomes
the step, and so reaches every sum that the row is in.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from darkrun.runtime.cpu.kernels.calls import QUANTIZED_TOGETHER, ROW_HEADER, Quantize
from darkrun.runtime.cpu.kernels.functions import ROUNDER
from darkrun.runtime.cpu.kernels.integers import INPUT_OFFSET, PER_WORD, store_narrow
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import inline
from darkrun.runtime.native.intrinsics import instruction
from darkrun.runtime.native.scalars import stack_floats
from darkrun.runtime.native.simd import (
    FLOATS,
    INT,
    INTS,
    LANES,
    Block,
    BlockType,
    broadcast,
    fma,
    full,
    lanewise,
    load_block,
    magnitude,
    maximum,
    pack,
    store,
    unpack,
)

GROUP = QUANTIZED_TOGETHER
MOST_ROWS = 96  # In one call. The largest tile has 81 points.
SMALLEST_STEP = 1e-37  # Its inverse is finite.
ROWS_ROOM, FOLDED_ROOM, FOLDS = MOST_ROWS, MOST_ROWS // GROUP * LANES, LANES // GROUP


def _larger(builder: Any, a: Any, b: Any, signed: bool = False) -> Any:
    a, b = builder.bitcast(a, INTS), builder.bitcast(b, INTS)
    above = (builder.icmp_signed if signed else builder.icmp_unsigned)(">", a, b)
    return builder.bitcast(builder.select(above, a, b), FLOATS)


@lanewise
def highest(builder: Any, a: Any, b: Any) -> Any:
    """The larger, if either is positive."""
    return _larger(builder, a, b, signed=True)


@lanewise
def lowest(builder: Any, a: Any, b: Any) -> Any:
    """The smaller, if either is negative."""
    return _larger(builder, a, b)


def _merged(builder: Any, vectors: list[Any], evens: list[int], apart: int) -> Any:
    """Halve the vectors until one is left. Of each pair, ``evens`` meet the lanes so far on."""
    masks = INTS(evens), INTS([lane + apart for lane in evens])
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_larger(builder, *(builder.shuffle_vector(*p, m) for m in masks)) for p in pairs]
    return vectors[0]


def _fold_lanes(builder: Any, four: list[Any]) -> Any:
    """Shuffles are quickest that keep to groups of four lanes, or move such groups whole."""
    evens = [first + lane for first in range(0, LANES, 4) for lane in (0, 2, LANES, LANES + 2)]
    return _merged(builder, four, evens, 1)


def _fold_groups(builder: Any, vectors: list[Any]) -> Any:
    return _merged(builder, vectors, [lane for lane in range(2 * LANES) if lane % 8 < 4], 4)


@instruction(lambda _: BlockType(1, 1))
def fold_lanes(builder: Any, column: Any) -> Any:
    """The first half of ``fold``, for four of its vectors."""
    return pack(builder, [[_fold_lanes(builder, [v for (v,) in unpack(builder, column)])]])


@instruction(lambda _: BlockType(1, 1))
def fold_groups(builder: Any, column: Any) -> Any:
    """The second half of ``fold``."""
    return pack(builder, [[_fold_groups(builder, [v for (v,) in unpack(builder, column)])]])


@instruction(lambda _: BlockType(1, 1))
def fold(builder: Any, column: Any) -> Any:
    """Of ``LANES`` vectors of one sign, each one's lane that is farthest from zero."""
    vectors = [vector for (vector,) in unpack(builder, column)]
    fours = [_fold_lanes(builder, vectors[first : first + 4]) for first in range(0, LANES, 4)]
    return pack(builder, [[_fold_groups(builder, fours)]])


@instruction(lambda column, count: column)
def first_lanes(builder: Any, column: Any, count: Any) -> Any:
    """With zeros in place of the padding lanes' junk."""
    counts = builder.insert_element(INTS(ir.Undefined), builder.trunc(count, INT), INT(0))
    counts = builder.shuffle_vector(counts, counts, INTS(None))
    held = builder.icmp_signed("<", INTS(list(range(LANES))), counts)
    return pack(
        builder, [[builder.select(held, v, FLOATS(None))] for (v,) in unpack(builder, column)]
    )


@inline
def widen(high: Block, low: Block, v: Block, symmetric: bool) -> tuple[Block, Block]:
    if symmetric:
        return highest(high, magnitude(v)), low
    return highest(high, v), lowest(low, v)


@inline
def quantize_rows(q: Quantize, symmetric: bool) -> None:
    """``q.pixels`` rows, ``GROUP`` at least. Without ``symmetric``, each has a zero of its own.

    The three passes are apart so that the wait for the scales comes only once.
    """
    highs, lows = stack_floats(FOLDED_ROOM), stack_floats(FOLDED_ROOM)
    steps, inverses, shifts = (
        stack_floats(ROWS_ROOM),
        stack_floats(ROWS_ROOM),
        stack_floats(ROWS_ROOM),
    )
    whole = q.channels - q.channels % LANES
    row = 0
    while row < q.pixels:  # The last group overlaps the one before.
        corner = q.x + min(row, q.pixels - GROUP) * q.x_pixel
        high, low = full(0, GROUP, 1), full(-0.0, GROUP, 1)
        i = j = 0
        while i < q.tap_rows:
            x, lane = corner + (i * q.tap_row_stride + j * q.tap_column_stride), 0
            while lane < whole:
                high, low = widen(high, low, load_block(x + lane, q.x_pixel, GROUP, 1), symmetric)
                lane += LANES
            if lane < q.channels:
                last = first_lanes(load_block(x + lane, q.x_pixel, GROUP, 1), q.channels - lane)
                high, low = widen(high, low, last, symmetric)
            i, j = (i + 1, 0) if j + 1 == q.tap_columns else (i, j + 1)
        store(highs + row * FOLDS, fold_lanes(high))
        if not symmetric:
            store(lows + row * FOLDS, fold_lanes(low))
        row += GROUP

    per_level = 0.5 / (q.levels - 0.25)  # Rounding the zero may move the ends by half a level.
    row = 0
    while row < q.pixels:
        top = fold_groups(load_block(highs + row * FOLDS, LANES, FOLDS, 1)) * per_level
        bottom = 0 - top
        if not symmetric:
            bottom = fold_groups(load_block(lows + row * FOLDS, LANES, FOLDS, 1)) * per_level
        step = maximum(SMALLEST_STEP, top - bottom)
        inverse = 1 / step
        store(steps + row, step)
        store(inverses + row, inverse)
        if not symmetric:
            store(
                shifts + row, fma((top + bottom) * inverse, 0.25 - q.levels, ROUNDER + INPUT_OFFSET)
            )
        row += LANES

    each_tap, row = (q.channels + PER_WORD - 1) // PER_WORD * PER_WORD, 0
    while row < q.pixels:
        first = min(row, q.pixels - GROUP)
        corner, out = q.x + first * q.x_pixel, q.out + first * q.out_pixel
        scales, shift = broadcast(inverses + row, 1, GROUP), full(ROUNDER + INPUT_OFFSET, GROUP, 1)
        scatter(out, q.out_pixel, steps + row, 0)
        if not symmetric:
            shift = broadcast(shifts + row, 1, GROUP)
            scatter(out + 1, q.out_pixel, shifts + row, ROUNDER + INPUT_OFFSET)
        i = j = place = 0
        while i < q.tap_rows:
            x, lane = corner + (i * q.tap_row_stride + j * q.tap_column_stride), 0
            while lane < q.channels:
                rounded = fma(load_block(x + lane, q.x_pixel, GROUP, 1), scales, shift)
                store_narrow(out + ROW_HEADER, q.out_pixel, place + lane, rounded)
                lane += LANES
            place += each_tap
            i, j = (i + 1, 0) if j + 1 == q.tap_columns else (i, j + 1)
        row += GROUP


@inline
def scatter(out: FloatPtr, stride: int, values: FloatPtr, less: float) -> None:
    out[0], out[stride] = values[0] - np.float32(less), values[1] - np.float32(less)
    out[2 * stride], out[3 * stride] = values[2] - np.float32(less), values[3] - np.float32(less)
