import pickle

import numpy as np
import pytest

import darkrun
from darkrun.vision.drawing import colour_of
from tests.conformance import case
from tests.models import SCENE, small_detector


def colour_meter(channels=3):
    """Its classes are the channels, and the brightest wins."""
    net = darkrun.GraphBuilder(width=4, height=4, channels=channels)
    net.avgpool()
    graph = net.build()
    return darkrun.load(graph, darkrun.random_weights(graph), names=list("rgb"[:channels]))


def test_a_files_bytes_are_classified_into_plain_values():
    top = colour_meter().classify(b"P6 4 4 255\n" + bytes([0, 255, 0]) * 16, top=1)
    classes = [{"class_id": 1, "name": "g", "confidence": 1}]
    assert top.to_dict() == {"source": None, "width": 4, "height": 4, "classes": classes}


def test_the_middle_of_the_picture_is_classified():
    pixels = np.full((4, 40, 3), (255, 0, 0), np.uint8)
    pixels[:, 18:22] = 0, 51, 102
    top = colour_meter().classify(pixels, top=2)
    assert [tuple(guess) for guess in top] == [
        (2, "b", pytest.approx(0.4)),
        (1, "g", pytest.approx(0.2)),
    ]
    assert top.image_size == (40, 4)
    assert colour_meter().classify(pixels, bgr=True).class_id.tolist() == [0, 1, 2]
    assert list(pickle.loads(pickle.dumps(top))) == list(top)
    assert top.plot(np.zeros((100, 100), np.uint8)).getpixel((0, 0)) == colour_of(2)


def test_a_classification_is_indexed_as_detections_are():
    top = colour_meter().classify(np.full((4, 4, 3), (0, 51, 102), np.uint8))
    assert top[-1].class_name == "r"
    assert top[:2].class_id.tolist() == top[top.confidence > 0.1].class_id.tolist() == [2, 1]
    assert top[:2].image_size == (4, 4)


def test_with_one_channel_it_sees_the_red_as_darknet_does():
    top = colour_meter(1).classify(np.full((4, 4, 3), (51, 255, 255), np.uint8))
    assert top[0].confidence == pytest.approx(0.2)


def test_a_class_of_a_tree_is_multiplied_by_its_ancestors(rng):
    network = case("softmax_tree").load()
    channels, height, width = network.graph.input_shape
    pixels = np.broadcast_to(rng.integers(0, 256, channels, np.uint8), (height, width, channels))
    want = network.forward(pixels.transpose(2, 0, 1)[None] / 255)[0].ravel()
    for child, parent in enumerate(network.graph.layers[-1].tree.parents):
        want[child] *= want[parent] if parent >= 0 else 1
    top = network.classify(pixels, top=len(want))
    np.testing.assert_allclose(top.confidence, want[top.class_id], rtol=1e-4)


def test_detectors_and_classifiers_point_to_each_other():
    with pytest.raises(darkrun.ArgumentError, match="use detect"):
        small_detector().classify(SCENE)
    with pytest.raises(darkrun.ArgumentError, match="use classify"):
        colour_meter().detect(SCENE)
