"""Each convolution with the ops after it that fit into its kernel's store."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from darkrun.backends.cpu.algorithms import Choice, choose_algorithms, suits_winograd
from darkrun.backends.cpu.kernels.calls import STEM_TILE
from darkrun.graph.shape import Shape, Window
from darkrun.native.target import Target
from darkrun.program.primitives import Activate, BinaryConv, Combine, Conv, Input, Pool
from darkrun.program.program import Node, Program, Tensor


@dataclass
class Convolution:
    op: Conv | BinaryConv
    tensors: list[Tensor]  # Its own, then those of the ops that it takes in.
    stem: bool  # Whether it reads the caller's planes as they are.
    choice: Choice
    target: Target
    function: str = "rectify"
    slope: float = 1
    addend: Tensor | None = None
    pooled: bool = False


def find_convolutions(
    program: Program, results: Sequence[Tensor], target: Target, precision: str
) -> list[Convolution]:
    order, choices = program.needed_for(results), choose_algorithms(program, target, precision)
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor in order:
        for source in program[tensor].inputs:
            readers[source].append(tensor)
    wanted = set(results)
    only_reader = {t: each[0] for t, each in readers.items() if len(each) == 1 and t not in wanted}
    found, taken = [], set()
    for tensor in order:
        node = program[tensor]
        if isinstance(node.op, Conv | BinaryConv):
            stem, choice = _is_stem(program, node), choices.get(tensor, Choice())
            conv = Convolution(node.op, [tensor], stem, choice, target.with_bits(choice.bits))
            for take in (_take_activation, _take_addend, _take_pool):
                reader = only_reader.get(conv.tensors[-1])
                if reader is not None and reader not in taken and take(conv, program, reader):
                    conv.tensors.append(reader)
            taken.update(conv.tensors)
            found.append(conv)
    if target.halved:
        _narrow(found, program, readers, wanted, target.halved)
    return found


def _narrow(
    convolutions: list[Convolution],
    program: Program,
    readers: dict[Tensor, list[Tensor]],
    wanted: set[Tensor],
    half: Target,
) -> None:
    """Give shorter vectors to layers that would leave half of each empty, as in mobile networks.

    Their pixels are then shorter too, which only their like and the matrix kernel can read.
    """
    direct = [c for c in convolutions if isinstance(c.op, Conv) and not suits_winograd(c.op)]
    able = {c.tensors[0] for c in direct if isinstance(c.op, Conv) and not c.op.depthwise}
    for conv in sorted(direct, key=lambda conv: -conv.tensors[-1]):
        last = conv.tensors[-1]
        if program[last].shape.c <= half.lanes and last not in wanted and able >= {*readers[last]}:
            conv.target = half
            able.update(conv.tensors)


def _is_stem(program: Program, node: Node) -> bool:
    op, source = node.op, program[node.inputs[0]]
    return (
        isinstance(op, Conv)
        and isinstance(source.op, Input)
        and source.shape.c <= 4
        and (op.window.size, op.window.dilation, op.groups) == ((3, 3), 1, 1)
        and op.window.stride in ((1, 1), (2, 2))
        and node.shape.w >= STEM_TILE
    )


def _take_activation(conv: Convolution, program: Program, reader: Tensor) -> bool:
    op = program[reader].op
    if not isinstance(op, Activate) or op.spare:
        return False
    if op.function == "rectify" and 0 <= op.a <= 1:
        conv.slope = op.a
    elif conv.choice.scheme and op.function in ("mish", "swish"):
        conv.function = op.function
    else:
        return False
    return True


def _take_addend(conv: Convolution, program: Program, reader: Tensor) -> bool:
    op, inputs, shape, _ = program[reader]
    able = isinstance(conv.op, Conv) and not (conv.stem or conv.op.depthwise)
    if able and op == Combine("add") and all(program[x].shape == shape for x in inputs):
        (conv.addend,) = set(inputs) - {conv.tensors[-1]}
    return conv.addend is not None


def _take_pool(conv: Convolution, program: Program, reader: Tensor) -> bool:
    op, shape = program[reader].op, program[conv.tensors[0]].shape
    if conv.stem:
        able = conv.op.window.stride == (1, 1) and shape.h % 2 == shape.w % 2 == 0
    else:
        able = conv.choice.scheme is not None and conv.choice.scheme.side % 2 == 0
    conv.pooled = able and conv.addend is None and isinstance(op, Pool) and _halves(op, shape)
    return conv.pooled


def _halves(pool: Pool, source: Shape) -> bool:
    """Whether it takes the maximum of each 2×2 block, those cut by the edge included."""
    window, halved = pool.window_on(source), ((source.h + 1) // 2, (source.w + 1) // 2)
    blocks = replace(window, after=(0, 0)) == Window((2, 2), (2, 2))
    return pool.kind == "max" and blocks and pool.shape(source).plane == halved
