"""XNOR convolution. A lane holds a word of one filter's signs, and meets one pixel's word."""

import functools
from typing import Any

from llvmlite import ir
from numba import types

from darkrun.runtime.cpu.kernels.calls import AnySign, BinaryMatmul, PackSigns, binary_variant
from darkrun.runtime.cpu.kernels.integers import as_float
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.intrinsics import call_llvm, instruction, pinned, word
from darkrun.runtime.native.simd import (
    FLOATS,
    INTS,
    LANES,
    Block,
    broadcast,
    fma,
    full,
    lanewise,
    load,
    load_block,
    maximum,
    store_rows,
    unpack,
)

# Without a popcount of whole lanes, bits are counted by byte. A byte's count must be moved out
# before it can overflow.
SIGNS = TARGET.signs_per_word
COUNTS = INTS if TARGET.word_popcount else ir.VectorType(ir.IntType(8), 4 * LANES)
BURST = 0 if TARGET.word_popcount else 255 // (SIGNS // 4)
_SHUFFLES = {8: "llvm.x86.avx2.pshuf.b", 16: "llvm.x86.avx512.pshuf.b.512"}


@lanewise
def add_mismatches(builder: Any, a: Any, b: Any, counts: Any) -> Any:
    different = builder.xor(builder.bitcast(a, COUNTS), builder.bitcast(b, COUNTS))
    if SIGNS == 16:
        table = COUNTS([(byte % 16).bit_count() for byte in range(COUNTS.count)])
        found = call_llvm(builder, _SHUFFLES[LANES], COUNTS, table, different)
    else:
        found = call_llvm(builder, f"llvm.ctpop.v{COUNTS.count}{COUNTS.element}", COUNTS, different)
    return builder.bitcast(builder.add(found, builder.bitcast(counts, COUNTS)), FLOATS)


@lanewise
def add_counts(builder: Any, totals: Any, counts: Any) -> Any:
    """Add all of each lane's counts to its int32."""
    total = builder.bitcast(counts, INTS)
    for shift, mask in [] if TARGET.word_popcount else [(8, 0x00FF00FF), (16, 0xFFFF)]:
        upper, masks = builder.lshr(total, INTS([shift] * LANES)), INTS([mask] * LANES)
        total = builder.add(builder.and_(total, masks), builder.and_(upper, masks))
    return builder.bitcast(builder.add(total, builder.bitcast(totals, INTS)), FLOATS)


