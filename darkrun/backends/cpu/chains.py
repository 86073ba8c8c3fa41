"""Fusing stages. A task takes a band of rows through a whole chain, in strips that stay in cache.

How stages are chained and cut depends on the number of threads, but the bits of the result do not:
every value is the same sum in the same order, whichever task computes it.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from darkrun.backends.cpu import costs
from darkrun.backends.cpu.memory import Value, View, staggered, whole_lines
from darkrun.backends.cpu.stages.base import Box, Stage, Step, clipped
from darkrun.backends.cpu.stages.moving import CopyChannels, zeros
from darkrun.graph.shape import Window
from darkrun.native.abi import SCRATCH, Call, FloatPtr
from darkrun.native.tape import Task
from darkrun.program.lifetimes import Lifetime, place

LONGEST = 8


def form_steps(stages: Sequence[Stage], threads: int) -> list[Step]:
    """Cut each run of stages that could be chained where the cost model says that it pays."""
    readers = Counter(value for stage in stages for value in stage.inputs)
    steps: list[Step] = []
    run: list[Stage] = []
    for stage, following in zip(stages, [*stages[1:], None], strict=True):
        run.append(stage)
        private = readers[stage.output] == 1 and not stage.output.shared
        linked = following and following.source is stage.output and following.window
        if not (private and linked and stage.chainable(threads) and following.chainable(threads)):
            for chain in _cheapest_chains(run, threads):
                steps += (len(chain.stages) == 1 and chain.stages[0].alone(threads)) or [chain]
            run = []
    return steps


def _cheapest_chains(run: list[Stage], threads: int) -> list["Chain"]:
    best: list[tuple[float, int, Chain | None]] = [(0, 0, None)]  # For each prefix of the run.
    for stop in range(1, len(run) + 1):
        options = []
        for start in range(stop - 1, max(stop - LONGEST, 0) - 1, -1):
            # Tiles cannot be computed for the odd rows that a window after them would ask for.
            if run[start].tiled and not all(map(_keeps_rows, run[start + 1 : stop])):
                break
            chain = Chain(run[start:stop], threads)
            options.append((best[start][0] + chain.cost, start, chain))
        best.append(min(options, key=lambda option: option[0]))
    chains, (_, start, last) = [], best[-1]
    while last:
        chains.append(last)
        _, start, last = best[start]
    return chains[::-1]


def _keeps_rows(stage: Stage) -> bool:
    return stage.window == Window()


class _Cut(NamedTuple):
    cost: float
    bands: int
    slices: int


class _Strip(NamedTuple):
    """Where a task keeps a stage's source."""

    offset: int
    pixel: int
    line: int


