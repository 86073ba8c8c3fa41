"""Stages that move values without arithmetic."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkrun.model.shape import Window
from darkrun.runtime.cpu.kernels.calls import Copy, Gather, Select
from darkrun.runtime.cpu.packing import Packer
from darkrun.runtime.cpu.stages.base import Box, Stage
from darkrun.runtime.native.abi import Call, FloatPtr, IntPtr
from darkrun.runtime.program.primitives import Rearrange, Resample
from darkrun.support.errors import LimitError


def zeros(out: FloatPtr, count: int, lines: int = 1, line: int = 0) -> Iterator[Call]:
    """Clear ``lines`` runs of ``count`` floats."""
    if count and lines:
        yield Call(Copy(out, 0, 0, out, 0, line, 1, lines, 0, count))


@dataclass(eq=False, repr=False, kw_only=True)
class CopyChannels(Stage):
    """Copies the source from channel ``start``, to any alignment, then ``tail`` zeros."""

    name = "copy"

    start: int = 0
    tail: int = 0

    @property
    def channelwise(self) -> bool:  # type: ignore[override]
        return self.source.shape == self.output.shape

    def calls(self, box: Box) -> Iterator[Call]:
        first, tail = box.channels.start, self.tail if box.channels.stop == self.channels else 0
        copy = Copy(*self.planes(box, self.start + first, first), len(box.channels), tail)
        if copy.x_pixel == copy.out_pixel == copy.length:  # Short pixels go faster as one run.
            copy = copy._replace(pixels=1, length=copy.pixels * copy.length)
        yield Call(copy)


@dataclass(eq=False, repr=False, kw_only=True)
class SelectPixels(Stage):
    name = "resample"

    op: Resample
    window: Window | None = None

    def prepare(self, packer: Packer) -> None:
        self._origins = [self.op.origins(self.source.shape, a).astype(np.int32) for a in (0, 1)]

    def calls(self, box: Box) -> Iterator[Call]:
        first, (rows, columns) = box.channels.start, map(IntPtr.to, self._origins)
        views = *box.x.rows_from(0, first), *box.out.rows_from(box.rows.start, first)
        size = self.output.shape.w, len(box.rows), self.vectors(box.channels)
        yield Call(Select(*views, *size, rows + box.rows.start, columns))


@dataclass(eq=False, repr=False, kw_only=True)
class GatherValues(Stage):
    name = "rearrange"
    channelwise = False
    effort = 24

    op: Rearrange
    window: Window | None = None

    @property
    def channel_step(self) -> int:
        return self.channels

    @property
    def weight_words(self) -> int:
        return self.output.shape.size

    def prepare(self, packer: Packer) -> None:
        shape, view = self.source.shape, self.source.view
        if shape.h * view.line >= 1 << 31:
            raise LimitError("a tensor of over 8 GB cannot be rearranged", "use a smaller size")
        c, y, x = np.indices(shape, np.int32, sparse=True)
        offsets = (c + y * view.line + x * view.pixel).reshape(self.op.view_of(shape))
        moved = offsets.transpose(self.op.order).reshape(self.output.shape)
        self._offsets = np.ascontiguousarray(moved.transpose(1, 2, 0), np.int32)

    def calls(self, box: Box) -> Iterator[Call]:
        first, width = box.rows.start, self.output.shape.w
        out, offsets = box.out.rows_from(first), IntPtr.to(self._offsets[first])
        yield Call(Gather(box.x.at(), *out, width, len(box.rows), self.channels, offsets))
