"""The first layer. It reads the caller's planes: three channels would fill a fifth of a vector.

A line is one row of one plane, and meets three weights of each filter. Pooling needs two rows of
output at once, which Winograd's F(2, 3) down the columns gives from four groups of lines, not six.
"""

from typing import Any

from darkrun.runtime.cpu.kernels.calls import PANEL_HEADER, STEM_SUMS, Stem
from darkrun.runtime.cpu.kernels.functions import ROUNDER
from darkrun.runtime.cpu.kernels.integers import as_float, emit_dot, minus, plus, push_factor
from darkrun.runtime.cpu.kernels.quantizing import SMALLEST_STEP, fold, highest
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.intrinsics import instruction, pinned, word
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    emit_fma,
    fma,
    full,
    load,
    load_block,
    magnitude,
    maximum,
    pack,
    pairwise_maximum,
    store,
    store_block,
    store_rows,
    unpack,
)

INTEGERS = TARGET.bits < 32
PER_WORD = TARGET.per_word


@inline
def transform_rows(x: FloatPtr, row: int, out: FloatPtr) -> None:
    """Four rows as Winograd's points, in the order 1, −1, 0, ∞."""
    for i in range(0, row, LANES):
        a, b = load(x + i), load(x + (row + i))
        c, d = load(x + (2 * row + i)), load(x + (3 * row + i))
        store(out + i, b + c)
        store(out + (row + i), c - b)
        store(out + (2 * row + i), a - c)
        store(out + (3 * row + i), d - b)


@inline
def quantize_lines(s: Stem, x: FloatPtr, groups: int, lines: int, out: FloatPtr) -> Block:
    """Write each group's lines as lines of pairs, and give their step.

    A last, odd line is paired with itself, one pixel on.
    """
    largest, i = full(0, 1, 1), 0
    while i < groups * lines * s.x_line:  # A line has an even number of vectors.
        two = highest(magnitude(load(x + i)), magnitude(load(x + (i + LANES))))
        largest, i = highest(largest, two), i + 2 * LANES
    step = maximum(SMALLEST_STEP, fold(full(largest, LANES, 1)) / s.levels)
    inverse = 1 / step
    for group in range(groups):
        for line in range(0, lines, 2):
            a, i = x + (group * lines + line) * s.x_line, 0
            b = a + (s.x_line if line + 1 < lines else 1)
            while i < s.x_line:
                pair = push_factor(full(0, 1, 1), fma(load(a + i), inverse, ROUNDER))
                store(out + i, push_factor(pair, fma(load(b + i), inverse, ROUNDER)))
                i += LANES
            out = out + s.x_line
    return step


