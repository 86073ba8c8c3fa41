"""The padded lines that the first layer reads: copies of floats, or pairs of int16.

A row outside the image is read from the zeros at the start of ``room``.
"""

from collections.abc import Callable

from darkrun.runtime.cpu.kernels.calls import Stem
from darkrun.runtime.cpu.kernels.functions import ROUNDER
from darkrun.runtime.cpu.kernels.integers import paired
from darkrun.runtime.cpu.kernels.quantizing import highest
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import inline
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    fma,
    full,
    load,
    load_within,
    magnitude,
    store,
)

Rows = tuple[FloatPtr, FloatPtr, FloatPtr, FloatPtr]
Four = tuple[Block, Block, Block, Block]
Pairing = tuple[Rows, Rows, int, Block]  # Both halves' rows, ``on``, and one over the step.


@inline
def row_at(s: Stem, plane: int, row: int) -> FloatPtr:
    return s.x + (plane * s.height + row) * s.width if 0 <= row < s.height else s.room


@inline
def rows_at(s: Stem, plane: int, top: int) -> Rows:
    first, second = row_at(s, plane, top), row_at(s, plane, top + 1)
    return first, second, row_at(s, plane, top + 2), row_at(s, plane, top + 3)


@inline
def load_row(s: Stem, x: FloatPtr, column: int, inside: bool) -> Block:
    """Unless it is all ``inside`` the row, with zeros for the padding."""
    return load(x + column) if inside else load_within(x, column, s.width)


@inline
def load_rows(s: Stem, rows: Rows, column: int, inside: bool, pooled: bool) -> Four:
    """For pooling they become Winograd's points, in the order 1, −1, 0, ∞."""
    a, b = load_row(s, rows[0], column, inside), load_row(s, rows[1], column, inside)
    c = load_row(s, rows[2], column, inside)
    if pooled:
        return b + c, c - b, a - c, load_row(s, rows[3], column, inside) - b
    return a, b, c, a


@inline
def gather_rows(s: Stem, top: int, pooled: bool, out: FloatPtr) -> Block:
    """Copy the rows under one row of output, and give the largest size in each lane."""
    largest, row = full(0, 1, 1), s.planes * s.line
    for plane in range(s.planes):
        rows = rows_at(s, plane, top)
        for i in range(0, s.width, LANES):
            a, b, c, d = load_rows(s, rows, i, i + LANES <= s.width, pooled)
            there = pinned(out + (plane * s.line + i))
            if pooled:
                store(there + 3 * row, d)
            store(there, a)
            store(there + row, b)
            store(there + 2 * row, c)
            sizes = highest(
                highest(magnitude(a), magnitude(d)), highest(magnitude(b), magnitude(c))
            )
            largest = highest(largest, sizes)
    return largest


@inline
def measure_rows(s: Stem, top: int, known: int, count: int, sizes: FloatPtr) -> Block:
    """The largest size in each lane. ``sizes`` keeps each row's, and has the first ``known``."""
    for row in range(top + known, top + count):
        own = full(0, 1, 1)
        for plane in range(s.planes):
            x, i = row_at(s, plane, row), 0
            while i + LANES < s.width:
                own, i = highest(own, magnitude(load(x + i))), pinned(i + LANES)
            own = highest(own, magnitude(load_within(x, i, s.width)))
        store(sizes + (row & 3) * LANES, own)
    largest = full(0, 1, 1)
    for row in range(top, top + count):
        largest = highest(largest, load(sizes + (row & 3) * LANES))
    return largest


@inline
def rounded_pair(a: Block, b: Block, inverse: Block) -> Block:
    return paired(fma(a, inverse, ROUNDER), fma(b, inverse, ROUNDER))


def pair_writer(pooled: bool) -> Callable[..., None]:
    """Writes a padded line of pairs from two sets of rows, or with ``pooled`` one for each point.

    The second of each pair lies ``on`` pixels farther.
    """

    @inline
    def write_vector(s: Stem, job: Pairing, column: int, inside: bool, out: FloatPtr) -> None:
        first, second, on, inverse = job
        a = load_rows(s, first, column, inside, pooled)
        b = load_rows(s, second, column + on, inside, pooled)
        store(out, rounded_pair(a[0], b[0], inverse))
        if pooled:
            group = (s.planes + 1) // 2 * s.line
            store(out + group, rounded_pair(a[1], b[1], inverse))
            store(out + 2 * group, rounded_pair(a[2], b[2], inverse))
            store(out + 3 * group, rounded_pair(a[3], b[3], inverse))

    @inline
    def write_pairs(s: Stem, job: Pairing, out: FloatPtr) -> None:
        column, stop = -s.left, s.line - s.left
        while column < stop:
            write_vector(s, job, column, False, out)
            column, out = column + LANES, out + LANES
            for _ in range((s.width - 1 - column) // LANES if column >= 0 else 0):
                write_vector(s, job, column, True, out)
                column, out = column + LANES, pinned(out + LANES)

    return write_pairs


write_lines, write_points = pair_writer(False), pair_writer(True)


@inline
def quantize_rows(s: Stem, top: int, pooled: bool, inverse: Block, out: FloatPtr) -> None:
    """The lines become lines of pairs. A last, odd one is paired with itself, one pixel on."""
    lines = s.planes if pooled else 3 * s.planes
    for line in range(0, lines, 2):
        other = min(line + 1, lines - 1)
        job = rows_of(s, top, line), rows_of(s, top, other), line + 1 - other, inverse
        if pooled:
            write_points(s, job, out)
        else:
            write_lines(s, job, out)
        out = out + s.line


@inline
def rows_of(s: Stem, top: int, line: int) -> Rows:
    """That line, and those below it. Lines count through the planes of each row in turn."""
    row = (line >= s.planes) + (line >= 2 * s.planes)
    return rows_at(s, line - row * s.planes, top + row)
