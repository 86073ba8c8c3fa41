"""The kernel that quantises a direct convolution's inputs.

A row starts with ``step`` and ``zero``, and an integer q in it means ``step·(q − zero)``. A batch
of rows takes three passes, so that the wait for their scales comes only once.
"""

from darkrun.runtime.cpu.kernels.calls import QUANTIZED_TOGETHER, ROW_HEADER, Quantize
from darkrun.runtime.cpu.kernels.functions import ROUNDER
from darkrun.runtime.cpu.kernels.integers import INPUT_OFFSET, PER_WORD, store_narrow
from darkrun.runtime.cpu.kernels.quantizing import (
    SMALLEST_STEP,
    first_lanes,
    fold_groups,
    fold_lanes,
    highest,
    lowest,
)
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import inline, kernel
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.scalars import fetch_rows, stack_floats
from darkrun.runtime.native.simd import LANES, broadcast, fma, full, load_block, maximum, store

GROUP, FOLDS = QUANTIZED_TOGETHER, LANES // QUANTIZED_TOGETHER
BATCH = 64  # The most rows.
CACHED_FLOATS = 5120  # As many as are still in the nearest cache when they are read again.
# Where a batch's figures lie in its room.
STEPS, ZEROS, INVERSES, SHIFTS, HIGHS = range(0, 5 * BATCH, BATCH)
LOWS = HIGHS + BATCH * FOLDS
ROOM = LOWS + BATCH * FOLDS


@inline
def find_ranges(q: Quantize, single: bool, corner: FloatPtr, room: FloatPtr) -> None:
    """Of one group of rows."""
    high, low = full(0, GROUP, 1), full(-0.0, GROUP, 1)
    x, i, j = corner, 0, 0
    while True:
        left = q.channels
        while left >= LANES:
            v = load_block(x, q.x_pixel, GROUP, 1)
            high, low, x, left = highest(high, v), lowest(low, v), pinned(x + LANES), left - LANES
        if left:
            v = first_lanes(load_block(x, q.x_pixel, GROUP, 1), left)
            high, low = highest(high, v), lowest(low, v)
        i, j = (i + 1, 0) if j + 1 == q.tap_columns else (i, j + 1)
        if single or i == q.tap_rows:
            break
        x = corner + (i * q.tap_row_stride + j * q.tap_column_stride)
    store(room + HIGHS, fold_lanes(high))
    store(room + LOWS, fold_lanes(low))


@inline
def find_scales(q: Quantize, row: int, room: FloatPtr) -> None:
    """Of as many rows as a vector has lanes."""
    per_level = 0.5 / (q.levels - 0.25)  # Rounding the zero may move the ends by half a level.
    top = fold_groups(load_block(room + (HIGHS + row * FOLDS), LANES, FOLDS, 1)) * per_level
    bottom = fold_groups(load_block(room + (LOWS + row * FOLDS), LANES, FOLDS, 1)) * per_level
    step = maximum(SMALLEST_STEP, top - bottom)
    inverse = 1 / step
    shift = fma((top + bottom) * inverse, 0.25 - q.levels, ROUNDER + INPUT_OFFSET)
    store(room + (STEPS + row), step)
    store(room + (ZEROS + row), shift - (ROUNDER + INPUT_OFFSET))
    store(room + (INVERSES + row), inverse)
    store(room + (SHIFTS + row), shift)


@inline
def write_rows(
    q: Quantize, single: bool, corner: FloatPtr, out: FloatPtr, room: FloatPtr, ahead: int
) -> None:
    """One group of them."""
    scatter(out, q.out_pixel, room + STEPS)
    scatter(out + 1, q.out_pixel, room + ZEROS)
    scales, shifts = broadcast(room + INVERSES, 1, GROUP), broadcast(room + SHIFTS, 1, GROUP)
    x, start, i, j = corner, out + ROW_HEADER, 0, 0
    while True:
        integers, left = start, q.channels
        while True:
            rounded = fma(load_block(x, q.x_pixel, GROUP, 1), scales, shifts)
            store_narrow(integers, q.out_pixel, rounded)
            if single:
                fetch_rows(pinned(x + ahead), q.x_pixel, GROUP)
            x, integers = pinned(x + LANES), pinned(integers + LANES // PER_WORD)
            left -= LANES
            if left <= 0:
                break
        i, j = (i + 1, 0) if j + 1 == q.tap_columns else (i, j + 1)
        if single or i == q.tap_rows:
            break
        x = corner + (i * q.tap_row_stride + j * q.tap_column_stride)
        start = start + (q.channels + PER_WORD - 1) // PER_WORD


@inline
def scatter(out: FloatPtr, stride: int, values: FloatPtr) -> None:
    out[0], out[stride], out[2 * stride], out[3 * stride] = (
        values[0],
        values[1],
        values[2],
        values[3],
    )


@inline
def quantize_lines(q: Quantize, single: bool) -> None:
    """``single`` says that there is one tap. A line's last group overlaps the one before."""
    floats, room = q.tap_rows * q.tap_columns * q.channels, stack_floats(ROOM)
    batch = max(GROUP, min(BATCH, CACHED_FLOATS // floats // GROUP * GROUP))
    for line in range(q.lines):
        x, out, start = q.x + line * q.x_line, q.out + line * q.out_line, 0
        while start < q.pixels:
            rows, row = min(batch, q.pixels - start), 0
            while row < rows:
                first = min(start + row, q.pixels - GROUP)
                find_ranges(q, single, pinned(x + first * q.x_pixel), room + row * FOLDS)
                row += GROUP
            row = 0
            while row < rows:
                find_scales(q, row, room)
                row += LANES
            row = 0
            while row < rows:
                first = min(start + row, q.pixels - GROUP)
                corner, there = pinned(x + first * q.x_pixel), pinned(out + first * q.out_pixel)
                write_rows(q, single, corner, there, room + row, batch * q.x_pixel)
                row += GROUP
            start += batch


@kernel
def quantize(q: Quantize) -> None:
    if q.tap_rows * q.tap_columns == 1:
        quantize_lines(q, True)
    else:
        quantize_lines(q, False)
