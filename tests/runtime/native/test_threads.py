"""darkrun's threads inside other people's programs."""

import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import darkrun
from darkrun.ops.calls import Permute
from darkrun.runtime.backend import Backend
from darkrun.runtime.cpu.kernels.calls import Zip
from darkrun.runtime.native import helpers
from darkrun.runtime.native.abi import Call, FloatPtr, WordPtr
from darkrun.runtime.native.cores import available_cores
from darkrun.runtime.native.tape import Tape
from darkrun.runtime.native.target import current
from tests.systems import ctrl_c, needs_posix, own_terminal

PROLOGUE = """
import gc, multiprocessing, os, sys, threading
import numpy as np
import darkrun

graph = darkrun.read_cfg("yolo-fastest-1.1", size=96)
network = darkrun.load(graph, darkrun.random_weights(graph), threads=3)
x = np.random.default_rng(0).random((1, 3, 96, 96), np.float32)

def result(_=None):
    return network.forward(x)[0].tobytes()
"""


def program(tmp_path, main):
    path = tmp_path / "program.py"
    body = textwrap.indent(textwrap.dedent(main), "    ")
    path.write_text(f"{PROLOGUE}\nif __name__ == '__main__':{body}")
    return [sys.executable, str(path)]


def output_of(command):
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=600
    ).stdout


def small(seed=0, threads=3):
    graph = darkrun.read_cfg("yolo-fastest-1.1", size=64)
    return darkrun.load(graph, darkrun.random_weights(graph, seed=seed), threads=threads)


@pytest.mark.parametrize("networks", [1, 2])
def test_callers_at_once_get_their_own_results(networks, rng):
    inputs = rng.random((40, 1, 3, 64, 64), np.float32)
    wanted = [small(seed, threads=1) for seed in range(networks)]
    shared = [small(seed) for seed in range(networks)]  # Their first calls race too.
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: shared[i % networks].forward(inputs[i]), range(40)))
    for i, got in enumerate(results):
        assert_array_equal(got[1], wanted[i % networks].forward(inputs[i])[1])


def test_a_batch_that_may_not_be_written(rng):
    x = rng.random((3, 3, 64, 64), np.float32)
    frozen, network = np.frombuffer(x.tobytes(), np.float32).reshape(x.shape), small()
    want = np.concatenate([network.forward(image[None])[1] for image in x])
    assert_array_equal(network.forward(frozen)[1], want)


def test_the_caller_finishes_if_no_helper_comes(monkeypatch, rng):
    x = rng.random((1, 3, 64, 64), np.float32)
    want = small().forward(x)[0]
    monkeypatch.setattr(helpers, "offer", lambda errands: None)
    assert_array_equal(small().forward(x)[0], want)


@pytest.mark.parametrize("helping", [0, 1, 5, 63])
def test_each_task_runs_once_and_in_its_step_however_many_helpers_come(helping, monkeypatch):
    """Each task adds 1 to a cell that tasks of other steps add to as well."""
    counts, offer = [64, 1, 7, 0, 63, 65, 500], helpers.offer
    sums, one, steps = np.zeros((500, 16), np.float32), np.ones(16, np.float32), []
    for step, count in enumerate(counts):
        cells = (FloatPtr.to(sums[(task + step) % 500]) for task in range(count))
        adding = (Zip(at, 0, 0, at, 0, 0, 1, 1, 1, FloatPtr.to(one), 0, 0, 0, 0) for at in cells)
        steps.append([[Call(arguments)] for arguments in adding])
    monkeypatch.setattr(helpers, "offer", lambda errands: offer(errands[::-1][:helping]))
    Tape(steps, current()).run(64)
    want = sum(np.roll(np.arange(500) < count, step) for step, count in enumerate(counts))
    assert_array_equal(sums[:, 0], want)


def test_a_small_network_wakes_few_threads(monkeypatch):
    offered = []
    monkeypatch.setattr(helpers, "offer", lambda errands: offered.append(len(errands)))
    small(threads=128).forward(np.zeros((1, 3, 64, 64)))
    assert 0 < max(offered) < 16


def test_absurdly_many_threads_are_refused():
    with pytest.raises(darkrun.ArgumentError, match="threads is 100000, far more than this"):
        small(threads=100_000)


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_posix("fork")), "spawn"])
def test_child_processes_after_use(method, tmp_path):
    main = f"""
        want = result()
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            print(pool.map(result, range(6)) == [want] * 6, result() == want)
    """
    assert output_of(program(tmp_path, main)) == "True True\n"


