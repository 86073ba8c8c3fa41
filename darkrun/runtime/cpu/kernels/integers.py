"""The instructions of integer arithmetic. Blocks carry the integers' bits in their float lanes."""

from typing import Any

from llvmlite import binding, ir
from numba import types

from darkrun.runtime.cpu.kernels.register_tiles import emit_steps
from darkrun.runtime.native.entry import TARGET
from darkrun.runtime.native.intrinsics import call_llvm, instruction, word
from darkrun.runtime.native.simd import FLOATS, INTS, LANES, emit_fenced, lanewise, pack, unpack

BITS, PER_WORD, INPUT_OFFSET = TARGET.bits, TARGET.per_word, TARGET.input_offset

FACTORS = ir.VectorType(ir.IntType(BITS), PER_WORD * LANES)
SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_PAIRS_OF_SHORTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PAIRS_OF_BYTES = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}


def _dot_vnni(builder: Any, x: Any, w: Any, sums: Any) -> Any:
    operand = FACTORS if binding.llvm_version_info[0] >= 22 else INTS
    name = f"llvm.x86.avx512.{'vpdpbusd' if BITS == 8 else 'vpdpwssd'}.{32 * LANES}"
    return call_llvm(builder, name, INTS, sums, *(builder.bitcast(v, operand) for v in (x, w)))


def _dot_in_pairs(builder: Any, x: Any, w: Any, sums: Any) -> Any:
    return builder.add(sums, call_llvm(builder, f"llvm.x86.{_PAIRS_OF_SHORTS[LANES]}", INTS, x, w))


def _dot_plain(builder: Any, x: Any, w: Any, sums: Any) -> Any:
    for part in range(PER_WORD):
        picks = INTS(list(range(part, FACTORS.count, PER_WORD)))
        inputs, weights = (builder.shuffle_vector(v, v, picks) for v in (x, w))
        inputs = (builder.zext if INPUT_OFFSET else builder.sext)(inputs, INTS)
        sums = builder.add(sums, builder.mul(inputs, builder.sext(weights, INTS)))
    return sums


def emit_dot(builder: Any, x: Any, w: Any, sums: Any) -> Any:
    """To each lane's sum, add the products of the integers in that lane of ``x`` and of ``w``."""
    x, w, sums = (
        builder.bitcast(x, FACTORS),
        builder.bitcast(w, FACTORS),
        builder.bitcast(sums, INTS),
    )
    if TARGET.vnni:
        sums = _dot_vnni(builder, x, w, sums)
    elif TARGET.family == "x86" and BITS == 16:
        sums = _dot_in_pairs(builder, x, w, sums)
    elif BITS == 8 and "dotprod" in TARGET.needs:
        sums = call_llvm(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", INTS, sums, w, x)
    else:
        sums = _dot_plain(builder, x, w, sums)
    return builder.bitcast(sums, FLOATS)


dot = lanewise(emit_dot)


def _on_sums(operation: str) -> Any:
    """An instruction for sums of this arithmetic, whether they are integers or floats."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        if BITS == 32:
            return getattr(builder, f"f{operation}")(a, b)
        result = getattr(builder, operation)(builder.bitcast(a, INTS), builder.bitcast(b, INTS))
        return builder.bitcast(result, FLOATS)

    return lanewise(emit)


plus, minus = _on_sums("add"), _on_sums("sub")


def _dot_in_shorts(builder: Any, x: Any, w: Any, shorts: Any) -> Any:
    factors = (builder.bitcast(v, FACTORS) for v in (x, w))
    pairs = call_llvm(builder, f"llvm.x86.{_PAIRS_OF_BYTES[LANES]}", SHORTS, *factors)
    return builder.add(shorts, pairs)


@instruction(lambda x, stride, weights, sums: sums)
def dot_burst(builder: Any, x: Any, stride: Any, weights: Any, sums: Any) -> Any:
    """``dot`` on a burst. Adding bytes' products in 16 bits saves three instructions in 12."""
    totals, burst = unpack(builder, sums), TARGET.burst
    if not TARGET.sums_in_shorts:
        return pack(builder, emit_steps(builder, emit_dot, x, stride, weights, totals, burst))

    def widened(short: Any, total: Any) -> Any:
        ones, total = SHORTS([1] * SHORTS.count), builder.bitcast(total, INTS)
        return builder.bitcast(_dot_in_pairs(builder, short, ones, total), FLOATS)

    zeros = [[SHORTS(None)] * len(row) for row in totals]
    shorts = emit_steps(builder, _dot_in_shorts, x, stride, weights, zeros, burst)
    return pack(builder, [[*map(widened, *rows)] for rows in zip(shorts, totals, strict=True)])


@lanewise
def as_float(builder: Any, integers: Any) -> Any:
    return builder.sitofp(builder.bitcast(integers, INTS), FLOATS)


@lanewise
def as_integer(builder: Any, floats: Any) -> Any:
    return builder.bitcast(builder.fptosi(floats, INTS), FLOATS)


@lanewise
def times_offset(builder: Any, whole: Any) -> Any:
    """A whole float times ``INPUT_OFFSET``, as an integer. A float could not hold the product."""
    product = builder.mul(builder.fptosi(whole, INTS), INTS([INPUT_OFFSET] * LANES))
    return builder.bitcast(product, FLOATS)


@lanewise
def push_factor(builder: Any, factors: Any, rounded: Any) -> Any:
    """Move each lane's integers down by one, and put the low bits of ``rounded`` on top."""
    kept = builder.lshr(builder.bitcast(factors, INTS), INTS([BITS % 32] * LANES))
    new = builder.shl(builder.bitcast(rounded, INTS), INTS([32 - BITS] * LANES))
    return builder.bitcast(builder.or_(kept, new), FLOATS)


@lanewise
def paired(builder: Any, first: Any, second: Any) -> Any:
    """The low halves of both. LLVM would else make it one slow shuffle."""
    lower = builder.and_(builder.bitcast(first, INTS), INTS([0xFFFF] * LANES))
    upper = builder.shl(builder.bitcast(second, INTS), INTS([16] * LANES))
    return builder.bitcast(builder.or_(lower, emit_fenced(builder, upper)), FLOATS)


@instruction(lambda *_: types.none)
def store_narrow(builder: Any, pointer: Any, stride: Any, column: Any) -> None:
    """The low bits of each lane, in rows ``stride`` words apart."""
    narrow = ir.VectorType(FACTORS.element, LANES)
    for i, (vector,) in enumerate(unpack(builder, column)):
        row = builder.gep(pointer, [builder.mul(word(stride), word(i))])
        integers = builder.trunc(builder.bitcast(vector, INTS), narrow)
        builder.store(integers, builder.bitcast(row, narrow.as_pointer()), align=1)
