"""darkrun's threads inside other people's programs."""

import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import darkrun
from darkrun.native import team
from darkrun.native.cores import available_cores

PROLOGUE = """
import multiprocessing, os, sys, threading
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


def test_the_caller_finishes_if_no_helper_comes(monkeypatch, rng):
    x = rng.random((1, 3, 64, 64), np.float32)
    want = small().forward(x)[0]
    monkeypatch.setattr(team, "offer", lambda jobs: None)
    assert_array_equal(small().forward(x)[0], want)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_after_use(method, tmp_path):
    main = f"""
        want = result()
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            print(pool.map(result, range(6)) == [want] * 6, result() == want)
    """
    assert output_of(program(tmp_path, main)) == "True True\n"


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
        program(tmp_path, main),
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it.
    ) as child:
        assert child.stdout.readline() == "running\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=600)[0] == "True\n"
    assert child.returncode == 0


def test_idle_helpers_leave_the_tape_and_wait_on_their_queue():
    small().forward(np.zeros((1, 3, 64, 64)))
    helpers = [thread for thread in threading.enumerate() if thread.name == "darkrun"]
    everyone = threading.Barrier(len(helpers) + 1, timeout=600)
    team.offer([everyone.wait] * len(helpers))
    everyone.wait()  # Only a helper that has gone back to the queue can get here.
    assert len(helpers) >= 2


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
