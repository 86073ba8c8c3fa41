"""Kernels that the common detectors do not need, so that a first run need not compile them."""

import math

from darkrun.backends.cpu.kernels.calls import ACCUMULATE, PICK, FollowMaxima, Gather, Runs
from darkrun.backends.cpu.kernels.movement import LOWEST
from darkrun.native.entry import kernel
from darkrun.native.simd import LANES, full, if_equal, if_greater, load, maximum, store


@kernel
def gather(g: Gather) -> None:
    offsets = g.offsets
    for line in range(g.lines):
        for pixel in range(g.pixels):
            out = g.out + (line * g.out_line + pixel * g.out_pixel)
            for i in range(g.length):
                out[i] = g.x[offsets[i]]
            offsets = offsets + g.length


@kernel
def runs(r: Runs) -> None:
    for line in range(r.lines):
        for pixel in range(r.pixels):
            for index in range(r.run_count):
                run = r.out + (line * r.out_line + pixel * r.out_pixel + r.runs[2 * index])
                count, most, total = r.runs[2 * index + 1], run[0], 0.0
                for i in range(count):
                    most = max(most, run[i])
                for i in range(count):
                    if r.softmax:
                        run[i] = math.exp(run[i] - most)
                    total += run[i]
                for i in range(count):
                    run[i] = run[i] / total if r.softmax else total


@kernel
def follow_maxima(f: FollowMaxima) -> None:
    for line in range(f.lines):
        top = f.top + line * f.stride_y
        for pixel in range(f.pixels):
            left = f.left + pixel * f.stride_x
            rows = range(max(top, 0), min(top + f.rows, f.height))
            columns = range(max(left, 0), min(left + f.columns, f.width))
            for lane in range(0, f.vectors * LANES, LANES):
                most, winner, cell = full(LOWEST, 1, 1), full(-1, 1, 1), 0
                for i in rows:
                    for j in columns:
                        v = load(f.guide + ((i * f.width + j) * f.guide_pixel + lane))
                        most, winner, cell = (
                            maximum(v, most),
                            if_greater(v, most, cell, winner),
                            cell + 1,
                        )
                small = f.small + ((line * f.pixels + pixel) * f.small_pixel + lane)
                value, cell = full(0, 1, 1) if f.mode == PICK else load(small), 0
                for i in rows:
                    for j in columns:
                        large = f.large + ((i * f.width + j) * f.large_pixel + lane)
                        old = load(large)
                        if f.mode == PICK:
                            value = if_equal(winner, cell, old, value)
                        else:
                            new = old + value if f.mode == ACCUMULATE else value
                            store(large, if_equal(winner, cell, new, old))
                        cell += 1
                if f.mode == PICK:
                    store(small, value)
