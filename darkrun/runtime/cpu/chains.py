"""Fused stages. A task takes a band of rows through a whole chain, in strips that stay in cache."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from darkrun.model.shape import Window
from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.flow import Flow
from darkrun.runtime.cpu.memory import WORD, Value, View, staggered, whole_lines
from darkrun.runtime.cpu.stages.base import SAME_PIXEL, Box, Stage, clipped
from darkrun.runtime.cpu.stages.moving import CopyChannels, zeros
from darkrun.runtime.native.abi import SCRATCH, BytePtr, Call, FloatPtr
from darkrun.runtime.native.tape import Task
from darkrun.runtime.program.lifetimes import Lifetime, place


class Chain:
    """Stages that one task can take a band through. They may branch and join.

    Most compute just their share of the band. A ``leading`` one works for the next stage alone,
    and computes whatever rows that asks for, so neighbouring bands may compute some rows twice.
    A tensor that no other step uses is ``inner``, and exists only as a strip.
    """

    def __init__(self, stages: list[Stage], leading: set[Stage], inner: set[Value]) -> None:
        first = stages[0]
        if _margins(first).padded(first.source.shape) != first.source.shape:
            copy = _padding_copy(first)
            stages, leading, inner = [copy, *stages], leading | {copy}, inner | {copy.output}
        self.stages, self.leading, self.inner = stages, leading, inner
        self.sources = [stages[0].source] + [
            before.output if before in leading else stage.source
            for before, stage in pairwise(stages)
        ]
        sharing = [stage for stage in stages if stage not in leading]
        self.height = min(stage.output.shape.h for stage in sharing)
        self.zooms = {stage: stage.output.shape.h // self.height for stage in sharing}
        self.row_step = math.lcm(
            *(s.row_step // math.gcd(s.row_step, n) for s, n in self.zooms.items())
        )
        # A slice reaches back to the last stage that mixes channels. Earlier ones do them all.
        self.sliced_from = max((i for i, s in enumerate(stages) if not s.channelwise), default=0)
        self.channels = stages[-1].channels
        self.channel_step = math.lcm(*(stage.channel_step for stage in stages[self.sliced_from :]))
        links = zip(stages, self.sources[1:], strict=False)
        straight = all(stage.output is x and not x.shared for stage, x in links)
        if not straight or len(inner) < len(stages) - 1:  # Then it is not sliced.
            self.channel_step = self.channels

    @classmethod
    def of(cls, stages: list[Stage], flow: Flow) -> "Chain | None":
        """None if bands of these stages would depend on each other."""
        members, leading = set(stages), set[Stage]()
        for stage, following in zip(stages[::-1], [None, *stages[::-1]], strict=False):
            readers = members.intersection(flow.readers[stage])
            if any(each in leading or not _shares_rows(stage, each) for each in readers):
                if stage.tiled or not (following and flow.feeds_only(stage, following)):
                    return None
                leading.add(stage)
            if following and _margins(following) != SAME_PIXEL and stage not in leading:
                return None
        heights = [stage.output.shape.h for stage in members - leading]
        if any(height % min(heights) for height in heights):
            return None
        roots = {stage.output.root() for stage in stages if flow.readers[stage]} - flow.beside
        inner = {x for x in roots if x.address is None and members.issuperset(flow.users[x])}
        return cls(stages, leading, inner)

    def heights(self, bands: int) -> list[int]:
        """The most rows that a band needs of each stage's output."""
        band, heights = costs.largest_piece(self.height, self.row_step, bands), list[int]()
        for index in reversed(range(len(self.stages))):
            if zoom := self.zooms.get(self.stages[index]):
                heights.append(band * zoom)
            else:
                heights.append(self.stages[index + 1].rows_needed(heights[-1]))
        return heights[::-1]

    def slice_width(self, slices: int) -> int:
        return costs.largest_piece(self.channels, self.channel_step, slices)


def _shares_rows(writer: Stage, reader: Stage) -> bool:
    """Whether each band of the reader needs only the same band of the writer."""
    made = writer.output
    if reader.window is None or _margins(reader) != SAME_PIXEL:
        return False
    beside = any(map(made.overlaps, reader.side_inputs))
    if beside and made.shape.h != reader.output.shape.h:
        return False
    return reader.keeps_rows or not made.overlaps(reader.source)


