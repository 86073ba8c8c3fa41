"""Finding the ops after a convolution that its kernel can do as it stores each value."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from darkrun.model.shape import Shape, Window
from darkrun.runtime.program.filters import Filters
from darkrun.runtime.program.primitives import Activate, Combine, Conv, Pool
from darkrun.runtime.program.program import Program, Tensor
from darkrun.support.values import keyword_value

F = TypeVar("F", bound="Fused")


@keyword_value
class Fused:
    """An op and its tail: those that follow it in the same kernel, in the order of these fields."""

    tensors: tuple[Tensor, ...]  # The op's own, then its tail's. Only the last is stored.
    activation: Activate | None = None
    affine: Filters | None = None  # A scale and a shift for each channel.
    addend: Tensor | None = None  # The other side of a shortcut.
    last_activation: Activate | None = None  # The shortcut's.
    pooled: bool = False  # By a 2×2 max-pool, which may overhang an odd side. Not with an addend.

    @property
    def result(self) -> Tensor:
        return self.tensors[-1]


class Matcher:
    """Hands out the ops that ``results`` need, each to at most one tail."""

    def __init__(self, program: Program, results: Sequence[Tensor]) -> None:
        self._program, self._wanted = program, set(results)
        self.order = program.needed_for(results)
        self.readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in self.order:
            for source in program[tensor].inputs:
                self.readers[source].append(tensor)
        self.taken: set[Tensor] = set()

    def with_tail(self, fused: F, able: Callable[[F], bool]) -> F:
        """``fused``, lengthened op by op for as long as the backend is ``able`` to run it.

        An addend may be made after the op itself, so the whole must run in its result's turn.
        """
        while fused.result not in self._wanted and len(self.readers[fused.result]) == 1:
            (reader,) = self.readers[fused.result]
            role = None if reader in self.taken else self._role(fused, reader)
            longer = replace(fused, tensors=(*fused.tensors, reader), **role or {})
            if role is None or not able(longer):
                break
            self.taken.add(reader)
            fused = longer
        return fused

    def _role(self, fused: Fused, reader: Tensor) -> dict[str, Any] | None:
        """The field that ``reader`` would fill, if it can come next."""
        op, inputs, shape, _ = self._program[reader]
        if fused.pooled or fused.last_activation:
            return None
        if fused.addend is not None:
            return {"last_activation": op} if isinstance(op, Activate) else None
        if op == Combine("add") and all(self._program[x].shape == shape for x in inputs):
            return {"addend": inputs[1] if inputs[0] == fused.result else inputs[0]}
        if isinstance(op, Pool) and _halves(op, self._program[fused.result].shape):
            return {"pooled": True}
        if fused.affine is not None:
            return None
        if isinstance(op, Conv) and op.affine:
            return {"affine": op.filters}
        return {"activation": op} if isinstance(op, Activate) and not fused.activation else None


def _halves(pool: Pool, source: Shape) -> bool:
    """Whether it takes the maximum of each 2×2 block, those cut by the edge included."""
    window, halved = pool.window_on(source), ((source.h + 1) // 2, (source.w + 1) // 2)
    blocks = replace(window, after=(0, 0)) == Window((2, 2), (2, 2))
    return pool.kind == "max" and blocks and pool.shape(source).plane == halved
