"""An explicit vector type for Numba, written once for every instruction set.

A ``Block`` is a small matrix of vector registers. Arithmetic broadcasts as in NumPy, over blocks
and plain numbers, so the outer product of a register tile is one ``fma``.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from darkrun.runtime.native.entry import TARGET
from darkrun.runtime.native.intrinsics import call_llvm, emit_pinned, instruction, word

LANES = TARGET.lanes
INT = ir.IntType(32)
FLOATS, INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(INT, LANES)

Block = Any  # For annotating kernels; the type itself exists only inside Numba.
Grid = Sequence[Sequence[Any]]


class BlockType(types.Type):  # type: ignore[misc]
    def __init__(self, rows: int, columns: int) -> None:
        self.rows, self.columns = rows, columns
        super().__init__(f"Block{rows}x{columns}")


@register_model(BlockType)
class _BlockModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: BlockType) -> None:
        super().__init__(manager, kind, ir.ArrayType(ir.ArrayType(FLOATS, kind.columns), kind.rows))


def pack(builder: Any, grid: Grid) -> Any:
    block = ir.ArrayType(ir.ArrayType(FLOATS, len(grid[0])), len(grid))(ir.Undefined)
    for i, row in enumerate(grid):
        for j, vector in enumerate(row):
            block = builder.insert_value(block, vector, [i, j])
    return block


def unpack(builder: Any, value: Any) -> Grid:
    """A block's vectors. A number becomes one vector of copies."""
    if isinstance(value, int):
        return [[FLOATS([float(value)] * LANES)]]
    if not isinstance(value.type, ir.ArrayType):
        return [[_splat(builder, value)]]
    rows, columns = range(value.type.count), range(value.type.element.count)
    return [[builder.extract_value(value, [i, j]) for j in columns] for i in rows]


def _splat(builder: Any, number: Any) -> Any:
    if isinstance(number.type, ir.IntType):
        number = builder.sitofp(number, ir.FloatType())
    elif isinstance(number.type, ir.DoubleType):
        number = builder.fptrunc(number, ir.FloatType())
    first = builder.insert_element(FLOATS(ir.Undefined), number, INT(0))
    return builder.shuffle_vector(first, first, INTS(None))


def _broadcast_type(*kinds: Any) -> BlockType:
    return BlockType(*(max(getattr(k, side, 1) for k in kinds) for side in ("rows", "columns")))


def _map(builder: Any, emit: Callable[..., Any], values: Sequence[Any]) -> Any:
    grids = [unpack(builder, value) for value in values]
    rows, columns = max(map(len, grids)), max(len(grid[0]) for grid in grids)

    def cell(i: int, j: int) -> Any:
        return emit(builder, *(grid[i % len(grid)][j % len(grid[0])] for grid in grids))

    return pack(builder, [[cell(i, j) for j in range(columns)] for i in range(rows)])


def lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates ``emit(builder, *vectors)``, making it a function of blocks and numbers."""

    def mapped(builder: Any, *values: Any) -> Any:
        return _map(builder, emit, values)

    mapped.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
    mapped.__name__ = emit.__name__
    return instruction(_broadcast_type)(mapped)


def _define_operator(function: Any, opcode: str) -> None:
    def typer(a: Any, b: Any) -> BlockType | None:
        return _broadcast_type(a, b) if BlockType in (type(a), type(b)) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _map(builder, getattr(ir.IRBuilder, opcode), values)

    type_callable(function)(lambda context: typer)
    for kinds in [(BlockType, BlockType), (BlockType, types.Number), (types.Number, BlockType)]:
        lower_builtin(function, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def row_starts(builder: Any, pointer: Any, stride: Any, rows: int) -> list[Any]:
    """A tall block is addressed four rows at a time, since its offsets would not fit registers."""
    starts: list[Any] = []
    together = rows if rows <= 8 or isinstance(stride, int) else 4
    for row in range(rows):
        if row and not row % together:
            pointer = builder.gep(pointer, [builder.mul(stride, word(together))])
            pointer = emit_pinned(builder, pointer)
        starts.append(builder.gep(pointer, [builder.mul(word(stride), word(row % together))]))
    return starts


def _vector_at(builder: Any, start: Any, column: int) -> Any:
    return builder.bitcast(builder.gep(start, [word(column * LANES)]), FLOATS.as_pointer())


def emit_load(builder: Any, pointer: Any, stride: Any, rows: int, columns: int) -> Any:
    def cell(start: Any, j: int) -> Any:
        return builder.load(_vector_at(builder, start, j), align=4, typ=FLOATS)

    starts = row_starts(builder, pointer, stride, rows)
    return pack(builder, [[cell(start, j) for j in range(columns)] for start in starts])


def _store_row(builder: Any, start: Any, row: Sequence[Any]) -> None:
    for j, vector in enumerate(row):
        builder.store(vector, _vector_at(builder, start, j), align=4)


def emit_store(builder: Any, pointer: Any, stride: Any, block: Any) -> None:
    grid = unpack(builder, block)
    for start, row in zip(row_starts(builder, pointer, stride, len(grid)), grid, strict=True):
        _store_row(builder, start, row)


def _sized(rows: Any, columns: Any) -> BlockType:
    return BlockType(rows.literal_value, columns.literal_value)


@instruction(lambda _: BlockType(1, 1))
def load(builder: Any, pointer: Any) -> Any:
    return emit_load(builder, pointer, 0, 1, 1)


def emit_within(builder: Any, start: Any, length: Any) -> Any:
    """For each lane, whether ``0 <= start + lane < length``."""

    def each_lane(number: Any) -> Any:
        first = builder.insert_element(INTS(ir.Undefined), builder.trunc(word(number), INT), INT(0))
        return builder.shuffle_vector(first, first, INTS(None))

    places = builder.add(each_lane(start), INTS(list(range(LANES))))
    return builder.icmp_unsigned("<", places, each_lane(length))


@instruction(lambda *_: BlockType(1, 1))
def load_within(builder: Any, pointer: Any, start: Any, length: Any) -> Any:
    """The vector at ``pointer + start``, with zeros for what lies outside ``length`` floats."""
    name, held = f"llvm.masked.load.v{LANES}f32.p0", emit_within(builder, start, length)
    at = _vector_at(builder, builder.gep(pointer, [start]), 0)
    return pack(builder, [[call_llvm(builder, name, FLOATS, at, INT(4), held, FLOATS(None))]])


@instruction(lambda pointer, stride, rows, columns: _sized(rows, columns))
def load_block(builder: Any, pointer: Any, stride: Any, rows: int, columns: int) -> Any:
    """Rows ``stride`` floats apart, each of ``columns`` adjacent vectors."""
    return emit_load(builder, pointer, stride, rows, columns)


@instruction(lambda *_: types.none)
def store(builder: Any, pointer: Any, block: Any) -> None:
    emit_store(builder, pointer, 0, block)


@instruction(lambda *_: types.none)
def store_block(builder: Any, pointer: Any, stride: Any, block: Any) -> None:
    emit_store(builder, pointer, stride, block)


@instruction(lambda *_: types.none)
def store_rows(builder: Any, pointer: Any, stride: Any, block: Any, rows: Any) -> None:
    """Store only the first ``rows`` rows."""
    grid = unpack(builder, block)
    for i, start in enumerate(row_starts(builder, pointer, stride, len(grid))):
        with builder.if_then(builder.icmp_signed("<", word(i), word(rows))):
            _store_row(builder, start, grid[i])


@instruction(lambda pointer, stride, rows: BlockType(rows.literal_value, 1))
def broadcast(builder: Any, pointer: Any, stride: Any, rows: int) -> Any:
    """A column whose row i has ``pointer[i * stride]`` in every lane."""
    places = row_starts(builder, pointer, stride, rows)
    return pack(builder, [[_splat(builder, builder.load(place))] for place in places])


@instruction(lambda value, rows, columns: _sized(rows, columns))
def full(builder: Any, value: Any, rows: int, columns: int) -> Any:
    """A number, or a row of vectors, repeated to this size."""
    row = unpack(builder, value)[0]
    return pack(builder, [[row[j % len(row)] for j in range(columns)]] * rows)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """``a·b + c``, fused where the CPU can."""
    return call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, a, b, c)


fma = lanewise(emit_fma)


def emit_fenced(builder: Any, vector: Any) -> Any:
    """The same vector. LLVM would else regroup integer sums, and run out of registers."""
    name = f"llvm.arithmetic.fence.v{LANES}f32"
    fenced = call_llvm(builder, name, FLOATS, builder.bitcast(vector, FLOATS))
    return builder.bitcast(fenced, vector.type)


def emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    """``b`` if either is NaN, which is one instruction on x86."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


maximum = lanewise(emit_maximum)


@lanewise
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@lanewise
def magnitude(builder: Any, a: Any) -> Any:
    return call_llvm(builder, f"llvm.fabs.v{LANES}f32", FLOATS, a)


@lanewise
def if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@lanewise
def if_equal(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("==", a, b), then, otherwise)


@lanewise
def power(builder: Any, a: Any, b: Any) -> Any:
    return call_llvm(builder, f"llvm.pow.v{LANES}f32", FLOATS, a, b)


@lanewise
def low_bits_as_exponent(builder: Any, a: Any) -> Any:
    """The float whose exponent field is the low byte of ``a``'s mantissa."""
    return builder.bitcast(builder.shl(builder.bitcast(a, INTS), INTS([23] * LANES)), FLOATS)


@instruction(lambda block: BlockType(block.rows // 2, block.columns))
def pairwise_maximum(builder: Any, block: Any) -> Any:
    """The larger of rows 0 and 1, of rows 2 and 3, and so on."""
    grid = unpack(builder, block)
    pairs = [zip(*rows, strict=True) for rows in zip(grid[::2], grid[1::2], strict=False)]
    return pack(builder, [[emit_maximum(builder, a, b) for a, b in row] for row in pairs])


@instruction(lambda block, count: BlockType(count.literal_value, block.columns))
def last_rows(builder: Any, block: Any, count: int) -> Any:
    return pack(builder, unpack(builder, block)[-count:])


@instruction(lambda block: block)
def transpose(builder: Any, block: Any) -> Any:
    """Transposes the square of floats in a column of ``LANES`` vectors."""
    rows = [row[0] for row in unpack(builder, block)]
    # Shuffles are quickest that keep to groups of four lanes, or move such groups whole.
    low = [first + lane for first in range(0, LANES, 4) for lane in (0, LANES, 1, LANES + 1)]
    masks = INTS(low), INTS([lane + 2 for lane in low])
    for _ in range(2):  # Interleaving the halves twice transposes each square of four.
        pairs = [(i, i + 2) for i in range(LANES) if i % 4 < 2]
        rows = [builder.shuffle_vector(rows[i], rows[j], m) for i, j in pairs for m in masks]
    halves = [INTS([lane for lane in range(2 * LANES) if lane // 4 % 2 == odd]) for odd in (0, 1)]
    for _ in range(LANES.bit_length() - 3):  # Then the squares change places.
        pairs = [(i, i + 4) for i in range(LANES) if i % 8 < 4]
        rows = [builder.shuffle_vector(rows[i], rows[j], m) for m in halves for i, j in pairs]
    return pack(builder, [[row] for row in rows])