@instruction(lambda *_: types.none)
def store_below(
    builder: Any, out: Any, stride: Any, first_sign: Any, totals: Any, thresholds: Any, rows: Any
) -> None:
    """For the first ``rows`` rows, whether each total is under its threshold, laid out as signs."""
    limits = [builder.bitcast(vector, INTS) for vector in unpack(builder, thresholds)[0]]
    per_byte, byte = SIGNS // 4, ir.IntType(8)
    bits = ir.IntType(LANES * len(limits) * 8 // per_byte)
    for i, row in enumerate(unpack(builder, totals)):
        signs = bits(0)
        for j, (total, limit) in enumerate(zip(row, limits, strict=True)):
            below = builder.icmp_signed("<", builder.bitcast(total, INTS), limit)
            below = builder.zext(builder.bitcast(below, ir.IntType(LANES)), bits)
            signs = builder.or_(signs, builder.shl(below, bits(j * LANES)))
        if per_byte == 4:
            nibbles = [builder.and_(signs, bits(15 << k)) for k in range(0, bits.width // 2, 4)]
            spread = [builder.shl(nibble, bits(4 * k)) for k, nibble in enumerate(nibbles)]
            signs = functools.reduce(builder.or_, spread)
        with builder.if_then(builder.icmp_signed("<", word(i), word(rows))):
            start = builder.bitcast(
                builder.gep(out, [builder.mul(stride, word(i))]), byte.as_pointer()
            )
            at = builder.gep(start, [builder.udiv(first_sign, word(per_byte))])
            builder.store(signs, builder.bitcast(at, bits.as_pointer()), align=1)


@instruction(lambda _: types.int64)
def positive_lanes(builder: Any, vector: Any) -> Any:
    above = builder.fcmp_ordered(">", unpack(builder, vector)[0][0], FLOATS(None))
    return builder.zext(builder.bitcast(above, ir.IntType(LANES)), ir.IntType(64))


def define(vectors: int, to_signs: bool) -> None:
    most = 4 if TARGET.registers > 16 or SIGNS == 16 else 2
    if TARGET.word_popcount and vectors <= 2:
        most = 8

    @inline
    def store_floats(m: BinaryMatmul, out: FloatPtr, totals: Block, rows: int) -> None:
        sums = fma(as_float(totals), -2, m.terms)
        y = fma(sums, load_block(m.alpha, 0, 1, vectors), load_block(m.bias, 0, 1, vectors))
        store_rows(out, m.out_pixel, maximum(y * m.slope, y), rows)

    @inline
    def store_signs(m: BinaryMatmul, out: FloatPtr, totals: Block, rows: int) -> None:
        store_below(out, m.out_pixel, m.first_sign, totals, load_block(m.bias, 0, 1, vectors), rows)

    finish = store_signs if to_signs else store_floats

    @inline
    def tile(m: BinaryMatmul, line: int, pixel: int, rows: int) -> None:
        """``rows`` is a constant in each call, so LLVM drops the rows that are not stored."""
        corner, weights = m.x + (line * m.x_line + pixel * m.x_pixel), m.weights
        totals, counts, room = full(0, most, vectors), full(0, most, vectors), BURST
        i = j = 0
        while True:
            x, k = corner + (i * m.tap_row_stride + j * m.tap_column_stride), 0
            while True:
                signs = broadcast(x, m.x_pixel, most)
                counts = add_mismatches(signs, load_block(weights, 0, 1, vectors), counts)
                x, weights, room, k = pinned(x + 1), weights + vectors * LANES, room - 1, k + 1
                if BURST and room == 0:
                    totals = add_counts(totals, counts)
                    counts, room = full(0, most, vectors), BURST
                if k == m.depth:
                    break
            i, j = (i + 1, 0) if j + 1 == m.tap_columns else (i, j + 1)
            if i == m.tap_rows:
                break
        out = m.out + (line * m.out_line + pixel * m.out_pixel)
        finish(m, out, add_counts(totals, counts), rows)

    def binary_matmul(m: BinaryMatmul) -> None:
        whole = m.pixels - m.pixels % most
        for line in range(m.lines):
            for pixel in range(0, whole, most):
                tile(m, line, pixel, most)
            for pixel in range(whole, m.pixels):
                tile(m, line, pixel, 1)

    kernel(binary_matmul, binary_variant(vectors, to_signs))


for width in range(1, TARGET.panel + 1):
    define(width, to_signs=False)
    if width == TARGET.panel or width * LANES % SIGNS == 0:  # Those that whole words are cut into.
        define(width, to_signs=True)


@kernel
def any_sign(p: AnySign) -> None:
    for line in range(p.lines):
        top = p.top + line * p.stride_y
        for pixel in range(p.pixels):
            left, out = (
                p.left + pixel * p.stride_x,
                p.out + (line * p.out_line + pixel * p.out_pixel),
            )
            inside = 0 <= top <= p.height - 2 and 0 <= left <= p.width - 2
            if inside and p.rows == p.columns == 2:
                upper = p.x + (top * p.x_line + left * p.x_pixel)
                lower = upper + p.x_line
                for k in range(p.words):
                    out[k] = upper[k] | upper[p.x_pixel + k] | lower[k] | lower[p.x_pixel + k]
                continue
            for k in range(p.words):
                signs = 0
                for i in range(max(top, 0), min(top + p.rows, p.height)):
                    for j in range(max(left, 0), min(left + p.columns, p.width)):
                        signs |= p.x[i * p.x_line + j * p.x_pixel + k]
                out[k] = signs


@kernel
def pack_signs(p: PackSigns) -> None:
    for line in range(p.lines):
        for first in range(0, p.channels, SIGNS):
            x, out = p.x + (line * p.x_line + first), p.out + (line * p.out_line + first // SIGNS)
            count = min(SIGNS, p.channels - first)
            for _ in range(p.pixels):
                bits, lane = positive_lanes(load(x)), LANES
                while lane < count:
                    bits, lane = bits | positive_lanes(load(x + lane)) << lane, lane + LANES
                bits &= (1 << count) - 1  # Without the padding lanes' junk.
                if SIGNS == 16:
                    bits = (bits | bits << 8) & 0x00FF00FF
                    bits = (bits | bits << 4) & 0x0F0F0F0F
                out[0] = bits
                x, out = x + p.x_pixel, out + p.out_pixel
