"""Winograd's transform of the input. On integers it quantises each tile while that is in cache."""

from darkrun.runtime.cpu.kernels.calls import (
    CUT,
    LONGEST_SPAN,
    ExpandFilters,
    Quantize,
    TransformInput,
)
from darkrun.runtime.cpu.kernels.quantizing import quantize_rows
from darkrun.runtime.cpu.kernels.schemes import Scheme, schemes_for
from darkrun.runtime.cpu.kernels.transforms import multiplier
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.scalars import stack_floats
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    broadcast,
    fma,
    full,
    load,
    load_block,
    load_rows,
    store_block,
    store_rows,
)

INTEGERS = TARGET.bits < 32


@inline
def floats_of(t: TransformInput, tile: int) -> tuple[FloatPtr, int]:
    """Where a tile's points are written, and the stride between them."""
    return (t.staging, t.staging_point) if INTEGERS else (t.out + tile * t.out_tile, t.out_point)


@inline
def quantize_tile(t: TransformInput, tile: int, points: int) -> None:
    out = t.out + tile * t.out_tile
    size = points, 1, t.channels, t.levels
    quantize_rows(
        Quantize(t.staging, t.staging_point, 0, out, t.out_point, 0, *size, 1, 0, 1, 0), True
    )


@inline
def keep_floats(t: TransformInput, tile: int, points: int) -> None:
    pass


finish_tile = quantize_tile if INTEGERS else keep_floats


def define_input(scheme: Scheme) -> None:
    span, step, times = scheme.span, scheme.step, multiplier(scheme.matrices().inputs)
    row, room = span * LANES, span * span * LANES

    def transform_input(t: TransformInput) -> None:
        half = stack_floats(room)
        for tile in range(t.tiles):
            top = t.top + (t.first + tile) // t.across * step
            left = t.left + (t.first + tile) % t.across * step
            inside = 0 <= top <= t.height - span and 0 <= left <= t.width - span
            out, point = floats_of(t, tile)
            for vector in range(t.vectors):
                x = t.x + (top * t.x_line + left * t.x_pixel + vector * LANES)
                if inside:
                    for i in range(span):
                        cells = load_block(x + i * t.x_line, t.x_pixel, span, 1)
                        store_block(half + i * LANES, row, times(cells))
                else:
                    for i in range(span):
                        stop = t.width - left if 0 <= top + i < t.height else 0
                        cells = load_rows(x + i * t.x_line, t.x_pixel, span, -left, stop)
                        store_block(half + i * LANES, row, times(cells))
                for j in range(span):
                    points = times(load_block(half + j * row, LANES, span, 1))
                    store_block(out + (j * point + vector * LANES), span * point, points)
            finish_tile(t, tile, span * span)

    kernel(transform_input, scheme.variant)


HALF_ROW, HALF_ROOM = LONGEST_SPAN * LANES, LONGEST_SPAN**2 * LANES


@inline
def weigh(matrix: FloatPtr, x: FloatPtr, stride: int, start: int, stop: int) -> Block:
    """``matrix @ column``, where the column is zero but from ``start`` to ``stop``."""
    points = full(0, LONGEST_SPAN, 1)
    for k in range(start, stop):
        factors = broadcast(matrix + k * LONGEST_SPAN, 1, LONGEST_SPAN)
        points = fma(factors, load(x + k * stride), points)
    return points


def transform_cut(t: TransformInput) -> None:
    half = stack_floats(HALF_ROOM)
    for tile in range(t.tiles):
        top = t.top + (t.first + tile) // t.across * t.step
        left = t.left + (t.first + tile) % t.across * t.step
        first_row, stop_row = max(0, -top), min(t.rows, t.height - top)
        first_column, stop_column = max(0, -left), min(t.columns, t.width - left)
        out, point = floats_of(t, tile)
        for lane in range(0, t.vectors * LANES, LANES):
            for i in range(first_row, stop_row):
                x = t.x + ((top + i) * t.x_line + left * t.x_pixel + lane)
                cells = weigh(t.along, x, t.x_pixel, first_column, stop_column)
                store_rows(half + i * LANES, HALF_ROW, cells, t.columns)
            for j in range(t.columns):
                points = weigh(t.down, half + j * HALF_ROW, LANES, first_row, stop_row)
                store_rows(out + (j * point + lane), t.span * point, points, t.rows)
        finish_tile(t, tile, t.rows * t.span)  # With some junk, which no product takes.


kernel(transform_cut, CUT)


def define_filters(scheme: Scheme) -> None:
    times = multiplier(scheme.matrices().filters)

    def expand_filters(e: ExpandFilters) -> None:
        width = e.vectors * LANES
        for channel in range(e.depth):
            for lane in range(0, width, LANES):
                taps = load_block(e.half + (3 * channel * width + lane), width, 3, 1)
                store_block(e.out + (channel * width + lane), e.out_point, times(taps))

    kernel(expand_filters, scheme.variant)


for each in schemes_for(TARGET.bits):
    define_input(each)
    if not INTEGERS:
        define_filters(each)
