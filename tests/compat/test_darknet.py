import ctypes
import json

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import darkrun
from darkrun.compat import darknet
from tests import conformance


@pytest.fixture
def tiny(tmp_path):
    case = conformance.case("yolo")
    (tmp_path / "a.names").write_text("cat\ndog\nFußgänger\n", encoding="utf-8")
    (tmp_path / "obj.txt").write_text("classes = 3\nnames = a.names\n")
    return darknet.load_network(str(case.cfg).encode(), tmp_path / "obj.txt", case.weights, 1)


def test_load_network(tiny):
    network, names, colours = tiny
    assert names == list(colours) == ["cat", "dog", "Fußgänger"]
    assert len(set(colours.values())) == 3
    _, height, width = network.graph.input_shape
    assert (darknet.network_width(network), darknet.network_height(network)) == (width, height)


def test_detect_image_gives_darknets_boxes_under_plain_nms(shared):
    variants = json.loads((shared / "pipeline/detections/variants.json").read_bytes())
    case = next(c for c in variants if c["cfg_edits"] == {"yolo": {"nms_kind": "default"}})
    stem = shared / "models" / case["model"] / case["model"]
    network, names, _ = darknet.load_network(
        f"{stem}.cfg", shared / "images/coco.data", f"{stem}.weights"
    )
    image = darknet.load_image(bytes(shared / case["image"]), 0, 0)
    found = darknet.detect_image(network, names, image, thresh=case["thresh"])
    assert [percent for _, percent, _ in found] == sorted(percent for _, percent, _ in found)
    found.sort(key=lambda detection: -float(detection[1]))
    assert len(found) == len(case["detections"])
    for (name, percent, box), want in zip(found, case["detections"], strict=True):
        assert name == names[want["class"]]
        assert len(percent.partition(".")[2]) <= 2
        assert float(percent) == pytest.approx(100 * want["prob"], abs=0.015)
        assert_allclose(np.divide(box, [image.w, image.h] * 2), want["box"], atol=1e-4)


def test_load_image_stretches_as_darknet(shared, tmp_path):
    recorded = conformance.read_arrays(shared / "pipeline/preprocess/resize-down.npz")
    Image.fromarray(recorded["rgb"]).save(tmp_path / "a.png")
    _, height, width = recorded["tensor"].shape
    image = darknet.load_image(tmp_path / "a.png", width, height)
    assert (image.w, image.h, image.c) == (width, height, 3)
    assert_array_equal(image.data, recorded["tensor"].ravel())


def test_an_image_of_a_third_size_is_stretched_twice(tiny, tmp_path, rng):
    network = tiny[0]
    Image.fromarray(rng.integers(0, 256, (20, 30, 3), np.uint8)).save(tmp_path / "a.png")
    image = darknet.load_image(tmp_path / "a.png", 1, 1)
    flat = np.broadcast_to(image.data[:, None, None], network.graph.input_shape)
    assert_allclose(
        darknet.predict_image(network, image), network.forward(flat[None])[0].ravel(), atol=1e-5
    )


def test_bytes_pointers_and_arrays_fill_an_image(tiny, rng):
    network = tiny[0]
    _, height, width = network.graph.input_shape
    frame = rng.integers(0, 256, (height, width, 3), np.uint8)
    (want,) = network.forward(frame.transpose(2, 0, 1)[None] / np.float32(255))
    for data in frame.tobytes(), frame.ctypes.data_as(ctypes.c_char_p), np.asfortranarray(frame):
        image = darknet.make_image(width, height, 3)
        darknet.copy_image_from_bytes(image, data)
        assert_allclose(darknet.predict_image(network, image), want.ravel(), atol=1e-5)


def test_printing_and_drawing(capsys):
    found = [("dog", "70.23", (20.0, 30.4, 10.0, 21.0))]
    assert darknet.bbox2points(found[0][2]) == (15, 20, 25, 41)
    darknet.print_detections(found)
    darknet.print_detections(found, coordinates=True)
    assert capsys.readouterr().out == (
        "\nObjects:\ndog: 70.23%\n"
        "\nObjects:\ndog: 70.23%    (left_x: 20   top_y:  30   width:   10   height:  21)\n"
    )
    frame = np.zeros((50, 50, 3), np.uint8)
    vast = [("dog", "9.5", (0, 0, 1e12, 1e12))]
    assert darknet.draw_boxes(found + vast, frame, {"dog": (1, 2, 3)}) is frame
    assert (frame[41, 20].tolist(), frame[30, 20].tolist()) == ([1, 2, 3], [0, 0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: darknet.copy_image_from_bytes(darknet.make_image(2, 2, 3), b"ab"), "has 12"),
        (lambda net: darknet.copy_image_from_bytes(darknet.make_image(2, 2, 3), 12), "tobytes"),
        (lambda net: darknet.detect_image(net, [], np.zeros((4, 4, 3))), "make it with load_image"),
        (lambda net: darknet.detect_image(net, [], darknet.make_image(4, 4, 1)), "1 of the 3"),
        (lambda net: darknet.detect_image(net, [], darknet.make_image(4, 4, 3), 25), "from 0 to 1"),
        (lambda net: darknet.make_image(0, 4, 3), "the image's w is 0"),
        (lambda net: darknet.make_image(10**6, 10**6, 3), "past the limit"),
        (lambda net: darknet.load_image(b"absent.jpg", 0, 0), "does not exist"),
        (lambda net: darknet.lib.train_network, "does not support train_network"),
    ],
)
def test_mistakes_are_named(tiny, call, message):
    with pytest.raises(darkrun.DarkrunError, match=message):
        call(tiny[0])


@pytest.mark.parametrize(
    "call",
    [
        darknet.network_width,
        darknet.network_height,
        lambda network: darknet.predict_image(network, darknet.make_image(4, 4, 3)),
        lambda network: darknet.detect_image(network, ["a"], darknet.make_image(4, 4, 3)),
    ],
)
def test_something_else_in_place_of_the_network_is_named(call):
    with pytest.raises(darkrun.ArgumentError, match="the network is of type tuple"):
        call((None, ["a"], {}))


def test_draw_boxes_takes_a_umat():
    found, colors = [("a", "50.0", (20, 20, 10, 1e12))], {"a": (255, 0, 0)}
    want = darknet.draw_boxes(found, np.zeros((40, 40, 3), np.uint8), colors)
    got = darknet.draw_boxes(found, cv2.UMat(np.zeros_like(want)), colors).get()
    assert want[:, 15, 0].all()
    assert (got == want).all()
