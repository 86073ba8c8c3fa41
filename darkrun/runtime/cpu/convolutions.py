"""Each convolution with the ops after it that fit into its kernel's store."""

from collections.abc import Sequence
from dataclasses import replace

from darkrun.model.shape import Shape
from darkrun.runtime.cpu.algorithms import (
    Choice,
    choose_algorithms,
    choose_for_stem,
    suits_winograd,
)
from darkrun.runtime.cpu.balancing import Balanced, Balancer
from darkrun.runtime.cpu.gates import gate_table
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.target import Target
from darkrun.runtime.program.patterns import Fused, Matcher
from darkrun.runtime.program.primitives import Activate, BinaryConv, Conv, Input
from darkrun.runtime.program.program import Node, Program, Tensor
from darkrun.support.values import keyword_value

DEEPEST_1X1_LINES, SHORTEST_1X1_LINES = 128, 40  # In channels, and in pixels.


@keyword_value
class Convolution(Fused):
    op: Conv | BinaryConv
    shape: Shape  # Before any pooling.
    stem: bool  # Whether it reads the caller's planes as they are.
    choice: Choice
    in_lines: bool  # Whether it is direct on integers, with one scale for each line of its input.
    balanced: Balanced | None
    target: Target
    precision: str

    @property
    def function(self) -> str:
        return self.activation.function if self.activation else "rectify"

    @property
    def table(self) -> FloatPtr:
        return gate_table(self.function, self.target, self.precision)

    @property
    def slope(self) -> float:
        return self.activation.a if self.activation and self.function == "rectify" else 1


def find_convolutions(
    program: Program, results: Sequence[Tensor], target: Target, precision: str
) -> list[Convolution]:
    matcher, choices = Matcher(program, results), choose_algorithms(program, target, precision)
    balancer, found = Balancer(program), []
    activated = _activated(program)
    for tensor in matcher.order:
        node, choice = program[tensor], choices.get(tensor, Choice())
        if isinstance(node.op, Conv | BinaryConv):
            if stem := _is_stem(program, node):
                choice = choose_for_stem(node.shape, target, precision)
            balanced = balancer.balanced(tensor) if choice.bits < 32 else None
            if stem and balanced:  # No stage comes before it that could even its input out.
                choice, balanced = Choice(), None
            bare = Convolution(
                tensors=(tensor,),
                op=node.op,
                shape=node.shape,
                stem=stem,
                choice=choice,
                in_lines=not stem and _takes_lines(node, choice, target, tensor in activated),
                balanced=balanced,
                target=target.with_bits(choice.bits),
                precision=precision,
            )
            found.append(matcher.with_tail(bare, _fits_the_store))
    if target.halved:
        narrow = _narrow(found, program, matcher.readers, set(results), target.halved)
        found = [replace(c, target=target.halved) if c.result in narrow else c for c in found]
    return found


def _activated(program: Program) -> set[Tensor]:
    """Tensors that their own layer rectifies, or nearly so, whichever results are wanted."""
    return {
        inputs[0]
        for op, inputs, _, layer in program.nodes
        if isinstance(op, Activate) and op.function in ("rectify", "mish", "swish")
        if program[inputs[0]].layer == layer
    }


def _takes_lines(node: Node, choice: Choice, target: Target, activated: bool) -> bool:
    """A 1×1 layer can have a scale for each pixel instead, which rounds less.

    That is slow for a large, shallow layer with quick products. Bottlenecks and heads, which are
    not ``activated``, keep it all the same.
    """
    if not isinstance(node.op, Conv) or choice.scheme or choice.bits == 32:
        return False
    shallow = node.op.filters.terms <= DEEPEST_1X1_LINES and node.shape.w >= SHORTEST_1X1_LINES
    quick = target.with_bits(choice.bits).has_dot
    return node.op.window.taps > 1 or (shallow and quick and activated)


def _fits_the_store(conv: Convolution) -> bool:
    op, scheme = conv.op, conv.choice.scheme
    if conv.affine is not None or conv.last_activation:
        return False
    # Computed, mish is quicker in a pass of its own than on a direct layer's few sums.
    tabulated = conv.choice.bits < 32 and bool(conv.table)
    smooth = scheme is not None or (tabulated and not conv.stem)
    if conv.activation and not _stores_through(conv.activation, smooth):
        return False
    if conv.addend is not None:
        return isinstance(op, Conv) and not (conv.stem or op.depthwise)
    if conv.pooled and conv.stem:
        return op.window.stride == (1, 1) and conv.shape.h % 2 == conv.shape.w % 2 == 0
    return not conv.pooled or (scheme is not None and scheme.side % 2 == 0)


def _stores_through(op: Activate, smooth: bool) -> bool:
    if op.function == "rectify":
        return 0 <= op.a <= 1 and not op.spare
    return smooth and op.function in ("mish", "swish") and not op.spare


def _narrow(
    convolutions: list[Convolution],
    program: Program,
    readers: dict[Tensor, list[Tensor]],
    wanted: set[Tensor],
    half: Target,
) -> set[Tensor]:
    """The results of layers that would leave half of each vector empty, and so get shorter ones.

    Their pixels are then shorter too, which only their like and the matrix kernel can read.
    """
    direct = [c for c in convolutions if isinstance(c.op, Conv) and not suits_winograd(c.op)]
    floats = [c for c in direct if c.choice.bits == 32]
    able = {c.tensors[0] for c in floats if isinstance(c.op, Conv) and not c.op.depthwise}
    narrow = set()
    for conv in sorted(direct, key=lambda conv: -conv.result):
        last = conv.result
        if program[last].shape.c <= half.lanes and last not in wanted and able >= {*readers[last]}:
            narrow.add(last)
            able.update(conv.tensors)
    return narrow


def _is_stem(program: Program, node: Node) -> bool:
    op, source = node.op, program[node.inputs[0]]
    return (
        isinstance(op, Conv)
        and isinstance(source.op, Input)
        and source.shape.c <= 4
        and (op.window.size, op.window.dilation, op.groups) == ((3, 3), 1, 1)
        and op.window.stride in ((1, 1), (2, 2))
    )
