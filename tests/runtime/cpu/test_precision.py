"""What int16 and int8 may cost on trained models, and what holds for any network."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import darkrun
from darkrun.runtime.native.target import VARIABLE, runnable
from scripts.benchmarks.accuracy import moves, resnet_errors
from tests import graphs
from tests.guards import guarding

MOST_MOVE = {"int16": (0.001, 0.01), "int8": (0.025, 0.25)}  # The mean, and the largest.
COCO = [
    "yolo-fastest-1.1",
    "yolo-fastest-1.1-xl",
    "yolo-fastest-1.1-region",
    "mobilenetv2-yolov3-nano",
    "yolov3-tiny",
]

each_precision = pytest.mark.parametrize("precision", MOST_MOVE)


@pytest.fixture(
    params={t.with_bits(8).sums_in_shorts: t.name for t in runnable()[::-1] if t.lanes > 4}.values()
    or [runnable()[0].name]
)
def byte_range(request, monkeypatch):
    """The best instruction set that uses all of a byte, and the best that cannot."""
    monkeypatch.setenv(VARIABLE, request.param)


@pytest.fixture
def pictures(shared):
    return sorted((shared / "images" / "coco").glob("*.jpg"))


def cfg_of(shared, name):
    return shared / "models" / name / f"{name}.cfg"


@each_precision
@pytest.mark.parametrize("name", [*COCO, "yoloface-500k-v2", "tiny-darknet"])
def test_scores_move_little(name, precision, byte_range, shared, pictures):
    mean, largest = moves(cfg_of(shared, name), pictures, precision)
    assert mean <= MOST_MOVE[precision][0]
    assert largest <= MOST_MOVE[precision][1]


@pytest.mark.parametrize(
    ("name", "data", "in_int16"),
    [
        *((name, "coco", 0.002) for name in COCO),
        ("digits-yolo-xnor", "digits", 0.01),
        ("mnist-xnor", "mnist", 0.01),
    ],
)
def test_accuracy_holds(name, data, in_int16, byte_range, shared):
    def accuracy(precision):
        network = darkrun.load(cfg_of(shared, name), precision=precision)
        scored = network.evaluate(shared / "images" / f"{data}.list")
        return scored.map if network.graph.heads else scored.top[1]

    exact = accuracy("float32")
    assert accuracy("int16") == pytest.approx(exact, abs=in_int16)
    assert accuracy("int8") >= exact - 0.015


ON_ANOTHER_CPU = """
import sys
from llvmlite import binding
binding.get_host_cpu_name = lambda: sys.argv[1]
import darkrun
for precision in ("float32", "int8"):
    print(darkrun.load(sys.argv[2], precision=precision).evaluate(sys.argv[3]).map)
"""


@pytest.mark.parametrize("cpu", ["znver4", "znver5"], ids=["half rate", "full rate"])
def test_accuracy_holds_with_another_cpus_algorithms(cpu, shared):
    given = cpu, cfg_of(shared, "yolov3-tiny"), shared / "images" / "coco.list"
    printed = subprocess.check_output([sys.executable, "-c", ON_ANOTHER_CPU, *given])
    exact, rounded = map(float, printed.split())
    assert rounded >= exact - 0.015


def test_a_deep_trained_network(byte_range, pictures):
    errors = resnet_errors(pictures)
    assert errors["int16"] <= 0.009
    assert errors["int8"] <= 0.1


@each_precision
@pytest.mark.parametrize(
    ("seed", "large"), [*((n, False) for n in range(40)), *((n, True) for n in range(12))]
)
def test_random_networks_repeat_their_bits(
    seed, large, precision, integers_wherever_allowed, every_thread, rng
):
    """At any thread count, between guard pages, and among other images."""
    example = graphs.example(seed=seed, large=large)
    wanted = example.forward(example.load("cpu", threads=1, precision=precision))
    for threads, side in [(2, "start"), (16, "end")]:
        with guarding(side):
            network = example.load("cpu", threads=threads, precision=precision)
            for got, want in zip(example.forward(network), wanted, strict=True):
                assert got.tobytes() == want.tobytes(), f"{threads} threads"
    network, x = example.load("cpu", threads=5, precision=precision), example.input[:1]
    among = network.forward(np.concatenate([100 * rng.standard_normal(x.shape, "f"), x]))
    for got, want in zip(among, wanted, strict=True):
        assert_array_equal(got[1], want[0])


@pytest.mark.parametrize(("precision", "most"), [("int16", 0.01), ("int8", 0.2)])
@pytest.mark.parametrize("seed", range(8))
def test_random_networks_stay_near_the_reference(seed, precision, most, integers_wherever_allowed):
    """Smooth ones, in which no rounding flips a sign or picks another cell."""
    example = graphs.example(seed=seed, large=True, differentiable=True)
    networks = example.load("cpu", precision=precision), example.load("reference")
    for got, want in zip(*(example.forward(n, example.every_layer) for n in networks), strict=True):
        assert np.linalg.norm(got - want) <= most * np.linalg.norm(want)
