"""Running a network over a test set."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from darkrun.media.pictures import Pixels, read_pixels
from darkrun.pipeline.feed import READERS
from darkrun.pipeline.overlap import ordered_map
from darkrun.scoring import accuracy
from darkrun.scoring.dataset import Dataset
from darkrun.support.arguments import fraction, whole_number
from darkrun.support.errors import ArgumentError
from darkrun.vision import classifier
from darkrun.vision.classes import NamedEngine
from darkrun.vision.detector import Detector
from darkrun.vision.options import DetectOptions

Progress = Callable[[int, int], object]  # Takes the pictures done, and how many there are.

_MOST_POINTS = 100_001


def evaluate_detector(
    network: NamedEngine,
    dataset: Dataset,
    *,
    iou: float = 0.5,
    points: int = 0,
    threshold: float = 0.25,
    nms: float = 0.45,
    letterbox: bool | None = None,
    on_progress: Progress | None = None,
) -> accuracy.DetectorAccuracy:
    iou, threshold = fraction(iou, "iou"), fraction(threshold, "threshold")
    if whole_number(points, "points") == 1 or points > _MOST_POINTS:
        cure = "give 0 for the whole curve, 11 as VOC 2007 does, or 101 as COCO does"
        raise ArgumentError(f"points is {points}", cure)
    options = DetectOptions.checked(network, threshold=accuracy.FLOOR, nms=nms, letterbox=letterbox)
    detector = Detector(network, options)
    classes = network.graph.classes
    # Every label is read first, so that a bad line does not end a long run.
    labels, difficult = dataset.labels(classes), dataset.difficult_labels(classes)
    matches = []
    pictures = _pixels(network, dataset, on_progress)
    for pixels, truths, excuses in zip(pictures, labels, difficult, strict=True):
        rows = detector.survivors(pixels).rows
        row, class_id = np.nonzero(rows[:, 5:])
        found = rows[row, :4], rows[row, 5 + class_id], class_id
        matches.append(accuracy.match(*found, truths, iou, excuses))
    every = [label for truths in labels for label in truths]
    return accuracy.detector_accuracy(matches, every, network.names, iou, points, threshold)


def evaluate_classifier(
    network: NamedEngine,
    dataset: Dataset,
    *,
    top: int | None = None,
    on_progress: Progress | None = None,
) -> accuracy.ClassifierAccuracy:
    classifier.require_classifier(network.graph)
    top = whole_number((dataset.top or 5) if top is None else top, "top", least=1)
    truths, ranks = dataset.classes(network.names), []
    for pixels, truth in zip(_pixels(network, dataset, on_progress), truths, strict=True):
        scores = classifier.class_scores(network, pixels)
        ranks.append(1 + np.argsort(-scores, kind="stable").tolist().index(truth))
    return accuracy.classifier_accuracy(ranks, min(top, network.graph.classes))


def _pixels(
    network: NamedEngine, dataset: Dataset, on_progress: Progress | None
) -> Iterator[Pixels]:
    read = partial(read_pixels, channels=classifier.read_channels(network.graph))
    for done, pixels in enumerate(ordered_map(read, dataset.pictures, READERS), 1):
        yield pixels
        if on_progress:
            on_progress(done, len(dataset.pictures))
