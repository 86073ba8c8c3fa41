"""What the other threads do while the caller's makes the first pass."""

import threading

import numpy as np
import pytest

import darkrun
from darkrun.media.items import Item
from darkrun.runtime.engine import Run
from darkrun.support.errors import ImageError
from darkrun.vision.schedules import side_by_side
from darkrun.vision.work import Outcome, Worker


def schedule(ask, count, *, before=()):
    """Gives the results, and an event for when the last image has been taken from the source."""
    all_taken = threading.Event()

    def source():
        yield from before
        for number in range(count):
            yield Outcome(Item(None, np.zeros((8, 8, 3), np.uint8), frame=number))
        all_taken.set()

    worker = Worker(Run.new(darkrun.load("shapes-xnor", threads=2)), ask)
    return side_by_side(worker, source()), all_taken


def test_images_are_read_ahead_of_the_first_pass_but_not_run():
    passes = []

    def ask(run, item):
        if item.frame == 0:
            assert all_taken.wait(30)
        passes.append((item.frame, threading.current_thread()))
        return item.frame

    bad = Outcome(Item("a.jpg", error=ImageError("it is damaged", "copy it again")))
    results, all_taken = schedule(ask, 4, before=[bad, Outcome(Item("b.jpg"), result="known")])
    assert [outcome.result for outcome in results] == [None, "known", 0, 1, 2, 3]
    assert passes[0] == (0, threading.current_thread())


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_no_other_thread_takes_up_a_first_pass_that_was_broken_off(failure):
    passes = []

    def ask(run, item):
        passes.append(item.frame)
        assert all_taken.wait(30)
        raise failure

    before = set(threading.enumerate())
    results, all_taken = schedule(ask, 4)
    with pytest.raises(failure):
        next(results)
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()
    assert passes == [0]
