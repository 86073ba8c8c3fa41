"""The micro-kernel under every convolution, of floats or integers: a tile of sums in registers."""

from darkrun.runtime.cpu.kernels.calls import (
    FROM_BIAS,
    FROM_OUT,
    PANEL_HEADER,
    ROW_HEADER,
    Matmul,
    matmul_variant,
)
from darkrun.runtime.cpu.kernels.integers import INPUT_OFFSET, as_float, dot, dot_burst
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.scalars import prefetch
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    broadcast,
    fma,
    full,
    load_block,
    maximum,
    store_rows,
)

INTEGERS, BURST = TARGET.bits < 32, TARGET.burst


def define(vectors: int) -> None:
    most, panel = TARGET.tile_rows(vectors), vectors * LANES
    twice = panel > 32  # Whether a row of weights is long enough to need two prefetches.
    header = PANEL_HEADER * panel if INTEGERS else 0

    @inline
    def sum_floats(
        m: Matmul,
        light: bool,
        x: FloatPtr,
        weights: FloatPtr,
        out: FloatPtr,
        ahead: FloatPtr,
        pace: int,
    ) -> Block:
        if light or m.start == FROM_BIAS:
            sums = full(load_block(m.bias, 0, 1, vectors), most, vectors)
        elif m.start == FROM_OUT:
            sums = load_block(out, m.out_pixel, most, vectors)
        else:
            sums = full(0, most, vectors)
        corner, i, j = x, 0, 0
        while True:
            k = 0
            while True:
                inputs = broadcast(x + k, m.x_pixel, most)
                sums = fma(inputs, load_block(weights, 0, 1, vectors), sums)
                if not light:
                    prefetch(ahead)
                    if twice:
                        prefetch(ahead + (pace >> 1))
                weights, ahead, k = weights + panel, ahead + pace, k + 1
                if k == m.depth:
                    break
            j += 1
            if j == m.tap_columns:
                i, j = i + 1, 0
            if light or i == m.tap_rows:
                return sums
            x = corner + (i * m.tap_row_stride + j * m.tap_column_stride)

    @inline
    def add_word(sums: Block, x: FloatPtr, stride: int, row: FloatPtr) -> Block:
        return dot(broadcast(x, stride, most), load_block(row, 0, 1, vectors), sums)

    @inline
    def add_burst(sums: Block, x: FloatPtr, stride: int, row: FloatPtr) -> Block:
        return dot_burst(x, stride, load_block(row, panel, BURST, vectors), sums)

    add_products = add_word if BURST == 1 else add_burst

    @inline
    def sum_integers(
        m: Matmul,
        light: bool,
        x: FloatPtr,
        weights: FloatPtr,
        out: FloatPtr,
        ahead: FloatPtr,
        pace: int,
    ) -> Block:
        sums = full(0, most, vectors)
        if INPUT_OFFSET:
            sums = full(load_block(weights, 0, 1, vectors), most, vectors)
        row, k = weights + header, 0
        while True:
            sums = add_products(sums, x + (ROW_HEADER + k), m.x_pixel, row)
            prefetch(ahead)
            if twice or BURST > 1:
                prefetch(ahead + (BURST * pace >> 1))
            row, ahead, k = row + BURST * panel, ahead + BURST * pace, k + BURST
            if k == m.depth:
                break
        sums, steps = as_float(sums), broadcast(x, m.x_pixel, most)
        filter_steps = load_block(weights + panel, 0, 1, vectors)
        if m.start != FROM_BIAS:
            return sums * filter_steps * steps
        zeros = broadcast(x + 1, m.x_pixel, most)
        sums = fma(zeros, load_block(weights + 2 * panel, 0, 1, vectors), sums)
        return fma(sums * filter_steps, steps, load_block(m.bias, 0, 1, vectors))

    add_up = sum_integers if INTEGERS else sum_floats

    @inline
    def tiles(
        m: Matmul, light: bool, rows: int, line: int, span: range, ahead: FloatPtr, pace: int
    ) -> None:
        """Tiles of ``rows`` pixels over ``span``. Meanwhile, fetch the weights that come next.

        ``light`` and ``rows`` are constants in each call, so LLVM drops the rows that are not
        stored, with their loads. That gives a loop for every case from one pass of Numba.
        """
        pixel, fetched = span.start, m.tap_rows * m.tap_columns * m.depth * pace
        while pixel < span.stop:
            x = m.x + (line * m.x_line + pixel * m.x_pixel)
            out = m.out + (line * m.out_line + pixel * m.out_pixel)
            sums = add_up(m, light, x, m.weights + line * m.weights_line, out, ahead, pace)
            if m.slope != 1:
                sums = maximum(sums * m.slope, sums)
            if m.addend_pixel:
                addend = m.addend + (line * m.addend_line + pixel * m.addend_pixel)
                sums = sums + load_block(addend, m.addend_pixel, most, vectors)
            store_rows(out, m.out_pixel, sums, rows)
            pixel, ahead = pixel + rows, ahead + fetched

    @inline
    def lines(m: Matmul, light: bool) -> None:
        # Tiles of nearly equal height: 13 pixels are 5 + 4 + 4, since a tile of 1 would crawl.
        count = (m.pixels + most - 1) // most
        short, taller = m.pixels // count, m.pixels % count
        steps = m.tap_rows * m.tap_columns * m.depth
        if m.weights_line:
            pace = (m.ahead_line + count * steps - 1) // (count * steps)
        else:
            pace = (panel + count * m.lines - 1) // (count * m.lines)
        ahead = m.weights + (header + steps * panel)
        for line in range(m.lines):
            if m.weights_line:
                ahead = m.ahead + line * m.ahead_line
            first = 0
            while first < m.pixels:
                tall = taller > 0 and first == 0
                number, rows = taller if tall else count - taller, short + tall
                span = range(first, first + number * rows)
                if rows == most:
                    tiles(m, light, most, line, span, ahead, pace)
                elif rows == 7 and most > 6:
                    tiles(m, light, 7, line, span, ahead, pace)
                elif rows == 6 and most > 6:
                    tiles(m, light, 6, line, span, ahead, pace)
                elif rows == 5:
                    tiles(m, light, 5, line, span, ahead, pace)
                elif rows == 4:
                    tiles(m, light, 4, line, span, ahead, pace)
                elif rows == 3:
                    tiles(m, light, 3, line, span, ahead, pace)
                elif rows == 2:
                    tiles(m, light, 2, line, span, ahead, pace)
                else:
                    tiles(m, light, 1, line, span, ahead, pace)
                first, ahead = span.stop, ahead + number * steps * pace

    def general(m: Matmul) -> None:
        lines(m, False)

    def pointwise(m: Matmul) -> None:
        lines(m, True)

    kernel(general, matmul_variant(vectors, light=False))
    if not INTEGERS:
        kernel(pointwise, matmul_variant(vectors, light=True))


for width in range(1, TARGET.panel + 1):
    define(width)
