"""A program made ready to run: its steps, their memory, and the tape of their calls."""

from collections.abc import Callable, Sequence

import numpy as np

from darkrun.backends.cpu import memory
from darkrun.backends.cpu.fusion import form_steps
from darkrun.backends.cpu.kernels import calls
from darkrun.backends.cpu.memory import WORD, Value, whole_lines
from darkrun.backends.cpu.packing import Packer
from darkrun.backends.cpu.selection import ARENA, Selection
from darkrun.backends.cpu.stages.base import Step
from darkrun.native import library
from darkrun.native.abi import UNITS, BytePtr, FloatPtr
from darkrun.native.calls import Run
from darkrun.native.tape import Tape
from darkrun.native.target import Target
from darkrun.program.lifetimes import Lifetime, place
from darkrun.program.program import Program, Tensor
from darkrun.support.limits import MEMORY
from darkrun.weights.values import Floats

# Compiled together, on several cores, and whether or not this size needs them all: another may.
# They are dealt to the cores in turn, and this order gives two cores even shares.
COMMON_UNITS = [
    UNITS[kernel]
    for kernel in (calls.TransformInput, calls.Matmul, calls.Map, calls.Stem, Run, calls.Copy)
]
NARROW_UNITS = [UNITS[kernel] for kernel in (calls.Matmul, calls.Stem, calls.Slide)]


class Plan:
    """Immutable but for its pool of working memory, of which each caller takes one set."""

    def __init__(
        self,
        program: Program,
        results: Sequence[Tensor],
        target: Target,
        threads: int,
        precision: str,
    ) -> None:
        self.target, self.threads = target, threads
        self.steps = form_steps(
            Selection(program, results, target, threads, precision).stages, threads
        )
        self.shapes = [program[tensor].shape for tensor in results]
        self.arena_bytes = _place_values(self.steps)
        self._scratch_bytes = max((step.scratch_bytes for step in self.steps), default=0)
        stages = list(dict.fromkeys(stage for step in self.steps for stage in step.stages))
        self.weight_bytes = WORD * sum(stage.weight_words for stage in stages)
        self.working_bytes = self.arena_bytes + threads * self._scratch_bytes
        results_bytes = 4 * sum(shape.size for shape in self.shapes)
        MEMORY.check(self.weight_bytes + self.working_bytes + results_bytes, "the network needs")

        library.require(COMMON_UNITS, target)
        packer = Packer()
        for stage in stages:
            stage.prepare(packer)
        scratch = [memory.allocate(packer.scratch) for _ in range(threads)]
        Tape([packer.tasks], target).run(threads, scratch=scratch)
        packer.publish()
        self.tape = Tape((step.tasks() for step in self.steps), target)
        self._idle: list[tuple[Floats, list[Floats]]] = []

    def __call__(self, *inputs: Floats, on_step: Callable[[], None] | None = None) -> list[Floats]:
        outputs = [np.empty((len(inputs[0]), *shape), np.float32) for shape in self.shapes]
        try:
            arena, scratch = self._idle.pop()
        except IndexError:
            arena = memory.allocate(self.arena_bytes // WORD)
            scratch = [memory.allocate(self._scratch_bytes // WORD) for _ in range(self.threads)]
        for arrays in zip(*inputs, *outputs, strict=True):
            self.tape.run(self.threads, (arena, *arrays), scratch, on_step)
        self._idle.append((arena, scratch))  # Not after an exception: helpers may be writing still.
        return outputs


def _place_values(steps: Sequence[Step]) -> int:
    """Give each value an address in the arena, and return the arena's bytes."""
    lifetimes: dict[Value, Lifetime] = {}
    for index, step in enumerate(steps):
        for root in (value.root() for value in step.values):
            if root.address is None:
                first = lifetimes[root].first if root in lifetimes else index
                lifetimes[root] = Lifetime(WORD * whole_lines(root.bytes // WORD), first, index)
    # Placing is greedy, and often leaves smaller gaps when it starts from the last step.
    backwards = {value: Lifetime(n, -last, -first) for value, (n, first, last) in lifetimes.items()}
    offsets, size = min(place(lifetimes), place(backwards), key=lambda placed: placed[1])
    for value, offset in offsets.items():
        value.address = FloatPtr(BytePtr.slot(ARENA) + offset)
    return size
