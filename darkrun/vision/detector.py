"""From pixels to detections."""

import numpy as np
from numpy.typing import NDArray

from darkrun.engine import Engine
from darkrun.media.pictures import Pixels, size_of
from darkrun.support.arguments import fraction, switch, whole_number
from darkrun.vision import steps, tiling
from darkrun.vision.classes import Classes, NamedEngine, chosen_classes, names_of
from darkrun.vision.heads import Candidates, decodable_heads
from darkrun.vision.placement import Placement, place
from darkrun.vision.results import Detections
from darkrun.weights.values import Floats


def find_candidates(
    engine: Engine, pixels: Pixels, placement: Placement, threshold: float
) -> Candidates:
    """The boxes with a score above ``threshold``, as fractions of the network's input."""
    if engine.backend.name == "cuda" and not engine.program.state:
        from darkrun.vision import cuda

        return cuda.find_candidates(engine, pixels, placement, threshold)
    outputs = engine.forward(steps.fit(pixels, placement, engine.backend))
    return steps.decode(engine.graph, outputs, threshold, engine.backend)


class Detector:
    """A network with the options of ``Network.detect``, checked once."""

    def __init__(
        self,
        network: NamedEngine,
        *,
        threshold: float = 0.25,
        nms: float = 0.45,
        letterbox: bool | None = None,
        classes: Classes | None = None,
        best_class: bool = False,
        agnostic: bool = False,
        max_detections: int | None = None,
        tile: bool = False,
    ) -> None:
        self.network, self._power = network, decodable_heads(network.graph)[-1].nms_power
        self.threshold, self.nms = fraction(threshold, "threshold"), fraction(nms, "nms")
        self.letterbox = None if letterbox is None else switch(letterbox, "letterbox")
        self.best_class, self.tile = switch(best_class, "best_class"), switch(tile, "tile")
        self.agnostic = switch(agnostic, "agnostic") and self.nms > 0
        self._unwanted = None if classes is None else ~chosen_classes(classes, network.names)
        self._most = None
        if max_detections is not None:
            self._most = whole_number(max_detections, "max_detections")

    def __call__(
        self, pixels: Pixels, source: str | None = None, frame: int | None = None
    ) -> Detections:
        found = self._tiled(pixels) if self.tile else self._one_pass(pixels)
        names = names_of(found.class_id, self.network)
        detections = Detections(*found, names, size_of(pixels), source, frame)
        return detections if self._most is None else detections[: self._most]

    def survivors(self, pixels: Pixels) -> Candidates:
        """The rows after NMS, in Darknet's list order, as fractions of the picture."""
        placement = place(self.network.graph, size_of(pixels), self.letterbox)
        rows, index = find_candidates(self.network, pixels, placement, self.threshold)
        placement.to_picture(rows)
        if self.agnostic:
            self._drop_unwanted(rows)
            rivals = np.column_stack([rows[:, :5], rows[:, 5:].max(axis=1)])
            order = steps.suppress(rivals, self.nms, self._power, self.network.backend)
            rows[rivals[:, 5] == 0, 5:] = 0
        elif self.nms:
            order = steps.suppress(rows, self.nms, self._power, self.network.backend)
        else:
            order = np.arange(len(rows))
        self._drop_unwanted(rows)
        return Candidates(rows[order], index[order])

    def picks(self, survivors: Candidates) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The row and the class of each detection, best first."""
        scores = survivors.rows[:, 5:]
        if self.best_class or self.agnostic:
            row = np.flatnonzero(scores.any(axis=1))
            class_id = scores[row].argmax(axis=1)
        else:
            row, class_id = scores.nonzero()
        order = (-scores[row, class_id]).argsort(kind="stable")
        return row[order], class_id[order]

    def _drop_unwanted(self, rows: Floats) -> None:
        if self._unwanted is not None:
            rows[:, 5:][:, self._unwanted] = 0

    def _one_pass(self, pixels: Pixels) -> tiling.Found:
        survivors = self.survivors(pixels)
        row, class_id = self.picks(survivors)
        return tiling.Found(survivors.rows[row, :4], survivors.rows[row, 5 + class_id], class_id)

    def _tiled(self, pixels: Pixels) -> tiling.Found:
        _, height, width = self.network.graph.input_shape
        windows = tiling.windows(size_of(pixels), (width, height))
        passes = [
            self._one_pass(pixels[top:bottom, left:right]) for left, top, right, bottom in windows
        ]
        return tiling.merge(windows, passes, self.nms, self.agnostic, self.best_class)
