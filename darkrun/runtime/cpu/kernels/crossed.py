"""Winograd's inner product of 1968, on int16: ``(a + d)·(b + c) = a·c + b·d + a·b + c·d``.

For inputs a and b and weights c and d, that is two products for one multiplication and two
additions. ``a·b`` is the same for every filter, and ``c·d`` for every pixel, so both are taken off
where the sums start. Sums may wrap round on the way, but end as the very same integers.

It pays on CPUs with adders beside their multipliers. To keep both busy, only the first two words of
every four are crossed.
"""

from typing import Any

from darkrun.runtime.cpu.kernels.integers import SHORTS, emit_dot
from darkrun.runtime.native.intrinsics import instruction, word
from darkrun.runtime.native.simd import (
    FLOATS,
    INTS,
    LANES,
    emit_load,
    lanewise,
    pack,
    row_starts,
    unpack,
)


@instruction(lambda x, stride, weights, sums: sums)
def dot_crossed(builder: Any, x: Any, stride: Any, weights: Any, sums: Any) -> Any:
    """``dot`` on four words. It goes pixel by pixel, so that few registers are alive."""
    totals = [list(row) for row in unpack(builder, sums)]
    starts, vectors = row_starts(builder, x, stride, len(totals)), len(totals[0])

    def inputs(start: Any, k: int) -> Any:
        return unpack(builder, builder.load(builder.gep(start, [word(k)])))[0][0]

    def row(k: int) -> Any:
        start = builder.gep(weights, [word(k * vectors * LANES)])
        return unpack(builder, emit_load(builder, start, 0, 1, vectors))[0]

    def add(*both: Any) -> Any:
        return builder.add(*(builder.bitcast(vector, SHORTS) for vector in both))

    pairs = list(zip(row(0), row(1), strict=True))
    for start, own in zip(starts, totals, strict=True):
        a, b = inputs(start, 0), inputs(start, 1)
        for j, (c, d) in enumerate(pairs):
            own[j] = emit_dot(builder, add(a, d), add(b, c), own[j])
    for k in (2, 3):
        plain = row(k)
        for start, own in zip(starts, totals, strict=True):
            a = inputs(start, k)
            own[:] = (emit_dot(builder, a, c, total) for c, total in zip(plain, own, strict=True))
    return pack(builder, totals)


@lanewise
def add_own_products(builder: Any, words: Any, sums: Any) -> Any:
    """Each even lane gains the product of its word and the next."""
    swapped = builder.shuffle_vector(words, words, INTS([lane ^ 1 for lane in range(LANES)]))
    return emit_dot(builder, words, swapped, sums)


@lanewise
def crossed_total(builder: Any, sums: Any) -> Any:
    """In every lane, the total of the first lanes of every four."""
    sums, apart = builder.bitcast(sums, INTS), LANES // 2
    while apart >= 4:
        moved = INTS([lane ^ apart for lane in range(LANES)])
        sums, apart = builder.add(sums, builder.shuffle_vector(sums, sums, moved)), apart // 2
    firsts = INTS([lane - lane % 4 for lane in range(LANES)])
    return builder.bitcast(builder.shuffle_vector(sums, sums, firsts), FLOATS)
