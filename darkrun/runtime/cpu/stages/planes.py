"""Stages that read or write the caller's NCHW arrays."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from darkrun.model.shape import Window
from darkrun.runtime.cpu.kernels.calls import Transpose, TransposeHead
from darkrun.runtime.cpu.memory import allocate
from darkrun.runtime.cpu.packing import Packer, without_denormals
from darkrun.runtime.cpu.stages.base import SAME_PIXEL, Box, Stage
from darkrun.runtime.cpu.stages.direct import Depthwise
from darkrun.runtime.cpu.stages.pointwise import Activation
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


def with_heads_merged(stages: list[Stage]) -> list[Stage]:
    """A head's last stages become one, where nothing else reads what lies between them."""
    reads, merged = Counter(x for stage in stages for x in stage.inputs), list[Stage]()

    def only_feeds(back: int, reader: Stage) -> Stage | None:
        x = reader.source
        alone = len(merged) >= back and reads[x] == 1 and not x.shared
        return merged[-back] if alone and merged[-back].output is x else None

    for stage in stages:
        if isinstance(stage, ToPlanes):
            first, affine = only_feeds(1, stage), None
            if isinstance(first, Depthwise) and (first.window, first.slope) == (SAME_PIXEL, 1):
                affine = first.filters
                first = only_feeds(2, first)
            if isinstance(first, Activation) and first.op.function == "logistic":
                del merged[-2 if affine else -1 :]
                stage = HeadToPlanes(
                    target=stage.target,
                    layers=range(first.layers.start, stage.layers.stop),
                    source=first.source,
                    output=stage.output,
                    spare=first.op.spare,
                    affine=affine,
                )
        merged.append(stage)
    return merged
