"""The first layer. It reads the caller's planes: three channels would fill a fifth of a vector.

A line is one row of one plane, and meets three weights of each filter. Pooling needs two rows of
output at once, which Winograd's F(2, 3) down the columns gives from four groups of lines, not six.
"""

from typing import Any

from numba import types

from darkrun.runtime.cpu.kernels.calls import PANEL_HEADER, STEM_SUMS, Stem
from darkrun.runtime.cpu.kernels.integers import as_float, emit_dot, minus, plus
from darkrun.runtime.cpu.kernels.quantizing import SMALLEST_STEP, fold, highest
from darkrun.runtime.cpu.kernels.stem_input import gather_rows, measure_rows, quantize_rows
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.intrinsics import instruction, pinned, word
from darkrun.runtime.native.scalars import LINE, fetch_rows, stack_floats
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    emit_fenced,
    emit_fma,
    emit_store,
    fma,
    full,
    load_block,
    magnitude,
    maximum,
    pack,
    pairwise_maximum,
    store,
    unpack,
)

INTEGERS = TARGET.bits < 32
PER_WORD, FOUR_VECTORS = TARGET.per_word, 4 * LANES

Form = tuple[int, bool]  # The stride and pooling. Constants give each case a loop of its own.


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
                x, weights, lines = x + s.line, weights + 3 * panel, lines - PER_WORD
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
        lines = (s.planes + PER_WORD - 1) // PER_WORD * s.line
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
        s: Stem, form: Form, x: FloatPtr, unit: Block, out: FloatPtr, index: int, ahead: FloatPtr
    ) -> None:
        """With one panel. Meanwhile, fetch the rows that the next row of output adds."""
        (stride, pooled), scale = form, stack_floats(panel)
        count, step = (tile // 2, 2) if pooled else (tile, stride)
        weights, bias, start = s.weights + index * s.weights_panel, s.bias + index * panel, 0
        plane = s.height * s.width if s.planes >= 3 else 0
        if INTEGERS:
            store(scale, unit * load_block(weights + panel, 0, 1, vectors))
            weights = weights + PANEL_HEADER * panel
        while start < s.pixels:  # The last tile overlaps the one before.
            pixel = max(0, min(start, s.pixels - count))
            corner, there = pinned(x + pixel * step), out + (pixel * s.out_pixel + index * panel)
            fetch_rows(pinned(ahead + pixel * step * step), plane, 3)
            if step * step * count > LINE:
                fetch_rows(pinned(ahead + (pixel * step * step + LINE)), plane, 3)
            if pooled:
                maxima = scaled(add_up_pooled(s, corner, weights), scale, bias)
                write(s, pinned(there), maxima)
            else:
                sums = add_up(s, stride, corner, weights, bias)
                write(s, pinned(there), scaled(sums, scale, bias) if INTEGERS else sums)
            start += count

    @inline
    def convolve(s: Stem, form: Form) -> None:
        (stride, pooled), sizes = form, stack_floats(FOUR_VECTORS)
        x = s.room + (s.line if INTEGERS else s.line + -s.left % LANES)
        down, junk, count = 2 if pooled else stride, full(0, 1, 1), 3 + pooled
        for i in range(0, s.line if INTEGERS else (2 + 4 * s.planes) * s.line, LANES):
            store(s.room + i, 0)
        for line in range(s.lines):
            unit, top = full(1, 1, 1), s.top + line * down
            if INTEGERS:
                largest = measure_rows(s, top, count - down if line else 0, count, sizes)
                per_level = (1 + pooled) / s.levels  # A point is the sum of two rows.
                unit = maximum(SMALLEST_STEP, fold(full(largest, LANES, 1)) * per_level)
                quantize_rows(s, top, pooled, 1 / unit, x)
            else:
                largest = gather_rows(s, top, pooled, x + s.left)
            junk = fma(largest, 0, junk)  # Any finite number times zero is zero.
            ahead = s.x + (top + 3 + pooled) * s.width
            for index in range(s.panels):
                convolve_row(s, form, x, unit, s.out + line * s.out_line, index, ahead)
        store(s.room, fold(full(magnitude(junk), LANES, 1)))
        if s.room[0] != 0:
            s.alarm[0] = 1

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
