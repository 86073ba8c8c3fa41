"""Grouping a program's ops into steps, so that few launches run it and few tensors are stored."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from darkrun.graph.shape import Shape, Window
from darkrun.program.filters import Filters
from darkrun.program.primitives import Activate, BinaryConv, Combine, Conv, Op, Pool
from darkrun.program.program import Program, Tensor

_FEWEST_FILTERS = 8  # A group with fewer would leave most of a tile idle.


@dataclass
class Step:
    """An op and its tail: the ops that follow it in the same launch, in this order."""

    op: Op
    inputs: tuple[Tensor, ...]
    shape: Shape  # Of the op's own result.
    result: Tensor  # The one tensor that is stored.
    activation: Activate | None = None
    affine: Filters | None = None
    addend: Tensor | None = None
    last_activation: Activate | None = None
    pooled: bool = False  # By a 2×2 max-pool.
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
    order = program.needed_for(results)
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor in order:
        for source in program[tensor].inputs:
            readers[source].append(tensor)
    steps: dict[Tensor, Step] = {}  # By result.
    for tensor in order:
        op, inputs, shape, _ = program[tensor]
        private = (x for x in inputs if len(readers[x]) == 1 and x not in results)
        for source in private:
            if _extend(steps[source], program, tensor):
                steps[tensor] = steps.pop(source)
                steps[tensor].result = tensor
                break
        else:
            steps[tensor] = Step(op, inputs, shape, tensor)
            if isinstance(op, Activate):
                steps[tensor].activation = op
    for tensor, step in steps.items():
        whole_words = step.tiled and getattr(step.op, "groups", 1) == 1
        if whole_words and tensor not in results:
            step.signs_only = all(isinstance(program[r].op, BinaryConv) for r in readers[tensor])
    return list(steps.values())


def _extend(step: Step, program: Program, reader: Tensor) -> bool:
    """Put ``reader``, the only op that reads the step's result, in its tail if there is room."""
    op, inputs, shape, _ = program[reader]
    if not isinstance(step.op, Conv | BinaryConv | Activate | Combine) or step.pooled:
        return False
    open_ended = step.affine is None and step.addend is None
    if isinstance(op, Activate) and open_ended and step.activation is None:
        step.activation = op
    elif isinstance(op, Conv) and op.depthwise and op.window == Window() and open_ended:
        step.affine = op.filters
    elif _is_shortcut(program, reader) and step.addend is None:
        step.addend = inputs[0] if inputs[1] == step.result else inputs[1]
    elif isinstance(op, Activate) and step.addend is not None and step.last_activation is None:
        if op.spare:
            return False
        step.last_activation = op
    elif step.tiled and step.addend is None and _halves(op, step.shape, shape):
        step.pooled = True
    else:
        return False
    return True


def _is_shortcut(program: Program, tensor: Tensor) -> bool:
    op, inputs, shape, _ = program[tensor]
    return isinstance(op, Combine) and op.operation == "add" and program[inputs[1]].shape == shape


def _halves(op: Op, source: Shape, result: Shape) -> bool:
    """Whether ``op`` is a max-pool of 2×2 squares that tile the plane."""
    if not isinstance(op, Pool) or op.kind != "max" or op.window is None:
        return False
    squares = (op.window.size, op.window.stride, op.window.before) == ((2, 2), (2, 2), (0, 0))
    return squares and source.plane == (2 * result.h, 2 * result.w)
