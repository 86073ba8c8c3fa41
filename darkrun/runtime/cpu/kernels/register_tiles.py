"""Tiles whose sums fit the registers: cutting a line of pixels into them, and adding to one."""

from collections.abc import Callable
from typing import Any

from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import inline
from darkrun.runtime.native.intrinsics import emit_pinned, word
from darkrun.runtime.native.simd import LANES, Grid, emit_fenced, emit_load, row_starts, unpack


def tile_cutter(most: int, tiles: Callable[..., FloatPtr]) -> Callable[..., FloatPtr]:
    """``tiles(job, rows, first, stop, ahead)`` does tiles of ``rows`` pixels, ``most`` at most.

    It gives how far it has prefetched. ``rows`` is a constant in each call, so LLVM drops the rows
    that are not stored, with their loads. That gives a loop for each from one pass of Numba.
    """

    @inline
    def cut(job: Any, pixels: int, short: int, taller: int, ahead: FloatPtr) -> FloatPtr:
        """The first ``taller`` tiles have one row more than ``short``."""
        first = 0
        while first < pixels:
            tall = taller > 0 and first == 0
            rows, stop = short + tall, taller * (short + 1) if tall else pixels
            if rows == most:
                ahead = tiles(job, most, first, stop, ahead)
            elif rows == 7 and most > 6:
                ahead = tiles(job, 7, first, stop, ahead)
            elif rows == 6 and most > 6:
                ahead = tiles(job, 6, first, stop, ahead)
            elif rows == 5 and most > 5:
                ahead = tiles(job, 5, first, stop, ahead)
            elif rows == 4 and most > 4:
                ahead = tiles(job, 4, first, stop, ahead)
            elif rows == 3 and most > 3:
                ahead = tiles(job, 3, first, stop, ahead)
            elif rows == 2:
                ahead = tiles(job, 2, first, stop, ahead)
            else:
                ahead = tiles(job, 1, first, stop, ahead)
            first = stop
        return ahead

    return cut


@inline
def even_tiles(pixels: int, most: int) -> tuple[int, int, int]:
    """Their count, ``short`` and ``taller``. 13 pixels are 5 + 4 + 4: a tile of 1 would crawl."""
    count = (pixels + most - 1) // most
    return count, pixels // count, pixels % count


def emit_steps(
    builder: Any, emit: Any, x: Any, stride: Any, weights: Any, sums: Grid, steps: int
) -> Grid:
    """Several turns of a tile's loop, in an order that needs no more registers than one turn.

    ``emit(builder, input, weight, total)`` gives a new total. The loop's own instructions would
    else slow it, most of all with AVX2's few sums, and on a core that runs two threads.
    """
    totals, vectors = [list(row) for row in sums], len(sums[0])
    starts = row_starts(builder, x, stride, len(totals))
    for k in range(steps):
        weights = emit_pinned(builder, weights)  # Else LLVM loads them a turn early.
        first = builder.gep(weights, [word(k * vectors * LANES)])
        (row,) = unpack(builder, emit_load(builder, first, 0, 1, vectors))
        for start, own in zip(starts, totals, strict=True):
            ((value,),) = unpack(builder, builder.load(builder.gep(start, [word(k)])))
            pairs = zip(row, own, strict=True)
            own[:] = [emit_fenced(builder, emit(builder, value, *pair)) for pair in pairs]
    return totals
