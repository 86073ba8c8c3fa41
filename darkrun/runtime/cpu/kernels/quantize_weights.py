"""The kernel that quantises a panel of weights."""

from darkrun.runtime.cpu.kernels.calls import (
    PANEL_HEADER,
    ROUNDED_TOGETHER,
    QuantizePanel,
)
from darkrun.runtime.cpu.kernels.functions import ROUNDER, floor
from darkrun.runtime.cpu.kernels.integers import PER_WORD, dot, minus, push_factor, times_offset
from darkrun.runtime.cpu.kernels.quantizing import SMALLEST_STEP
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    broadcast,
    fma,
    full,
    if_equal,
    load,
    load_block,
    magnitude,
    maximum,
    minimum,
    store_block,
)

TOGETHER = ROUNDED_TOGETHER
UNLIKE = 0.25  # (1 − r) / r, where neighbouring pixels are taken to have a correlation r of 0.8.
BURST, IN_SHORTS, CROSSES = TARGET.burst, TARGET.sums_in_shorts, TARGET.can_cross
# One 16-bit sum takes two neighbours from each word of a burst. Its positive weights, or its
# negative ones, may add up to this before rounding, which moves each by a level at most.
SHORT_TOTAL = 32767 // (2 * TARGET.largest_input) - 2 * BURST


@inline
def largest_short(p: QuantizePanel) -> Block:
    """The most that the weights of one sign in ``p.room`` add up to in any 16-bit sum."""
    largest = full(0, TOGETHER, 1)
    for first in range(0, p.depth, BURST * PER_WORD):
        for pair in range(first, first + PER_WORD, 2):
            sizes, total = full(0, TOGETHER, 1), full(0, TOGETHER, 1)
            for k in range(pair, pair + BURST * PER_WORD, PER_WORD):
                a = load_block(p.room + k * TOGETHER * LANES, LANES, TOGETHER, 1)
                b = load_block(p.room + (k + 1) * TOGETHER * LANES, LANES, TOGETHER, 1)
                sizes, total = sizes + (magnitude(a) + magnitude(b)), total + (a + b)
            largest = maximum(largest, sizes + magnitude(total))
    return largest * 0.5


@inline
def round_filters(p: QuantizePanel, inverse: Block, out: FloatPtr, out_point: int) -> Block:
    """Round the weights in ``p.room``, and give minus their total.

    Inputs are mostly of one sign, so an error in a filter's total moves every pixel the same way.
    Each weight therefore takes its share of what rounding has lost so far. Neighbouring pixels are
    alike, so it also takes a share of what its own channel has lost. Zeros stay zeros.
    """
    zeros, runs = full(0, TOGETHER, 1), max(p.runs, 1)
    total, lost, factors, k = zeros, zeros, zeros, 0
    for run in range(runs):
        before, tap, channel = total, run * p.run_taps, 0
        for _ in range(p.depth // runs):
            exact = load_block(p.room + k * TOGETHER * LANES, LANES, TOGETHER, 1) * inverse
            nudge, own = lost * (1 / (p.depth - k + 1)), zeros
            kept = p.room + channel * TOGETHER * LANES  # In place of the first tap's weight.
            if tap:
                own = load_block(kept, LANES, TOGETHER, 1)
                nudge = fma(own, 1 / (max(runs * p.run_taps - tap, 1) + UNLIKE), nudge)
            if IN_SHORTS or tap:
                nudge = minimum(0.5, maximum(-0.5, nudge))
            nudged = minimum(p.levels, maximum(-p.levels, exact + nudge))
            rounded = if_equal(exact, 0, ROUNDER, nudged + ROUNDER)
            whole, factors = rounded - ROUNDER, push_factor(factors, rounded)
            total, lost = total - whole, lost + (exact - whole)
            if p.runs:
                store_block(kept, LANES, own + (exact - whole))
                tap, channel = (tap + 1, 0) if channel + 1 == p.channels else (tap, channel + 1)
            if k % PER_WORD == PER_WORD - 1:
                store_block(out + k // PER_WORD * p.width, out_point, factors)
            k += 1
        if p.runs:
            store_block(out + (p.depth // PER_WORD + run) * p.width, out_point, total - before)
    return total


@inline
def own_products(p: QuantizePanel, out: FloatPtr, out_point: int) -> Block:
    """Minus what crossed words add to every sum."""
    total = full(0, TOGETHER, 1)
    for k in range(PANEL_HEADER, PANEL_HEADER + p.depth // PER_WORD - 1, 4):
        first = load_block(out + k * p.width, out_point, TOGETHER, 1)
        total = dot(first, load_block(out + (k + 1) * p.width, out_point, TOGETHER, 1), total)
    return minus(0, total)


@kernel
def quantize_panel(p: QuantizePanel) -> None:
    """Several points at once, since each is one long chain of dependent instructions."""
    several = p.points >= TOGETHER  # Else all of them are the same one.
    for start in range(0, p.points, TOGETHER if several else 1):
        point = min(start, p.points - TOGETHER) if several else start
        factors, out_point = p.factors + point * p.taps, several * p.out_point
        for lane in range(0, p.width, LANES):
            largest, total = full(0, TOGETHER, 1), full(0, TOGETHER, 1)
            for k in range(p.depth):
                taps, weight, tap = p.x + (k * p.taps * p.width + lane), full(0, TOGETHER, 1), 0
                while tap < p.taps:
                    column = broadcast(factors + tap, several * p.taps, TOGETHER)
                    weight, tap = fma(load(taps + tap * p.width), column, weight), tap + 1
                store_block(p.room + k * TOGETHER * LANES, LANES, weight)
                size = magnitude(weight)
                largest, total = maximum(largest, size), fma(size, p.per_total, total)
            if p.runs:  # With the largest on a level, equal weights stay equal in a short sum.
                total = maximum(largest / floor(largest / total), total)
            largest = largest / p.levels
            if IN_SHORTS:
                largest = maximum(largest, largest_short(p) / SHORT_TOTAL)
            # A NaN stays in the total, and the last operand is the one that carries it on.
            step = maximum(SMALLEST_STEP, maximum(largest, total))
            out = p.out + (point * p.out_point + lane)
            total = round_filters(p, 1 / step, out + PANEL_HEADER * p.width, out_point)
            store_block(
                out, out_point, own_products(p, out, out_point) if CROSSES else times_offset(total)
            )
            store_block(out + p.width, out_point, step)
            store_block(out + 2 * p.width, out_point, total)
