"""What follows a convolution's sums: its activation, and a shortcut."""

from collections.abc import Callable
from typing import Any

from darkrun.runtime.cpu.kernels import functions
from darkrun.runtime.cpu.kernels.calls import FUNCTIONS
from darkrun.runtime.cpu.kernels.functions import HAS_GATES
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import apart, inline
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.scalars import stack_floats
from darkrun.runtime.native.simd import LANES, Block, load_block, maximum, store, store_rows

RECTIFY, MISH, GATED = map(FUNCTIONS.index, ["rectify", "mish", "gated"])

Strided = tuple[FloatPtr, int]


@inline
def computed(function: int, table: FloatPtr, v: Block) -> Block:
    return functions.mish(v) if function == MISH else functions.swish(v)


@inline
def looked_up(function: int, table: FloatPtr, v: Block) -> Block:
    if function == GATED:
        return functions.gated(v, functions.read_table(table))
    return computed(function, table, v)


smooth = looked_up if HAS_GATES else computed


def tile_ending(most: int, vectors: int) -> Callable[..., None]:
    """Stores a tile of registers as ``MultiplyRows`` does."""
    panel, tile = vectors * LANES, most * vectors * LANES

    @apart
    def store_smooth(
        function: int, table: FloatPtr, cells: FloatPtr, rows: int, out: Strided, addend: Strided
    ) -> None:
        for row in range(rows):
            v = smooth(function, table, load_block(cells + row * panel, 0, 1, vectors))
            if addend[1]:
                v = v + load_block(addend[0] + row * addend[1], 0, 1, vectors)
            store(out[0] + row * out[1], v)

    @inline
    def store_tile(m: Any, sums: Block, rows: int, line: int, pixel: int, slope: float) -> None:
        out = m.out + (line * m.out_line + pixel * m.out_pixel)
        addend = m.addend + (line * m.addend_line + pixel * m.addend_pixel)
        if HAS_GATES and m.function != RECTIFY:
            cells = stack_floats(tile)
            store_rows(cells, panel, sums, rows)
            store_smooth(
                m.function, m.table, cells, rows, (out, m.out_pixel), (addend, m.addend_pixel)
            )
            return
        if slope != 1:
            sums = maximum(sums * slope, sums)
        if m.addend_pixel:
            sums = sums + load_block(pinned(addend), m.addend_pixel, most, vectors)
        store_rows(pinned(out), m.out_pixel, sums, rows)

    return store_tile
