"""Where a plan's time goes, and how near it comes to the machine's limit."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from darkrun.backends.cpu.kernels.calls import Matmul, matmul_variant
from darkrun.backends.cpu.memory import allocate
from darkrun.backends.cpu.plan import Plan
from darkrun.backends.cpu.stages.base import Stage
from darkrun.native.abi import SCRATCH, Call, FloatPtr
from darkrun.native.tape import Tape
from darkrun.native.target import Target
from darkrun.weights.values import Floats


class Row(NamedTuple):
    """Layers that run fused, and so have one time between them."""

    layers: list[int]
    algorithm: str
    tasks: int
    seconds: float
    multiplies: int


def profile(plan: Plan, inputs: Sequence[Floats], seconds: float) -> list[Row]:
    """Each step's median time within whole passes, so that the caches are as in real use."""
    passes: list[list[float]] = []
    stop = time.perf_counter() + seconds
    while len(passes) < 3 or time.perf_counter() < stop:
        passes.append([])
        plan(*inputs, on_step=lambda: passes[-1].append(time.perf_counter()))
    times = np.median(np.diff(passes), axis=0).tolist()
    merged: dict[tuple[Stage, ...], tuple[int, float]] = {}  # A stage may take two steps.
    for step, tasks, taken in zip(plan.steps, plan.tape.task_counts, times, strict=True):
        merged[tuple(step.stages)] = tasks, taken + merged.get(tuple(step.stages), (0, 0))[1]
    return [
        Row(
            sorted({layer for stage in stages for layer in stage.layers}),
            " + ".join(stage.label for stage in stages),
            *figures,
            sum(stage.multiplies for stage in stages),
        )
        for stages, figures in merged.items()
    ]


def peak_multiplies(target: Target, threads: int) -> float:
    """Multiply-adds a second of the matrix kernel, on data in each core's nearest cache."""
    rows, width = target.tile_rows(target.panel), target.panel * target.lanes
    depth, lines = min(256, 5120 // width), 3000
    x = FloatPtr.slot(SCRATCH)
    out, weights = x + 2048, x + 3072
    arguments = Matmul(x, depth, 0, out, width, 0, rows, lines, weights, depth, bias=weights)
    task = [Call(arguments, matmul_variant(target.panel, light=True))]
    tape, best = Tape([[task] * 4 * threads], target), float("inf")
    scratch = [allocate(3072 + depth * width) for _ in range(threads)]
    for _ in range(20):
        start = time.perf_counter()
        tape.run(threads, scratch=scratch)
        best = min(best, time.perf_counter() - start)
    return 4 * threads * lines * rows * width * depth / best
