"""The rows that OpenCV's Region layer makes of a head's output."""

from collections.abc import Sequence

import numpy as np

from darkrun.engine import Engine
from darkrun.graph.keys import Keys
from darkrun.graph.layers.heads import Region, Yolo
from darkrun.vision import steps
from darkrun.weights.values import Floats


def region_rows(engine: Engine, outputs: Sequence[Floats], nms: bool) -> dict[int, Floats]:
    """For each head, [batch, boxes, 5 + classes]. ``outputs`` are the heads', in order."""
    graph = engine.graph
    pictures = [
        steps.decode(graph, [y[n : n + 1] for y in outputs], -np.inf, engine.backend, every=True)
        for n in range(len(outputs[0]))
    ]
    found, start = {}, 0
    for (index, head), output in zip(graph.heads.items(), outputs, strict=True):
        stop = start + head.grid[0] * head.grid[1] * head.count
        # Darknet leaves out a box whose objectness is NaN, and scripts count on every row.
        rows = np.stack(
            [_all(p.rows, p.index, start, stop)[:, : 5 + head.classes] for p in pictures]
        )
        if isinstance(head, Region):  # Darknet reports its objectness as 1.
            rows[..., 4] = output[..., 4].reshape(len(rows), -1)
        keys = Keys(graph.sections[index + 1], graph.path)
        scores = rows[..., 5:]
        scores *= scores > keys.number("thresh", 0.2 if isinstance(head, Yolo) else 0.001)
        limit = keys.number("nms_threshold", 0) if isinstance(head, Yolo) else 0.4
        for picture in rows if nms and limit > 0 else ():
            steps.suppress(picture, limit, None, engine.backend)
        found[index], start = rows, stop
    return found


def _all(rows: Floats, index: np.typing.NDArray[np.int32], start: int, stop: int) -> Floats:
    first, last = np.searchsorted(index, [start, stop])
    if last - first == stop - start:
        return rows[first:last]
    filled = np.zeros((stop - start, rows.shape[1]), np.float32)
    filled[index[first:last] - start] = rows[first:last]
    return filled
