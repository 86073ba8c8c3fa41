"""Which stages are chained, and into how many tasks each chain is cut.

That depends on the number of threads, but the bits of the result do not: every value is the same
sum in the same order, whichever task computes it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from darkrun.runtime.cpu import costs
from darkrun.runtime.cpu.chains import Chain, Cut
from darkrun.runtime.cpu.flow import Flow, reordered
from darkrun.runtime.cpu.memory import WORD, Value
from darkrun.runtime.cpu.stages.base import Stage, Step

LONGEST = 12  # Stages in a chain. It keeps planning linear.


def form_steps(stages: Sequence[Stage], threads: int) -> list[Step]:
    flow, steps = Flow(stages), list[Step]()
    for run in _runs(reordered(stages, flow, _near_bytes(threads)), flow, threads):
        for cut in _cheapest_chains(run, flow, threads):
            first, *others = cut.stages
            steps += (None if others else first.alone(threads)) or [cut]
    return steps


def _runs(stages: Sequence[Stage], flow: Flow, threads: int) -> Iterator[list[Stage]]:
    """The longest rows of stages that could gain from a chain."""
    run = list(stages[:1])
    for stage, following in pairwise(stages):
        large = max(stage.output.root().bytes, following.output.root().bytes) > _near_bytes(threads)
        linked = flow.feeds_only(stage, following) or (large and following.keeps_rows)
        if not (linked and stage.chainable(threads) and following.chainable(threads)):
            yield run
            run = []
        run.append(following)
    yield run


class _Prefix(NamedTuple):
    """The best way to do the first stages of a run."""

    cost: float
    last: Cut | None = None
    last_start: int = 0


def _cheapest_chains(run: list[Stage], flow: Flow, threads: int) -> list[Cut]:
    best, figures = [_Prefix(0)], cache(_work)
    for stop in range(1, len(run) + 1):
        cheapest = _Prefix(math.inf)
        for start in reversed(range(max(stop - LONGEST, 0), stop)):
            if not (chain := Chain.of(run[start:stop], flow)):
                break
            each, before = _figures(chain, flow, threads, figures), best[start].cost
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
    weights: int  # In bytes, as is the next.
    held: int  # Of its output, if the band must stay in cache.
    height: int
    fetching: float  # The cycles to read its inputs,
    reread: int  # and the bytes of those that it reads for each panel.


def _work(stage: Stage) -> tuple[float, int]:
    return stage.cycles, WORD * stage.weight_words


def _figures(
    chain: Chain, flow: Flow, threads: int, work: Callable[[Stage], tuple[float, int]]
) -> list[_Figures]:
    members, seen, figures = set(chain.stages), set[Value](), []
    for stage, source in zip(chain.stages, chain.sources, strict=True):
        (cycles, weights), output, fetching = work(stage), stage.output, 0.0
        for value in {source, *stage.side_inputs} - seen:
            if value.root() not in chain.inner:
                near = (w.output for w in members.intersection(flow.writers.get(stage, ())))
                far = 1 - sum(part.shape.c for part in near if part.overlaps(value)) / value.shape.c
                fetching += _traffic(value.bytes, threads) * max(far, 0)
        if output.root() in chain.inner:
            cycles, held = cycles + output.bytes / costs.NEAR / 4, output.root().bytes
        else:
            cycles += _traffic(output.bytes, threads)
            held = 0 if members.isdisjoint(flow.readers[stage]) else output.bytes
        reread = source.bytes if stage.window and not stage.channelwise else 0
        seen |= {source, output}
        figures.append(_Figures(cycles, weights, held, output.shape.h, fetching, reread))
    return figures


@dataclass(slots=True)
class _Load:
    """What some stages ask of a task. All but the cycles are bytes."""

    cycles: float = 0
    weights: float = 0
    strip: float = 0  # The largest.


def _loads(chain: Chain, figures: list[_Figures], heights: list[int]) -> tuple[_Load, _Load]:
    """For one band: of the stages that do all channels, and of those that slices divide."""
    whole, sliced = _Load(), _Load()
    for index, (cycles, weights, held, height, fetching, reread) in enumerate(figures):
        load = sliced if index >= chain.sliced_from else whole
        rows = min(heights[index] / height, 1)
        load.cycles += cycles * rows + costs.CALL
        load.weights += weights
        load.strip = max(load.strip, held * rows)
        (whole if reread and index == chain.sliced_from else load).cycles += fetching * rows
        whole.strip = max(whole.strip, reread * rows)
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
        whole, sliced = _loads(chain, figures, heights)
        # Cutting finer only adds work, so the search ends when that, evenly shared, is too much.
        least = whole.cycles + sliced.cycles + costs.TASK
        least += (whole.weights + sliced.weights) / costs.NEAR / 2
        if least * figures[-1].height / heights[-1] / threads + costs.STEP > min(best[0], limit):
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
    return size / (costs.NEAR if size < _near_bytes(threads) else costs.FAR)


def _near_bytes(threads: int) -> int:
    """A smaller tensor stays in the cores' own caches from one step to the next."""
    return costs.CACHE // 2 * threads
