"""Activations on vectors."""

from typing import Any

from darkrun.runtime.cpu.kernels.calls import GATE_PIECES
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import inline
from darkrun.runtime.native.intrinsics import call_llvm, instruction
from darkrun.runtime.native.simd import (
    FLOATS,
    INTS,
    LANES,
    Block,
    fma,
    full,
    if_greater,
    load_block,
    low_bits_as_exponent,
    maximum,
    minimum,
    pack,
    unpack,
)

ROUNDER = 1.5 * 2**23  # Adding it leaves a float no fraction, so the sum's low bits are an integer.
HAS_GATES = 2 * LANES == GATE_PIECES

Table = tuple[Block, ...]  # In registers.


@inline
def exp(v: Block, most: float) -> Block:
    """``2ⁿ·p(r)`` with ``v = n·ln 2 + r``, within 2e-7. It saturates short of denormals."""
    v = minimum(most, maximum(-80, v))
    rounded = fma(v, 1.4426950408889634, ROUNDER + 127)
    n = rounded - (ROUNDER + 127)
    r = fma(n, 2.1219444005469057e-4, fma(n, -0.693359375, v))
    p = fma(fma(fma(r, 8.2903e-3, 4.189795e-2), r, 1.6667636e-1), r, 4.9999149e-1)
    return fma(fma(p, r, 9.999997e-1), r, 1) * low_bits_as_exponent(rounded)


@inline
def logistic(v: Block) -> Block:
    return 1 / (1 + exp(0 - v, 80.0))


@inline
def swish(v: Block) -> Block:
    return v / (1 + exp(0 - v, 80.0))


@inline
def mish(v: Block) -> Block:
    """With ``n = eᵛ·(eᵛ + 2)``, ``tanh(ln(1 + eᵛ))`` is ``n / (n + 2)``."""
    e = exp(v, 20.0)
    n = e * (e + 2)
    return v * (n / (n + 2))


@instruction(lambda row, index: index)
def look_up(builder: Any, row: Any, index: Any) -> Any:
    """The lanes of a row of two vectors that the low bits of ``index`` name."""
    name, ((first, second),) = "llvm.x86.avx512.vpermi2var.ps.512", unpack(builder, row)

    def chosen(bits: Any) -> Any:
        return call_llvm(builder, name, FLOATS, first, builder.bitcast(bits, INTS), second)

    return pack(builder, [[*map(chosen, vectors)] for vectors in unpack(builder, index)])


@inline
def read_table(table: FloatPtr) -> Table:
    """A row for each power of the cubics, then the first and last input and the pieces per unit."""
    a, b = load_block(table, 0, 1, 2), load_block(table + GATE_PIECES, 0, 1, 2)
    c, d = (
        load_block(table + 2 * GATE_PIECES, 0, 1, 2),
        load_block(table + 3 * GATE_PIECES, 0, 1, 2),
    )
    limits = table + 4 * GATE_PIECES
    return a, b, c, d, full(limits[0], 1, 1), full(limits[1], 1, 1), full(limits[2], 1, 1)


@inline
def gated(v: Block, table: Table) -> Block:
    a, b, c, d, first, last, density = table
    u = minimum(last, maximum(first, v))
    piece = fma(u, density, ROUNDER)
    gate = fma(fma(look_up(d, piece), u, look_up(c, piece)), u, look_up(b, piece))
    return v * fma(gate, u, look_up(a, piece))


@inline
def tanh(v: Block) -> Block:
    """Near zero the quotient cancels, so the series takes over."""
    square = v * v
    series = v * fma(fma(fma(square, -17 / 315, 2 / 15), square, -1 / 3), square, 1)
    return if_greater(square, 0.04, 1 - 2 / (exp(v + v, 40.0) + 1), series)


@inline
def floor(v: Block) -> Block:
    shift = if_greater(0, v, -(2.0**23), 2.0**23)
    nearest = if_greater(v * v, 2.0**46, v, (v + shift) - shift)
    return if_greater(nearest, v, nearest - 1, nearest)
