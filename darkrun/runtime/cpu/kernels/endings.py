"""How a direct convolution on integers stores a tile: activated, and with a shortcut added."""

from collections.abc import Callable

from darkrun.runtime.cpu.kernels.calls import MultiplyLines, MultiplyRows
from darkrun.runtime.cpu.kernels.functions import HAS_GATES, gated, read_table
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import inline
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.scalars import stack_floats
from darkrun.runtime.native.simd import LANES, Block, load_block, maximum, store, store_rows

Product = MultiplyRows | MultiplyLines


def tile_ending(most: int, vectors: int) -> Callable[..., None]:
    panel, tile = vectors * LANES, most * vectors * LANES

    @inline
    def store_gated(m: Product, sums: Block, rows: int, out: FloatPtr, addend: FloatPtr) -> None:
        """A row at a time, since the table needs the registers."""
        cells = stack_floats(tile)
        store_rows(cells, panel, sums, rows)
        table = read_table(pinned(m.table))
        for row in range(pinned(rows + 0)):  # LLVM must not know the count, or it unrolls.
            v = gated(load_block(cells + row * panel, 0, 1, vectors), table)
            if m.addend_pixel:
                v = v + load_block(addend + row * m.addend_pixel, 0, 1, vectors)
            store(out + row * m.out_pixel, v)

    @inline
    def store_tile(m: Product, sums: Block, rows: int, line: int, pixel: int, last: bool) -> None:
        """Only the ``last`` of those that are pooled together is rectified."""
        out = m.out + (line * m.out_line + pixel * m.out_pixel)
        addend = m.addend + (line * m.addend_line + pixel * m.addend_pixel)
        if HAS_GATES and m.gated:
            store_gated(m, sums, rows, out, addend)
            return
        if last and m.slope != 1:
            sums = maximum(sums * m.slope, sums)
        if m.addend_pixel:
            sums = sums + load_block(pinned(addend), m.addend_pixel, most, vectors)
        store_rows(pinned(out), m.out_pixel, sums, rows)

    return store_tile
