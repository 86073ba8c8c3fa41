"""What the cuda backend costs the host: starting up, each picture, and a strided batch.

    scripts/standin-gpu python scripts/benchmarks/gpu_host.py

The stand-in runs no kernel, so no figure here is a GPU's time. It copies memory on the calling
thread, so each includes copying the input once. Exits 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
from PIL import Image

import darkrun

FRAME = (480, 640, 3)
BATCH = 40  # More than go through the GPU at once.


def median_ms(call, repeats, clock):
    call()
    times = []
    for _ in range(repeats):
        start = clock()
        call()
        times.append(1000 * (clock() - start))
    return statistics.median(times)


def process_seconds(command, cpu_time):
    def clock():
        return sum(os.times()[2:4]) if cpu_time else time.perf_counter()

    start = clock()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return clock() - start


def channels_last(shape):
    """A batch on the GPU, strided as PyTorch's ``channels_last`` is."""
    from numba import cuda

    c, h, w = shape
    memory = cuda.to_device(np.zeros((BATCH, h, w, c), np.float32))
    view = {"shape": (BATCH, c, h, w), "strides": tuple(memory.strides[i] for i in (0, 3, 1, 2))}
    interface = memory.__cuda_array_interface__ | view
    return SimpleNamespace(__cuda_array_interface__=interface, memory=memory)


@click.command(help=__doc__)
@click.option("--model", default="yolov4-tiny", show_default=True)
@click.option("--cpu-time", is_flag=True, help="Not the wall's time; for a busy machine.")
def main(model, cpu_time):
    clock = time.thread_time if cpu_time else time.perf_counter
    graph = darkrun.read_cfg(model)
    frame = np.random.default_rng(0).integers(0, 256, FRAME, np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DARKRUN_CACHE_DIR"] = folder
        cfg, picture = Path(folder, "model.cfg"), Path(folder, "picture.jpg")
        cfg.write_text(graph.to_cfg())
        darkrun.random_weights(graph).save(graph, cfg.with_suffix(".weights"))
        Image.fromarray(frame).save(picture)
        command = [sys.executable, "-m", "darkrun", "infer", cfg, picture, "--backend", "cuda"]
        first, *later = (process_seconds(command, cpu_time) for _ in range(4))
        network, batch = darkrun.load(cfg, backend="cuda"), channels_last(graph.input_shape)
        detect = median_ms(lambda: network.detect(frame), 2000, clock)
        bgr = median_ms(lambda: network.detect(frame, bgr=True), 2000, clock)
        forward = median_ms(lambda: network.forward(batch), 5, clock)
    rows = [
        ("darkrun infer, first process", first, "s", None),
        ("darkrun infer, later processes", statistics.median(later), "s", 3),
        ("detect, 640x480", detect, "ms", 0.4),
        ("detect, 640x480, BGR", bgr, "ms", 0.4),
        (f"forward, {BATCH} images, channels last", forward, "ms", None),
    ]
    for what, value, unit, target in rows:
        verdict = f"under {target}: {'met' if value < target else 'missed'}" if target else ""
        click.echo(f"{what:36}{value:8.2f} {unit:3}{verdict}".rstrip())
    sys.exit(any(target and value >= target for _, value, _, target in rows))


if __name__ == "__main__":
    main()
