"""The micro-kernel under every convolution of floats: a tile of sums in registers."""

from typing import Any

from darkrun.runtime.cpu.kernels.calls import FROM_BIAS, FROM_OUT, Matmul, matmul_variant
from darkrun.runtime.cpu.kernels.register_tiles import emit_steps, even_tiles, tile_cutter
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.intrinsics import instruction, pinned
from darkrun.runtime.native.scalars import prefetch
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    broadcast,
    emit_fma,
    fma,
    full,
    load_block,
    maximum,
    pack,
    store_rows,
    unpack,
)

Job = tuple[Matmul, bool, int, int]  # Then whether it is light, the line, and the prefetches' pace.

UNROLLED = LANES >= 8


@instruction(lambda x, stride, weights, sums: sums)
def fma_four(builder: Any, x: Any, stride: Any, weights: Any, sums: Any) -> Any:
    return pack(
        builder, emit_steps(builder, emit_fma, x, stride, weights, unpack(builder, sums), 4)
    )


def define(vectors: int) -> None:
    most, panel = TARGET.tile_rows(vectors), vectors * LANES
    twice = panel > 32  # Whether a row of weights is long enough to need two prefetches.

    @inline
    def add_up(
        job: Job, corner: FloatPtr, out: FloatPtr, ahead: FloatPtr
    ) -> tuple[Block, FloatPtr]:
        m, light, line, pace = job
        if light or m.start == FROM_BIAS:
            sums = full(load_block(m.bias, 0, 1, vectors), most, vectors)
        elif m.start == FROM_OUT:
            sums = load_block(pinned(out), m.out_pixel, most, vectors)
        else:
            sums = full(0, most, vectors)
        x, weights, i, j = corner, m.weights + line * m.weights_line, 0, 0
        while True:
            left = m.depth
            while UNROLLED and left >= 4:
                if not light:  # First, or LLVM would move the sums after this and spill them.
                    prefetch(ahead)
                    prefetch(ahead + 2 * pace)
                    if twice:
                        prefetch(ahead + pace)
                        prefetch(ahead + 3 * pace)
                sums = fma_four(x, m.x_pixel, weights, sums)
                x, weights, ahead = pinned(x + 4), weights + 4 * panel, ahead + 4 * pace
                left -= 4
            more = not UNROLLED or left > 0
            while more:
                sums = fma(broadcast(x, m.x_pixel, most), load_block(weights, 0, 1, vectors), sums)
                if not light:
                    prefetch(ahead)
                    if twice:
                        prefetch(ahead + (pace >> 1))
                x, weights, ahead, left = pinned(x + 1), weights + panel, ahead + pace, left - 1
                more = left != 0
            j += 1
            if j == m.tap_columns:
                i, j = i + 1, 0
            if light or i == m.tap_rows:
                return sums, ahead
            x = corner + (i * m.tap_row_stride + j * m.tap_column_stride)

    @inline
    def tiles(job: Job, rows: int, pixel: int, stop: int, ahead: FloatPtr) -> FloatPtr:
        """Meanwhile, fetch the weights that come next."""
        m, _, line, _ = job
        while pixel < stop:
            out = m.out + (line * m.out_line + pixel * m.out_pixel)
            sums, ahead = add_up(job, m.x + (line * m.x_line + pixel * m.x_pixel), out, ahead)
            if m.slope != 1:
                sums = maximum(sums * m.slope, sums)
            if m.addend_pixel:
                addend = pinned(m.addend + (line * m.addend_line + pixel * m.addend_pixel))
                sums = sums + load_block(addend, m.addend_pixel, most, vectors)
            store_rows(pinned(out), m.out_pixel, sums, rows)
            pixel += rows
        return ahead

    cut = tile_cutter(most, tiles)

    @inline
    def lines(m: Matmul, light: bool) -> None:
        count, short, taller = even_tiles(m.pixels, most)
        steps = m.tap_rows * m.tap_columns * m.depth
        if m.weights_line:
            pace = (m.ahead_line + count * steps - 1) // (count * steps)
        else:
            pace = (panel + count * m.lines - 1) // (count * m.lines)
        ahead = m.weights + steps * panel
        for line in range(m.lines):
            if m.weights_line:
                ahead = m.ahead + line * m.ahead_line
            ahead = cut((m, light, line, pace), m.pixels, short, taller, ahead)

    def general(m: Matmul) -> None:
        lines(m, False)

    def pointwise(m: Matmul) -> None:
        lines(m, True)

    kernel(general, matmul_variant(vectors, light=False))
    kernel(pointwise, matmul_variant(vectors, light=True))


for width in range(1, TARGET.panel + 1):
    define(width)
