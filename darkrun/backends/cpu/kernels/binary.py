"""XNOR convolution. A lane holds a word of one filter's signs, and meets one pixel's word."""

from typing import Any

from llvmlite import ir
from numba import types

from darkrun.backends.cpu.kernels.calls import BinaryMatmul, PackSigns
from darkrun.native.entry import TARGET, inline, kernel
from darkrun.native.intrinsics import call_llvm, instruction
from darkrun.native.simd import (
    FLOATS,
    INTS,
    LANES,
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
BURST = 1 << 18 if TARGET.word_popcount else 255 // (SIGNS // 4)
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
def lane_totals(builder: Any, counts: Any) -> Any:
    """Each lane's count, as a float."""
    total = builder.bitcast(counts, INTS)
    for shift, mask in [] if TARGET.word_popcount else [(8, 0x00FF00FF), (16, 0xFFFF)]:
        upper, masks = builder.lshr(total, INTS([shift] * LANES)), INTS([mask] * LANES)
        total = builder.add(builder.and_(total, masks), builder.and_(upper, masks))
    return builder.sitofp(total, FLOATS)


@instruction(lambda _: types.int64)
def positive_lanes(builder: Any, vector: Any) -> Any:
    above = builder.fcmp_ordered(">", unpack(builder, vector)[0][0], FLOATS(None))
    return builder.zext(builder.bitcast(above, ir.IntType(LANES)), ir.IntType(64))


def define(vectors: int) -> None:
    most = 4 if TARGET.registers > 16 or SIGNS == 16 else 2

    @inline
    def tile(m: BinaryMatmul, line: int, pixel: int, rows: int) -> None:
        """``rows`` is a constant in each call, so LLVM drops the rows that are not stored."""
        corner, weights = m.x + (line * m.x_line + pixel * m.x_pixel), m.weights
        totals, counts, room = full(0, most, vectors), full(0, most, vectors), BURST
        for i in range(m.tap_rows):
            for j in range(m.tap_columns):
                x = corner + (i * m.tap_row_stride + j * m.tap_column_stride)
                for k in range(m.depth):
                    signs = broadcast(x + k, m.x_pixel, most)
                    counts = add_mismatches(signs, load_block(weights, 0, 1, vectors), counts)
                    weights, room = weights + vectors * LANES, room - 1
                    if room == 0:
                        totals = totals + lane_totals(counts)
                        counts, room = full(0, most, vectors), BURST
        sums = fma(totals + lane_totals(counts), -2, m.terms)
        y = fma(sums, load_block(m.alpha, 0, 1, vectors), load_block(m.bias, 0, 1, vectors))
        out = m.out + (line * m.out_line + pixel * m.out_pixel)
        store_rows(out, m.out_pixel, maximum(y * m.slope, y), rows)

    def binary_matmul(m: BinaryMatmul) -> None:
        whole = m.pixels - m.pixels % most
        for line in range(m.lines):
            for pixel in range(0, whole, most):
                tile(m, line, pixel, most)
            for pixel in range(whole, m.pixels):
                tile(m, line, pixel, 1)

    kernel(binary_matmul, vectors)


for width in range(1, TARGET.panel + 1):
    define(width)


@kernel
def pack_signs(p: PackSigns) -> None:
    for line in range(p.lines):
        x, out = p.x + line * p.x_line, p.out + line * p.out_line
        for _ in range(p.pixels):
            for first in range(0, p.channels, SIGNS):
                count, bits = min(SIGNS, p.channels - first), 0
                for lane in range(0, count, LANES):
                    bits |= positive_lanes(load(x + (first + lane))) << lane
                bits &= (1 << count) - 1  # Without the padding lanes' junk.
                if SIGNS == 16:
                    bits = (bits | bits << 8) & 0x00FF00FF
                    bits = (bits | bits << 4) & 0x0F0F0F0F
                out[first // SIGNS] = bits
            x, out = x + p.x_pixel, out + p.out_pixel