class Chain:
    """Stages that each read the one before. Tasks are bands of rows by slices of channels."""

    def __init__(self, stages: list[Stage], threads: int) -> None:
        first = stages[0]
        if _margins(first).padded(first.source.shape) != first.source.shape:
            stages = [_padding_copy(first), *stages]
        self.stages, self._threads = stages, threads
        # A slice reaches back to the last stage that mixes channels. Earlier ones do them all.
        self._sliced_from = max((i for i, s in enumerate(stages) if not s.channelwise), default=0)
        self._row_step = max(stage.row_step for stage in stages)
        self._channel_step = math.lcm(*(s.channel_step for s in stages[self._sliced_from :]))
        self._height, self._channels = stages[-1].output.shape.h, stages[-1].channels
        self.cost, self._bands, self._slices = self._cheapest_cut()

    @property
    def values(self) -> list[Value]:
        others = [stage.other for stage in self.stages if stage.other]
        return [self.stages[0].source, *others, self.stages[-1].output]

    @property
    def scratch(self) -> int:
        return self._layout[2]

    def _heights(self, bands: int) -> list[int]:
        """The most rows that a band needs of the first stage's source, and of each one's output."""
        units = -(-self._height // self._row_step)
        heights = [-(-units // bands) * self._row_step]
        for stage in reversed(self.stages):
            whole, rows = stage.source.shape.h, min(heights[-1], stage.output.shape.h)
            share = math.ceil(whole * rows / stage.output.shape.h)
            needed = len(stage.rows_read(range(rows))) if stage.window else share
            heights.append(needed if stage.padded else min(needed, whole))
        return heights[::-1]

    def _slice_width(self, slices: int) -> int:
        units = -(-self._channels // self._channel_step)
        return min(-(-units // slices) * self._channel_step, self._channels)

    def _cheapest_cut(self) -> _Cut:
        threads, first, last = self._threads, self.stages[0], self.stages[-1]
        facts = [(s.cycles, 4 * s.weight_floats, s.output.shape.h, s.output) for s in self.stages]
        slice_counts = costs.task_counts(-(-self._channels // self._channel_step), threads)
        shares = [(slices, self._slice_width(slices) / self._channels) for slices in slice_counts]
        cuts = []
        for bands in costs.task_counts(-(-self._height // self._row_step), threads):
            heights = self._heights(bands)
            # Cycles, bytes of weights and bytes of the largest strip: before slicing, then sliced.
            cycles, weights, strip = [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]
            for index, (work, size, height, output) in enumerate(facts):
                part, rows = index >= self._sliced_from, min(heights[index + 1] / height, 1)
                cycles[part] += work * rows
                weights[part] += size
                if output is not last.output:
                    cycles[part] += 8 * output.floats * rows * costs.STRIP
                    strip[part] = max(strip[part], 4 * output.floats * rows)
            part, rows = (
                first.channelwise and not self._sliced_from,
                heights[0] / first.source.shape.h,
            )
            cycles[part] += _traffic(first.source, threads) * rows
            cycles[1] += _traffic(last.output, threads) * heights[-1] / self._height
            if not first.channelwise and first.window:  # Each panel reads the source again.
                strip[0] = max(strip[0], 4 * first.source.floats * rows)
            for slices, share in shares:
                fetched = weights[0] + weights[1] * share
                held = strip[0] + strip[1] * share
                cached = bands > threads and fetched + held < costs.CACHE
                each = cycles[0] + cycles[1] * share + costs.CALL * len(facts)
                each += fetched / (costs.NEAR * 4 if cached else costs.FAR * 2)
                each += max(0, 2 * held - costs.CACHE) / costs.FAR
                cuts.append(_Cut(costs.makespan(bands * slices, each, threads), bands, slices))
        return min(cuts)

    @cached_property
    def _layout(self) -> tuple[dict[int, _Strip], list[int], int]:
        """By stage, its source's strip and the offset of its room; then the size of them all."""
        heights, width = self._heights(self._bands), self._slice_width(self._slices)
        buffers, strides = {}, {}
        for index, stage in enumerate(self.stages):
            if room := stage.room(heights[index + 1]):
                buffers["room", index] = Lifetime(whole_lines(room), index, index)
            if index:
                sliced = index > self._sliced_from and self._slices > 1
                pixel = staggered(stage.target.padded(width)) if sliced else stage.source.pixel
                line = pixel * _margins(stage).padded(stage.source.shape).w
                size = whole_lines(heights[index] * line)
                strides[index], buffers["strip", index] = (
                    (pixel, line),
                    Lifetime(size, index - 1, index),
                )
        offsets, size = place(buffers)
        strips = {index: _Strip(offsets["strip", index], *pair) for index, pair in strides.items()}
        return strips, [offsets.get(("room", i), 0) for i in range(len(self.stages))], size

    def tasks(self) -> Iterator[Task]:
        for rows in costs.pieces(self._height, self._row_step, self._bands):
            for channels in costs.pieces(self._channels, self._channel_step, self._slices):
                yield [call for calls in self._backwards(rows, channels)[::-1] for call in calls]

    def _backwards(self, rows: range, channels: range) -> list[Iterator[Call]]:
        """The calls for one box of the last stage, then for what that needs, and so on."""
        (strips, rooms, _), scratch = self._layout, FloatPtr.slot(SCRATCH)
        out, parts = self.stages[-1].output.view, []
        for index in range(len(self.stages) - 1, 0, -1):
            stage, (offset, pixel, line) = self.stages[index], strips[index]
            wanted = stage.rows_read(rows)
            held = clipped(wanted, stage.source.shape.h)
            top, left = (wanted if stage.padded else held).start, _margins(stage).before[1]
            needed = channels if stage.channelwise else range(self.stages[index - 1].channels)
            origin = scratch + (offset - top * line + left * pixel - needed.start)
            x = View(origin, pixel, line)
            parts.append(stage.calls(Box(rows, channels, x, out, scratch + rooms[index])))
            if stage.padded:
                parts.append(_clear_margins(stage, x, needed.start, wanted, held))
            if not held:  # The band lies wholly in the padding.
                return parts
            rows, channels, out = held, needed, x
        first = self.stages[0]
        return [
            *parts,
            first.calls(Box(rows, channels, first.source.view, out, scratch + rooms[0])),
        ]


def _margins(stage: Stage) -> Window:
    """A window with the padding that the stage's source must have around it."""
    return stage.window if stage.padded and stage.window else Window()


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
        yield from zeros(start, (stop - start) // 4)
        return
    seam, end = x.at(held.start, width, channel), x.at(held[-1], width, channel)
    yield from zeros(start, (x.at(held.start, 0, channel) - start) // 4)
    yield from zeros(seam, x.line - width * x.pixel, len(held) - 1, x.line)
    yield from zeros(end, (stop - end) // 4)


def _traffic(value: Value, threads: int) -> float:
    """The cycles to read or write a whole tensor outside the strips."""
    size = 4 * value.floats
    return size / (costs.NEAR if size < costs.CACHE // 2 * threads else costs.FAR)
