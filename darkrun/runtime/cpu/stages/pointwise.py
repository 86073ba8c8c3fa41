"""Stages in which each pixel comes from the same pixel of their inputs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkrun.runtime.cpu.kernels import calls
from darkrun.runtime.cpu.memory import allocate
from darkrun.runtime.cpu.packing import Packer
from darkrun.runtime.cpu.stages.base import Box, Stage
from darkrun.runtime.native.abi import NULL, Call, FloatPtr, IntPtr
from darkrun.runtime.program.primitives import Activate, Combine, RunSum, Softmax


@dataclass(eq=False, repr=False, kw_only=True)
class Activation(Stage):
    effort = 8

    op: Activate
    table: FloatPtr = NULL  # From ``gate_table``.

    @property
    def label(self) -> str:
        return self.op.function

    def prepare(self, packer: Packer) -> None:
        self._spare = allocate(self.target.padded(self.channels))
        self._spare[list(self.op.spare)] = 1

    def calls(self, box: Box) -> Iterator[Call]:
        name = "gated" if self.table else self.op.function
        first, function = box.channels.start, calls.FUNCTIONS.index(name)
        spare = FloatPtr.to(self._spare) + first, bool(self.op.spare)
        details = function, self.table, self.op.a, self.op.b, *spare
        arguments = calls.Map(*self.planes(box, first, first), self.vectors(box.channels), *details)
        yield Call(arguments, function if name in calls.TUNED_FUNCTIONS else 0)


@dataclass(eq=False, repr=False, kw_only=True)
class Combination(Stage):
    effort = 2.5

    op: Combine

    @property
    def label(self) -> str:
        return self.op.operation

    def calls(self, box: Box) -> Iterator[Call]:
        assert self.other
        first, view = box.channels.start, self.other.view
        if self.other.shape.plane != self.output.shape.plane:
            view = view._replace(pixel=0, line=0)
        one_channel = self.other.shape.c != self.channels
        other = view.rows_from(box.rows.start, 0 if one_channel else first)
        own = *self.planes(box, first, first), self.vectors(box.channels)
        yield Call(calls.Zip(*own, *other, one_channel, calls.OPERATIONS.index(self.op.operation)))


@dataclass(eq=False, repr=False, kw_only=True)
class ChannelRuns(Stage):
    name = "softmax"
    channelwise = False
    effort = 300

    op: Softmax | RunSum

    @property
    def channel_step(self) -> int:
        return self.channels

    def prepare(self, packer: Packer) -> None:
        self._runs = np.array(self.op.runs, np.int32)

    def calls(self, box: Box) -> Iterator[Call]:
        planes, softmax = self.planes(box, 0, 0), isinstance(self.op, Softmax)
        yield Call(calls.Copy(*planes, self.target.padded(self.channels)))
        yield Call(calls.Runs(*planes, IntPtr.to(self._runs), len(self._runs), softmax))
