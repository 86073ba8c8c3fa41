import itertools
import threading
import time

import pytest

from darkrun.support.background import map_in_order, read_ahead


def test_results_keep_their_order_when_later_ones_finish_first():
    second_done = threading.Event()

    def work(number):
        if number == 0:
            assert second_done.wait(60)
        second_done.set()
        return 10 * number

    assert list(map_in_order(work, range(20), workers=2)) == list(range(0, 200, 10))


def test_reading_stops_a_bounded_way_ahead_and_ends_with_its_reader():
    read = []
    items = read_ahead((read.append(n) or n for n in itertools.count()), ahead=3)
    assert next(items) == 0
    time.sleep(0.1)
    items.close()
    assert len(read) <= 4
    assert "darkrun-reader" not in {thread.name for thread in threading.enumerate()}


def test_a_result_does_not_wait_for_the_next_item():
    answered = threading.Event()

    def items():
        yield 1
        assert answered.wait(60)

    results = map_in_order(str, items())
    assert next(results) == "1"
    answered.set()
    assert list(results) == []


@pytest.mark.parametrize(
    "results",
    [
        lambda: map_in_order(lambda n: 6 // n, [3, 2, 0, 1]),
        lambda: map_in_order(int, (6 // n for n in [3, 2, 0, 1])),
    ],
)
def test_an_error_comes_in_its_turn(results):
    iterator = results()
    assert [next(iterator), next(iterator)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(iterator)


def test_ctrl_c_does_not_wait_for_work_that_is_under_way():
    started, released, ended = threading.Event(), threading.Event(), []

    def work(number):
        if number:
            started.set()
            ended.append(released.wait(60))

    results = map_in_order(work, range(2))
    next(results)
    assert started.wait(60)
    with pytest.raises(KeyboardInterrupt):
        results.throw(KeyboardInterrupt)
    assert ended == []
    released.set()
