"""The calls of darknet.py from before 2020, and the steps that scripts copy out of it."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import darkrun
from darkrun.compat import darknet as dn
from darkrun.compat.darknet import loading
from darkrun.media.pictures import read_pixels
from tests import conformance

NAMES = ["cat", "dog", "Fußgänger"]


@pytest.fixture(autouse=True)
def fresh_module(monkeypatch):
    for name in "netMain", "metaMain", "altNames", "_main_files":
        monkeypatch.setattr(dn, name, None)
    monkeypatch.setattr(loading, "_backend", "cpu")
    monkeypatch.setattr(loading, "_gpu", None)


@pytest.fixture
def files(shared, tmp_path):
    stem = shared / "models/digits-yolo-xnor/digits-yolo-xnor"
    (tmp_path / "model.data").write_text(f"classes=10\nnames={stem}.names\n", encoding="utf-8")
    return (
        f"{stem}.cfg",
        f"{stem}.weights",
        tmp_path / "model.data",
        shared / "images/digits/00.png",
    )


@pytest.fixture
def net():
    case = conformance.case("yolo")
    return dn.load_net_custom(bytes(case.cfg), ctypes.c_char_p(bytes(case.weights)), 0, 1)


@pytest.fixture
def frame(rng):
    return rng.integers(0, 256, (30, 70, 3), np.uint8)


def image_of(frame):
    image = dn.make_image(*frame.shape[1::-1], 3)
    dn.copy_image_from_bytes(image, frame.tobytes())
    return image


def table(found):
    """Scores and boxes, best first."""
    assert found
    return np.array(sorted(([score, *box] for _, score, box in found), reverse=True))


def whole(net, image, **options):
    return table(dn.detect_image(net, dn.METADATA(3, NAMES), image, 0.2, **options))


def in_steps(net, w, h, *letter, nms=dn.do_nms_sort):
    count = dn.pointer(dn.c_int(0))
    dets = dn.get_network_boxes(net, w, h, 0.2, 0.5, None, 0, count, *letter)
    nms(dets, count[0], 3, 0.45)
    found = dn.remove_negatives(dets, NAMES, count[0])
    dn.free_detections(dets, count[0])
    return table(found)


def test_load_net_and_detect(files):
    cfg, weights, data, picture = map(os.fsencode, files)
    net, meta = dn.load_net(cfg, weights, 0), dn.load_meta(data)
    found = dn.detect(net, meta, picture)
    scores = [score for _, score, _ in found]
    assert (meta.classes, found[0][0], scores) == (10, b"three", sorted(scores, reverse=True))
    best = net.detect(files[3], letterbox=False)
    assert_allclose(scores[0], best.confidence[0], atol=1e-5)
    assert_allclose(table(dn.detect(net, meta, read_pixels(files[3]))), table(found), atol=1e-3)


def test_perform_detect(files):
    cfg, weights, data, picture = files
    assert dn.performDetect(picture, 0.25, cfg, weights, data, initOnly=True) is None
    net, found = dn.netMain, dn.performDetect(picture, 0.25, cfg, weights, data, showImage=False)
    assert found[0][0] == "three"
    assert found == dn.detect(dn.netMain, dn.metaMain, picture, 0.25)
    pixels = read_pixels(picture)
    shown = dn.performDetect(pixels, 0.25, cfg, weights, data, makeImageOnly=True)
    assert dn.netMain is net
    assert shown["caption"].startswith("three: ")
    assert shown["image"].shape == pixels.shape
    assert (shown["image"] != pixels).any()


def test_classify(net, frame):
    scores = dn.predict_image(net, image_of(frame))[:3].tolist()
    want = sorted(zip(NAMES, scores, strict=True), key=lambda guess: -guess[1])
    assert dn.classify(net, dn.METADATA(3, NAMES), image_of(frame)) == want


def test_every_way_to_make_an_image_gives_the_same(net, frame):
    want, planes = whole(net, image_of(frame)), frame.transpose(2, 0, 1).ravel() / 255
    pair, swapped = dn.array_to_image(frame), image_of(frame[..., ::-1])
    own = dn.IMAGE(70, 30, 3, dn.c_array(dn.c_float, planes))
    swapped_pair = dn.array_to_image(frame[..., ::-1])
    dn.rgbgr_image(swapped)
    dn.rgbgr_image(swapped_pair)
    for image in pair, pair[0], own, swapped, swapped_pair:
        assert_allclose(whole(net, image), want, atol=1e-3)


def test_the_steps_give_what_detect_image_does(net, frame):
    want = whole(net, image_of(frame))
    assert len(want) < len(whole(net, image_of(frame), nms=0))
    dn.lib.network_predict_image(net, image_of(frame))
    assert_allclose(in_steps(net, 70, 30, 0), want, atol=1e-4)


def test_letterboxed_boxes_come_back_to_the_picture(net, frame):
    want = net.detect(frame, threshold=0.2, letterbox=True, nms=0)
    dn.predict_image_letterbox(net, image_of(frame))
    for letter in [1], []:
        found = in_steps(net, 70, 30, *letter, nms=lambda *_: None)
        assert_allclose(found[:, 0], want.confidence, atol=1e-5)
        # The margins give equal scores, whose order is open.
        boxes = found[:, 1:] / ([70, 30] * 2)
        assert_allclose(np.sort(boxes, axis=0), np.sort(want.xywhn, axis=0), atol=1e-4)


def test_do_nms_obj_goes_by_objectness():
    dets = [
        dn.DETECTION(dn.BOX(x, 0, 4, 4), objectness, prob, 2, 0)
        for x, objectness, prob in [(0, 0.5, [0.4, 0]), (1, 0.75, [0, 0.1]), (9, 0.25, [0.2, 0])]
    ]
    dn.do_nms_obj(dets, 3, 2, 0.45)
    assert [(d.bbox.x, d.prob) for d in dets] == [(1, [0, 0.1]), (0, [0, 0]), (9, [0.2, 0])]


def test_a_batch_gives_each_pictures_boxes(net, rng):
    c, h, w = net.graph.input_shape
    batch = rng.random((2, c, h, w), np.float32)
    image = dn.IMAGE(700, 300, 3, batch.ctypes.data_as(dn.POINTER(dn.c_float)))
    pairs = dn.network_predict_batch(net, image, 2, 700, 300, 0.2, 0.5, None, 0, 0)
    for pair, planes in zip(pairs, batch, strict=True):
        dn.do_nms_sort(pair.dets, pair.num, 3, 0.45)
        dn.predict(net, planes.ctypes.data_as(dn.POINTER(dn.c_float)))
        found = table(dn.remove_negatives(pair.dets, NAMES, pair.num))
        assert_allclose(found, in_steps(net, 700, 300, 0), atol=1e-2)


def test_the_calls_of_2017(net, frame):
    boxes, probs, count = dn.make_boxes(net), dn.make_probs(net), dn.num_boxes(net)
    dn.network_detect(net, image_of(frame), 0.2, 0.5, 0.45, boxes, probs)
    found = [
        (k, probs[n][k], [getattr(boxes[n], side) for side in "xywh"])
        for n, k in np.ndindex(count, 3)
        if probs[n][k]
    ]
    dn.free_ptrs(dn.cast(probs, dn.POINTER(dn.c_void_p)), count)
    assert_array_equal(table(found), whole(net, image_of(frame)))


def test_another_threads_picture_does_not_replace_ours(net, frame):
    want = whole(net, image_of(frame))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(dn.predict_image, net, dn.make_image(8, 8, 3)).result()
    assert_allclose(in_steps(net, 70, 30, 0), want, atol=1e-4)


def test_boxes_before_any_picture_are_refused(net):
    with pytest.raises(darkrun.ArgumentError, match="call predict_image first"):
        in_steps(net, 1, 1)


def test_set_gpu_chooses_among_the_visible_ones(monkeypatch):
    seen = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setattr(
        loading, "Backend", lambda _: seen.append(os.getenv("CUDA_VISIBLE_DEVICES"))
    )
    monkeypatch.setattr(loading, "load", lambda *_, backend: backend)
    dn.set_gpu(1)
    assert (seen, os.environ["CUDA_VISIBLE_DEVICES"], dn.load_net("a", "b")) == (
        ["7"],
        "4,7",
        "cuda",
    )
    with pytest.warns(darkrun.DarkrunWarning, match="stays on GPU 1"):
        dn.set_gpu(0)


def test_set_gpu_without_one_warns_and_goes_on(files, monkeypatch):
    def refuse(_):
        raise darkrun.BackendError("there is no GPU", "use the cpu backend")

    monkeypatch.setattr(loading, "Backend", refuse)
    with pytest.warns(darkrun.DarkrunWarning, match="runs on the CPU"):
        dn.set_gpu(0)
    assert dn.load_net(*files[:2], 0).backend.name == "cpu"


def test_the_calls_that_hank_ai_added(files, capsys):
    net, meta = dn.load_net(*files[:2]), dn.load_meta(files[2])
    dn.set_verbose(True)
    dn.show_version_info()
    assert darkrun.__version__ in capsys.readouterr().out
    w, h, c = (dn.c_int() for _ in range(3))
    dn.lib.darknet_network_dimensions(net, dn.byref(w), dn.pointer(h), c)
    assert (c.value, h.value, w.value) == net.graph.input_shape
    assert dn.load_image(files[3], 0, 0, 1).c == 1
    image = dn.load_image(files[3], 0, 0, 3)
    everything = dn.detect(net, meta, image)
    for undo in dn.clear_skipped_classes, lambda net: dn.del_skipped_class(net, 3):
        dn.add_skipped_class(net, 3)
        assert dn.detect(net, meta, image) == [d for d in everything if d[0] != b"three"]
        undo(net)
        assert dn.detect(net, meta, image) == everything
