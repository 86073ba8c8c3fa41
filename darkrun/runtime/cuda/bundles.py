"""Grouping a program's ops into bundles, so that few launches run it and few tensors are stored."""

from collections.abc import Sequence
from dataclasses import replace

from darkrun.model.shape import Shape
from darkrun.runtime.program.patterns import Fused, Matcher
from darkrun.runtime.program.primitives import Activate, BinaryConv, Combine, Conv, Op
from darkrun.runtime.program.program import Program, Tensor
from darkrun.support.values import keyword_value

_FEWEST_FILTERS = 8  # A group with fewer would leave most of a tile idle.


@keyword_value
class Bundle(Fused):
    """An op and its tail, which one kernel computes."""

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


def fuse(program: Program, results: Sequence[Tensor]) -> list[Bundle]:
    """The bundles that ``results`` need, in an order in which they can run."""
    matcher, bundles = Matcher(program, results), []
    for tensor in matcher.order:
        if tensor in matcher.taken:
            continue
        op, inputs, shape, _ = program[tensor]
        activation = op if isinstance(op, Activate) else None
        bundle = Bundle(tensors=(tensor,), op=op, inputs=inputs, shape=shape, activation=activation)
        bundle = matcher.with_tail(bundle, _has_kernel)
        whole_words = bundle.tiled and getattr(op, "groups", 1) == 1
        if whole_words and bundle.result not in results:
            readers = (program[reader].op for reader in matcher.readers[bundle.result])
            bundle = replace(bundle, signs_only=all(isinstance(r, BinaryConv) for r in readers))
        bundles.append(bundle)
    return sorted(bundles, key=lambda bundle: bundle.result)


def _has_kernel(bundle: Bundle) -> bool:
    if bundle.pooled:
        return bundle.tiled and bundle.shape.h % 2 == bundle.shape.w % 2 == 0
    if bundle.last_activation and bundle.last_activation.spare:
        return False
    return isinstance(bundle.op, Conv | BinaryConv | Activate | Combine)
