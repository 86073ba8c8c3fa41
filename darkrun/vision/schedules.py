"""Which of this machine's threads work on the images. Each way gives the outcomes in order."""

import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np

from darkrun.runtime.engine import Run
from darkrun.runtime.native.cores import available_cores
from darkrun.support.background import map_in_order
from darkrun.vision.work import Outcome, T, Worker

Schedule = Callable[[Worker[T], Iterable[Outcome[T]]], Generator[Outcome[T], None, None]]

_READERS = 2  # Each image that waits costs its full size in memory.
_MOST_PASSES = 8  # At once. Each holds a decoded image and a network's working memory.


def one_at_a_time(
    worker: Worker[T], outcomes: Iterable[Outcome[T]]
) -> Generator[Outcome[T], None, None]:
    """The caller's thread runs the network, with the plan that it has, while others read ahead."""
    with closing(map_in_order(worker.read, outcomes, _READERS)) as decoded:
        for outcome in decoded:
            yield worker.draw(worker.infer(outcome))


def side_by_side(
    worker: Worker[T], outcomes: Iterable[Outcome[T]], count: int | None = None
) -> Generator[Outcome[T], None, None]:
    """An image on each core, which never wait for each other as the threads of one pass do.

    That needs a plan of its own, so it pays on long runs. ``count`` is that of the images.
    """
    outcomes = iter(outcomes)
    if worker.run.engine.recurrent:
        yield from one_at_a_time(worker, outcomes)
        return
    threads = _width(worker.run, count) + 1  # One more decodes while the others compute.
    run, passes = share_cores(worker.run, count)
    worker, turn, warm = worker.on(run), threading.Semaphore(0), threading.Event()
    # The first pass compiles and plans, which only the caller's thread can break off at Ctrl-C.
    for first in map(worker.read, outcomes):
        if first.pixels is not None:
            break
        yield worker.draw(first)
    else:
        return
    starter = Outcome[T](first.item)  # Stands in for it, so that asking for it starts the threads.

    def do(outcome: Outcome[T]) -> Outcome[T]:
        if outcome is starter:
            return outcome
        worker.read(outcome)
        with turn:
            if not warm.is_set():
                return outcome
            worker.infer(outcome)
        return worker.draw(outcome)

    with closing(map_in_order(do, chain([starter], outcomes), threads, 2 * threads)) as done:
        try:
            next(done)
            worker.infer(first)  # Meanwhile the other threads decode the next images.
            warm.set()
        finally:
            turn.release(passes)
        yield worker.draw(first)
        del first  # Else its pixels would stay in memory until the job ends.
        yield from done


def share_cores(run: Run, count: int | None = None) -> tuple[Run, int]:
    """The run for passes that go side by side, and how many of them fill the cores."""
    _keep_freed_memory()
    passes = _width(run, count) if run.backend.uses_threads else 1
    if passes > 1:  # The cores that are left over serve as helpers, which all passes share.
        run = replace(run, backend=replace(run.backend, threads=_cores(run) - passes + 1))
    return run, passes


def _cores(run: Run) -> int:
    return run.backend.threads or available_cores()


def _width(run: Run, count: int | None) -> int:
    """How many images are worked on at once."""
    return min(_cores(run), _MOST_PASSES, count or _MOST_PASSES)


def _keep_freed_memory() -> None:
    """Else each image's buffers go back to the system, and the next pays for new pages.

    glibc keeps up to twice the largest block that it has seen freed. This one is never touched.
    """
    np.empty(16 << 20, np.uint8)
