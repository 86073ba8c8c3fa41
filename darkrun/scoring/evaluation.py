"""Running a network over a test set."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from darkrun.media.sources import Item
from darkrun.pipeline import questions
from darkrun.pipeline.loop import outcomes, successes
from darkrun.pipeline.schedules import side_by_side
from darkrun.pipeline.work import Task, Worker
from darkrun.program.heads import decodable_heads
from darkrun.scoring import accuracy
from darkrun.scoring.dataset import Dataset
from darkrun.support.arguments import fraction, whole_number
from darkrun.support.errors import ArgumentError
from darkrun.vision import classifier
from darkrun.vision.classes import NamedEngine
from darkrun.vision.options import DetectOptions
from darkrun.weights.values import Floats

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
    decodable_heads(network.graph)
    classes = network.graph.classes
    # Every label is read first, so that a bad line does not end a long run.
    labels, difficult = dataset.labels(classes), dataset.difficult_labels(classes)
    matches = []
    answers = _answers(Worker(network, partial(questions.survivors, options)), dataset, on_progress)
    for rows, truths, excuses in zip(answers, labels, difficult, strict=True):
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
    answers = _answers(Worker(network, questions.class_scores), dataset, on_progress)
    for scores, truth in zip(answers, truths, strict=True):
        ranks.append(1 + np.argsort(-scores, kind="stable").tolist().index(truth))
    return accuracy.classifier_accuracy(ranks, min(top, network.graph.classes))


def _answers(
    worker: Worker[Floats], dataset: Dataset, on_progress: Progress | None
) -> Iterator[Floats]:
    items, count = (Item(path, path) for path in dataset.pictures), len(dataset.pictures)
    results = outcomes(worker, items, Task, partial(side_by_side, count=count))
    for done, (answer, _) in enumerate(successes(results), 1):
        yield answer
        if on_progress:
            on_progress(done, count)
