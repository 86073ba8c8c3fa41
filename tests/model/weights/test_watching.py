"""Edited weights run as they are saved, and unedited ones cost a pass nothing."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import darkrun
from darkrun.export import to_onnx
from darkrun.model.weights import watching
from darkrun.runtime.program.primitives import Conv

X = np.random.default_rng(0).random((1, 4, 6, 8), np.float32)


@pytest.fixture(params=["reference", "cpu"])
def network(request):
    net = darkrun.GraphBuilder(width=8, height=6, channels=4)
    net.convolutional(filters=4, size=3, pad=1, batch_normalize=True, activation="leaky")
    net.convolutional(filters=4, size=3, pad=1, share_index=0, binary=True, activation="leaky")
    net.convolutional(filters=2, activation="linear")
    graph = net.build()
    return darkrun.load(graph, darkrun.random_weights(graph), backend=request.param)


@pytest.fixture
def assert_runs_as_saved(tmp_path):
    def check(network, before):
        (got,) = network.forward(X)
        network.save_weights(path := tmp_path / "edited.weights")
        saved = darkrun.load(network.graph, path, backend=network.backend.name)
        assert_array_equal(got, saved.forward(X)[0])
        assert not np.array_equal(got, before)
        return got

    return check


def scale_in_place(arrays, name):
    arrays[name] *= 2


def assign(arrays, name):
    arrays[name] = arrays[name] * 2


def swap(arrays, name):
    arrays[name][[0, 1]] = arrays[name][[1, 0]]


def through_a_buffer(arrays, name):
    np.frombuffer(arrays[name], np.float32).fill(0.5)


@pytest.mark.parametrize("name", ["weights", "bias", "variance"])
@pytest.mark.parametrize("edit", [scale_in_place, assign, swap, through_a_buffer])
def test_an_edit_after_a_first_call(network, edit, name, assert_runs_as_saved):
    (before,) = network.forward(X)
    edit(network.weights.layers[0], name)
    assert_runs_as_saved(network, before)


def test_an_edit_before_the_first_call(network, assert_runs_as_saved):
    (before,) = copy.deepcopy(network).forward(X)
    network.weights.layers[0]["bias"][:] = 1
    assert_runs_as_saved(network, before)


def test_a_view_that_is_kept_is_heard_each_time(network, assert_runs_as_saved):
    row = network.weights.layers[2]["weights"].reshape(2, -1)[1]
    for _ in range(3):
        (before,) = network.forward(X)
        row += 1
        assert_runs_as_saved(network, before)


def test_an_edit_after_passes_without_one(network, assert_runs_as_saved, monkeypatch):
    for _ in range(3):
        network.forward(X)
        network.forward(X)
        with monkeypatch.context() as patch:  # By now no layer is even asked.
            patch.setattr(watching.WatchedArrays, "revision", None)
            (before,) = network.forward(X)
        network.weights.layers[2]["bias"][0] += 1
        assert_runs_as_saved(network, before)


def test_weights_of_the_callers_own_arrays(network, assert_runs_as_saved):
    own = [{name: v.copy() for name, v in arrays.items()} for arrays in network.weights.layers]
    (before,) = network.forward(X)
    network.weights = darkrun.Weights(tuple(own))
    for values in (own[0]["scale"], own[2]["bias"]):
        values += 1
        before = assert_runs_as_saved(network, before)


def test_all_networks_on_the_weights_follow(network, assert_runs_as_saved):
    twins = [
        copy.copy(network),
        network.resize(width=4).resize(width=8),
        darkrun.load(network.graph, network.weights),
    ]
    befores = [twin.forward(X)[0] for twin in twins]
    network.weights.layers[0]["mean"][:] = 1
    network.forward(X)
    for twin, before in zip(twins, befores, strict=True):
        assert_runs_as_saved(twin, before)


def test_a_pickle_takes_the_edits_so_far_and_no_later_ones(network, assert_runs_as_saved):
    (before,) = network.forward(X)
    bias = network.weights.layers[2]["bias"]
    bias += 1
    twin = pickle.loads(pickle.dumps(network))
    bias += 1
    got = assert_runs_as_saved(twin, before)
    twin.weights.layers[2]["bias"] += 1
    assert_array_equal(assert_runs_as_saved(twin, got), network.forward(X)[0])


def test_the_export_follows(network):
    network.weights.layers[2]["bias"][:] = 1234.5
    assert np.float32([1234.5, 1234.5]).tobytes() in to_onnx(network).SerializeToString()


def test_an_edit_that_does_not_fit(network):
    network.weights.layers[2]["bias"] = np.zeros(3, np.float32)
    with pytest.raises(darkrun.WeightsError, match="do not fit layer 2"):
        network.forward(X)


def test_only_what_is_held_is_hashed_and_only_what_changed_is_folded_again(network, monkeypatch):
    def filters():
        return [node.op.filters for node in network.program.nodes if isinstance(node.op, Conv)]

    program, before = network.program, filters()
    assert network.weights.layers[0]["weights"].any()
    assert network.program is program
    network.weights.layers[2]["bias"] += 1
    assert [new is old for new, old in zip(filters(), before, strict=True)] == [True, True, False]
    monkeypatch.setattr(watching, "_digest", None)
    network.forward(X)
