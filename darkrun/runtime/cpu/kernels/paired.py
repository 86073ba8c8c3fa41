"""1×1 convolutions whose filters fill half a vector. Each takes two lanes, for two inputs."""

from typing import Any

from llvmlite import ir
from numba import types

from darkrun.runtime.cpu.kernels.calls import MultiplyPairs
from darkrun.runtime.cpu.kernels.register_tiles import even_tiles, tile_cutter
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import inline, kernel
from darkrun.runtime.native.intrinsics import instruction, pinned, word
from darkrun.runtime.native.simd import (
    FLOATS,
    INT,
    INTS,
    LANES,
    BlockType,
    fma,
    full,
    load,
    maximum,
    pack,
    row_starts,
    unpack,
)

ROWS = 8
HALF, PAIRS = ir.VectorType(ir.FloatType(), LANES // 2), ir.VectorType(ir.DoubleType(), LANES // 2)


def _lanes(numbers: range) -> Any:
    return ir.VectorType(INT, len(numbers))(list(numbers))


def _starts(builder: Any, pointer: Any, stride: Any, rows: Any) -> list[Any]:
    """Past so many ``rows``, the first again: an odd last pixel shares its vector with no other."""
    return [
        builder.select(builder.icmp_signed("<", word(i), word(rows)), start, pointer)
        for i, start in enumerate(row_starts(builder, pointer, stride, ROWS))
    ]


@instruction(lambda pointer, stride, rows: BlockType(ROWS, 1))
def broadcast_pairs(builder: Any, pointer: Any, stride: Any, rows: Any) -> Any:
    def repeated(start: Any) -> Any:
        pair = builder.load(
            builder.bitcast(start, PAIRS.element.as_pointer()), align=4, typ=PAIRS.element
        )
        first = builder.insert_element(PAIRS(ir.Undefined), pair, INT(0))
        everywhere = builder.shuffle_vector(first, first, ir.VectorType(INT, LANES // 2)(None))
        return builder.bitcast(everywhere, FLOATS)

    return pack(builder, [[repeated(at)] for at in _starts(builder, pointer, stride, rows)])


@instruction(lambda sums: BlockType(ROWS // 2, 1))
def added_up(builder: Any, sums: Any) -> Any:
    """Each filter's two lanes as one, which leaves room for two pixels in a vector."""
    vectors = [vector for (vector,) in unpack(builder, sums)]
    masks = [INTS(list(range(first, 2 * LANES, 2))) for first in (0, 1)]
    pairs = zip(vectors[::2], vectors[1::2], strict=True)
    return pack(
        builder, [[builder.fadd(*(builder.shuffle_vector(*p, m) for m in masks))] for p in pairs]
    )


@instruction(lambda pointer, stride, rows: BlockType(ROWS // 2, 1))
def load_halves(builder: Any, pointer: Any, stride: Any, rows: Any) -> Any:
    starts = _starts(builder, pointer, stride, rows)
    halves = [
        builder.load(builder.bitcast(at, HALF.as_pointer()), align=4, typ=HALF) for at in starts
    ]
    pairs = zip(halves[::2], halves[1::2], strict=True)
    return pack(builder, [[builder.shuffle_vector(*pair, _lanes(range(LANES)))] for pair in pairs])


@instruction(lambda *_: types.none)
def store_halves(builder: Any, pointer: Any, stride: Any, block: Any, rows: Any) -> None:
    grid, masks = unpack(builder, block), (range(LANES // 2), range(LANES // 2, LANES))
    for i, start in enumerate(row_starts(builder, pointer, stride, ROWS)):
        with builder.if_then(builder.icmp_signed("<", word(i), word(rows))):
            half = builder.shuffle_vector(grid[i // 2][0], grid[i // 2][0], _lanes(masks[i % 2]))
            builder.store(half, builder.bitcast(start, HALF.as_pointer()), align=4)


@inline
def tiles(
    job: tuple[MultiplyPairs, int], rows: int, pixel: int, stop: int, ahead: FloatPtr
) -> FloatPtr:
    m, line = job
    while pixel < stop:
        x, weights = m.x + (line * m.x_line + pixel * m.x_pixel), m.weights
        sums, left = full(load(weights), ROWS, 1), m.pairs
        while True:
            weights, left = weights + LANES, left - 1
            sums, x = fma(broadcast_pairs(x, m.x_pixel, rows), load(weights), sums), pinned(x + 2)
            if left == 0:
                break
        v = added_up(sums)
        v = maximum(v * m.slope, v)
        if m.addend_pixel:
            addend = pinned(m.addend + (line * m.addend_line + pixel * m.addend_pixel))
            v = v + load_halves(addend, m.addend_pixel, rows)
        store_halves(
            pinned(m.out + (line * m.out_line + pixel * m.out_pixel)), m.out_pixel, v, rows
        )
        pixel += rows
    return ahead


cut = tile_cutter(ROWS, tiles)


@kernel
def multiply_pairs(m: MultiplyPairs) -> None:
    _, short, taller = even_tiles(m.pixels, ROWS)
    for line in range(m.lines):
        cut((m, line), m.pixels, short, taller, m.weights)
