"""Finding the scales that take floats to integers.

Sizes are compared as their bits, which puts NaN and infinity above all else. Either then becomes
the step, and so reaches every sum that its row is in.
"""

from typing import Any

from darkrun.runtime.native.intrinsics import instruction
from darkrun.runtime.native.simd import (
    FLOATS,
    INTS,
    LANES,
    BlockType,
    emit_within,
    lanewise,
    pack,
    unpack,
)

SMALLEST_STEP = 1e-37  # Its inverse is finite.


def _larger(builder: Any, a: Any, b: Any, signed: bool = False) -> Any:
    a, b = builder.bitcast(a, INTS), builder.bitcast(b, INTS)
    above = (builder.icmp_signed if signed else builder.icmp_unsigned)(">", a, b)
    return builder.bitcast(builder.select(above, a, b), FLOATS)


@lanewise
def highest(builder: Any, a: Any, b: Any) -> Any:
    """The larger, if either is positive."""
    return _larger(builder, a, b, signed=True)


@lanewise
def lowest(builder: Any, a: Any, b: Any) -> Any:
    """The smaller, if either is negative."""
    return _larger(builder, a, b)


def _merged(builder: Any, vectors: list[Any], evens: list[int], apart: int) -> Any:
    """Halve the vectors until one is left. Of each pair, ``evens`` meet the lanes so far on."""
    masks = INTS(evens), INTS([lane + apart for lane in evens])
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_larger(builder, *(builder.shuffle_vector(*p, m) for m in masks)) for p in pairs]
    return vectors[0]


def _fold_lanes(builder: Any, four: list[Any]) -> Any:
    """Shuffles are quickest that keep to groups of four lanes, or move such groups whole."""
    evens = [first + lane for first in range(0, LANES, 4) for lane in (0, 2, LANES, LANES + 2)]
    return _merged(builder, four, evens, 1)


def _fold_groups(builder: Any, vectors: list[Any]) -> Any:
    return _merged(builder, vectors, [lane for lane in range(2 * LANES) if lane % 8 < 4], 4)


@instruction(lambda _: BlockType(1, 1))
def fold_lanes(builder: Any, column: Any) -> Any:
    """The first half of ``fold``, for four of its vectors."""
    return pack(builder, [[_fold_lanes(builder, [v for (v,) in unpack(builder, column)])]])


@instruction(lambda _: BlockType(1, 1))
def fold_groups(builder: Any, column: Any) -> Any:
    """The second half of ``fold``."""
    return pack(builder, [[_fold_groups(builder, [v for (v,) in unpack(builder, column)])]])


@instruction(lambda _: BlockType(1, 1))
def fold(builder: Any, column: Any) -> Any:
    """Of ``LANES`` vectors of one sign, each one's lane that is farthest from zero."""
    vectors = [vector for (vector,) in unpack(builder, column)]
    fours = [_fold_lanes(builder, vectors[first : first + 4]) for first in range(0, LANES, 4)]
    return pack(builder, [[_fold_groups(builder, fours)]])


@instruction(lambda column, count: column)
def first_lanes(builder: Any, column: Any, count: Any) -> Any:
    """With zeros in place of the padding lanes' junk."""
    held = emit_within(builder, 0, count)
    return pack(
        builder, [[builder.select(held, v, FLOATS(None))] for (v,) in unpack(builder, column)]
    )
