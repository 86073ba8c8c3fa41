"""Time this checkout's forward passes against another checkout's, in turns.

    git worktree add ../earlier COMMIT
    python -m scripts.benchmarks.versions ../earlier [MODEL:WxH]...

Each cell is the other's time divided by this one's, then both times in ms.
"""

import statistics
import subprocess
import sys
from pathlib import Path

import click

from darkrun.runtime.cpu.algorithms import BITS
from scripts.benchmarks.tables import table

HEADLINE = """
    yolov3-tiny:416x416 yolov4-tiny:416x416 yolov7-tiny:416x416 yolov3:416x416 yolov4:416x416
    yolo-fastest-1.1:320x320
""".split()

# For each line that it reads, it prints the best time of a short turn.
TIMER = """
import sys, time
import numpy as np
import darkrun
name, size = sys.argv[1].split(":")
graph = darkrun.read_cfg(name, size=tuple(map(int, size.split("x"))))
network = darkrun.load(graph, darkrun.random_weights(graph), precision=sys.argv[2])
x = np.random.default_rng(0).random((1, *graph.input_shape), np.float32)
for _ in sys.stdin:
    network.forward(x)
    times, stop = [], time.perf_counter() + 0.1
    while (start := time.perf_counter()) < stop:
        network.forward(x)
        times.append(time.perf_counter() - start)
    print(1e3 * min(times), flush=True)
"""


def best_times(checkouts, spec, precision, turns):
    command = [sys.executable, "-c", TIMER, spec, precision]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    timers = [subprocess.Popen(command, cwd=checkout, **pipes) for checkout in checkouts]

    def turn(timer):
        timer.stdin.write("\n")
        return float(timer.stdout.readline())

    times = [[turn(timer) for timer in timers] for _ in range(turns)]
    for timer in timers:
        timer.communicate()
    return [min(each) for each in zip(*times, strict=True)]


@click.command(help=__doc__)
@click.argument("other", type=click.Path(exists=True, file_okay=False))
@click.argument("specs", nargs=-1)
@click.option("--precision", "precisions", multiple=True, default=list(BITS))
@click.option("--turns", default=6, show_default=True)
def main(other, specs, precisions, turns):
    checkouts, rows, gains = [other, Path(__file__).parents[2]], [], []
    for spec in specs or HEADLINE:
        pairs = [best_times(checkouts, spec, precision, turns) for precision in precisions]
        gains.append([theirs / ours for theirs, ours in pairs])
        rows.append([spec, *(f"{a / b:.2f} ({a:.2f}, {b:.2f})" for a, b in pairs)])
    means = [f"**{statistics.geometric_mean(each):.2f}**" for each in zip(*gains, strict=True)]
    table(["Network", *precisions], [*rows, ["Geometric mean", *means]])


if __name__ == "__main__":
    main()
