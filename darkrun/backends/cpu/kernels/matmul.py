"""The micro-kernel under every float convolution: a tile of sums held in registers."""

from collections.abc import Callable

from darkrun.backends.cpu.kernels.calls import FROM_BIAS, FROM_OUT, Matmul
from darkrun.native.abi import FloatPtr
from darkrun.native.entry import TARGET, inline, kernel
from darkrun.native.scalars import prefetch
from darkrun.native.simd import LANES, broadcast, fma, full, load_block, maximum, store_block

Tiles = Callable[[Matmul, int, int, int, int, FloatPtr, int], None]


def tiles_of(rows: int, vectors: int) -> Tiles:
    panel = vectors * LANES
    twice = panel > 32  # Whether a row of weights is long enough to need two prefetches.

    @inline
    def tiles(
        m: Matmul, _: int, line: int, first: int, count: int, ahead: FloatPtr, pace: int
    ) -> None:
        """``count`` tiles from pixel ``first``. Meanwhile, fetch the weights that come next."""
        pixel = first
        while pixel < first + count * rows:
            out = m.out + (line * m.out_line + pixel * m.out_pixel)
            if m.start == FROM_BIAS:
                sums = full(load_block(m.bias, 0, 1, vectors), rows, vectors)
            elif m.start == FROM_OUT:
                sums = load_block(out, m.out_pixel, rows, vectors)
            else:
                sums = full(0, rows, vectors)
            weights = m.weights + line * m.weights_line
            corner = m.x + (line * m.x_line + pixel * m.x_pixel)
            i = j = 0
            while i < m.tap_rows:
                x = corner + (i * m.tap_row_stride + j * m.tap_column_stride)
                k = 0
                while True:
                    sums = fma(
                        broadcast(x + k, m.x_pixel, rows), load_block(weights, 0, 1, vectors), sums
                    )
                    prefetch(ahead)
                    if twice:
                        prefetch(ahead + (pace >> 1))
                    weights, ahead, k = weights + panel, ahead + pace, k + 1
                    if k == m.depth:
                        break
                j += 1
                if j == m.tap_columns:
                    i, j = i + 1, 0
            if m.slope != 1:
                sums = maximum(sums * m.slope, sums)
            if m.addend_pixel:
                addend = m.addend + (line * m.addend_line + pixel * m.addend_pixel)
                sums = sums + load_block(addend, m.addend_pixel, rows, vectors)
            store_block(out, m.out_pixel, sums)
            pixel += rows

    return tiles


def tiles_up_to(most: int, vectors: int) -> Tiles:
    """Chooses among the tile heights at run time."""
    tallest = tiles_of(most, vectors)
    if most == 1:
        return tallest
    shorter = tiles_up_to(most - 1, vectors)

    @inline
    def tiles(
        m: Matmul, rows: int, line: int, first: int, count: int, ahead: FloatPtr, pace: int
    ) -> None:
        if rows == most:
            tallest(m, rows, line, first, count, ahead, pace)
        else:
            shorter(m, rows, line, first, count, ahead, pace)

    return tiles


def define(vectors: int) -> None:
    most, panel = TARGET.tile_rows(vectors), vectors * LANES
    tiles = tiles_up_to(most, vectors)

    def matmul(m: Matmul) -> None:
        # Tiles of nearly equal height: 13 pixels are 5 + 4 + 4, since a tile of 1 would crawl.
        count = (m.pixels + most - 1) // most
        rows, taller = m.pixels // count, m.pixels % count
        steps = m.tap_rows * m.tap_columns * m.depth
        visits = count if m.weights_line else count * m.lines
        pace = (panel + visits - 1) // visits
        ahead = m.weights + steps * panel
        for line in range(m.lines):
            if m.weights_line:
                ahead = m.weights + (line + 1) * m.weights_line
            first = 0
            for part in range(2):
                number, height = (count - taller, rows) if part else (taller, rows + 1)
                if number:
                    tiles(m, height, line, first, number, ahead, pace)
                    first, ahead = first + number * height, ahead + number * steps * pace

    kernel(matmul, vectors)


for width in range(1, TARGET.panel + 1):
    define(width)
