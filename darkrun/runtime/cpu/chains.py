"""Fused stages. A task takes a band of rows through a whole chain, in strips that stay in cache."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from darkrun.model.shape import Window
from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.memory import WORD, Value, View, staggered, whole_lines
from darkrun.runtime.cpu.stages.base import SAME_PIXEL, Box, Stage, clipped
from darkrun.runtime.cpu.stages.moving import CopyChannels, zeros
from darkrun.runtime.native.abi import SCRATCH, BytePtr, Call, FloatPtr
from darkrun.runtime.native.tape import Task
from darkrun.runtime.program.lifetimes import Lifetime, place


class Chain:
    """Stages that each read the one before."""

    def __init__(self, stages: list[Stage]) -> None:
        first = stages[0]
        if _margins(first).padded(first.source.shape) != first.source.shape:
            stages = [_padding_copy(first), *stages]
        self.stages = stages
        # A slice reaches back to the last stage that mixes channels. Earlier ones do them all.
        self.sliced_from = max((i for i, s in enumerate(stages) if not s.channelwise), default=0)
        self.row_step = max(stage.row_step for stage in stages)
        self.channel_step = math.lcm(*(stage.channel_step for stage in stages[self.sliced_from :]))
        self.height, self.channels = stages[-1].output.shape.h, stages[-1].channels

    def heights(self, bands: int) -> list[int]:
        """The most rows that a band needs of the first stage's source, and of each one's output."""
        heights = [costs.largest_piece(self.height, self.row_step, bands)]
        for stage in reversed(self.stages):
            heights.append(stage.rows_needed(heights[-1]))
        return heights[::-1]

    def slice_width(self, slices: int) -> int:
        return costs.largest_piece(self.channels, self.channel_step, slices)


class _Layout(NamedTuple):
    """A thread's scratch memory. Keys are the indexes of stages."""

    strips: dict[int, View]  # Each holds that stage's source, and starts at its origin.
    rooms: dict[int, FloatPtr]
    size: int


@dataclass
class Cut:
    """A chain as a step, whose tasks are bands of rows by slices of channels."""

    chain: Chain
    bands: int
    slices: int

    @property
    def stages(self) -> list[Stage]:
        return self.chain.stages

    @property
    def values(self) -> list[Value]:
        others = [value for stage in self.stages for value in stage.side_inputs]
        return [self.stages[0].source, *others, self.stages[-1].output]

    @property
    def scratch_bytes(self) -> int:
        return self._layout.size

    @cached_property
    def _layout(self) -> _Layout:
        heights, width = self.chain.heights(self.bands), self.chain.slice_width(self.slices)
        buffers, strides = {}, {}
        for index, stage in enumerate(self.stages):
            room = WORD * whole_lines(stage.room(heights[index + 1]))
            buffers["room", index] = Lifetime(room, index, index)
            if index:
                sliced = index > self.chain.sliced_from and self.slices > 1
                pixel = staggered(stage.target.padded(width)) if sliced else stage.source.pixel
                line = pixel * _margins(stage).padded(stage.source.shape).w
                strides[index] = pixel, line
                strip = WORD * whole_lines(heights[index] * line)
                buffers["strip", index] = Lifetime(strip, index - 1, index)
        offsets, size = place(buffers)
        at = {key: FloatPtr(BytePtr.slot(SCRATCH) + offset) for key, offset in offsets.items()}
        strips = {i: View(at["strip", i], *pair) for i, pair in strides.items()}
        rooms = {i: at["room", i] for i in range(len(self.stages))}
        return _Layout(strips, rooms, size)

    def tasks(self) -> Iterator[Task]:
        chain = self.chain
        for channels in costs.pieces(chain.channels, chain.channel_step, self.slices):
            for rows in costs.pieces(chain.height, chain.row_step, self.bands):
                parts = list(self._backwards(rows, channels))
                yield [call for part in reversed(parts) for call in part]

    def _backwards(self, rows: range, channels: range) -> Iterator[Iterator[Call]]:
        """The calls for one box of the last stage, then for what that needs, and so on."""
        (strips, rooms, _), out = self._layout, self.stages[-1].output.view
        for index in range(len(self.stages) - 1, 0, -1):
            stage, strip = self.stages[index], strips[index]
            wanted = stage.rows_read(rows)
            held = clipped(wanted, stage.source.shape.h)
            top, left = (wanted if stage.padded else held).start, _margins(stage).before[1]
            needed = channels if stage.channelwise else range(self.stages[index - 1].channels)
            x = strip._replace(origin=strip.at(-top, left, -needed.start))
            yield stage.gated_calls(Box(rows, channels, x, out, rooms[index]))
            if _margins(stage) != SAME_PIXEL:
                yield _clear_margins(stage, x, needed.start, wanted, held)
            if not held:  # The band lies wholly in the padding.
                return
            rows, channels, out = held, needed, x
        first = self.stages[0]
        yield first.gated_calls(Box(rows, channels, first.source.view, out, rooms[0]))


def _margins(stage: Stage) -> Window:
    """A window with the padding that the stage's source must have around it."""
    return stage.window if stage.padded and stage.window else SAME_PIXEL


def _padding_copy(stage: Stage) -> Stage:
    source = stage.source
    strip, tail = Value(source.shape, source.pixel), source.pixel - source.shape.c
    return CopyChannels(
        target=stage.target,
        layers=stage.layers,
        source=source,
        output=strip,
        tail=tail % stage.target.lanes,
    )


def _clear_margins(
    stage: Stage, x: View, channel: int, wanted: range, held: range
) -> Iterator[Call]:
    """One row's right margin and the next one's left are a single run of zeros."""
    left, width = _margins(stage).before[1], stage.source.shape.w
    start, stop = x.at(wanted.start, -left, channel), x.at(wanted.stop, -left, channel)
    if not held:
        yield from zeros(start, (stop - start) // WORD)
        return
    seam, end = x.at(held.start, width, channel), x.at(held[-1], width, channel)
    yield from zeros(start, (x.at(held.start, 0, channel) - start) // WORD)
    yield from zeros(seam, x.line - width * x.pixel, len(held) - 1, x.line)
    yield from zeros(end, (stop - end) // WORD)
