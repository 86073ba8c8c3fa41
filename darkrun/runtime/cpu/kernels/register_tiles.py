"""Cutting a line of pixels into the tiles whose sums fit the registers."""

from collections.abc import Callable
from typing import Any

from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import inline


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
            elif rows == 5:
                ahead = tiles(job, 5, first, stop, ahead)
            elif rows == 4:
                ahead = tiles(job, 4, first, stop, ahead)
            elif rows == 3:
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
