"""Choosing each convolution's algorithm and arithmetic, from shapes and the kind of CPU alone."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from darkrun.model.shape import Shape
from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.kernels.calls import MOST_RUNS, PANEL_HEADER
from darkrun.runtime.cpu.kernels.schemes import Scheme, schemes_for
from darkrun.runtime.cpu.memory import WORD
from darkrun.runtime.cpu.stages.half_transformed import expansion_cycles
from darkrun.runtime.cpu.stages.integer import (
    LONGEST_SUM,
    direct_cycles,
    pixel_words,
    quantizing_cycles,
)
from darkrun.runtime.cpu.stages.lines import Lines
from darkrun.runtime.cpu.stages.tiles import Tiling
from darkrun.runtime.cpu.stages.winograd import tiling_cycles
from darkrun.runtime.native.target import Target
from darkrun.runtime.program.primitives import BinaryConv, Conv
from darkrun.runtime.program.program import Program, Tensor

BITS = {"float32": 32, "int16": 16, "int8": 8}  # By precision, finest first.

# Winograd makes weights up to nine times larger. They may always take this much:
FREE_BYTES = 256 << 20
# Past that, what they add to the plain weights may reach the larger of these:
EXTRA_PER_WEIGHT_BYTE = 0.75
EXTRA_PER_TENSOR_BYTE = 4  # Of the largest one: a large input gains most, and needs memory anyway.

# Rounding grows with the channels summed. Here the largest tile's is 2e-5 of the largest value.
DEEPEST_6X6 = 512

# With fewer inputs or filters than this, integers gain little, and their rounding tells the most.
FEWEST_INTEGER_CHANNELS = 16
# Narrow lines are cheap to make, and so serve fewer inputs, though never just an image's planes.
FEWEST_IN_LINES = 5
# Winograd's fewest inputs, by bits. Below 32, narrow lines of bytes are as quick and round less.
FEWEST_IN_TILES = {16: FEWEST_INTEGER_CHANNELS, 8: 32}
# Winograd rounds the most on bytes that are added in 16 bits. At stride 1, that repays only layers
# with at least this many 3×3 kernels, whose weights in int16 would not stay in the cache.
FEWEST_COARSE_KERNELS = 256 * 256


class Choice(NamedTuple):
    scheme: Scheme | None = None  # None is direct convolution.
    half_transformed: bool = False  # Whether the weights are kept half transformed.
    bits: int = 32


class _Option(NamedTuple):
    cycles: float
    size: int  # Of its weights, in bytes.
    choice: Choice


def choose_algorithms(program: Program, target: Target, precision: str) -> dict[Tensor, Choice]:
    """For each convolution. The choice is the same whichever results are wanted."""
    # The largest tile rounds too coarsely for a value whose sign an XNOR layer will take.
    signs = any(isinstance(node.op, BinaryConv) for node in program.nodes)
    nodes = enumerate(program.nodes)
    convolutions = {t: (node.op, node.shape) for t, node in nodes if isinstance(node.op, Conv)}
    sources = {t: program[program[t].inputs[0]].shape for t in convolutions}
    floats = {t: [*_float_options(*each, target)] for t, each in convolutions.items()}
    plain = sum(direct.size for direct, *_ in floats.values())
    largest = max(WORD * node.shape.size for node in program.nodes)
    extra = max(EXTRA_PER_WEIGHT_BYTE * plain, EXTRA_PER_TENSOR_BYTE * largest)
    budget = limit = max(FREE_BYTES, plain + extra)
    for name, bits in BITS.items():
        options = {
            tensor: [
                option
                for option in (
                    *floats[tensor],
                    *_integer_options(*each, sources[tensor], target, bits),
                )
                if not (signs and option.choice.scheme == Scheme(6))
            ]
            for tensor, each in convolutions.items()
        }
        chosen = _within(budget, options)
        if name == precision:
            break
        # A coarser precision may take no more than this one took, and int8 half of the limit
        # where all its Winograd weights are half as large. Elsewhere that would only slow it.
        in_bytes = _direct_target(target, 8)
        halves = bits == 16 and in_bytes.bits == 8 and not in_bytes.sums_in_shorts
        budget = min(sum(option.size for option in chosen.values()), limit / 2 if halves else limit)
    return {tensor: option.choice for tensor, option in chosen.items()}


def choose_for_stem(shape: Shape, target: Target, precision: str) -> Choice:
    """Integers cost a pass over the image, which only enough filters repay."""
    twice_as_fast = target.with_bits(16).multiply_rate >= 2 * target.rate
    # On plain AVX2 the kernel on floats falls well short of its limit, so less gain is enough.
    pays = (twice_as_fast or target.name == "avx2") and shape.c >= FEWEST_INTEGER_CHANNELS
    return Choice(bits=16 if pays and precision != "float32" else 32)


def suits_winograd(op: Conv) -> bool:
    dense_3x3 = (op.window.size, op.window.dilation, op.groups) == ((3, 3), 1, 1)
    return dense_3x3 and op.filters.raw.shape[1] >= 8


def _within(budget: float, options: dict[Tensor, list[_Option]]) -> dict[Tensor, _Option]:
    """Start from the fastest of each, and give up the speed that costs the most bytes first."""
    chosen = {tensor: min(each, key=lambda o: o.cycles) for tensor, each in options.items()}
    retreats: list[tuple[float, Tensor, _Option]] = []  # A tensor is never in it twice.

    def offer_retreat(tensor: Tensor) -> None:
        now = chosen[tensor]
        smaller = [option for option in options[tensor] if option.size < now.size]
        prices = {o: (o.cycles - now.cycles) / (now.size - o.size) for o in smaller}
        if prices:
            option = min(prices, key=prices.__getitem__)
            heapq.heappush(retreats, (prices[option], tensor, option))

    for tensor in options:
        offer_retreat(tensor)
    total = sum(option.size for option in chosen.values())
    while total > budget and retreats:
        _, tensor, option = heapq.heappop(retreats)
        total, chosen[tensor] = total + option.size - chosen[tensor].size, option
        offer_retreat(tensor)
    return chosen


def _option(choice: Choice, cycles: float, words: int) -> _Option:
    return _Option(costs.overlapped(cycles, WORD * words / costs.MEMORY), WORD * words, choice)


def _tilings(op: Conv, shape: Shape, target: Target) -> Iterator[Tiling]:
    depth = op.filters.raw.shape[1]
    for scheme in schemes_for(target.bits) if suits_winograd(op) else ():
        accurate = scheme.side < 6 or depth <= DEEPEST_6X6
        if target.sums_in_shorts and scheme.stride == 1:
            accurate = scheme.side < 4 and depth * shape.c >= FEWEST_COARSE_KERNELS
        if accurate and op.window.stride == (scheme.stride, scheme.stride):
            yield Tiling(scheme, *shape.plane)


def _float_options(op: Conv, shape: Shape, target: Target) -> Iterator[_Option]:
    """The direct one comes first."""
    depth, count = op.filters.raw.shape[1], target.padded(shape.c)
    words = op.window.taps * depth * count
    each_pixel = words / target.rate + costs.STORE * count / target.lanes
    yield _option(Choice(), shape.h * shape.w * each_pixel, words)
    for tiling in _tilings(op, shape, target):
        scheme, cycles = tiling.scheme, tiling_cycles(tiling, depth, shape.c, target)
        yield _option(Choice(scheme), cycles, scheme.points * depth * count)
        cycles += expansion_cycles(tiling, depth * count, target)
        words = 3 * scheme.span * depth * count
        yield _option(Choice(scheme, half_transformed=True), cycles, words)


def _direct_target(floats: Target, bits: int) -> Target:
    return max(floats.with_bits(bits), floats.with_bits(16), key=lambda each: each.multiply_rate)


def _integer_options(
    op: Conv, shape: Shape, source: Shape, floats: Target, bits: int
) -> Iterator[_Option]:
    depth, count = op.filters.raw.shape[1], floats.padded(shape.c)
    fewest = FEWEST_INTEGER_CHANNELS if op.window.taps == 1 else FEWEST_IN_LINES
    few = depth < fewest or shape.c < FEWEST_INTEGER_CHANNELS
    if bits == 32 or op.groups > 1 or few or op.filters.terms > LONGEST_SUM:
        return
    target = _direct_target(floats, bits)
    pixels, vectors = shape.h * shape.w, count // target.lanes
    if op.window.taps == 1:
        words = pixel_words(depth, target)
        each_pixel = quantizing_cycles(depth, target) + direct_cycles(words, target) * vectors
        yield _option(Choice(bits=target.bits), pixels * each_pixel, (PANEL_HEADER + words) * count)
    elif (lines := Lines(source, op.window, target)).runs <= MOST_RUNS:
        cycles = lines.quantizing_cycles + lines.vector_cycles * pixels * vectors
        cycles *= costs.BYTE_LINES if target.bits == 8 else 1
        yield _option(Choice(bits=target.bits), cycles, lines.filter_words * count)
    # Bytes allow only smaller tiles, which a large one on int16 may beat.
    for each in dict.fromkeys([target, floats.with_bits(16)]):
        for tiling in _tilings(op, shape, each) if depth >= FEWEST_IN_TILES[each.bits] else ():
            words = tiling.scheme.points * (PANEL_HEADER + each.bursts(each.words(depth))) * count
            cycles = tiling_cycles(tiling, depth, shape.c, each)
            yield _option(Choice(tiling.scheme, bits=each.bits), cycles, words)
