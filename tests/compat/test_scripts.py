"""Scripts written for OpenCV 4 and for darknet.py, with only their import changed."""

import json
import re
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

MODEL = "models/yolo-fastest-1.1/yolo-fastest-1.1"
DNN = "from cv2 import dnn", "from darkrun.compat import dnn"
DARKNET = "import darknet", "from darkrun.compat import darknet"


@pytest.fixture
def run(shared, monkeypatch, capsys):
    def run(name, imports, *arguments):
        code = (Path(__file__).parent / "scripts" / name).read_text(encoding="utf-8")
        assert code.count(imports[0]) == 1
        monkeypatch.chdir(shared)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        exec(code.replace(*imports), {})
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(("name", "call"), [("detection_model.py", 0), ("read_net.py", 1)])
def test_dnn_scripts_give_opencv_4s_boxes(shared, run, name, call):
    want = json.loads((shared / "pipeline/opencv4/detect.json").read_bytes())[call]
    found = np.array(
        json.loads(run(name, DNN, f"{MODEL}.cfg", f"{MODEL}.weights", want["image"], 320))
    )
    assert found[:, 0].tolist() == want["classIds"]
    assert_allclose(found[:, 1], want["confidences"], rtol=0, atol=3e-3)
    assert_allclose(found[:, 2:], want["boxes"], rtol=0, atol=1)


def test_the_video_loop_of_darknet_py(shared, run, tmp_path):
    clip, drawn = tmp_path / "clip.avi", tmp_path / "drawn.avi"
    writer = cv2.VideoWriter(str(clip), cv2.VideoWriter.fourcc(*"MJPG"), 25, (512, 384))
    for name in "dog", "horses":
        writer.write(cv2.resize(cv2.imread(str(shared / f"images/{name}.png")), (512, 384)))
    writer.release()
    files = f"{MODEL}.cfg", "images/coco.data", f"{MODEL}.weights", clip, drawn
    _, dog, horses = run("video_loop.py", DARKNET, *files).split("\nObjects:\n")
    assert re.search(r"^dog: \d+\.\d+%    \(left_x: 10\d   top_y:  20\d ", dog, re.MULTILINE)
    assert "horse: " in horses
    assert cv2.VideoCapture(str(drawn)).get(cv2.CAP_PROP_FRAME_COUNT) == 2
