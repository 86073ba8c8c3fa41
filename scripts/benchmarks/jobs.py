"""Measure a job's rate beside bare ``forward``, and its memory at two lengths.

    python scripts/benchmark_jobs.py --pictures FOLDER

The pictures of FOLDER are repeated to fill the job. Without it, they are generated at 640x480.
A model with no weights gets random ones, and a threshold at which it finds a few objects.
Peak memory is read from the operating system, which needs Linux or macOS.
"""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from PIL import Image

import darkrun
from darkrun.jobs import Job
from darkrun.media.pictures import read_pixels
from darkrun.media.sources import find
from darkrun.media.video import writing_video
from darkrun.weights.companions import find_weights

OBJECTS = 5  # In a picture, about as many as a trained model finds in COCO's.


def generate_pictures(folder: Path) -> list[Path]:
    """Smooth colours under grain, so that a file is about as large as a photograph's."""
    rng, paths = np.random.default_rng(0), [folder / f"generated-{n}.jpg" for n in range(20)]
    for path in paths:
        smooth = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize((640, 480))
        grainy = np.asarray(smooth) + rng.normal(0, 10, (480, 640, 1))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths


def copy_pictures(source: str, folder: Path) -> list[Path]:
    """The first hundred, on the disk where they can be linked to."""
    paths = [Path(item.picture) for item in itertools.islice(find(source), 100) if item.picture]
    if not paths:
        raise click.UsageError(f"{source} holds no pictures")
    return [shutil.copyfile(path, folder / f"{n}{path.suffix}") for n, path in enumerate(paths)]


def fill_folder(folder: Path, samples: list[Path], count: int) -> Path:
    folder.mkdir()
    for number, sample in zip(range(count), itertools.cycle(samples)):
        os.link(sample, folder / f"{number:06}{sample.suffix}")
    return folder


def fill_video(path: Path, samples: list[Path], count: int) -> Path:
    frames = [np.asarray(Image.fromarray(read_pixels(p)).resize((640, 480))) for p in samples]
    with writing_video(path, path, 25, frames[0]) as writer:
        for number in range(count):
            writer.write(frames[number // 25 % len(frames)])
    return path


def prepare_model(model: str, samples: list[Path], scratch: Path) -> tuple[Path, float]:
    """Its weights, and the threshold to use."""
    graph = darkrun.read_cfg(model)
    if found := find_weights(graph):
        return found, 0.25
    network = darkrun.load(graph, darkrun.random_weights(graph))
    network.save_weights(path := scratch / "random.weights")
    scores = np.concatenate([network.detect(sample).confidence for sample in samples])
    return path, float(np.sort(scores)[-OBJECTS * len(samples) :][0]) if scores.size else 0.25


def forward_rate(network: darkrun.Network, count: int) -> float:
    x = np.random.default_rng(0).random((1, *network.graph.input_shape), np.float32)
    network.forward(x)
    started = time.perf_counter()
    for _ in range(count):
        network.forward(x)
    return count / (time.perf_counter() - started)


def job_rate(network: darkrun.Network, folder: Path, threshold: float) -> float:
    """From listing the folder to the saved file."""
    started = time.perf_counter()
    counts = Job(network, folder, threshold=threshold, save=folder.with_suffix(".jsonl")).run()
    return counts.pictures / (time.perf_counter() - started)


def measure_command(*words: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of a whole ``darkrun infer`` process."""
    # A child's peak starts at its parent's size, so a small process stands between.
    report = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-m", "darkrun", "infer", *map(str, words)]
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", report, *command], capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(done.stderr)
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - started, int(done.stdout) * unit / 1e6


@click.command(help=__doc__)
@click.option("--model", default="yolov4-tiny", show_default=True)
@click.option("--pictures", type=click.Path(exists=True, file_okay=False))
@click.option("--count", default=1000, show_default=True, help="Pictures in the job.")
@click.option("--rounds", default=5, show_default=True, help="Turns of forward and the job.")
@click.option("--memory/--no-memory", default=True, help="Also run jobs ten times as long.")
def main(model: str, pictures: str | None, count: int, rounds: int, memory: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        samples = copy_pictures(pictures, scratch) if pictures else generate_pictures(scratch)
        weights, threshold = prepare_model(model, samples, scratch)
        network, folder = darkrun.load(model, weights), fill_folder(scratch / "job", samples, count)
        options = "--threshold", threshold, "--json", "--save", scratch / "results.jsonl"
        rates = [
            (
                job_rate(network, folder, threshold),
                forward_rate(network, count),
                count / measure_command(model, weights, folder, *options)[0],
            )
            for _ in range(rounds)
        ]
        job, bare, command = map(statistics.median, zip(*rates, strict=True))
        click.echo(f"bare forward: {bare:.1f} a second")
        click.echo(f"{count:,} pictures: {job:.1f} a second, {job / bare:.0%} of bare forward")
        click.echo(f"the same as a whole command: {command / bare:.0%} of bare forward")
        for length in (count, 10 * count) if memory else ():
            sources = {
                "pictures": fill_folder(scratch / str(length), samples, length),
                "frames": fill_video(scratch / f"{length}.mp4", samples, length),
            }
            for kind, source in sources.items():
                _, peak = measure_command(model, weights, source, *options)
                click.echo(f"peak memory at {length:,} {kind}: {peak:.0f} MB")


if __name__ == "__main__":
    main()
