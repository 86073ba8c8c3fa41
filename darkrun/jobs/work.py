"""The costly part of a job, for one picture: decode, infer, draw, encode. It writes no file."""

import io
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from darkrun.graph.graph import Graph
from darkrun.jobs import marks
from darkrun.jobs.records import Result
from darkrun.media.pictures import Pixels, decode_file, read_pixels
from darkrun.media.sources import Item
from darkrun.network import Network
from darkrun.support.errors import ArgumentError, DarkrunError, ImageError
from darkrun.vision.classifier import classify, read_channels
from darkrun.vision.detector import Detector
from darkrun.vision.options import DetectOptions
from darkrun.vision.placement import is_classifier
from darkrun.vision.results import Box, Detections

_DETECTORS_ONLY = ("classes", "best_class", "agnostic", "max_detections", "tile")


@dataclass(frozen=True)
class Task:
    item: Item
    drawing: str | None = None  # The suffix to encode the annotated picture for, if it is wanted.
    crops: str | None = None  # Likewise for the objects.
    canvas: bool = False  # Whether the annotated pixels are wanted, for a video or a window.
    earlier: int | None = None  # Where the journal holds this picture's result already.
    skip: bool = False  # Nothing is left to compute: it was done before, or has failed.
    content: bytes | None = None  # The picture's file, for a machine that cannot open its path.


@dataclass(frozen=True)
class Outcome:
    task: Task
    result: Result | None = None
    error: DarkrunError | None = None
    drawing: bytes | None = None
    crops: list[bytes] = field(default_factory=list)
    canvas: Pixels | None = None


class Worker:
    """Does tasks with one network. Several threads may call it, unless the network has state."""

    def __init__(self, network: Network, top: int, options: dict[str, Any]) -> None:
        self.network, self.top, self.options = network, top, options
        self._infer = self._inference(network.graph)
        self._channels = read_channels(network.graph)
        self._source: str | None = None

    def _inference(self, graph: Graph) -> Callable[[Pixels, str | None, int | None], Result]:
        if graph.heads:
            return Detector(self.network, DetectOptions.checked(self.network, **self.options))
        if not is_classifier(graph):
            cause = "this network has no head, so it finds neither boxes nor classes"
            raise ArgumentError(cause, "save one picture's tensors with --tensors", graph.path)
        for name in _DETECTORS_ONLY:
            if self.options.get(name) not in (None, False):
                flag = "--" + name.replace("_", "-")
                raise ArgumentError(
                    f"{flag} is for detectors", "a classifier takes --top", graph.path
                )
        return lambda pixels, source, frame: classify(self.network, pixels, self.top, source, frame)

    def __call__(self, task: Task, turn: AbstractContextManager[object] | None = None) -> Outcome:
        """``turn`` is held while the network runs."""
        item = task.item
        done = Outcome(
            replace(task, item=replace(item, picture=None), content=None), error=item.error
        )
        if task.skip:
            return done
        drawn = task.drawing or task.crops or task.canvas
        try:
            pixels = _read(task, self._channels)
            colour = _read(task, 3) if drawn and self._channels != 3 else pixels
        except DarkrunError as error:
            return replace(done, error=error)
        if self.network.program.state and item.source != self._source:
            self._source = item.source  # State runs through a video, and no further.
            self.network.reset()
        with turn or nullcontext():
            result = self._infer(pixels, item.source, item.frame)
        try:
            return _illustrated(done, result, colour) if drawn else replace(done, result=result)
        except (OSError, ValueError) as error:
            cause = f"its drawing cannot be encoded ({error})"
            return replace(done, error=ImageError(cause, "write it as PNG", item.source))


def _read(task: Task, channels: int) -> Pixels:
    if task.content is None:
        return read_pixels(task.item.picture, channels=channels)
    return decode_file(io.BytesIO(task.content), task.item.picture, channels)


def _illustrated(outcome: Outcome, result: Result, pixels: Pixels) -> Outcome:
    task, outcome = outcome.task, replace(outcome, result=result)
    if task.crops and isinstance(result, Detections):
        crops = [marks.encode(_crop(pixels, found.xyxy), task.crops) for found in result]
        outcome = replace(outcome, crops=crops)
    if task.drawing or task.canvas:
        image = result.plot(pixels)
        drawing = marks.encode(image, task.drawing) if task.drawing else None
        outcome = replace(
            outcome, drawing=drawing, canvas=np.asarray(image) if task.canvas else None
        )
    return outcome


def _crop(pixels: Pixels, box: Box) -> Image.Image:
    """Every pixel that the box touches, and at least one."""
    height, width = pixels.shape[:2]
    left, top = min(int(box[0]), width - 1), min(int(box[1]), height - 1)
    right, bottom = max(math.ceil(box[2]), left + 1), max(math.ceil(box[3]), top + 1)
    return Image.fromarray(np.ascontiguousarray(pixels[top:bottom, left:right]))
