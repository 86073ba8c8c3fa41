import json

import pytest

import darkrun
from tests.cfgs import cfg
from tests.workplace import REPORTS, run

CFG = REPORTS / "clean" / "model.cfg"


def test_it_prints_the_graphs_summary():
    assert run("summary", "yolov4-tiny").stdout == darkrun.read_cfg("yolov4-tiny").summary() + "\n"


def test_the_json(tmp_path):
    (tmp_path / "a.cfg").write_text(cfg("[conv] filters=2", "width=10 height=5 channels=3"))
    layer = {"index": 0, "type": "convolutional", "inputs": [], "shape": [2, 5, 10]}
    costs = {"bflops": 600e-9, "params": 8}
    expected = {"input": [3, 5, 10], "layers": [layer | costs]} | costs
    assert json.loads(run("summary", tmp_path / "a.cfg", "--json").stdout) == expected


@pytest.mark.parametrize(
    ("size", "shape"),
    [("608", [3, 608, 608]), ("608x352", [3, 352, 608]), ("608 X 352", [3, 352, 608])],
)
def test_json_at_another_size(size, shape):
    printed = json.loads(run("summary", "yolov3-tiny", "--size", size, "--json").stdout)
    assert list(printed) == ["input", "layers", "bflops", "params"]
    assert printed["input"] == shape
    assert printed["layers"][0]["shape"] == [16, *shape[1:]]


@pytest.mark.parametrize("size", ["0", "-32", "608x", "1x2x3", "big", "4.5", "9" * 5000])
def test_a_size_that_is_none_is_wrong_usage(size):
    assert run("summary", "yolov3-tiny", "--size", size).exit_code == 2


def test_weights_are_checked_without_running():
    short = REPORTS / "truncated-weights" / "model.weights"
    assert run("summary", CFG, "--weights", CFG.with_suffix(".weights")).stdout.endswith("fits\n")
    refused = run("summary", CFG, "--weights", short)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "ends in layer 4" in refused.stderr
    accepted = run("summary", CFG, "--weights", short, "--allow-partial")
    assert accepted.stdout.endswith("has none for layer 4\n")
