"""The first layer. It reads the caller's planes: three channels would fill a fifth of a vector.

A line is one row of one plane, and meets three weights of each filter. Pooling needs two rows of
output at once, which Winograd's F(2, 3) down the columns gives from four groups of lines, not six.
"""

from typing import Any

from numba import types

from darkrun.runtime.cpu.kernels.calls import PANEL_HEADER, STEM_SUMS, Stem
from darkrun.runtime.cpu.kernels.functions import ROUNDER
from darkrun.runtime.cpu.kernels.integers import as_float, emit_dot, minus, plus, push_factor
from darkrun.runtime.cpu.kernels.quantizing import SMALLEST_STEP, fold, highest
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.intrinsics import instruction, pinned, word
from darkrun.runtime.native.scalars import stack_floats
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    emit_fenced,
    emit_fma,
    emit_store,
    fma,
    full,
    load,
    load_block,
    magnitude,
    maximum,
    pack,
    pairwise_maximum,
    store,
    unpack,
)

INTEGERS = TARGET.bits < 32
PER_WORD = TARGET.per_word

Form = tuple[int, bool]  # The stride and pooling. Constants give each case a loop of its own.


@inline
def transform_rows(x: FloatPtr, row: int, out: FloatPtr) -> None:
    """Four rows as Winograd's points, in the order 1, −1, 0, ∞."""
    for _ in range(row // LANES):
        a, b, c, d = load(x), load(x + row), load(x + 2 * row), load(x + 3 * row)
        store(out, b + c)
        store(out + row, c - b)
        store(out + 2 * row, a - c)
        store(out + 3 * row, d - b)
        x, out = pinned(x + LANES), pinned(out + LANES)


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


@instruction(lambda *_: types.none)
def store_clipped(builder: Any, out: Any, stride: Any, block: Any, rows: Any) -> None:
    """``store_rows`` with no branch, into which LLVM would move the sums.

    The spare rows are stored where the last one then overwrites them.
    """
    for index, row in reversed([*enumerate(unpack(builder, block))]):
        inside = builder.icmp_signed("<", word(index), rows)
        place = builder.select(inside, word(index), builder.sub(rows, word(1)))
        emit_store(builder, builder.gep(out, [builder.mul(place, stride)]), 0, pack(builder, [row]))


def define(vectors: int) -> None:
    # A line's taps share their inputs, so all their weights must fit in registers beside the sums.
    panel, tile = vectors * LANES, min(STEM_SUMS, TARGET.registers // 2) // vectors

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
                        totals[pixel] = [
                            emit_fenced(builder, emit(builder, value, *pair)) for pair in pairs
                        ]
            return pack(builder, totals)

        emit = emit_dot if INTEGERS else emit_fma
        return instruction(lambda sums, x, weights: sums)(add_taps)

    def line_adder(stride: int) -> Any:
        outer, three = (tap_adder(stride, taps) for taps in [(0, 2), (0, 1, 2)])

        @inline
        def add_lines(s: Stem, sums: Block, x: FloatPtr, weights: FloatPtr, lines: int) -> Block:
            more = not INTEGERS or lines > 1
            while more:
                sums = three(sums, x, load_block(weights, panel, 3, vectors))
                x, weights, lines = x + s.x_line, weights + 3 * panel, lines - PER_WORD
                more = lines >= PER_WORD
            if INTEGERS and lines:
                sums = outer(sums, x, load_block(weights, panel, 2, vectors))
            return sums

        return add_lines

    add_adjacent, add_strided = line_adder(1), line_adder(2)

    @inline
    def add_up(s: Stem, stride: int, x: FloatPtr, weights: FloatPtr, bias: FloatPtr) -> Block:
        start = full(0, 1, vectors) if INTEGERS else load_block(bias, 0, 1, vectors)
        if stride == 1:
            sums = add_adjacent(s, full(start, tile, vectors), x, weights, 3 * s.planes)
        else:
            sums = add_strided(s, full(start, tile, vectors), x, weights, 3 * s.planes)
        return as_float(sums) if INTEGERS else sums

    @inline
    def add_up_pooled(s: Stem, x: FloatPtr, weights: FloatPtr) -> Block:
        lines = (s.planes + PER_WORD - 1) // PER_WORD * s.x_line
        each, zeros = (3 * s.planes + PER_WORD - 1) // PER_WORD * panel, full(0, tile, vectors)
        even = add_adjacent(s, zeros, x, weights, s.planes)
        odd = add_adjacent(s, zeros, pinned(x + lines), weights + each, s.planes)
        upper = add_adjacent(
            s, plus(even, odd), pinned(x + 2 * lines), weights + 2 * each, s.planes
        )
        lower = add_adjacent(
            s, minus(even, odd), pinned(x + 3 * lines), weights + 3 * each, s.planes
        )
        if INTEGERS:
            return pairwise_maximum(as_float(highest(upper, lower)))
        return pairwise_maximum(maximum(upper, lower))

    @inline
    def scaled(sums: Block, scale: FloatPtr, bias: FloatPtr) -> Block:
        shift = load_block(bias, 0, 1, vectors)
        return fma(sums, load_block(scale, 0, 1, vectors), shift) if INTEGERS else sums + shift

    @inline
    def write(s: Stem, out: FloatPtr, sums: Block) -> None:
        store_clipped(out, s.out_pixel, maximum(sums * s.slope, sums), s.pixels)

    @inline
    def convolve_row(
        s: Stem, form: Form, x: FloatPtr, unit: Block, out: FloatPtr, index: int
    ) -> None:
        """With one panel."""
        (stride, pooled), scale = form, stack_floats(panel)
        count, step = (tile // 2, 2) if pooled else (tile, stride)
        weights, bias, start = s.weights + index * s.weights_panel, s.bias + index * panel, 0
        if INTEGERS:
            store(scale, unit * load_block(weights + panel, 0, 1, vectors))
            weights = weights + PANEL_HEADER * panel
        while start < s.pixels:  # The last tile overlaps the one before.
            pixel = max(0, min(start, s.pixels - count))
            corner, there = pinned(x + pixel * step), out + (pixel * s.out_pixel + index * panel)
            if pooled:
                maxima = scaled(add_up_pooled(s, corner, weights), scale, bias)
                write(s, pinned(there), maxima)
            else:
                sums = add_up(s, stride, corner, weights, bias)
                write(s, pinned(there), scaled(sums, scale, bias) if INTEGERS else sums)
            start += count

    @inline
    def convolve(s: Stem, form: Form) -> None:
        (stride, pooled), row = form, s.planes * s.x_line
        for line in range(s.lines):
            x, unit = s.x + line * (2 if pooled else stride) * row, full(1, 1, 1)
            if pooled:
                transform_rows(x, row, s.room)
                x = s.room
            if INTEGERS:
                groups, lines = (4, s.planes) if pooled else (1, 3 * s.planes)
                x, unit = s.room + 4 * row, quantize_lines(s, x, groups, lines, s.room + 4 * row)
            for index in range(s.panels):
                convolve_row(s, form, x, unit, s.out + line * s.out_line, index)

    def stem(s: Stem) -> None:
        if s.pooled:
            convolve(s, (1, True))
        elif s.stride == 1:
            convolve(s, (1, False))
        else:
            convolve(s, (2, False))

    kernel(stem, vectors)


for width in (1, 2):
    define(width)
