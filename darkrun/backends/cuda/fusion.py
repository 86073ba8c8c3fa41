"""Grouping a program's ops into steps, so that few launches run it and few tensors are stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from darkrun.graph.shape import Shape
from darkrun.program.patterns import Fused, Matcher
from darkrun.program.primitives import Activate, BinaryConv, Combine, Conv, Op
from darkrun.program.program import Program, Tensor

_FEWEST_FILTERS = 8  # A group with fewer would leave most of a tile idle.


@dataclass(frozen=True, kw_only=True)
class Step(Fused):
    """What one launch does."""

    op: Op
    inputs: tuple[Tensor, ...]
    shape: Shape  # Of the op's own result.
    signs_only: bool = False  # Only XNOR layers read the result, so it is stored as bits.

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.inputs if self.addend is None else (*self.inputs, self.addend)

    @property
    def tiled(self) -> bool:
        if not isinstance(self.op, Conv):
            return isinstance(self.op, BinaryConv)
        return self.op.groups == 1 or self.shape.c >= self.op.groups * _FEWEST_FILTERS


def fuse(program: Program, results: Sequence[Tensor]) -> list[Step]:
    """The steps that ``results`` need, in an order in which they can run."""
    matcher, steps = Matcher(program, results), []
    for tensor in matcher.order:
        if tensor in matcher.taken:
            continue
        op, inputs, shape, _ = program[tensor]
        activation = op if isinstance(op, Activate) else None
        step = Step(tensors=(tensor,), op=op, inputs=inputs, shape=shape, activation=activation)
        step = matcher.with_tail(step, _has_kernel)
        whole_words = step.tiled and getattr(op, "groups", 1) == 1
        if whole_words and step.result not in results:
            readers = (program[reader].op for reader in matcher.readers[step.result])
            step = replace(step, signs_only=all(isinstance(r, BinaryConv) for r in readers))
        steps.append(step)
    return sorted(steps, key=lambda step: step.result)


def _has_kernel(step: Step) -> bool:
    if step.pooled:
        return step.tiled and step.shape.h % 2 == step.shape.w % 2 == 0
    if step.last_activation and step.last_activation.spare:
        return False
    return isinstance(step.op, Conv | BinaryConv | Activate | Combine)
