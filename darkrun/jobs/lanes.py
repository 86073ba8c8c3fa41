"""Doing a job's tasks on this machine.

Pictures side by side, each on one core, never wait for each other as the threads of one forward
pass do, and decoding does not take a core from a pass that is counting on it.
"""

import copy
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from darkrun.jobs.work import Outcome, Task, Worker
from darkrun.native.cores import available_cores
from darkrun.pipeline.overlap import ordered_map

_MOST_LANES = 8  # Each holds a decoded picture and a network's working memory.


def run_in_turn(worker: Worker, tasks: Iterable[Task]) -> Generator[Outcome, None, None]:
    """Reads nothing ahead, so that a live source's frame is fresh when its turn comes."""
    return (worker(task) for task in tasks)


def run_in_lanes(
    worker: Worker, tasks: Iterable[Task], expected: int | None
) -> Generator[Outcome, None, None]:
    """``expected`` is the number of tasks, if it is known."""
    _keep_freed_memory()
    network, backend = worker.network, worker.network.backend
    if network.program.state:
        return ordered_map(worker, tasks)
    cores = backend.threads or available_cores()
    lanes = min(cores, _MOST_LANES, expected or cores)
    if backend.name == "cpu" and lanes > 1:
        # The cores that are left over serve as helpers, which all lanes share.
        network = copy.copy(network)
        network.backend = replace(backend, threads=cores - lanes + 1)
        worker = Worker(network, worker.top, worker.options)
    turns = _Turns(lanes if backend.name == "cpu" else 1)
    threads = lanes + 1  # One more decodes while all lanes compute.
    return ordered_map(lambda task: worker(task, turns.take()), tasks, threads, 2 * threads)


def _keep_freed_memory() -> None:
    """Else each picture's buffers go back to the system, and the next pays for new pages.

    glibc keeps up to twice the largest block that it has seen freed. This one is never touched.
    """
    np.empty(16 << 20, np.uint8)


class _Turns:
    """Lets ``lanes`` threads compute at once. The first goes alone, since it makes the plan."""

    def __init__(self, lanes: int) -> None:
        self._free, self._unopened = threading.Semaphore(1), lanes - 1

    @contextmanager
    def take(self) -> Iterator[None]:
        with self._free:
            yield
            opening, self._unopened = self._unopened, 0
            if opening:
                self._free.release(opening)
