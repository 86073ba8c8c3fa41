"""Direct convolution on lines of integers, which it reads where they lie.

Each line has a step of its own. A window's lines are taken from the finest to the coarsest, and
between two of them the sums are rounded to the next one's step, so they can only shrink.

A short sum starts from the bits of ``ROUNDER``. Those bits are then both an integer that products
are added to, and the float ``ROUNDER + sum``, so that nothing needs converting.
"""

from darkrun.runtime.cpu.kernels.calls import MOST_RUNS, PANEL_HEADER, ROW_HEADER, MultiplyLines
from darkrun.runtime.cpu.kernels.endings import tile_ending
from darkrun.runtime.cpu.kernels.functions import ROUNDER
from darkrun.runtime.cpu.kernels.integers import INPUT_OFFSET, as_float, as_integer, dot_burst
from darkrun.runtime.cpu.kernels.quantizing import SMALLEST_STEP
from darkrun.runtime.cpu.kernels.register_tiles import even_tiles, tile_cutter
from darkrun.runtime.native.abi import FloatPtr, WordPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.scalars import prefetch, stack_floats, stack_words
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    fma,
    full,
    if_greater,
    load_block,
    maximum,
    store,
)

BURST, BYTES = TARGET.burst, TARGET.bits == 8
TWICE_THE_RUNS = 2 * MOST_RUNS
SMALLEST_RATIO = 1e-20  # It leaves nothing of any sum, and is no denormal.

# The runs under one line of output: their count, then two arrays with a pair for each run. One has
# the offsets of its inputs and its weights. The other has its step over the next one's, and what a
# short sum must then have added; the last run has just its step.
Runs = tuple[int, WordPtr, FloatPtr]
Job = tuple[MultiplyLines, Runs, FloatPtr, int, int, int]  # Then the scales, line, phase and pace.


@inline
def sort_runs(m: MultiplyLines, top: int, panel: int, offsets: WordPtr, ratios: FloatPtr) -> Runs:
    count = 0
    for row in range(m.tap_rows):
        line = top + row * m.dilation
        for column in range(m.row_runs if 0 <= line < m.height else 0):
            step, at = m.x[line * m.x_line], 2 * count
            while at and ratios[at - 2] > step:
                offsets[at], offsets[at + 1] = offsets[at - 2], offsets[at - 1]
                ratios[at], at = ratios[at - 2], at - 2
            offsets[at] = line * m.x_line + ROW_HEADER + column * m.run_stride
            offsets[at + 1] = (PANEL_HEADER + (row * m.row_runs + column) * m.depth) * panel
            ratios[at], count = step, count + 1
    for at in range(0, 2 * count - 2, 2):
        ratios[at] = max(ratios[at] / ratios[at + 2], SMALLEST_RATIO)
        ratios[at + 1] = ROUNDER * (1 - ratios[at])
    return count, offsets, ratios


def define(vectors: int) -> None:
    most, panel = TARGET.tile_rows(vectors), vectors * LANES
    two_panels, twice, store_tile = 2 * panel, panel > 32, tile_ending(most, vectors)

    @inline
    def find_scales(m: MultiplyLines, top: int, runs: Runs, scales: FloatPtr) -> None:
        """The factors and then the shifts that take sums to outputs."""
        (count, _, ratios), start = runs, full(-ROUNDER * m.short, 1, vectors)
        step = ratios[2 * count - 2] if count else 0
        totals = m.weights + (PANEL_HEADER + m.tap_rows * m.row_runs * m.depth) * panel
        for row in range(m.tap_rows):
            line = top + row * m.dilation
            for column in range(m.row_runs if 0 <= line < m.height else 0):
                x, total = m.x + line * m.x_line, totals + (row * m.row_runs + column) * panel
                zero = x[0] / step * (x[1] + INPUT_OFFSET)
                start = fma(load_block(total, 0, 1, vectors), zero, start)
        scale = load_block(m.weights + panel, 0, 1, vectors) * step
        scale = if_greater(SMALLEST_STEP, scale, 0, scale)  # Denormals would be slow.
        store(scales, scale)
        store(scales + panel, fma(start, scale, load_block(m.bias, 0, 1, vectors)))

    @inline
    def add_up(job: Job, corner: FloatPtr, ahead: FloatPtr) -> tuple[Block, FloatPtr]:
        """Meanwhile, fetch the next panel."""
        m, (count, offsets, ratios), _, _, _, pace = job
        short, at = BYTES and m.short, 0
        sums = full(ROUNDER if short else 0, most, vectors)
        while at < 2 * count:
            x, row, left = corner + offsets[at], m.weights + offsets[at + 1], m.depth
            stride = pinned(m.x_pixel << m.pooled)
            while True:
                sums = dot_burst(x, stride, row, sums)
                prefetch(ahead)
                if twice:
                    prefetch(ahead + (BURST * pace >> 1))
                x, row, left = pinned(x + BURST), row + BURST * panel, left - BURST
                ahead = ahead + BURST * pace
                if left == 0:
                    break
            at += 2
            if at == 2 * count:
                break
            if short:
                sums = fma(sums, ratios[at - 2], ratios[at - 1])
            else:
                sums = as_integer(as_float(sums) * ratios[at - 2])
        return sums if short else as_float(sums), ahead

    @inline
    def tiles(job: Job, rows: int, pixel: int, stop: int, ahead: FloatPtr) -> FloatPtr:
        m, _, scales, line, phase, _ = job
        while pixel < stop:
            corner = m.x + ((pixel << m.pooled) + (phase & 1)) * m.x_pixel
            sums, ahead = add_up(job, corner, ahead)
            scale = load_block(pinned(scales), 0, 1, vectors)
            sums = fma(sums, scale, load_block(scales + panel, 0, 1, vectors))
            if phase:
                out = pinned(m.out + (line * m.out_line + pixel * m.out_pixel))
                sums = maximum(sums, load_block(out, m.out_pixel, most, vectors))
            store_tile(m, sums, rows, line, pixel, phase == 3 * m.pooled)
            pixel += rows
        return ahead

    cut = tile_cutter(most, tiles)

    def multiply_lines(m: MultiplyLines) -> None:
        """Pooling takes four phases, one for each cell of its windows."""
        offsets, ratios = stack_words(TWICE_THE_RUNS), stack_floats(TWICE_THE_RUNS)
        (count, short, taller), scales = even_tiles(m.pixels, most), stack_floats(two_panels)
        pace = (panel + count * m.lines - 1) // (count * m.lines) >> 2 * m.pooled
        ahead = m.weights + (PANEL_HEADER + m.tap_rows * m.row_runs * (m.depth + 1)) * panel
        for row in range(m.lines << m.pooled):
            runs = sort_runs(m, m.top + row * m.stride, panel, offsets, ratios)
            find_scales(m, m.top + row * m.stride, runs, scales)
            for column in range(1 + m.pooled):
                job = m, runs, scales, row >> m.pooled, 2 * (row & m.pooled) + column, pace
                ahead = cut(job, m.pixels, short, taller, ahead)

    kernel(multiply_lines, vectors)


for width in range(1, TARGET.panel + 1):
    define(width)
