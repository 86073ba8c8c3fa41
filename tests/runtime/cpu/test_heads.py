"""Heads that are computed only where the objectness passes give the bits of whole ones."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import darkrun
from darkrun.runtime.backend import Backend
from darkrun.runtime.native.target import current
from darkrun.runtime.placement import Placement
from tests import cfgs
from tests.guards import guarding

BODY = "[convolutional] filters=24 size=3 pad=1 stride=2 activation=leaky"
ANCHORS = "classes=28 num=3 anchors=2,3,4,4,7,5"


def last(filters=99, more="size=1 activation=linear"):
    return f"[convolutional] filters={filters} {more}"


SPARSE = {
    "yolo": f"{last()} [yolo] {ANCHORS}",
    "scaled": f"{last()} [yolo] {ANCHORS} scale_x_y=1.1",
    "new_coords": f"{last(more='size=1 activation=logistic')} [yolo] {ANCHORS} new_coords=1",
    "no more ops": f"{last(more='size=1 activation=linear')} [yolo] {ANCHORS} new_coords=1",
    "one anchor": f"{last(90)} [yolo] classes=85 num=1 anchors=3,3",
    "gaussian": f"{last(111)} [Gaussian_yolo] {ANCHORS}",
    "region": f"{last()} [region] {ANCHORS} softmax=1",
}
WHOLE = {
    "raw classes": f"{last()} [region] {ANCHORS}",
    "few classes": f"{last(6)} [yolo] classes=1 num=1 anchors=3,3",
    "3x3": f"{last(more='size=3 pad=1 activation=linear')} [yolo] {ANCHORS}",
    "scaled objectness": f"{last(more='size=1 activation=ramp')} [yolo] {ANCHORS}",
    "shortcut": f"{last()} {last()} [shortcut] from=-2 [yolo] {ANCHORS}",
}


def sparse_plan(network):
    program = replace(network.program, decoded=list(network.graph.heads.values()))
    return network.backend.compile(program, [program.outputs[i] for i in network.graph.outputs])


def compare(layers, sparse, precision="float32", threads=3, **reading):
    graph = darkrun.parse_cfg(
        cfgs.cfg(f"{BODY} {layers}", "width=46 height=30 channels=3"), **reading
    )
    weights = darkrun.random_weights(graph)
    network = darkrun.load(graph, weights, precision=precision, threads=threads)
    plan = sparse_plan(network)
    assert plan.sparse == sparse
    pixels = np.random.default_rng(0).integers(0, 256, (30, 46, 3), np.uint8)
    placement, counts = Placement.stretched((46, 30), (46, 30)), []
    outputs = network.forward(network.backend.fit(pixels, placement))
    scores = network.backend.decode(graph, outputs, 0).rows[:, 4:]
    objectness, best = np.sort(scores[:, 0]), np.sort(scores[:, 1:].max(axis=1))
    middle = len(best) // 2
    for threshold in np.minimum([0, best[middle], best[-5], *objectness[[middle, -9]], 1], 1):
        want = network.backend.decode(graph, outputs, threshold)
        got = network.backend.find_candidates(plan, graph, pixels, placement, threshold)
        assert_array_equal(got.index, want.index)
        assert got.rows.tobytes() == want.rows.tobytes()
        counts.append(len(want.index))
    assert counts[0] > counts[1] > counts[2] > 0


@pytest.mark.parametrize("precision", ["float32", "int16", "int8"])
@pytest.mark.parametrize("kind", SPARSE)
def test_sparse_heads(kind, precision, each_width, integers_wherever_allowed):
    compare(SPARSE[kind], [True], precision, threads=1)
    with guarding("end"):  # Which also makes NaN of whatever is not computed.
        compare(SPARSE[kind], [True], precision)


@pytest.mark.parametrize("softmax", [0, 1])
def test_pjreddies_region(softmax):
    compare(f"{last()} [region] {ANCHORS} softmax={softmax}", [True], dialect="pjreddie")


@pytest.mark.parametrize("kind", WHOLE)
def test_other_heads_stay_whole(kind):
    compare(WHOLE[kind], [False])


def test_a_head_that_reads_narrow_lines_stays_whole(integers_wherever_allowed):
    """Such a kernel cannot be run for single pixels."""
    layers = f"[upsample] {last(more='size=1 activation=leaky')} [yolo] {ANCHORS}"
    compare(layers, [not current().with_bits(8).has_dot], "int8")


def test_heads_that_other_layers_read_stay_whole():
    head = SPARSE["yolo"]
    compare(f"{head} {head} [route] layers=-2 {head}", [False, False, True])


def test_cells_without_an_object_are_skipped():
    graph = cfgs.graph(f"{BODY} {SPARSE['yolo']}")
    plan = sparse_plan(darkrun.load(graph, darkrun.random_weights(graph)))
    x = np.random.default_rng(0).random((1, 3, 32, 32), np.float32)
    best = plan(x, np.float32([[0]]))[1][..., :3].max(axis=-1)
    with guarding("start"):
        guarded = sparse_plan(darkrun.load(graph, darkrun.random_weights(graph)))
        output, _ = guarded(x, np.float32([[threshold := np.median(best)]]))
    assert_array_equal(np.isfinite(output[..., 0]), best > threshold)


def test_detect_makes_one_plan_and_that_is_sparse(monkeypatch):
    graph, plans, original = cfgs.graph(f"{BODY} {SPARSE['yolo']}"), [], Backend.compile

    def noting(*arguments):
        plans.append(original(*arguments))
        return plans[-1]

    monkeypatch.setattr(Backend, "compile", noting)
    darkrun.load(graph, darkrun.random_weights(graph)).detect(np.zeros((9, 9, 3), np.uint8))
    assert [plan.sparse for plan in plans] == [[True]]
