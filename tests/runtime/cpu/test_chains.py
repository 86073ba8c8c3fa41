"""Chains that branch and join give the bits that their stages give one by one."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import darkrun
from darkrun.runtime.cpu import costs, fusion, plan
from darkrun.runtime.cpu.stages.winograd import Winograd
from tests import graphs
from tests.guards import guarding

TIMES = int(os.environ.get("DARKRUN_TEST_SEEDS", "1"))


def compare(graph, weights, x, precision, side, monkeypatch, layers=None):
    """Every tensor counts as large, a step costs more than any chain, and bands are many."""

    def forward(threads):
        network = darkrun.load(graph, weights, threads=threads, precision=precision)
        return network.forward(x, layers=layers)

    with monkeypatch.context() as patch:
        patch.setattr(fusion, "LONGEST", 1)
        patch.setattr(fusion, "reordered", lambda stages, flow, large: stages)
        patch.setattr(plan, "_add_in_place", lambda steps: None)
        wanted = forward(1)
    monkeypatch.setattr(fusion, "_near_bytes", lambda threads: 0)
    monkeypatch.setattr(Winograd, "chainable", lambda self, threads: True)
    for name, cycles in [("STEP", 1e10), ("TASK", 0), ("CALL", 0)]:
        monkeypatch.setattr(costs, name, cycles)
    with guarding(side):  # Each step also runs with fresh scratch memory, band after band.
        results = [forward(3)]
    for got in [*results, forward(4)]:
        for each, want in zip(got, wanted, strict=True):
            assert_array_equal(each, want)


@pytest.mark.parametrize("seed", range(40 * TIMES))
def test_random_networks(seed, monkeypatch):
    example = (
        graphs.example(seed=seed // 4, large=True)
        if seed % 4 == 0
        else graphs.example(seed=seed, large=False)
    )
    precision = "int8" if seed % 3 == 0 else "float32"
    compare(example.graph, example.weights, example.input, precision, "end", monkeypatch)


@pytest.mark.parametrize(("precision", "side"), [("float32", "start"), ("int8", "end")])
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov7-tiny", "yolov4", "yolo-fastest-1.1"])
def test_blocks_of_published_networks(name, precision, side, monkeypatch, rng):
    graph = darkrun.read_cfg(name, size=(96, 160))
    x, layer = rng.random((1, *graph.input_shape), np.float32), min(60, len(graph.layers) - 1)
    compare(graph, darkrun.random_weights(graph), x, precision, side, monkeypatch, [layer])
