"""Stages that read or write the caller's NCHW arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from darkrun.model.shape import Window
from darkrun.runtime.cpu.kernels.calls import Transpose, TransposeHead
from darkrun.runtime.cpu.memory import allocate
from darkrun.runtime.cpu.packing import Packer, without_denormals
from darkrun.runtime.cpu.stages.base import Box, Stage
from darkrun.runtime.native.abi import Call, FloatPtr
from darkrun.runtime.program.filters import Filters


@dataclass(eq=False, repr=False, kw_only=True)
class FromPlanes(Stage):
    """Reads one of the caller's NCHW arrays."""

    name = "from planes"
    effort = 5

    window: Window | None = None

    def calls(self, box: Box) -> Iterator[Call]:
        (_, height, width), first = self.source.shape, box.channels.start
        x = box.x.at() + (first * height + box.rows.start) * width
        out = box.out.rows_from(box.rows.start, first)
        size = len(box.channels), len(box.rows), width
        yield Call(Transpose(x, height * width, width, *out, *size))


class ToPlanes(Stage):
    """Writes one of the caller's NCHW arrays."""

    name = "to planes"
    effort = 5

    def calls(self, box: Box) -> Iterator[Call]:
        (_, height, width), first = self.source.shape, box.channels.start
        out = box.out.at() + (first * height + box.rows.start) * width
        pixels, lines = width, len(box.rows)
        if box.x.line == width * box.x.pixel:
            pixels, lines = pixels * lines, 1
        x = box.x.rows_from(box.rows.start, first)
        yield Call(Transpose(*x, out, height * width, width, pixels, lines, len(box.channels)))


@dataclass(eq=False, repr=False, kw_only=True)
class HeadToPlanes(ToPlanes):
    """On the way it takes the logistic function, and may then scale and shift each channel."""

    name = "logistic to planes"
    effort = 12

    spare: Sequence[int]
    affine: Filters | None

    def prepare(self, packer: Packer) -> None:
        self._columns = spare, scale, shift = allocate(3, self.target.padded(self.channels))
        spare[list(self.spare)], scale[:] = 1, 1
        if self.affine:
            with np.errstate(over="ignore"):  # Rounded as ``fold_into`` would.
                weights = self.affine.raw.ravel() * np.float32(self.affine.scale)
            scale[: self.channels] = without_denormals(weights)
            shift[: self.channels] = self.affine.bias

    def calls(self, box: Box) -> Iterator[Call]:
        columns = (FloatPtr.to(each) + box.channels.start for each in self._columns)
        yield Call(TransposeHead(*next(super().calls(box)).arguments, *columns))
