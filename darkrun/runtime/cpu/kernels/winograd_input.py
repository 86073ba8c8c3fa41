"""Winograd's transform of the input. On integers it quantises each tile while that is in cache.

Columns are transformed first, so that a tile can take over those that it shares with the last.
``room`` has a part for each vector of channels, with the transformed columns for each row of
points. On integers a row is transformed twice, for its sizes and then to be rounded, since that is
quicker than to store it.
"""

from darkrun.runtime.cpu.kernels.calls import (
    FLOAT_VECTORS,
    LONGEST_SPAN,
    STEPS_ROOM,
    ExpandFilters,
    TransformInput,
)
from darkrun.runtime.cpu.kernels.functions import ROUNDER
from darkrun.runtime.cpu.kernels.integers import INPUT_OFFSET, PER_WORD, store_narrow
from darkrun.runtime.cpu.kernels.quantizing import SMALLEST_STEP, first_lanes, fold, highest
from darkrun.runtime.cpu.kernels.schemes import Scheme, schemes_for
from darkrun.runtime.cpu.kernels.transforms import multiplier
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.scalars import fetch_rows, stack_floats
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    broadcast,
    fma,
    full,
    last_rows,
    load,
    load_block,
    magnitude,
    maximum,
    store,
    store_block,
)

INTEGERS = TARGET.bits < 32
LARGEST_ROOM = STEPS_ROOM * LANES


def define_input(scheme: Scheme) -> None:
    span, step, times = scheme.span, scheme.step, multiplier(scheme.matrices().inputs)
    shared, row, part = span - step, span * LANES, scheme.room * LANES

    @inline
    def weigh(matrix: FloatPtr, x: FloatPtr, stride: int, start: int, stop: int) -> Block:
        """``matrix @ column``, where the column is zero but from ``start`` to ``stop``."""
        points = full(0, span, 1)
        while start < stop:
            factors = broadcast(matrix + start * LONGEST_SPAN, 1, span)
            points, start = fma(factors, load(x + start * stride), points), start + 1
        return points

    @inline
    def transform_columns(
        t: TransformInput, x: FloatPtr, top: int, left: int, j: int, vectors: int
    ) -> None:
        """Those of one tile, from the ``j``-th."""
        start, stop = max(0, -top), min(t.rows, t.height - top)
        while j < t.columns:
            cells, out = x + (top * t.x_line + (left + j) * t.x_pixel), t.room + j * LANES
            inside, vector = 0 <= left + j < t.width, 0
            if inside and stop - start == span:
                while vector < vectors:
                    store_block(out, row, times(load_block(cells, t.x_line, span, 1)))
                    cells, out, vector = pinned(cells + LANES), out + part, vector + 1
            while vector < vectors:
                store_block(out, row, weigh(t.down, cells, t.x_line, start, stop * inside))
                cells, out, vector = cells + LANES, out + part, vector + 1
            if INTEGERS and t.channels % LANES:
                last = t.room + ((vectors - 1) * part + j * LANES)
                store_block(
                    last, row, first_lanes(load_block(last, row, span, 1), t.channels % LANES)
                )
            j += 1

    @inline
    def row_of_points(t: TransformInput, columns: FloatPtr, whole: bool, last: bool) -> Block:
        """The ``last`` use moves the shared columns to where the next tile needs them."""
        if not whole:
            return weigh(t.along, columns, LANES, 0, t.columns)
        cells = load_block(columns, LANES, span, 1)
        if last:
            store_block(columns, LANES, last_rows(cells, shared))
        return times(cells)

    @inline
    def write_floats(
        t: TransformInput, out: FloatPtr, vectors: int, whole: bool, ahead: FloatPtr
    ) -> None:
        for i in range(t.rows):
            vector = 0
            while vector < vectors:
                points = row_of_points(t, t.room + (vector * part + i * row), whole, True)
                there = pinned(out + (i * span * t.out_point + vector * LANES))
                store_block(there, t.out_point, points)
                fetch_rows(pinned(ahead + (i * t.x_line + vector * LANES)), t.x_pixel, step)
                vector += 1

    @inline
    def write_integers(
        t: TransformInput, out: FloatPtr, vectors: int, whole: bool, ahead: FloatPtr
    ) -> None:
        largest, inverses = stack_floats(LARGEST_ROOM), stack_floats(STEPS_ROOM)
        for i in range(t.rows):
            sizes, columns, vector = full(0, span, 1), t.room + i * row, 0
            while True:
                points = row_of_points(t, columns, whole, False)
                sizes = highest(sizes, magnitude(points))
                fetch_rows(pinned(ahead + (i * t.x_line + vector * LANES)), t.x_pixel, step)
                columns, vector = columns + part, vector + 1
                if vector == vectors:
                    break
            store_block(largest + i * span * LANES, LANES, sizes)
        point, per_level = 0, 1 / (t.levels - 0.25)
        while point < t.rows * span:  # The last vector has some junk, which no product takes.
            sizes_folded = fold(load_block(largest + point * LANES, LANES, LANES, 1))
            steps = maximum(SMALLEST_STEP, sizes_folded * per_level)
            store(out + (span * span + point // LANES) * t.out_point, steps)
            store(inverses + point, 1 / steps)
            point += LANES
        for i in range(t.rows):
            scales, columns = broadcast(inverses + i * span, 1, span), t.room + i * row
            integers, vector = out + i * span * t.out_point, 0
            while True:
                rounded = fma(
                    row_of_points(t, columns, whole, True), scales, ROUNDER + INPUT_OFFSET
                )
                store_narrow(integers, t.out_point, rounded)
                integers = pinned(integers + LANES // PER_WORD)
                columns, vector = columns + part, vector + 1
                if vector == vectors:
                    break

    write = write_integers if INTEGERS else write_floats

    def transform_input(t: TransformInput) -> None:
        first = 0
        while first < t.vectors:
            vectors = t.vectors if INTEGERS else min(t.vectors - first, FLOAT_VECTORS)
            top, column, known = t.top, t.first, 0
            for tile in range(t.tiles):
                transform_columns(
                    t, t.x + first * LANES, top, t.left + column * step, known, vectors
                )
                out = t.out + (tile * t.out_tile + first * LANES)
                column, known = column + 1, shared
                if column == t.across:
                    top, column, known = top + step, 0, 0
                ahead = t.x + (top * t.x_line + (t.left + column * step + shared) * t.x_pixel)
                if t.columns == span:
                    write(t, out, vectors, True, ahead + first * LANES)
                else:  # Such a tile is the last in its row.
                    write(t, out, vectors, False, ahead + first * LANES)
            first += vectors

    kernel(transform_input, scheme.variant)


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
