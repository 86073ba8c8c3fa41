"""The steps round a forward pass in plain NumPy: the definition, and the oracle of the kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkrun.formats.tree import Tree
from darkrun.graph.graph import Graph
from darkrun.graph.layers.heads import Detection, GaussianYolo, Head, Region, Yolo
from darkrun.media.pictures import Pixels
from darkrun.vision.heads import Candidates, decodable_heads
from darkrun.vision.placement import MARGIN, Placement
from darkrun.weights.values import Floats

# Boxes, objectness and scores, each by grid row, column and anchor.
Decoded = tuple[Floats, Floats, Floats]


def fit(pixels: Pixels, placement: Placement) -> Floats:
    return resize_planes(np.moveaxis(pixels, 2, 0), placement, white=255)[None]


def resize_planes(planes: NDArray[Any], placement: Placement, white: float = 1) -> Floats:
    """Channels × height × width, with ``white`` becoming 1. Columns are blended first."""
    columns, rows = placement.columns, placement.rows

    def lines(indexes: NDArray[np.int32]) -> Floats:
        left, right = (
            planes[:, indexes[:, None], taps] / np.float32(white) for taps in columns[:2]
        )
        blend: Floats = columns.first_weight * left + columns.second_weight * right
        return blend

    out = np.full((len(planes), *placement.input[::-1]), MARGIN, np.float32)
    upper = rows.first_weight[:, None] * lines(rows.first)
    lower = rows.second_weight[:, None] * lines(rows.second)
    out[:, placement.window[0], placement.window[1]] = upper + lower
    return out


@np.errstate(all="ignore")
def decode(graph: Graph, outputs: Sequence[Floats], threshold: float, every: bool) -> Candidates:
    parts, listed, limit = [], [], np.float32(threshold)
    for head, output in zip(decodable_heads(graph), outputs, strict=True):
        if isinstance(head, Yolo):
            boxes, objectness, scores = _yolo(head, output, graph)
        elif isinstance(head, Region):
            boxes, objectness, scores = _region(head, output, limit)
        else:
            assert isinstance(head, Detection)
            boxes, objectness, scores = _detection(head, output)
        rows = np.zeros((objectness.size, 5 + graph.classes), np.float32)
        rows[:, :4], rows[:, 4] = boxes.reshape(-1, 4), objectness.ravel()
        if not getattr(head, "tree", None):
            scores = np.where(scores > limit, scores, 0)
        rows[:, 5 : 5 + head.classes] = scores.reshape(len(rows), -1)
        parts.append(rows)
        listed.append((rows[:, 4] > limit) | (not isinstance(head, Yolo)))
    rows, keep = np.concatenate(parts), np.concatenate(listed)
    if not every:
        keep &= rows[:, 5:].any(axis=1) & np.isfinite(rows[:, :4].sum(axis=1))
    return Candidates(rows[keep], np.flatnonzero(keep).astype(np.int32))


def _boxes(head: Head, offsets: Floats, sizes: Floats) -> Floats:
    cells = np.moveaxis(np.indices(head.grid)[::-1], 0, -1)[:, :, None]
    return np.concatenate([(cells + offsets) / head.grid[::-1], sizes], axis=-1, dtype=np.float32)


def _yolo(head: Yolo, output: Floats, graph: Graph) -> Decoded:
    entries = output.reshape(head.count, head.entries, *head.grid).transpose(2, 3, 0, 1)
    box, objectness = entries[..., : head.coords : head.coords // 4], entries[..., head.coords]
    sizes = 4 * box[..., 2:] ** 2 if head.new_coords else np.exp(box[..., 2:])
    anchors = np.divide(head.anchors, graph.input_shape.plane[::-1])
    boxes, factor = _boxes(head, box[..., :2], sizes * anchors), objectness
    if isinstance(head, GaussianYolo):
        factor = objectness * (1 - entries[..., 1:8:2].mean(axis=-1))
        if head.yolo_point != "center":
            boxes[..., :2] += boxes[..., 2:] / (2 if head.yolo_point == "left_top" else -2)
    return boxes, objectness, factor[..., None] * entries[..., head.coords + 1 :]


def _region(head: Region, output: Floats, threshold: np.float32) -> Decoded:
    entries = output.reshape(*head.grid, head.count, head.entries)
    sizes = np.exp(entries[..., 2:4]) * np.divide(head.anchors, head.grid[::-1])
    boxes = _boxes(head, 1 / (1 + np.exp(-entries[..., :2])), sizes)
    objectness, values = entries[..., 4:5], entries[..., 5:].copy()
    if head.classfix:
        objectness = np.where(objectness < 0.5, 0, objectness)
    if head.tree is None:
        return boxes, np.ones_like(objectness), objectness * values
    multiply_by_ancestors(values, head.tree)
    numbers = np.arange(head.classes)
    last_likely = np.where(values > 0.5, numbers, -1).max(axis=-1, keepdims=True)
    chosen = (numbers == last_likely) & (objectness > threshold)
    return boxes, np.ones_like(objectness), np.where(chosen, values, 0)


def multiply_by_ancestors(values: Floats, tree: Tree) -> None:
    """Turn each class's probability given its parent into its own, in place."""
    start = 0
    for length in tree.groups:
        if (parent := tree.parents[start]) >= 0:
            values[..., start : start + length] *= values[..., parent, None]
        start += length


def _detection(head: Detection, output: Floats) -> Decoded:
    ends = np.array([head.classes, head.classes + head.count]) * head.side**2
    values, objectness, box = np.split(output.ravel(), ends)
    box, objectness = box.reshape(*head.grid, -1, 4), objectness.reshape(*head.grid, -1, 1)
    boxes = _boxes(head, box[..., :2], box[..., 2:] ** (2 if head.sqrt else 1))
    return boxes, objectness, objectness * values.reshape(*head.grid, 1, -1)


def suppress(rows: Floats, limit: float, power: float | None) -> NDArray[np.intp]:
    order = np.arange(len(rows))
    for column in range(5, rows.shape[1]):
        order = order[np.argsort(-np.maximum(rows[order, column], 0), kind="stable")]
        contenders = order[rows[order, column] > 0]
        while len(contenders):
            best, rest = contenders[0], contenders[1:]
            beaten = overlap(rows[best, :4], rows[rest, :4], power) > np.float32(limit)
            rows[rest[beaten], column] = 0
            contenders = rest[~beaten]
    return order


@np.errstate(all="ignore")
def overlap(a: Floats, b: Floats, power: float | None = None) -> Floats:
    """The IoU of boxes given by centre and size, less the distance term of DIoU if asked."""
    a_low, a_high = a[..., :2] - a[..., 2:] / 2, a[..., :2] + a[..., 2:] / 2
    b_low, b_high = b[..., :2] - b[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2
    shared = np.maximum(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0).prod(axis=-1)
    union = a[..., 2:].prod(axis=-1) + b[..., 2:].prod(axis=-1) - shared
    iou: Floats = np.where(union != 0, shared / union, 0)
    if power is None:
        return iou
    diagonal = ((np.maximum(a_high, b_high) - np.minimum(a_low, b_low)) ** 2).sum(axis=-1)
    distance = ((a[..., :2] - b[..., :2]) ** 2).sum(axis=-1)
    return np.where(diagonal != 0, iou - (distance / diagonal) ** np.float32(power), iou)
