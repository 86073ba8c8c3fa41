"""Kernels that treat each value alone."""

from collections.abc import Callable

from darkrun.runtime.cpu.kernels import functions
from darkrun.runtime.cpu.kernels.calls import (
    FUNCTIONS,
    OPERATIONS,
    PIXELS_AHEAD,
    TUNED_FUNCTIONS,
    Map,
    TransposeHead,
    Zip,
)
from darkrun.runtime.cpu.kernels.functions import Table
from darkrun.runtime.native.entry import inline, kernel
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.scalars import LINE, fetch_rows, stack_floats
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    fma,
    full,
    if_greater,
    load,
    load_block,
    maximum,
    minimum,
    power,
    store,
    store_block,
    transpose,
)

RECTIFY, CLIP, STEP, TANH, EXP, FLOOR = map(
    FUNCTIONS.index, "rectify clip step tanh exp floor".split()
)
ADD, MULTIPLY, DIVIDE = map(OPERATIONS.index, ["add", "multiply", "divide"])
TOGETHER, SQUARE = 4, LANES * LANES
LINES = TOGETHER * LANES // LINE  # Of the cache, in so many vectors.


@inline
def apply(m: Map, table: Table, v: Block) -> Block:
    function, a, b = m.function, m.a, m.b
    if function == RECTIFY:
        return if_greater(v, 0, v, v * a)
    if function == STEP:
        return if_greater(v, 0, 1, a)
    if function == CLIP:
        return minimum(b, maximum(a, v))
    if function == TANH:
        return functions.tanh(v)
    if function == EXP:
        return functions.exp(v, 88.0)
    if function == FLOOR:
        return functions.floor(v)
    return power(v, a)


def only(function: str) -> Callable[[Map, Table, Block], Block]:
    """What ``apply`` would be if it knew just this function."""
    tuned = getattr(functions, function)
    if function == "gated":
        return inline(lambda m, table, v: tuned(v, table))
    return inline(lambda m, table, v: tuned(v))


def define_map(fixed: int) -> None:
    """The common functions get a loop of their own, which keeps their constants in registers."""
    compute = only(FUNCTIONS[fixed]) if fixed else apply
    read_table = functions.read_table if FUNCTIONS[fixed] == "gated" else inline(lambda table: ())

    @inline
    def runs(m: Map, pixels: int, length: int, together: bool) -> None:
        """With ``together``, it takes several vectors, since each is one long chain."""
        table, ahead = read_table(m.table), PIXELS_AHEAD * m.out_pixel
        for line in range(m.lines):
            for pixel in range(pixels):
                x = m.x + (line * m.x_line + pixel * m.x_pixel)
                out, i = m.out + (line * m.out_line + pixel * m.out_pixel), 0
                while together and i + TOGETHER * LANES <= length:
                    v = load_block(x + i, 0, 1, TOGETHER)
                    y = compute(m, table, v)
                    if m.spared:
                        y = if_greater(load_block(m.spare + i, 0, 1, TOGETHER), 0, v, y)
                    store(out + i, y)
                    fetch_rows(out + (i + ahead), LINE, LINES)
                    i += TOGETHER * LANES
                while i < length:
                    one = load(x + i)
                    result = compute(m, table, one)
                    if m.spared:
                        result = if_greater(load(m.spare + i), 0, one, result)
                    store(out + i, result)
                    i += LANES

    def map_values(m: Map) -> None:
        pixels, length = m.pixels, m.vectors * LANES
        if m.x_pixel == m.out_pixel == length and not m.spared:
            pixels, length = 1, pixels * length
        runs(m, pixels, length, fixed > 0)

    kernel(map_values, fixed)


for variant in (0, *map(FUNCTIONS.index, TUNED_FUNCTIONS)):
    if FUNCTIONS[variant] != "gated" or functions.HAS_GATES:
        define_map(variant)


@kernel
def transpose_head(t: TransposeHead) -> None:
    """The arithmetic fills the wait for the planes. The last squares overlap those before."""
    square, rows, columns = stack_floats(SQUARE), min(t.rows, LANES), min(t.columns, LANES)
    group, apart = (TOGETHER, t.x_row) if rows >= TOGETHER else (1, 0)
    for line in range(t.lines):
        for column in range(0, t.columns, LANES):
            j = min(column, t.columns - columns)
            spare, scale, shift = load(t.spare + j), load(t.scale + j), load(t.shift + j)
            for row in range(0, t.rows, LANES):
                i, start = min(row, t.rows - rows), 0
                x = t.x + (line * t.x_line + i * t.x_row + j)
                out = t.out + (line * t.out_line + j * t.out_row + i)
                while start < rows:
                    k = min(start, rows - group)
                    v = load_block(pinned(x + k * t.x_row), apart, TOGETHER, 1)
                    v = fma(if_greater(spare, 0, v, functions.logistic(v)), scale, shift)
                    store_block(square + k * LANES, LANES, v)
                    fetch_rows(pinned(out + (LANES + start) * t.out_row), t.out_row, TOGETHER)
                    start += group
                if rows == columns == LANES:
                    cells = transpose(load_block(pinned(square), LANES, LANES, 1))
                    store_block(pinned(out), t.out_row, cells)
                    continue
                for across in range(columns):
                    for down in range(rows):
                        out[across * t.out_row + down] = square[down * LANES + across]


@kernel
def zip_values(z: Zip) -> None:
    for line in range(z.lines):
        x, out = z.x + line * z.x_line, z.out + line * z.out_line
        other = z.other + line * z.other_line
        for _ in range(z.pixels):
            for vector in range(z.vectors):
                a = load(x + vector * LANES)
                b = full(other[0], 1, 1) if z.one_channel else load(other + vector * LANES)
                if z.operation == ADD:
                    y = a + b
                elif z.operation == MULTIPLY:
                    y = a * b
                else:
                    y = a / b if z.operation == DIVIDE else maximum(b, a)
                store(out + vector * LANES, y)
            x, other, out = x + z.x_pixel, other + z.other_pixel, out + z.out_pixel