@needs_posix("fork")
def test_fork_while_another_thread_runs(tmp_path):
    main = """
        want = result()
        threading.Thread(target=lambda: [result() for _ in iter(int, 1)], daemon=True).start()
        for _ in range(10):
            if not os.fork():
                os._exit(result() != want)
            print(os.wait()[1], end="", flush=True)
    """
    assert output_of(program(tmp_path, main)) == "0" * 10


def test_ctrl_c_interrupts_and_the_network_still_works(tmp_path):
    main = """
        want = result()
        try:
            print("running", flush=True)
            while True:
                result()
        except KeyboardInterrupt:
            print(result() == want)
    """
    with subprocess.Popen(
        program(tmp_path, main), stdout=subprocess.PIPE, text=True, **own_terminal()
    ) as child:
        assert child.stdout.readline() == "running\n"
        ctrl_c(child)
        assert child.communicate(timeout=600)[0] == "True\n"
    assert child.returncode == 0


def test_ctrl_c_as_the_helpers_set_out_leaves_them_no_task(monkeypatch):
    """Else they would work on memory that the exception frees, such as a first call's weights."""
    x, out = np.ones(64, np.float32), np.zeros(64, np.float32)
    shape, strides = np.array([1, 1, 1, 1, 64]), np.ones(5, np.int64)
    fields = {"extents": WordPtr.to(shape), "strides": WordPtr.to(strides), "image_size": 64}
    task = [Call(Permute(x=FloatPtr.to(x), out=FloatPtr.to(out), images=1, **fields))]
    tape, errands = Tape([[task] * 3], current()), []

    def interrupted(offered):
        errands.extend(offered)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(helpers, "offer", interrupted)
        with pytest.raises(KeyboardInterrupt):
            tape.run(2)
    (errand,) = errands
    errand()
    assert not out.any()
    tape.run(2)
    assert out.all()


def test_ctrl_c_while_a_first_call_packs_the_weights(tmp_path):
    main = """
        from darkrun.runtime.native import helpers

        def interrupted(errands):
            late.extend(errands)
            raise KeyboardInterrupt

        graph, late, offer = darkrun.read_cfg("yolov3-tiny", size=96), [], helpers.offer
        network = darkrun.load(graph, darkrun.random_weights(graph), threads=2)
        helpers.offer = interrupted
        try:
            result()
        except KeyboardInterrupt:
            helpers.offer = offer
        gc.collect()
        late.pop()()
        got = result()
        network = darkrun.load(graph, network.weights)
        print(got == result())
    """
    assert output_of(program(tmp_path, main)) == "True\n"


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, MemoryError])
def test_an_interruption_while_a_tape_reports_its_steps(error):
    def interrupted():
        raise error

    with pytest.raises(error):
        Tape([[], []], current()).run(1, on_step=interrupted)


def test_first_calls_together_plan_once(monkeypatch):
    network, x = small(), np.zeros((1, 3, 64, 64))
    plans, original, together = [], Backend.compile, threading.Barrier(8, timeout=600)

    def counting(*arguments):
        plans.append(original(*arguments))
        return plans[-1]

    def first_call(_):
        together.wait()
        network.forward(x)

    monkeypatch.setattr(Backend, "compile", counting)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(first_call, range(8)))
    assert len(plans) == 1


@needs_posix("fork")
def test_fork_while_another_thread_plans(tmp_path):
    main = """
        from darkrun.runtime.backend import Backend

        def stuck(*_):
            planning.set()
            threading.Event().wait()

        planning, original, Backend.compile = threading.Event(), Backend.compile, stuck
        threading.Thread(target=result, daemon=True).start()
        planning.wait()
        Backend.compile = original
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(len(pool.apply_async(result).get(timeout=500)) > 0)
    """
    assert output_of(program(tmp_path, main)) == "True\n"


def test_idle_helpers_leave_the_tape_and_wait_on_their_queue():
    small().forward(np.zeros((1, 3, 64, 64)))
    idle = [thread for thread in threading.enumerate() if thread.name == "darkrun"]
    everyone = threading.Barrier(len(idle) + 1, timeout=600)
    helpers.offer([everyone.wait] * len(idle))
    everyone.wait()  # Only a helper that has gone back to the queue can get here.
    assert len(idle) >= 2


@needs_posix("sched_getaffinity")
def test_the_default_follows_affinity(tmp_path):
    main = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        darkrun.load(graph, network.weights).forward(x)
        print(threading.active_count())
    """
    assert output_of(program(tmp_path, main)) == "1\n"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "450000 100000"}, 4),
        ({"cpu.max": "50000 100000"}, 1),
        ({"pod/job/cpu.max": "max 100000", "pod/cpu.max": "300000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_default_follows_a_container_quota(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": "0::/pod/job"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_cores(tmp_path) == cores
