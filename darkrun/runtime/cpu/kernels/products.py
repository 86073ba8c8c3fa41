"""Winograd's products on integers. Their sums are short, so little else is in the loop."""

from darkrun.runtime.cpu.kernels.calls import PANEL_HEADER, Products
from darkrun.runtime.cpu.kernels.integers import INPUT_OFFSET, as_float, dot, dot_burst
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.scalars import prefetch
from darkrun.runtime.native.simd import LANES, Block, broadcast, full, load_block, store_rows

BURST = TARGET.burst


def define(vectors: int) -> None:
    most, panel = TARGET.tile_rows(vectors), vectors * LANES
    twice = panel > 32 or BURST > 1

    @inline
    def add_word(sums: Block, x: FloatPtr, stride: int, row: FloatPtr) -> Block:
        return dot(broadcast(x, stride, most), load_block(row, 0, 1, vectors), sums)

    @inline
    def add_burst(sums: Block, x: FloatPtr, stride: int, row: FloatPtr) -> Block:
        return dot_burst(x, stride, load_block(row, panel, BURST, vectors), sums)

    add_products = add_word if BURST == 1 else add_burst

    @inline
    def tiles(
        p: Products, rows: int, point: int, first: int, stop: int, ahead: FloatPtr, pace: int
    ) -> FloatPtr:
        weights = p.weights + point * (PANEL_HEADER + p.depth) * panel
        while first < stop:
            sums = full(0, most, vectors)
            if INPUT_OFFSET:
                sums = full(load_block(weights, 0, 1, vectors), most, vectors)
            row, x, k = (
                weights + PANEL_HEADER * panel,
                p.x + (point * p.x_point + first * p.x_tile),
                0,
            )
            while True:
                sums = add_products(sums, x, p.x_tile, row)
                prefetch(ahead)
                if twice:
                    prefetch(ahead + (BURST * pace >> 1))
                row, ahead, k, x = (
                    row + BURST * panel,
                    ahead + BURST * pace,
                    k + BURST,
                    pinned(x + BURST),
                )
                if k == p.depth:
                    break
            steps = broadcast(pinned(p.steps + (first * p.x_tile + point)), p.x_tile, most)
            sums = as_float(sums) * load_block(pinned(weights) + panel, 0, 1, vectors) * steps
            store_rows(
                pinned(p.out + (point * p.out_point + first * p.out_tile)), p.out_tile, sums, rows
            )
            first += rows
        return ahead

    def products(p: Products) -> None:
        count, each = (p.tiles + most - 1) // most, (PANEL_HEADER + p.depth) * panel
        short, taller = p.tiles // count, p.tiles % count
        pace = (each + count * p.depth - 1) // (count * p.depth)
        for point in range(p.points):
            first, ahead = 0, p.weights + (point + 1) * each
            while first < p.tiles:
                tall = taller > 0 and first == 0
                number, rows = taller if tall else count - taller, short + tall
                stop = first + number * rows
                if rows == most:
                    ahead = tiles(p, most, point, first, stop, ahead, pace)
                elif rows == 7 and most > 6:
                    ahead = tiles(p, 7, point, first, stop, ahead, pace)
                elif rows == 6 and most > 6:
                    ahead = tiles(p, 6, point, first, stop, ahead, pace)
                elif rows == 5:
                    ahead = tiles(p, 5, point, first, stop, ahead, pace)
                elif rows == 4:
                    ahead = tiles(p, 4, point, first, stop, ahead, pace)
                elif rows == 3:
                    ahead = tiles(p, 3, point, first, stop, ahead, pace)
                elif rows == 2:
                    ahead = tiles(p, 2, point, first, stop, ahead, pace)
                else:
                    ahead = tiles(p, 1, point, first, stop, ahead, pace)
                first = stop

    kernel(products, vectors)


for width in range(1, TARGET.panel + 1):
    define(width)
