"""Time ``detect`` on a video frame beside a bare ``forward``.

    python scripts/benchmark_detect.py [--weights yolov4-tiny.weights --picture photo.jpg]

The two are called in turns. Random weights find objects everywhere, so without trained ones the
threshold is set to leave as many candidates as a busy street would.
"""

import time
from functools import partial

import click
import numpy as np

import darkrun
from darkrun.vision.pictures import as_image

FRAME = (1280, 720)
CANDIDATES = 100


@click.command()
@click.option("--model", default="yolov4-tiny", show_default=True)
@click.option("--weights", help="[default: random]")
@click.option("--picture", help="[default: noise]")
@click.option("--threads", type=int)
@click.option("--repeats", default=300, show_default=True)
def main(
    model: str, weights: str | None, picture: str | None, threads: int | None, repeats: int
) -> None:
    graph, rng = darkrun.read_cfg(model), np.random.default_rng(0)
    values = darkrun.random_weights(graph)
    for index, head in graph.heads.items():  # As in a trained network, few cells hold an object.
        values.layers[index - 1]["bias"][head.coords :: head.entries] -= 4
        values.layers[index - 1]["bias"][head.coords + 1 :: head.entries] += 8
    network = darkrun.load(graph, weights or values, threads=threads)
    frame = rng.integers(0, 256, (*FRAME[::-1], 3), np.uint8)
    if picture:
        frame = np.asarray(as_image(picture).resize(FRAME))
    threshold = 0.25
    if not weights:
        threshold = network.detect(frame, threshold=0, nms=0)[CANDIDATES].confidence
    calls = {
        "forward": partial(network.forward, rng.random((1, *graph.input_shape), np.float32)),
        "detect": partial(network.detect, frame, threshold=threshold, bgr=not picture),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - start))
    click.echo(f"{len(calls['detect']())} detections")
    for label, figure in (("best", np.min), ("median", np.median)):
        forward, detect = figure(times["forward"]), figure(times["detect"])
        ratio = detect / forward
        click.echo(f"{label:7}forward {forward:.2f} ms, detect {detect:.2f} ms, ratio {ratio:.3f}")


if __name__ == "__main__":
    main()
