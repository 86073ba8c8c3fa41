"""Measure ``darkrun serve`` on loopback, beside ``detect`` and a folder job.

    python -m scripts.benchmarks.server [--memory]

The pictures are generated JPEGs of 640x480, and every answer is compared with its picture's own.
A model with no weights gets random ones, with heads that find a few objects.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import click
import psutil

import darkrun
from scripts.benchmarks.jobs import fill_folder, generate_pictures, job_rate, weights_for

CROWD = 200  # Clients at once.
LONG_RUN = 20_000  # Requests.


class Load:
    """The clients of one server."""

    def __init__(self, port: int, network: darkrun.Network, paths: list[Path]) -> None:
        self.port = port
        self.pictures = [path.read_bytes() for path in paths]
        self.answers = [network.detect(picture).to_dict() for picture in self.pictures]

    def client(self, numbers: range) -> list[tuple[int, float]]:
        """The status and the seconds of each request, all on one connection."""
        results = []
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            for index in (number % len(self.pictures) for number in numbers):
                started = time.perf_counter()
                connection.request("POST", "/v1/detect", self.pictures[index])
                response = connection.getresponse()
                body = response.read()
                results.append((response.status, time.perf_counter() - started))
                if response.status != 503 and json.loads(body) != self.answers[index]:
                    raise click.ClickException(f"picture {index} got the answer {body[:200]!r}")
        return results

    def together(self, clients: int, count: int) -> list[tuple[int, float]]:
        with ThreadPoolExecutor(clients) as threads:
            shares = threads.map(self.client, (range(n, count, clients) for n in range(clients)))
            return [result for share in shares for result in share]

    def rate(self, clients: int, count: int) -> float:
        started = time.perf_counter()
        answered = sum(status == 200 for status, _ in self.together(clients, count))
        return answered / (time.perf_counter() - started)


@contextmanager
def running(model: str, weights: Path) -> Iterator[tuple[psutil.Process, int]]:
    line = [sys.executable, "-m", "darkrun", "serve", model, str(weights), "--port=0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            ready = next((text for text in process.stderr if text.startswith("serving ")), None)
            if ready is None:
                raise click.ClickException(f"this did not start: {' '.join(line)}")
            yield psutil.Process(process.pid), int(ready.rpartition(":")[2])
        finally:
            process.terminate()


def megabytes(server: psutil.Process) -> float:
    return server.memory_info().rss / 1e6


def detect_seconds(network: darkrun.Network, picture: bytes) -> float:
    started = time.perf_counter()
    network.detect(picture)
    return time.perf_counter() - started


def report_one_client(load: Load, network: darkrun.Network, rounds: int) -> None:
    direct, served = [], []
    for _ in range(2 * rounds):
        direct += [detect_seconds(network, picture) for picture in load.pictures]
        served += [seconds for _, seconds in load.client(range(len(load.pictures)))]
    alone, through = (1000 * statistics.median(times) for times in (direct, served))
    click.echo(
        f"one client: {through:.1f} ms, {through / alone:.2f} times detect's {alone:.1f} ms"
        " (target: at most 1.15)"
    )


def report_crowd(load: Load, server: psutil.Process) -> None:
    sizes, done = [megabytes(server)], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(megabytes(server))

    threading.Thread(target=watch, daemon=True).start()
    statuses = Counter(status for status, _ in load.together(CROWD, 10 * CROWD))
    done.set()
    click.echo(
        f"{CROWD} clients: {statuses[200]:,} answered and {statuses[503]:,} refused;"
        f" {sizes[0]:.0f} MB before, and at most {max(sizes):.0f} MB"
    )


@click.command(help=__doc__)
@click.option("--model", default="yolov4-tiny", show_default=True)
@click.option("--count", default=240, show_default=True, help="Pictures in a turn of the job.")
@click.option("--rounds", default=5, show_default=True, help="Turns of the server and the job.")
@click.option("--memory", is_flag=True, help=f"Also follow memory over {LONG_RUN:,} requests.")
def main(model: str, count: int, rounds: int, memory: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        paths = generate_pictures(scratch)
        weights = weights_for(model, paths, scratch)
        network, folder = darkrun.load(model, weights), fill_folder(scratch / "job", paths, count)
        with running(model, weights) as (server, port):
            load = Load(port, network, paths)
            click.echo(f"first request: {1000 * load.client(range(1))[0][1]:.1f} ms")
            report_one_client(load, network, rounds)

            job_rate(network, fill_folder(scratch / "warm-up", paths, 16))
            rates = [(load.rate(8, count), job_rate(network, folder)) for _ in range(rounds)]
            served, job = map(statistics.median, zip(*rates, strict=True))
            click.echo(
                f"eight clients: {served:.1f} a second, {served / job:.0%} of a job's {job:.1f}"
                " (target: at least 85%)"
            )

            for tenth in range(1, 11) if memory else ():
                load.together(8, LONG_RUN // 10)
                click.echo(f"{tenth * LONG_RUN // 10:,} requests: {megabytes(server):.0f} MB")
            report_crowd(load, server)


if __name__ == "__main__":
    main()
