"""The micro-kernel under every float convolution: a tile of sums held in registers."""

from darkrun.backends.cpu.kernels.calls import FROM_BIAS, FROM_OUT, Matmul
from darkrun.native.abi import FloatPtr
from darkrun.native.entry import TARGET, inline, kernel
from darkrun.native.scalars import prefetch
from darkrun.native.simd import LANES, broadcast, fma, full, load_block, maximum, store_rows


def define(vectors: int) -> None:
    most, panel = TARGET.tile_rows(vectors), vectors * LANES
    twice = panel > 32  # Whether a row of weights is long enough to need two prefetches.

    @inline
    def tiles(
        m: Matmul, rows: int, line: int, pixel: int, stop: int, ahead: FloatPtr, pace: int
    ) -> None:
        """Tiles of ``rows`` pixels up to ``stop``. Meanwhile, fetch the weights that come next.

        Each call has a constant for ``rows``, so LLVM drops the rows that are not stored, with
        their loads. That gives a loop for every height from one pass of Numba.
        """
        while pixel < stop:
            out = m.out + (line * m.out_line + pixel * m.out_pixel)
            if m.start == FROM_BIAS:
                sums = full(load_block(m.bias, 0, 1, vectors), most, vectors)
            elif m.start == FROM_OUT:
                sums = load_block(out, m.out_pixel, most, vectors)
            else:
                sums = full(0, most, vectors)
            weights = m.weights + line * m.weights_line
            corner = m.x + (line * m.x_line + pixel * m.x_pixel)
            i = j = 0
            while i < m.tap_rows:
                x = corner + (i * m.tap_row_stride + j * m.tap_column_stride)
                k = 0
                while True:
                    inputs = broadcast(x + k, m.x_pixel, most)
                    sums = fma(inputs, load_block(weights, 0, 1, vectors), sums)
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
                sums = sums + load_block(addend, m.addend_pixel, most, vectors)
            store_rows(out, m.out_pixel, sums, rows)
            pixel += rows

    def matmul(m: Matmul) -> None:
        # Tiles of nearly equal height: 13 pixels are 5 + 4 + 4, since a tile of 1 would crawl.
        count = (m.pixels + most - 1) // most
        short, taller = m.pixels // count, m.pixels % count
        steps = m.tap_rows * m.tap_columns * m.depth
        visits = count if m.weights_line else count * m.lines
        pace = (panel + visits - 1) // visits
        ahead = m.weights + steps * panel
        for line in range(m.lines):
            if m.weights_line:
                ahead = m.weights + (line + 1) * m.weights_line
            first = 0
            while first < m.pixels:
                number, rows = (
                    (taller, short + 1) if taller and not first else (count - taller, short)
                )
                stop = first + number * rows
                if rows == most:
                    tiles(m, most, line, first, stop, ahead, pace)
                elif rows == 7 and most > 6:
                    tiles(m, 7, line, first, stop, ahead, pace)
                elif rows == 6 and most > 6:
                    tiles(m, 6, line, first, stop, ahead, pace)
                elif rows == 5:
                    tiles(m, 5, line, first, stop, ahead, pace)
                elif rows == 4:
                    tiles(m, 4, line, first, stop, ahead, pace)
                elif rows == 3:
                    tiles(m, 3, line, first, stop, ahead, pace)
                elif rows == 2:
                    tiles(m, 2, line, first, stop, ahead, pace)
                else:
                    tiles(m, 1, line, first, stop, ahead, pace)
                first, ahead = stop, ahead + number * steps * pace

    kernel(matmul, vectors)


for width in range(1, TARGET.panel + 1):
    define(width)
