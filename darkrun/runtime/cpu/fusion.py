"""Which stages are chained, and into how many tasks each chain is cut.

That depends on the number of threads, but the bits of the result do not: every value is the same
sum in the same order, whichever task computes it.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.chains import Chain, Cut
from darkrun.runtime.cpu.memory import WORD
from darkrun.runtime.cpu.stages.base import SAME_PIXEL, Stage, Step

LONGEST = 12  # Stages in a chain. It keeps planning linear.


def form_steps(stages: Sequence[Stage], threads: int) -> list[Step]:
    steps: list[Step] = []
    for run in _runs(stages, threads):
        for cut in _cheapest_chains(run, threads):
            first, *others = cut.stages
            steps += (None if others else first.alone(threads)) or [cut]
    return steps


def _runs(stages: Sequence[Stage], threads: int) -> Iterator[list[Stage]]:
    """The longest rows of stages in which only the next one reads each output."""
    readers = Counter(value for stage in stages for value in stage.inputs)
    run = list(stages[:1])
    for stage, following in pairwise(stages):
        private = readers[stage.output] == 1 and not stage.output.shared
        linked = following.source is stage.output and following.window is not None
        if not (private and linked and stage.chainable(threads) and following.chainable(threads)):
            yield run
            run = []
        run.append(following)
    yield run


class _Prefix(NamedTuple):
    """The best way to do the first stages of a run."""

    cost: float
    last: Cut | None = None
    last_start: int = 0


def _cheapest_chains(run: list[Stage], threads: int) -> list[Cut]:
    best, figures = [_Prefix(0)], cache(_Figures.of)
    for stop in range(1, len(run) + 1):
        cheapest = _Prefix(math.inf)
        for start in reversed(range(max(stop - LONGEST, 0), stop)):
            first, *others = run[start:stop]
            # Tiles cannot be computed for the odd rows that a window after them would ask for.
            if first.tiled and any(stage.window != SAME_PIXEL for stage in others):
                break
            chain, before = Chain([first, *others]), best[start].cost
            each = [figures(stage) for stage in chain.stages]
            cost, cut = _cheapest_cut(chain, each, threads, cheapest.cost - before)
            if before + cost < cheapest.cost:
                cheapest = _Prefix(before + cost, cut, start)
        best.append(cheapest)
    cuts, prefix = [], best[-1]
    while prefix.last:
        cuts.append(prefix.last)
        prefix = best[prefix.last_start]
    return cuts[::-1]


class _Figures(NamedTuple):
    """What the search asks of a stage thousands of times."""

    cycles: float
    weights: int  # In bytes, as is the output.
    output: int
    height: int

    @classmethod
    def of(cls, stage: Stage) -> "_Figures":
        output = stage.output
        return cls(stage.cycles, WORD * stage.weight_words, output.bytes, output.shape.h)


@dataclass(slots=True)
class _Load:
    """What some stages ask of a task. All but the cycles are bytes."""

    cycles: float = 0
    weights: float = 0
    strip: float = 0  # The largest.


def _loads(
    chain: Chain, figures: list[_Figures], heights: list[int], threads: int
) -> tuple[_Load, _Load]:
    """For one band: of the stages that do all channels, and of those that slices divide."""
    whole, sliced, first = _Load(), _Load(), chain.stages[0]
    for index, (cycles, weights, output, height) in enumerate(figures):
        load = sliced if index >= chain.sliced_from else whole
        rows = min(heights[index + 1] / height, 1)
        load.cycles += cycles * rows + costs.CALL
        load.weights += weights
        if index == len(figures) - 1:
            load.cycles += _traffic(output, threads) * rows
        else:
            load.cycles += output * rows / costs.NEAR / 4
            load.strip = max(load.strip, output * rows)
    rows, source = heights[0] / first.source.shape.h, first.source.bytes
    reader = sliced if first.channelwise and not chain.sliced_from else whole
    reader.cycles += _traffic(source, threads) * rows
    if first.window and not first.channelwise:  # Each panel reads the source again.
        whole.strip = max(whole.strip, source * rows)
    return whole, sliced


def _cheapest_cut(
    chain: Chain, figures: list[_Figures], threads: int, limit: float
) -> tuple[float, Cut]:
    """If none costs less than ``limit``, it may give any."""
    slice_counts = costs.task_counts(-(-chain.channels // chain.channel_step), threads)
    shares = [(slices, chain.slice_width(slices) / chain.channels) for slices in slice_counts]
    best = math.inf, 1, 1
    for bands in costs.task_counts(-(-chain.height // chain.row_step), threads):
        heights = chain.heights(bands)
        whole, sliced = _loads(chain, figures, heights, threads)
        # Cutting finer only adds work, so the search ends when that, evenly shared, is too much.
        least = whole.cycles + sliced.cycles + costs.TASK
        least += (whole.weights + sliced.weights) / costs.NEAR / 2
        if least * chain.height / heights[-1] / threads + costs.STEP > min(best[0], limit):
            break
        for slices, share in shares:
            weights = whole.weights + sliced.weights * share
            strips = whole.strip + sliced.strip * share
            cached = weights + 2 * strips < costs.CACHE
            each = whole.cycles + sliced.cycles * share
            each += weights / (costs.NEAR if cached else costs.FAR) / 2
            each += max(0, 2 * strips - costs.CACHE) * 1.5 / costs.FAR  # Dearer than not fusing.
            # A thread takes a slice's bands in a row, and must fetch each slice's weights once.
            fetched = whole.weights + sliced.weights * share * -(-slices // threads)
            computing = costs.makespan(bands * slices, each, threads)
            best = min(best, (costs.overlapped(computing, fetched / costs.MEMORY), bands, slices))
            work = bands * (slices * (whole.cycles + costs.TASK) + sliced.cycles)
            if work / threads + costs.STEP > min(best[0], limit):
                break
    return best[0], Cut(chain, *best[1:])


def _traffic(size: int, threads: int) -> float:
    """The cycles to read or write a whole tensor of so many bytes, outside the strips."""
    return size / (costs.NEAR if size < costs.CACHE // 2 * threads else costs.FAR)
