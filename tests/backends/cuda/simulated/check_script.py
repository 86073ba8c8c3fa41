"""scripts/check_gpu.py, with the simulator in the GPU's place and without PyTorch."""

import json
import runpy

import pytest
from click.testing import CliRunner

import darkrun
from darkrun.backends.cuda import jobs
from darkrun.backends.cuda.kernels import values
from tests.cuda import ROOT

script = runpy.run_path(str(ROOT / "scripts" / "check_gpu.py"))


@pytest.fixture
def run(tmp_path):
    def run(*, xnor=False):
        net = darkrun.GraphBuilder(width=4, height=4, channels=7)
        net.batchnorm()
        if xnor:
            net.convolutional(filters=1, size=1, xnor=True, activation="linear")
            net.route(layers=[0])
        net.scale_channels(from_=net.avgpool() - 1)
        net.yolo(classes=2, num=1, mask=[0], anchors=[3, 2])
        (tmp_path / "small.cfg").write_text(net.build().to_cfg())
        options = ["--model", tmp_path / "small.cfg", "--json", tmp_path / "out.json"]
        options += "--case reorg --size 4 --batch 2 --seconds 0 --no-pytorch".split()
        done = CliRunner().invoke(script["main"], map(str, options), catch_exceptions=False)
        return done, json.loads((tmp_path / "out.json").read_text())

    return run


@pytest.mark.parametrize(("xnor", "checks"), [(False, 7), (True, 3)])
def test_it_checks_and_times(run, xnor, checks):
    done, results = run(xnor=xnor)
    assert done.exit_code == 0, done.output
    assert f"{checks} of {checks} checks passed" in done.output
    (times,) = results["ms"].values()
    assert set(times["darkrun"]) == set(times["darkrun --half"]) == {"1", "2"}


def test_it_fails_on_a_wrong_kernel(run, monkeypatch):
    monkeypatch.setattr(values, "ADD", jobs.OPERATIONS.index("multiply"))
    done, results = run()
    assert done.exit_code == 1
    assert any("darkrun, batch 1: output 0 is off" in line for line in results["failures"])


def test_targets_compare_the_right_times():
    trial = script["Trial"]("cuda", 32, 0, None)
    trial.times = {
        "yolov3-tiny": {"darkrun": {1: 0.5}, "PyTorch": {1: 0.4}},
        "yolov3-tiny_xnor": {"darkrun": {1: 0.3}},
        "yolov4-tiny": {"darkrun": {1: 0.6}, "darkrun, picture to boxes": {1: 1.1}},
    }
    assert trial.targets() == {
        "yolov3-tiny is no slower than PyTorch at batch 1": False,
        "yolov3-tiny_xnor is faster than yolov3-tiny": True,
        "yolov4-tiny takes under 1 ms from picture to boxes": False,
    }
