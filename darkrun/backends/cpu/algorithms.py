"""Choosing between direct convolution and Winograd's schemes, from shapes and the CPU alone."""

import heapq
from typing import NamedTuple

from darkrun.backends.cpu import costs
from darkrun.backends.cpu.kernels.schemes import SCHEMES, Scheme
from darkrun.backends.cpu.stages.lean import expansion_cycles
from darkrun.backends.cpu.stages.tiles import Tiling
from darkrun.backends.cpu.stages.winograd import tiling_cycles
from darkrun.graph.shape import Shape
from darkrun.native.target import Target
from darkrun.program.primitives import BinaryConv, Conv
from darkrun.program.program import Program, Tensor

# Transformed weights are up to nine times larger. They may take this many bytes, or else add to the
# plain ones this share of their size, or this many of the largest tensor: a large input gains the
# most from them, and needs much memory anyway.
FREE_BYTES, GROWTH, TENSORS = 256 << 20, 0.75, 4

# Rounding grows with the channels summed. Here the largest tile's is 2e-5 of the largest value.
DEEPEST_6X6 = 512


class Choice(NamedTuple):
    scheme: Scheme
    lean: bool = False  # Whether the weights are kept half transformed.

    @property
    def floats(self) -> int:
        """What each 3×3 filter becomes."""
        return 3 * self.scheme.span if self.lean else self.scheme.points


class _Option(NamedTuple):
    choice: Choice | None
    cycles: float
    size: int


def choose_schemes(program: Program, target: Target) -> dict[Tensor, Choice]:
    """The convolutions that use Winograd. The choice is the same whichever results are wanted."""
    # The largest tile rounds too coarsely for a value whose sign an XNOR layer will take.
    signs = any(isinstance(node.op, BinaryConv) for node in program.nodes)
    schemes = [scheme for scheme in SCHEMES if not signs or scheme.side < 6]
    options = {
        tensor: _options(node.op, node.shape, schemes, target)
        for tensor, node in enumerate(program.nodes)
        if isinstance(node.op, Conv)
    }
    plain = sum(direct.size for direct, *_ in options.values())
    largest = max(4 * node.shape.size for node in program.nodes)
    budget = max(FREE_BYTES, plain + max(GROWTH * plain, TENSORS * largest))
    chosen = _within(budget, options)
    return {tensor: option.choice for tensor, option in chosen.items() if option.choice}


def suits_winograd(op: Conv) -> bool:
    dense_3x3 = (op.window.size, op.window.dilation, op.groups) == ((3, 3), 1, 1)
    return dense_3x3 and op.filters.raw.shape[1] >= 8


def _within(budget: float, options: dict[Tensor, list[_Option]]) -> dict[Tensor, _Option]:
    """Start from the fastest of each, and give up the speed that costs the most bytes first."""
    chosen = {tensor: min(each, key=lambda o: o.cycles) for tensor, each in options.items()}
    retreats: list[tuple[float, Tensor, _Option]] = []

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
    while total > budget:
        _, tensor, option = heapq.heappop(retreats)
        total, chosen[tensor] = total + option.size - chosen[tensor].size, option
        offer_retreat(tensor)
    return chosen


def _options(op: Conv, shape: Shape, schemes: list[Scheme], target: Target) -> list[_Option]:
    def option(choice: Choice | None, cycles: float, floats: int) -> _Option:
        return _Option(choice, costs.overlapped(cycles, 4 * floats / costs.MEMORY), 4 * floats)

    window, depth = op.window, op.filters.raw.shape[1]
    each_tap = depth * target.padded(shape.c)
    direct = window.taps * each_tap
    options = [option(None, shape.h * shape.w * direct / target.rate, direct)]
    if suits_winograd(op):
        for scheme in schemes:
            accurate = scheme.side < 6 or depth <= DEEPEST_6X6
            if accurate and window.stride == (scheme.stride, scheme.stride):
                tiling = Tiling(scheme, *shape.plane)
                cycles = tiling_cycles(tiling, depth, shape.c, target)
                expanding = expansion_cycles(tiling, each_tap, target)
                for choice, extra in (Choice(scheme), 0), (Choice(scheme, lean=True), expanding):
                    options.append(option(choice, cycles + extra, choice.floats * each_tap))
    return options
