"""Where a plan's time goes, and how near it comes to the machine's limit."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darkrun.runtime.cpu.kernels.calls import PANEL_HEADER, Matmul, MultiplyRows, matmul_variant
from darkrun.runtime.cpu.memory import allocate
from darkrun.runtime.cpu.plan import Plan
from darkrun.runtime.cpu.stages.base import Stage
from darkrun.runtime.cpu.stages.direct import Filtering
from darkrun.runtime.native.abi import SCRATCH, Call, FloatPtr
from darkrun.runtime.native.tape import Tape, address_of
from darkrun.runtime.native.target import Target
from darkrun.support.arrays import Floats

# The probe's inputs, outputs and weights, in words. Together they fill a cache of 32 kB.
_INPUT_WORDS, _OUTPUT_WORDS, _WEIGHT_WORDS = 2048, 1024, 5120


class Row(NamedTuple):
    """Layers that run fused, and so have one time between them."""

    layers: list[int]
    algorithm: str
    arithmetic: list[str]  # Of its convolutions.
    tasks: int
    seconds: float
    share: float  # Of that time, what its multiply-adds would take at their arithmetic's limit.


class Profile(NamedTuple):
    rows: list[Row]
    limits: dict[str, float]  # Multiply-adds a second, by arithmetic.


def profile(plan: Plan, inputs: Sequence[Floats], seconds: float) -> Profile:
    """Each step's median time within whole passes, so that the caches are as in real use.

    The limits are the best seen between those same passes, so that they follow a machine's drift.
    """
    stages = [stage for step in plan.steps for stage in step.stages]
    widths = {32, *(stage.target.bits for stage in stages)}
    probes = [_Probe(plan.target.with_bits(bits), plan.threads) for bits in sorted(widths)[::-1]]
    limits = {probe.target.arithmetic: 0.0 for probe in probes}
    passes: list[list[float]] = []
    stop = time.perf_counter() + seconds
    while len(passes) < 3 or time.perf_counter() < stop:
        passes.append([])
        plan(*inputs, on_step=lambda: passes[-1].append(time.perf_counter()))
        for probe in probes:
            limits[probe.target.arithmetic] = max(limits[probe.target.arithmetic], probe.rate())
    times = np.median(np.diff(passes), axis=0).tolist()
    merged: dict[tuple[Stage, ...], tuple[int, float]] = {}  # A stage may take two steps.
    for step, tasks, taken in zip(plan.steps, plan.tape.task_counts, times, strict=True):
        merged[tuple(step.stages)] = tasks, taken + merged.get(tuple(step.stages), (0, 0))[1]
    return Profile([_row(fused, *figures, limits) for fused, figures in merged.items()], limits)


def _row(fused: Sequence[Stage], tasks: int, seconds: float, limits: dict[str, float]) -> Row:
    needed = sum(stage.multiplies / limits[stage.target.arithmetic] for stage in fused)
    arithmetic = [stage.arithmetic for stage in fused if isinstance(stage, Filtering)]
    return Row(
        layers=sorted({layer for stage in fused for layer in stage.layers}),
        algorithm=" + ".join(stage.label for stage in fused),
        arithmetic=list(dict.fromkeys(arithmetic)),
        tasks=tasks,
        seconds=seconds,
        share=needed / max(seconds, needed, 1e-12),  # A start that is seen late shortens a step.
    )


class _Probe:
    """The matrix kernel at its best, on data in each core's nearest cache."""

    def __init__(self, target: Target, threads: int) -> None:
        self.target, self._threads = target, threads
        rows, width = target.tile_rows(target.panel), target.panel * target.lanes
        depth, lines = min(256, _WEIGHT_WORDS // width), 1000
        x = FloatPtr.slot(SCRATCH)
        out, weights = x + _INPUT_WORDS, x + _INPUT_WORDS + _OUTPUT_WORDS
        operands = x, depth, 0, out, width, 0, rows, lines, weights, depth
        if target.bits == 32:
            task = [Call(Matmul(*operands, bias=weights), matmul_variant(target.panel, light=True))]
        else:
            task = [Call(MultiplyRows(*operands, bias=weights), target.panel)]
        self._tape = Tape([[task] * 4 * threads], target)
        words = _INPUT_WORDS + _OUTPUT_WORDS + (PANEL_HEADER + depth) * width
        self._scratch = [allocate(words) for _ in range(threads)]
        self._multiplies = 4 * threads * lines * rows * width * depth * target.per_word

    def rate(self) -> float:
        start = time.perf_counter()
        self._tape.run(self._threads, scratch=[*map(address_of, self._scratch)])
        return self._multiplies / (time.perf_counter() - start)