class _Layout(NamedTuple):
    """A thread's scratch memory."""

    strips: dict[Value, View]  # Each starts at its origin.
    rooms: list[FloatPtr]  # For each stage.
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
        chain = self.chain
        own = (value for stage in self.stages for value in (*stage.side_inputs, stage.output))
        return [value for value in (*chain.sources, *own) if value.root() not in chain.inner]

    @property
    def scratch_bytes(self) -> int:
        return self._layout.size

    @cached_property
    def _layout(self) -> _Layout:
        chain, strides = self.chain, {}
        heights, width = chain.heights(self.bands), chain.slice_width(self.slices)
        buffers: dict[Value | int, Lifetime] = {}
        for index, stage in enumerate(self.stages):
            buffers[index] = Lifetime(WORD * whole_lines(stage.room(heights[index])), index, index)
            if (root := stage.output.root()) in chain.inner and root not in buffers:
                sliced = index >= chain.sliced_from and self.slices > 1
                pixel = (
                    staggered(self.stages[index + 1].target.padded(width)) if sliced else root.pixel
                )
                line = pixel * self._margins_of(index).padded(root.shape).w
                strides[root] = pixel, line
                buffers[root] = Lifetime(WORD * whole_lines(heights[index] * line), index, index)
            for used in (chain.sources[index].root(), root):
                if used in buffers:
                    buffers[used] = buffers[used]._replace(last=index)
        offsets, size = place(buffers)
        at = {key: FloatPtr(BytePtr.slot(SCRATCH) + offset) for key, offset in offsets.items()}
        strips = {root: View(at[root], *pair) for root, pair in strides.items()}
        return _Layout(strips, [at[index] for index in range(len(self.stages))], size)

    def _margins_of(self, index: int) -> Window:
        """Around that stage's output."""
        leads = self.stages[index] in self.chain.leading
        return _margins(self.stages[index + 1]) if leads else SAME_PIXEL

    def tasks(self) -> Iterator[Task]:
        chain = self.chain
        for channels in costs.pieces(chain.channels, chain.channel_step, self.slices):
            for band in costs.pieces(chain.height, chain.row_step, self.bands):
                yield self._calls(self._boxes(band, channels))

    def _boxes(self, band: range, channels: range) -> list[tuple[range, range]]:
        """Each stage's rows, with any padding that the next stage reads, and its channels."""
        chain, boxes = self.chain, list[tuple[range, range]]()
        for index in reversed(range(len(self.stages))):
            stage = self.stages[index]
            if zoom := chain.zooms.get(stage):
                rows = range(band.start * zoom, band.stop * zoom)
            else:
                reader = self.stages[index + 1]
                asked = clipped(boxes[-1][0], reader.output.shape.h)
                rows = asked and reader.rows_read(asked)  # The band may lie wholly in the padding.
                rows = rows if reader.padded else clipped(rows, stage.output.shape.h)
            sliced = self.slices > 1 and index >= chain.sliced_from
            boxes.append((rows, channels if sliced else range(stage.channels)))
        return boxes[::-1]

    def _calls(self, boxes: list[tuple[range, range]]) -> Iterator[Call]:
        (strips, rooms, _), placed = self._layout, dict[Value, View]()

        def view_of(value: Value) -> View:
            whole = placed.get(value.root())
            return whole._replace(origin=whole.at(0, 0, value.channel)) if whole else value.view

        for index, (stage, (wanted, channels)) in enumerate(zip(self.stages, boxes, strict=True)):
            root, margins = stage.output.root(), self._margins_of(index)
            if strip := strips.get(root):
                origin = strip.at(-wanted.start, margins.before[1], -channels.start)
                placed[root] = strip._replace(origin=origin)
            rows, out = clipped(wanted, root.shape.h), view_of(stage.output)
            if margins != SAME_PIXEL and wanted:
                yield from _clear_margins(self.stages[index + 1], out, channels.start, wanted, rows)
            if rows:
                x = view_of(self.chain.sources[index])
                yield from stage.gated_calls(Box(rows, channels, x, out, rooms[index]))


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
