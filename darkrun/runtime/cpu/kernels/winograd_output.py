"""Winograd's transform of the products into the output, and what follows a convolution."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from numba import types

from darkrun.runtime.cpu.kernels import functions
from darkrun.runtime.cpu.kernels.calls import FUNCTIONS, TransformOutput
from darkrun.runtime.cpu.kernels.schemes import SCHEMES, Scheme
from darkrun.runtime.cpu.kernels.transforms import emit_product
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, apart, inline, kernel
from darkrun.runtime.native.intrinsics import emit_pinned, instruction, word
from darkrun.runtime.native.scalars import LINE, emit_fetch_rows, stack_floats
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    emit_load,
    emit_maximum,
    emit_store,
    load,
    load_block,
    maximum,
    pack,
    store,
    store_block,
    unpack,
)

RECTIFY, MISH, GATED = map(FUNCTIONS.index, ["rectify", "mish", "gated"])
POINT = TARGET.panel * LANES  # From one point of a tile's products to the next.
VECTORS_A_LINE = min(2, LINE // LANES)


def _column(builder: Any, pointer: Any, stride: Any, count: int) -> list[Any]:
    return [vector for (vector,) in unpack(builder, emit_load(builder, pointer, stride, count, 1))]


def _output_rows(builder: Any, scheme: Scheme, products: Any, bias: Any) -> Iterator[list[Any]]:
    """Each row is computed only when it is asked for, so that few registers are alive."""
    span, matrix, ((shift,),) = scheme.span, scheme.matrices().outputs, unpack(builder, bias)
    # The point 1 reaches every output unscaled, so where there is one, it can carry the bias.
    carrier, halves = next((j for j in range(span) if (matrix[:, j] == 1).all()), None), []
    for j in range(span):
        column = _column(builder, builder.gep(products, [word(j * POINT)]), span * POINT, span)
        if j == carrier:
            column[j] = builder.fadd(column[j], shift)
        halves.append(emit_product(builder, matrix, column))
    if carrier is None:
        halves.append([shift] * scheme.side)
        matrix = np.hstack([matrix, np.ones((scheme.side, 1))])
    return (emit_product(builder, matrix, row) for row in zip(*halves, strict=True))


def _pooled(builder: Any, rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
    for upper, lower in zip(rows, rows, strict=False):
        blocks = zip(upper[::2], lower[::2], upper[1::2], lower[1::2], strict=False)
        yield [reduce(lambda a, b: emit_maximum(builder, a, b), block) for block in blocks]


def tile_writer(
    scheme: Scheme, *, rectified: bool = True, added: bool = False, pooled: bool = False
) -> Callable[..., None]:
    """An instruction for one vector of a whole tile. A view is a pointer and its two strides."""

    def write(
        builder: Any, products: Any, bias: Any, slope: Any, out: Any, addend: Any, ahead: Any
    ) -> None:
        def row_of(view: Any, index: int) -> tuple[Any, Any]:
            start, pixel, line = (builder.extract_value(view, field) for field in range(3))
            start = builder.gep(start, [builder.mul(line, word(index))])
            return emit_pinned(builder, start) if rectified else start, pixel

        rows, ((factor,),) = _output_rows(builder, scheme, products, bias), unpack(builder, slope)
        for i, row in enumerate(_pooled(builder, rows) if pooled else rows):
            if i * VECTORS_A_LINE < len(row):
                emit_fetch_rows(builder, *row_of(ahead, i), len(row))
            if rectified:
                row = [emit_maximum(builder, builder.fmul(v, factor), v) for v in row]
            if added:
                row = list(map(builder.fadd, row, _column(builder, *row_of(addend, i), len(row))))
            emit_store(builder, *row_of(out, i), pack(builder, [[v] for v in row]))

    return instruction(lambda *_: types.none)(write)


@inline
def computed(t: TransformOutput, v: Block) -> Block:
    return functions.mish(v) if t.function == MISH else functions.swish(v)


@inline
def looked_up(t: TransformOutput, v: Block) -> Block:
    if t.function == GATED:
        return functions.gated(v, functions.read_table(t.table))
    return computed(t, v)


smooth = looked_up if functions.HAS_GATES else computed


@inline
def finish_clipped(
    t: TransformOutput, cells: FloatPtr, side: int, top: int, left: int, lane: int
) -> None:
    """The general end of a tile: only the pixels inside the image, with any ending."""
    for i in range(top, min(top + side, t.height)):
        for j in range(left, min(left + side, t.width)):
            v = load(cells + ((i - top) * side + j - left) * LANES)
            if t.addend_pixel:
                v = v + load(t.addend + (i * t.addend_line + j * t.addend_pixel + lane))
            out = t.out + ((i >> t.pooled) * t.out_line + (j >> t.pooled) * t.out_pixel + lane)
            if (i | j) & t.pooled:
                v = maximum(v, load(out))
            store(out, v)


@inline
def clear_unused(t: TransformOutput, products: FloatPtr, span: int) -> None:
    for i in range(span):
        for j in range(t.columns if i < t.rows else 0, span):
            store(products + (i * span + j) * POINT, 0)


@inline
def to_fetch(t: TransformOutput, top: int, left: int, lane: int) -> tuple[FloatPtr, int, int]:
    """A vector's share of the lines that the tile at that corner will miss."""
    start, pixel, line = t.out, t.out_pixel, t.out_line
    if t.addend_pixel:
        start, pixel, line = t.addend, t.addend_pixel, t.addend_line
    top += lane // LANES % VECTORS_A_LINE
    return start + (top * line + left * pixel + lane), pixel, VECTORS_A_LINE * line


