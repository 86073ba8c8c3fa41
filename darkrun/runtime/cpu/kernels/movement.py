"""Kernels that move or select values."""

from darkrun.runtime.cpu.kernels.calls import (
    PIXELS_AHEAD,
    Copy,
    PackPanel,
    Pooling,
    Select,
    Transpose,
)
from darkrun.runtime.native.entry import inline, kernel
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.scalars import fetch_rows, prefetch, stack_floats
from darkrun.runtime.native.simd import (
    LANES,
    full,
    if_greater,
    load,
    load_block,
    magnitude,
    maximum,
    store,
    store_block,
    transpose,
)

LOWEST = -3.4028234663852886e38
# Dead filters decay to denormals, which some CPUs multiply a hundred times slower. They become 0.
SMALLEST = 1.1754943508222875e-38
SQUARE = LANES * LANES


@kernel
def copy(c: Copy) -> None:
    for line in range(c.lines):
        x, out = c.x + line * c.x_line, c.out + line * c.out_line
        for _ in range(c.pixels):
            if c.length >= LANES:
                for start in range(0, c.length - LANES, LANES):
                    store(out + start, load(x + start))
                store(out + (c.length - LANES), load(x + (c.length - LANES)))
            else:
                for i in range(c.length):
                    out[i] = x[i]
            if c.zeros >= LANES:
                for start in range(0, c.zeros, LANES):
                    store(out + (c.length + min(start, c.zeros - LANES)), 0)
            else:
                for i in range(LANES):
                    if i < c.zeros:  # A plain loop would become a call of memset.
                        out[c.length + i] = 0
            x, out = x + c.x_pixel, out + c.out_pixel


@kernel
def transpose_lines(t: Transpose) -> None:
    for line in range(t.lines):
        x, out = t.x + line * t.x_line, t.out + line * t.out_line
        if t.rows < LANES or t.columns < LANES:
            for j in range(t.columns):
                for i in range(t.rows):
                    out[j * t.out_row + i] = x[i * t.x_row + j]
            continue
        for column in range(0, t.columns, LANES):
            for row in range(0, t.rows, LANES):  # The last squares overlap those before.
                i, j = min(row, t.rows - LANES), min(column, t.columns - LANES)
                square = load_block(pinned(x + (i * t.x_row + j)), t.x_row, LANES, 1)
                there = pinned(out + (j * t.out_row + i))
                store_block(there, t.out_row, transpose(square))
                fetch_rows(pinned(there + LANES * t.out_row), t.out_row, LANES)


@kernel
def select(s: Select) -> None:
    for line in range(s.lines):
        for pixel in range(s.pixels):
            row, column = s.rows[line], s.columns[pixel]
            x = s.x + (row * s.x_line + column * s.x_pixel)
            out = s.out + (line * s.out_line + pixel * s.out_pixel)
            for vector in range(s.vectors):
                if row < 0 or column < 0:
                    store(out + vector * LANES, 0)
                else:
                    store(out + vector * LANES, load(x + vector * LANES))
                    prefetch(out + (PIXELS_AHEAD * s.out_pixel + vector * LANES))


@kernel
def pool(p: Pooling) -> None:
    for line in range(p.lines):
        top = p.top + line * p.stride_y
        rows = min(top + p.rows, p.height) - max(top, 0)
        for pixel in range(p.pixels):
            left = p.left + pixel * p.stride_x
            columns = min(left + p.columns, p.width) - max(left, 0)
            x = p.x + (max(top, 0) * p.x_line + max(left, 0) * p.x_pixel)
            out = p.out + (line * p.out_line + pixel * p.out_pixel)
            lane = 0
            if rows == 2 and columns == 2 and not p.mean:
                for _ in range(p.vectors):
                    upper, below = maximum(load(x), load(x + p.x_pixel)), x + p.x_line
                    store(out, maximum(upper, maximum(load(below), load(below + p.x_pixel))))
                    prefetch(out + PIXELS_AHEAD * p.out_pixel)
                    x, out = pinned(x + LANES), out + LANES
                continue
            while lane + 4 * LANES <= p.vectors * LANES and not p.mean:
                four = full(LOWEST, 1, 4)
                for i in range(rows):
                    for j in range(columns):
                        cell = x + (i * p.x_line + j * p.x_pixel + lane)
                        four = maximum(load_block(cell, 0, 1, 4), four)
                store(out + lane, four)
                lane += 4 * LANES
            while lane < p.vectors * LANES:
                total, most = full(0, 1, 1), full(LOWEST, 1, 1)
                for i in range(rows):
                    part = full(0, 1, 1)  # Summing by rows keeps a whole plane's mean accurate.
                    for j in range(columns):
                        v = load(x + (i * p.x_line + j * p.x_pixel + lane))
                        part, most = part + v, maximum(v, most)
                    total = total + part
                store(out + lane, total / (rows * columns) if p.mean else most)
                lane += LANES


@inline
def pack_squares(p: PackPanel) -> None:
    """The last squares overlap those before."""
    terms, square = p.channels * p.taps, stack_floats(SQUARE)
    for first in range(0, p.filters, LANES):
        index, channel, tap = min(first, p.filters - LANES), 0, 0
        scale = load(p.scale + index)
        for start in range(0, terms, LANES):
            term = min(start, terms - LANES)
            raw = load_block(p.raw + (index * terms + term), terms, LANES, 1)
            weights = transpose(raw) * scale
            store_block(square, LANES, if_greater(SMALLEST, magnitude(weights), 0, weights))
            for row in range(start - term, LANES):
                out = p.out + (channel * p.out_channel + tap * p.out_tap + index)
                store(out, load(square + row * LANES))
                channel, tap = (channel + 1, 0) if tap + 1 == p.taps else (channel, tap + 1)


@kernel
def pack_panel(p: PackPanel) -> None:
    if p.filters >= LANES and p.channels * p.taps >= LANES:
        pack_squares(p)
        return
    for channel in range(p.channels):
        for index in range(p.filters):
            raw = p.raw + (index * p.channels + channel) * p.taps
            out = p.out + (channel * p.out_channel + index)
            for tap in range(p.taps):
                weight = raw[tap] * p.scale[index]
                out[tap * p.out_tap] = 0 if abs(weight) < SMALLEST else weight