def define(vectors: int) -> None:
    panel, tile = vectors * LANES, min(STEM_SUMS // vectors, TARGET.registers // 2)
    # A line's taps share their inputs, which pays only if all their weights fit in registers.
    together = (tile + 3) * vectors + 1 < TARGET.registers

    def tap_adder(stride: int, taps: tuple[int, ...]) -> Any:
        def add_taps(builder: Any, sums: Any, x: Any, weights: Any) -> Any:
            """Input by input, so that few registers are alive."""
            totals, rows = [*unpack(builder, sums)], unpack(builder, weights)
            for place in sorted({pixel * stride + tap for pixel in range(tile) for tap in taps}):
                ((value,),) = unpack(builder, builder.load(builder.gep(x, [word(place)])))
                for tap, row in zip(taps, rows, strict=True):
                    pixel, between = divmod(place - tap, stride)
                    if 0 <= pixel < tile and not between:
                        pairs = zip(row, totals[pixel], strict=True)
                        totals[pixel] = [emit(builder, value, *pair) for pair in pairs]
            return pack(builder, totals)

        emit = emit_dot if INTEGERS else emit_fma
        return instruction(lambda sums, x, weights: sums)(add_taps)

    def line_adder(stride: int) -> Any:
        one, outer, three = (tap_adder(stride, taps) for taps in [(0,), (0, 2), (0, 1, 2)])

        @inline
        def add_lines(s: Stem, sums: Block, x: FloatPtr, weights: FloatPtr, lines: int) -> Block:
            tap, more = 0, not INTEGERS or lines > 1
            while more:
                if together:
                    sums, tap = three(sums, x, load_block(weights, panel, 3, vectors)), 3
                else:
                    sums = one(sums, x + tap, load_block(weights + tap * panel, 0, 1, vectors))
                    tap = pinned(tap + 1)
                if tap == 3:
                    x, weights, lines, tap = x + s.x_line, weights + 3 * panel, lines - PER_WORD, 0
                    more = lines >= PER_WORD
            if INTEGERS and lines:
                sums = outer(sums, x, load_block(weights, panel, 2, vectors))
            return sums

        return add_lines

    add_adjacent, add_strided = line_adder(1), line_adder(2)

    @inline
    def add_up(s: Stem, x: FloatPtr, weights: FloatPtr, stride: int, scale: Block) -> Block:
        bias = load_block(s.bias, 0, 1, vectors)
        sums = full(0, tile, vectors) if INTEGERS else full(bias, tile, vectors)
        if stride == 1:
            sums = add_adjacent(s, sums, x, weights, 3 * s.planes)
        else:
            sums = add_strided(s, sums, x, weights, 3 * s.planes)
        return fma(as_float(sums), scale, bias) if INTEGERS else sums

    @inline
    def add_up_pooled(s: Stem, x: FloatPtr, weights: FloatPtr, scale: Block) -> Block:
        lines = (s.planes + PER_WORD - 1) // PER_WORD * s.x_line
        each, zeros = (3 * s.planes + PER_WORD - 1) // PER_WORD * panel, full(0, tile, vectors)
        even = add_adjacent(s, zeros, x, weights, s.planes)
        odd = add_adjacent(s, zeros, x + lines, weights + each, s.planes)
        upper = add_adjacent(s, plus(even, odd), x + 2 * lines, weights + 2 * each, s.planes)
        lower = add_adjacent(s, minus(even, odd), x + 3 * lines, weights + 3 * each, s.planes)
        bias = load_block(s.bias, 0, 1, vectors)
        if INTEGERS:
            return fma(pairwise_maximum(as_float(highest(upper, lower))), scale, bias)
        return pairwise_maximum(maximum(upper, lower)) + bias

    @inline
    def write(s: Stem, line: int, pixel: int, sums: Block, count: int) -> None:
        out = pinned(s.out + (line * s.out_line + pixel * s.out_pixel))
        if s.pixels >= count:
            store_block(out, s.out_pixel, maximum(sums * s.slope, sums))
        else:
            store_rows(out, s.out_pixel, maximum(sums * s.slope, sums), s.pixels)

    @inline
    def convolve(s: Stem, stride: int, pooled: bool) -> None:
        """Both are constants in each call, so that every case gets a loop of its own."""
        count, step = (tile // 2, 2) if pooled else (tile, stride)
        row, weights = s.planes * s.x_line, s.weights + INTEGERS * PANEL_HEADER * panel
        for line in range(s.lines):
            x, scale, start = s.x + line * step * row, full(1, 1, vectors), 0
            if pooled:
                transform_rows(x, row, s.room)
                x = s.room
            if INTEGERS:
                groups, lines = (4, s.planes) if pooled else (1, 3 * s.planes)
                unit = quantize_lines(s, x, groups, lines, s.room + 4 * row)
                x, scale = s.room + 4 * row, unit * load_block(s.weights + panel, 0, 1, vectors)
            while start < s.pixels:  # The last tile overlaps the one before.
                pixel = max(0, min(start, s.pixels - count))
                corner = x + pixel * step
                if pooled:
                    write(s, line, pixel, add_up_pooled(s, corner, weights, scale), count)
                else:
                    write(s, line, pixel, add_up(s, corner, weights, stride, scale), count)
                start += count

    def stem(s: Stem) -> None:
        if s.pooled:
            convolve(s, 1, True)
        elif s.stride == 1:
            convolve(s, 1, False)
        else:
            convolve(s, 2, False)

    kernel(stem, vectors)


for width in (1, 2):
    define(width)