def whole_tiles(side: int, write: Callable[..., None]) -> Callable[[TransformOutput], None]:
    """``side`` counts the pixels that ``write`` stores."""

    @apart
    def each_tile(t: TransformOutput) -> None:
        products, top, column = t.products, 0, t.first
        for _ in range(t.tiles):
            out = t.out + (top * t.out_line + column * side * t.out_pixel)
            addend = t.addend + (top * t.addend_line + column * side * t.addend_pixel)
            lane, column = 0, column + 1
            if column == t.across:
                top, column = top + side, 0
            while lane < t.vectors * LANES:
                there = out + lane, t.out_pixel, t.out_line
                other = addend + lane, t.addend_pixel, t.addend_line
                ahead = to_fetch(t, top, column * side, lane)
                write(products + lane, load(t.bias + lane), t.slope, there, other, ahead)
                lane += LANES
            products = products + t.products_tile

    return each_tile


def define_output(scheme: Scheme) -> None:
    side, span = scheme.side, scheme.span
    row, room = side * LANES, side * side * LANES
    plain_tiles = whole_tiles(side, tile_writer(scheme))
    added_tiles = whole_tiles(side, tile_writer(scheme, added=True))
    pooled_tiles = whole_tiles(side // 2, tile_writer(scheme, pooled=True))
    write_sums = tile_writer(scheme, rectified=False)

    @inline
    def finish_by_rows(t: TransformOutput, cells: FloatPtr, top: int, left: int, lane: int) -> None:
        plain = left + side <= t.width and not t.pooled
        for i in range(top, min(top + side, t.height)):
            v = load_block(cells + (i - top) * row, LANES, side, 1)
            v = maximum(v * t.slope, v) if t.function == RECTIFY else smooth(t, v)
            if not plain:
                store_block(cells + (i - top) * row, LANES, v)
                continue
            if t.addend_pixel:
                addend = t.addend + (i * t.addend_line + left * t.addend_pixel + lane)
                v = v + load_block(addend, t.addend_pixel, side, 1)
            store_block(t.out + (i * t.out_line + left * t.out_pixel + lane), t.out_pixel, v)
        if not plain:
            finish_clipped(t, cells, side, top, left, lane)

    @apart
    def any_tiles(t: TransformOutput) -> None:
        cells, top, left = stack_floats(room), 0, t.first * side
        for tile in range(t.tiles):
            below = left + side == t.across * side
            next_top, next_left = (top + side, 0) if below else (top, left + side)
            for lane in range(0, t.vectors * LANES, LANES):
                products, there = t.products + (tile * t.products_tile + lane), (cells, LANES, row)
                if t.rows < span or t.columns < span:
                    clear_unused(t, products, span)
                ahead = to_fetch(t, next_top >> t.pooled, next_left >> t.pooled, lane)
                write_sums(products, load(t.bias + lane), t.slope, there, there, ahead)
                finish_by_rows(t, cells, top, left, lane)
            top, left = next_top, next_left

    def transform_output(t: TransformOutput) -> None:
        if t.rows < span or t.columns < span or t.function != RECTIFY:
            any_tiles(t)
        elif t.pooled:
            pooled_tiles(t)
        elif t.addend_pixel:
            added_tiles(t)
        else:
            plain_tiles(t)

    kernel(transform_output, scheme.variant)


for each in SCHEMES:
    define_output(each)
