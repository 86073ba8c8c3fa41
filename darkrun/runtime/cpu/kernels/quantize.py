"""The kernels that quantise a direct convolution's inputs.

A row starts with ``step`` and ``zero``, and an integer q in it means ``step·(q − zero)``.
"""

from darkrun.runtime.cpu.kernels.calls import (
    QUANTIZED_TOGETHER,
    ROW_HEADER,
    Quantize,
    QuantizeLines,
)
from darkrun.runtime.cpu.kernels.functions import ROUNDER
from darkrun.runtime.cpu.kernels.integers import INPUT_OFFSET, PER_WORD, store_narrow
from darkrun.runtime.cpu.kernels.quantizing import (
    SMALLEST_STEP,
    first_lanes,
    fold,
    fold_groups,
    fold_lanes,
    highest,
    lowest,
)
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import inline, kernel
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.scalars import fetch_rows, stack_floats
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    broadcast,
    fma,
    full,
    load,
    load_block,
    maximum,
    store,
)

GROUP, FOLDS = QUANTIZED_TOGETHER, LANES // QUANTIZED_TOGETHER
NARROW = LANES // PER_WORD  # The words that a vector becomes.
BATCH = 64  # The most rows.
CACHED_FLOATS = 5120  # As many as are still in the nearest cache when they are read again.
# Where a batch's figures lie in its room.
STEPS, ZEROS, INVERSES, SHIFTS, HIGHS = range(0, 5 * BATCH, BATCH)
LOWS = HIGHS + BATCH * FOLDS
ROOM = LOWS + BATCH * FOLDS


@inline
def widened(
    high: Block, low: Block, x: FloatPtr, stride: int, channels: int
) -> tuple[Block, Block]:
    """Those extremes, with a group of pixels taken in."""
    while channels >= LANES:
        v = load_block(x, stride, GROUP, 1)
        high, low = highest(high, v), lowest(low, v)
        x, channels = pinned(x + LANES), channels - LANES
    if channels:
        v = first_lanes(load_block(x, stride, GROUP, 1), channels)
        high, low = highest(high, v), lowest(low, v)
    return high, low


@inline
def store_scales(high: Block, low: Block, levels: int, room: FloatPtr) -> None:
    """Each lane is a row."""
    per_level = 0.5 / (levels - 0.25)  # Rounding the zero may move the ends by half a level.
    top, bottom = high * per_level, low * per_level
    step = maximum(SMALLEST_STEP, top - bottom)
    inverse = 1 / step
    shift = fma((top + bottom) * inverse, 0.25 - levels, ROUNDER + INPUT_OFFSET)
    store(room + STEPS, step)
    store(room + ZEROS, shift - (ROUNDER + INPUT_OFFSET))
    store(room + INVERSES, inverse)
    store(room + SHIFTS, shift)


@inline
def write_rows(q: Quantize, x: FloatPtr, out: FloatPtr, room: FloatPtr, ahead: int) -> None:
    """One group of them."""
    scatter(out, q.out_pixel, room + STEPS)
    scatter(out + 1, q.out_pixel, room + ZEROS)
    scales, shifts = broadcast(room + INVERSES, 1, GROUP), broadcast(room + SHIFTS, 1, GROUP)
    integers, left = out + ROW_HEADER, q.channels
    while True:
        store_narrow(integers, q.out_pixel, fma(load_block(x, q.x_pixel, GROUP, 1), scales, shifts))
        fetch_rows(pinned(x + ahead), q.x_pixel, GROUP)
        x, integers, left = pinned(x + LANES), pinned(integers + NARROW), left - LANES
        if left <= 0:
            break


@inline
def scatter(out: FloatPtr, stride: int, values: FloatPtr) -> None:
    for row in range(GROUP):
        out[row * stride] = values[row]


@kernel
def quantize(q: Quantize) -> None:
    """A batch of rows takes three passes, so that the wait for their scales comes only once.

    A line's last group overlaps the one before.
    """
    room = stack_floats(ROOM)
    batch = max(GROUP, min(BATCH, CACHED_FLOATS // q.channels // GROUP * GROUP))
    for line in range(q.lines):
        x, out, start = q.x + line * q.x_line, q.out + line * q.out_line, 0
        while start < q.pixels:
            rows, row = min(batch, q.pixels - start), 0
            while row < rows:
                group = pinned(x + min(start + row, q.pixels - GROUP) * q.x_pixel)
                high, low = full(0, GROUP, 1), full(-0.0, GROUP, 1)
                high, low = widened(high, low, group, q.x_pixel, q.channels)
                store(room + (HIGHS + row * FOLDS), fold_lanes(high))
                store(room + (LOWS + row * FOLDS), fold_lanes(low))
                row += GROUP
            row = 0
            while row < rows:
                highs = fold_groups(load_block(room + (HIGHS + row * FOLDS), LANES, FOLDS, 1))
                lows = fold_groups(load_block(room + (LOWS + row * FOLDS), LANES, FOLDS, 1))
                store_scales(highs, lows, q.levels, room + row)
                row += LANES
            row = 0
            while row < rows:
                first = min(start + row, q.pixels - GROUP)
                group, there = pinned(x + first * q.x_pixel), pinned(out + first * q.out_pixel)
                write_rows(q, group, there, room + row, batch * q.x_pixel)
                row += GROUP
            start += batch


@inline
def fill(out: FloatPtr, words: int, rounded: Block) -> None:
    """It may write up to a vector too much."""
    while words > 0:
        store_narrow(out, 0, rounded)
        out, words = pinned(out + NARROW), words - NARROW


@kernel
def quantize_lines(q: QuantizeLines) -> None:
    """A pixel's last vector is written first, since it may reach into the next pixel."""
    room, last = stack_floats(ROOM), (q.channels - 1) // LANES
    wide = q.pixels >= GROUP  # Else a group is one pixel over and over.
    group, x_apart, out_apart = GROUP if wide else 1, wide * q.x_pixel, wide * q.out_pixel
    for line in range(q.lines):
        x, out, pixel = q.x + line * q.x_line, q.out + line * q.out_line, q.pixels
        high, low = full(0, GROUP, 1), full(-0.0, GROUP, 1)
        while pixel > 0:  # Backwards, so that a long line's start is still in the cache.
            pixel -= group
            cells = pinned(x + max(pixel, 0) * q.x_pixel)
            high, low = widened(high, low, cells, x_apart, q.channels)
        highs, lows = full(fold_lanes(high), LANES, 1), full(fold_lanes(low), LANES, 1)
        store_scales(fold(highs), fold(lows), q.levels, room)
        out[0], out[1] = room[STEPS], room[ZEROS]
        scale, shift = load(room + INVERSES), load(room + SHIFTS)
        fill(out + ROW_HEADER, q.left * q.out_pixel, shift)
        out, pixel = out + (ROW_HEADER + q.left * q.out_pixel), 0
        while pixel < q.pixels:
            first, vector = min(pixel, q.pixels - group), last
            while vector >= 0:
                cells = pinned(x + (first * q.x_pixel + vector * LANES))
                rounded = fma(load_block(cells, x_apart, GROUP, 1), scale, shift)
                store_narrow(
                    pinned(out + (first * q.out_pixel + vector * NARROW)), out_apart, rounded
                )
                fetch_rows(pinned(cells + q.x_line), x_apart, GROUP)
                vector -= 1
            pixel += group
        fill(out + q.pixels * q.out_pixel, q.right * q.out_pixel, shift)
