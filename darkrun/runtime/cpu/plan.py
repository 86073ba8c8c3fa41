"""A program made ready to run: its steps, their memory, and the tape of their calls."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.fusion import form_steps
from darkrun.runtime.cpu.memory import LINE, WORD, Value, allocate, whole_lines
from darkrun.runtime.cpu.packing import Packer
from darkrun.runtime.cpu.pictures.kernels.calls import Resize
from darkrun.runtime.cpu.selection import ARENA, Selection
from darkrun.runtime.cpu.stages.base import Step
from darkrun.runtime.cpu.working_memory import WorkingMemory
from darkrun.runtime.native import library
from darkrun.runtime.native.abi import BytePtr, FloatPtr
from darkrun.runtime.native.cores import available_cores
from darkrun.runtime.native.tape import Tape, address_of
from darkrun.runtime.native.target import Target
from darkrun.runtime.native.units import Unit, unit_of
from darkrun.runtime.program.lifetimes import Lifetime, place
from darkrun.runtime.program.program import Program, Tensor
from darkrun.support.arrays import Floats, require_finite
from darkrun.support.limits import MEMORY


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
        selection = Selection(program, results, target, threads, precision)
        self.target, self.shapes, self.sparse = target, selection.shapes, selection.sparse
        threads = costs.useful_threads(sum(stage.cycles for stage in selection.stages), threads)
        self.steps, self.threads = form_steps(selection.stages, threads), threads
        _add_in_place(self.steps)
        self.arena_bytes = _place_values(self.steps, selection.alarm)
        self.screens_input = selection.screens_input
        self._alarm = (selection.alarm.view.origin - FloatPtr.slot(ARENA)) // WORD
        scratch_bytes = max((step.scratch_bytes for step in self.steps), default=0)
        stages = list(dict.fromkeys(stage for step in self.steps for stage in step.stages))
        self.weight_bytes = WORD * sum(stage.weight_words for stage in stages)
        self.working_bytes = self.arena_bytes + threads * scratch_bytes
        results_bytes = 4 * sum(map(math.prod, self.shapes))
        MEMORY.check(self.weight_bytes + self.working_bytes + results_bytes, "the network needs")

        packer = Packer()
        for stage in stages:
            stage.prepare(packer)
        packing = Tape([packer.tasks], target)
        self._packing_units = packing.units
        if not library.are_ready(packing.units):  # Compiled in one go, they keep all cores busy.
            library.require(self.units)
        scratch = [allocate(packer.scratch) for _ in range(threads)]
        # The helper threads start on the weights while this one writes the tape.
        packing.run(threads, scratch=[*map(address_of, scratch)], on_step=lambda: self.tape)
        packer.publish()
        library.require(self.units)
        # More callers than this would only take turns on the cores, each with memory of its own.
        self._memory = WorkingMemory(1 + max(1, available_cores() // threads))
        self._memory_sizes = self.arena_bytes, scratch_bytes, threads

    @cached_property
    def tape(self) -> Tape:
        return Tape((step.tasks() for step in self.steps), self.target)

    @property
    def units(self) -> list[Unit]:
        """The kernels that it calls, and those that an image will need."""
        return [*self._packing_units, unit_of(Resize, self.target), *self.tape.units]

    def __call__(self, *inputs: Floats, on_step: Callable[[], None] | None = None) -> list[Floats]:
        images, memory = len(inputs[0]), self._memory.next_set()
        outputs = [np.empty((images, *shape), np.float32) for shape in self.shapes]
        arrays = *inputs, *outputs
        starts = [*map(address_of, arrays)]
        with memory.lock:
            if not memory.start:
                memory.allocate(*self._memory_sizes)
            for image in range(images):
                if image:
                    starts = [at + x.nbytes // images for at, x in zip(starts, arrays, strict=True)]
                self.tape.run(self.threads, (memory.start, *starts), memory.scratch, on_step)
            alarmed, memory.arena[self._alarm] = memory.arena[self._alarm], 0
        if alarmed:
            require_finite(inputs[0], "the input")
        return outputs


def _add_in_place(steps: Sequence[Step]) -> None:
    """A shortcut overwrites its addend if nothing needs that later, which saves fetching memory."""
    last_steps = {value.root(): step for step in steps for value in step.values}
    for step in steps:
        used = [value.root() for value in step.values]
        for stage in step.stages:
            out, addend = stage.output, stage.other
            if addend and stage.may_overwrite_other and out.root() in used:
                whole = addend.root()
                dies = last_steps[whole] is step and used.count(whole) == 1
                fits = (whole.shape, whole.pixel) == (out.shape, out.pixel)
                if not (dies and fits and whole.address is out.root().address is None):
                    continue
                if out.parent:  # It has its place in a route, so the addend goes there.
                    whole.move_into(out, 0)
                else:
                    last_steps[whole] = last_steps[out]
                    out.move_into(whole, 0)


def _place_values(steps: Sequence[Step], lasting: Value) -> int:
    """Give each value an address in the arena, and return the arena's bytes."""
    lifetimes = {lasting: Lifetime(WORD * LINE, 0, len(steps))}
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
