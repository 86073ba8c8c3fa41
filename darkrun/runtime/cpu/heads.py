"""Heads whose boxes and class scores are computed only where the objectness passes."""

from collections.abc import Sequence
from typing import NamedTuple

from darkrun.model.layers.heads import Head, Region, Yolo
from darkrun.runtime.cpu.convolutions import Convolution
from darkrun.runtime.cpu.stages.base import SAME_PIXEL
from darkrun.runtime.program.filters import Filters
from darkrun.runtime.program.heads import layout_of
from darkrun.runtime.program.patterns import Matcher
from darkrun.runtime.program.primitives import Activate, Conv, Op, Softmax
from darkrun.runtime.program.program import Program, Tensor

FEWEST_VECTORS = 5  # A narrower head saves less than its objectness costs to compute apart.


class SparseHead(NamedTuple):
    """A 1×1 convolution, and the ops from there to a head's output, none of which mixes pixels."""

    conv: Convolution
    tail: list[Tensor]
    objectness: list[int]  # Its channel for each anchor.

    def objectness_ops(self, program: Program) -> list[Activate]:
        """What the tail does to the objectness."""
        ops = (program[tensor].op for tensor in self.tail)
        return [Activate(op.function, op.a, op.b) for op in ops if isinstance(op, Activate)]


def find_sparse_heads(
    program: Program, results: Sequence[Tensor], convolutions: Sequence[Convolution]
) -> dict[Tensor, SparseHead]:
    """By the results that they stand for."""
    readers, found = Matcher(program, results).readers, {}
    ending_at = {conv.result: conv for conv in convolutions if _mixes_channels_only(conv)}
    for head, result in zip(program.decoded, results, strict=False):
        if not _needs_objectness(head) or readers[result] or results.count(result) > 1:
            continue
        objectness, tail, tensor = layout_of(head).objectness.channels(), list[Tensor](), result
        if isinstance(head, Region) and not head.planar:  # Its last op only moves channels inward.
            (tensor,) = program[result].inputs
        while tensor == result or (len(readers[tensor]) == 1 and tensor not in results):
            if conv := ending_at.get(tensor):
                if conv.shape.c >= FEWEST_VECTORS * conv.target.lanes:
                    found[result] = SparseHead(conv, tail[::-1], objectness)
                break
            if not _keeps_apart(program[tensor].op, objectness):
                break
            tail.append(tensor)
            (tensor,) = program[tensor].inputs
    return found


def only(filters: Filters, chosen: list[int]) -> Filters:
    return Filters(filters.raw[chosen], filters.scale[chosen], filters.bias[chosen])


def _needs_objectness(head: Head) -> bool:
    """Whether a box has no score unless its objectness passes. Raw class values may exceed 1."""
    if isinstance(head, Region):
        return head.planar or head.softmax or head.tree is not None
    return isinstance(head, Yolo)


def _mixes_channels_only(conv: Convolution) -> bool:
    op = conv.op
    dense = isinstance(op, Conv) and op.groups == 1
    return dense and op.window == SAME_PIXEL and conv.addend is None and not conv.in_lines


def _keeps_apart(op: Op, objectness: list[int]) -> bool:
    """Whether it activates the objectness or leaves it as it is, and reads no other pixel."""
    if isinstance(op, Activate):
        return set(op.spare).isdisjoint(objectness)
    if isinstance(op, Softmax):
        return not any(0 <= at - start < count for start, count in op.runs for at in objectness)
    if isinstance(op, Conv) and op.affine:
        own = only(op.filters, objectness)
        return bool((own.folded() == 1).all() and not own.bias.any())
    return False
