"""Depthwise convolution for the usual windows, loading each input once for all that see it."""

from typing import Any

from numba.core import cgutils

from darkrun.runtime.cpu.kernels.calls import SLIDING, Slide
from darkrun.runtime.native.entry import inline, kernel
from darkrun.runtime.native.intrinsics import instruction, pinned, word
from darkrun.runtime.native.simd import (
    FLOATS,
    LANES,
    emit_fma,
    full,
    load,
    load_block,
    maximum,
    pack,
    row_starts,
    store_block,
    unpack,
)


def tile_loop(columns: int, stride: int, tile: int) -> Any:
    margin, reach = columns // 2, (tile - 1) * stride + columns

    @instruction(lambda x, pixel, start, stop, taps, sums: sums)
    def add_row(
        builder: Any, x: Any, pixel: Any, start: Any, stop: Any, taps: Any, sums: Any
    ) -> Any:
        """Input by input, so that few registers are alive. Those outside the row are zeros."""
        zeros = builder.module.globals.get("zeros")
        zeros = zeros or cgutils.global_constant(builder, "zeros", FLOATS(None))
        weights, totals = unpack(builder, taps)[0], [row[0] for row in unpack(builder, sums)]
        for place, cell in enumerate(row_starts(builder, x, pixel, reach)):
            at = builder.bitcast(cell, zeros.type)
            if place < margin:
                at = builder.select(builder.icmp_signed(">=", word(place), start), at, zeros)
            if place >= reach - margin:
                at = builder.select(builder.icmp_signed("<", word(place), stop), at, zeros)
            vector = builder.load(at, align=4, typ=FLOATS)
            for index in range(tile):
                if 0 <= (tap := place - index * stride) < columns:
                    totals[index] = emit_fma(builder, vector, weights[tap], totals[index])
        return pack(builder, [[total] for total in totals])

    @inline
    def tiles(s: Slide) -> None:
        for line in range(s.lines):
            top = s.top + line * stride
            first, last, start = max(0, -top), min(columns, s.height - top), 0
            while start < s.pixels:
                pixel = min(start, s.pixels - tile)  # The last tile overlaps the one before.
                left = pixel * stride - margin
                corner = s.x + ((top + first) * s.x_line + left * s.x_pixel)
                out, weights = s.out + (line * s.out_line + pixel * s.out_pixel), s.weights
                for _ in range(s.vectors):
                    x, sums, i = corner, full(load(weights), tile, 1), first
                    while True:
                        taps = load_block(weights + (1 + i * columns) * LANES, 0, 1, columns)
                        sums = add_row(pinned(x), s.x_pixel, -left, s.width - left, taps, sums)
                        x, i = x + s.x_line, i + 1
                        if i == last:
                            break
                    store_block(pinned(out), s.out_pixel, maximum(sums * s.slope, sums))
                    corner, out = corner + LANES, out + LANES
                    weights = weights + (1 + columns * columns) * LANES
                start += tile

    return tiles


def define(variant: int, columns: int, stride: int) -> None:
    tens, sevens, ones = (tile_loop(columns, stride, tile) for tile in (10, 7, 1))

    def slide(s: Slide) -> None:
        if s.pixels >= 10 and -s.pixels % 10 <= -s.pixels % 7 + 2:  # The lesser overlap.
            tens(s)
        elif s.pixels >= 7:
            sevens(s)
        else:
            ones(s)

    kernel(slide, variant)


for index, window in enumerate(SLIDING):
    define(index, *window)
