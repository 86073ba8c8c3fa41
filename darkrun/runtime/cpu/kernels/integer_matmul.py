"""The micro-kernel of integers. Its sums become floats as they leave the registers."""

from darkrun.runtime.cpu.kernels.calls import (
    CROSSED,
    CROSSED_ROWS,
    PANEL_HEADER,
    ROW_HEADER,
    MultiplyRows,
    MultiplyTiles,
)
from darkrun.runtime.cpu.kernels.crossed import add_own_products, crossed_total, dot_crossed
from darkrun.runtime.cpu.kernels.endings import tile_ending
from darkrun.runtime.cpu.kernels.integers import INPUT_OFFSET, as_float, dot, dot_burst, minus
from darkrun.runtime.cpu.kernels.register_tiles import even_tiles, tile_cutter
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.scalars import LINE, prefetch, prefetch_near
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    broadcast,
    fma,
    full,
    load_block,
    store_rows,
)

BURST = TARGET.burst


def define(vectors: int, crossed: bool) -> None:
    most, panel = CROSSED_ROWS if crossed else TARGET.tile_rows(vectors), vectors * LANES
    store_tile = tile_ending(most, vectors)
    words = 4 if crossed else BURST  # In each step.
    twice = panel > 32 or (words > 1 and most > 4)  # Whether a step's weights need two prefetches.

    @inline
    def add_word(sums: Block, x: FloatPtr, stride: int, row: FloatPtr) -> Block:
        return dot(broadcast(x, stride, most), load_block(row, 0, 1, vectors), sums)

    @inline
    def add_burst(sums: Block, x: FloatPtr, stride: int, row: FloatPtr) -> Block:
        return dot_burst(x, stride, row, sums)

    @inline
    def add_crossed(sums: Block, x: FloatPtr, stride: int, row: FloatPtr) -> Block:
        return dot_crossed(x, stride, row, sums)

    @inline
    def start_plain(x: FloatPtr, stride: int, weights: FloatPtr, depth: int) -> Block:
        if INPUT_OFFSET:
            return full(load_block(weights, 0, 1, vectors), most, vectors)
        return full(0, most, vectors)

    @inline
    def start_crossed(x: FloatPtr, stride: int, weights: FloatPtr, depth: int) -> Block:
        own = full(0, most, 1)
        while True:
            own = add_own_products(load_block(x, stride, most, 1), own)
            x, depth = pinned(x + LANES), depth - LANES
            if depth == 0:
                return minus(load_block(weights, 0, 1, vectors), crossed_total(own))

    add_products = add_crossed if crossed else add_word if BURST == 1 else add_burst
    start = start_crossed if crossed else start_plain

    @inline
    def add_up(
        x: FloatPtr,
        stride: int,
        rows: int,
        weights: FloatPtr,
        depth: int,
        ahead: FloatPtr,
        pace: int,
    ) -> tuple[Block, FloatPtr]:
        """Meanwhile, fetch the weights that come next, and with VNNI the next rows too."""
        sums, row, k = start(x, stride, weights, depth), weights + PANEL_HEADER * panel, 0
        below = x + rows * stride
        while True:
            sums = add_products(sums, x, stride, row)
            prefetch(ahead)
            if words == 2:
                prefetch_near(below)
                below = below + LINE
            if twice:
                prefetch(ahead + (words * pace >> 1))
            if crossed:
                prefetch(ahead + pace)
                prefetch(ahead + 3 * pace)
            x, row, k = pinned(x + words), row + words * panel, k + words
            ahead = ahead + words * pace
            if k == depth:
                return as_float(sums), ahead

    @inline
    def of_rows(
        job: tuple[MultiplyRows, int, int], rows: int, pixel: int, stop: int, ahead: FloatPtr
    ) -> FloatPtr:
        m, line, pace = job
        while pixel < stop:
            x = m.x + (line * m.x_line + pixel * m.x_pixel)
            sums, ahead = add_up(x + ROW_HEADER, m.x_pixel, rows, m.weights, m.depth, ahead, pace)
            x, weights = pinned(x), pinned(m.weights)
            totals = load_block(weights + 2 * panel, 0, 1, vectors)
            sums = fma(broadcast(x + 1, m.x_pixel, most), totals, sums)
            sums = sums * load_block(weights + panel, 0, 1, vectors)
            sums = fma(sums, broadcast(x, m.x_pixel, most), load_block(m.bias, 0, 1, vectors))
            store_tile(m, sums, rows, line, pixel, True)
            pixel += rows
        return ahead

    @inline
    def of_tiles(
        job: tuple[MultiplyTiles, int, int], rows: int, tile: int, stop: int, ahead: FloatPtr
    ) -> FloatPtr:
        m, point, pace = job
        weights = m.weights + point * (PANEL_HEADER + m.depth) * panel
        group, lane = (m.first + point) // LANES, (m.first + point) % LANES
        first_step = m.steps + (group * m.x_point + lane)
        while tile < stop:
            x = m.x + (point * m.x_point + tile * m.x_tile)
            sums, ahead = add_up(x, m.x_tile, rows, weights, m.depth, ahead, pace)
            steps = broadcast(pinned(first_step + tile * m.x_tile), m.x_tile, most)
            sums = sums * load_block(pinned(weights) + panel, 0, 1, vectors) * steps
            out = pinned(m.out + (point * m.out_point + tile * m.out_tile))
            store_rows(out, m.out_tile, sums, rows)
            tile += rows
        return ahead

    cut_rows, cut_tiles = tile_cutter(most, of_rows), tile_cutter(most, of_tiles)

    def multiply_rows(m: MultiplyRows) -> None:
        count, short, taller = even_tiles(m.pixels, most)
        pace = (panel + count * m.lines - 1) // (count * m.lines)
        ahead = m.weights + (PANEL_HEADER + m.depth) * panel
        for line in range(m.lines):
            ahead = cut_rows((m, line, pace), m.pixels, short, taller, ahead)

    def multiply_tiles(m: MultiplyTiles) -> None:
        (count, short, taller), each = even_tiles(m.tiles, most), (PANEL_HEADER + m.depth) * panel
        pace = (each + count * m.depth - 1) // (count * m.depth)
        for point in range(m.points):
            cut_tiles((m, point, pace), m.tiles, short, taller, m.weights + (point + 1) * each)

    kernel(multiply_rows, CROSSED if crossed else vectors)
    kernel(multiply_tiles, CROSSED if crossed else vectors)


for width in range(1, TARGET.panel + 1):
    define(width, False)
if TARGET.can_cross:
    define(TARGET.panel, True)
