"""The heads' outputs as boxes and scores: ``Network.boxes`` in ONNX nodes."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkrun.export.writer import FLOAT, INPUT, Writer
from darkrun.formats.tree import Tree
from darkrun.graph.layers.heads import Detection, GaussianYolo, Head, Region, Yolo
from darkrun.program.primitives import Side

_ENTRY = 4  # The axis of a box's numbers, in [N, rows, columns, anchors, numbers].


class Decoded(NamedTuple):
    """Each is [N, rows, columns, anchors, numbers]."""

    centres: str
    sizes: str
    scores: str
    objectness: str


@singledispatch
def decode(head: Head, out: Writer, y: str) -> Decoded:
    """Decode ``y``, the head's output in the layout of the program."""
    raise NotImplementedError(head.kind)


def _width_and_height(out: Writer, x: str) -> str:
    sides = out.vector([out.measure(Side(axis), x) for axis in (1, 0)])
    return out.emit("Cast", sides, to=FLOAT)


def _cell_corners(rows: int, columns: int) -> NDArray[np.int64]:
    return np.stack(np.meshgrid(range(columns), range(rows)), axis=-1)[None, :, :, None]


def _centres(out: Writer, offsets: str, y: str) -> str:
    """Offsets within the cells of the grid of ``y``, as fractions of the picture."""
    if y in out.planes:
        rows, columns = out.planes[y]
        return out.emit(
            "Div", out.emit("Add", offsets, _cell_corners(rows, columns)), [columns, rows]
        )
    for axis, unit in (1, [0, 1]), (2, [1, 0]):
        count = out.emit("Squeeze", out.length(offsets, axis))
        steps = out.emit("Range", 0, out.emit("Cast", count, to=FLOAT), 1)
        steps = out.emit("Reshape", steps, out.integers([-1] + [1] * (_ENTRY - axis)))
        offsets = out.emit("Add", offsets, out.emit("Mul", steps, unit))
    return out.emit("Div", offsets, _width_and_height(out, y))


@decode.register
def yolo(head: Yolo, out: Writer, y: str) -> Decoded:
    by_anchor = out.reshape(y, (head.count, head.entries, Side(0), Side(1)))
    cells = out.transpose(by_anchor, (2, 3, 0, 1))
    box = np.arange(0, head.coords, head.coords // 4)  # A Gaussian head has its doubts between.
    centres = _centres(out, out.gather(cells, box[:2], _ENTRY), y)
    raw = out.gather(cells, box[2:], _ENTRY)
    growth = (
        out.emit("Mul", out.emit("Mul", raw, raw), 4) if head.new_coords else out.emit("Exp", raw)
    )
    sizes = out.emit("Div", out.emit("Mul", growth, head.anchors), _width_and_height(out, INPUT))
    objectness = out.slice(cells, head.coords, head.coords + 1, _ENTRY)
    scores = out.emit("Mul", out.slice(cells, head.coords + 1, head.entries, _ENTRY), objectness)
    if isinstance(head, GaussianYolo):
        doubt = out.emit("ReduceMean", out.gather(cells, box + 1, _ENTRY), axes=[_ENTRY])
        scores = out.emit("Mul", scores, out.emit("Sub", 1, doubt))
        if shift := {"left_top": 0.5, "right_bottom": -0.5}.get(head.yolo_point):
            centres = out.emit("Add", centres, out.emit("Mul", sizes, shift))
    return Decoded(centres, sizes, scores, objectness)


@decode.register
def region(head: Region, out: Writer, y: str) -> Decoded:
    cells = out.reshape(y, (Side(0), Side(1), head.count, head.entries))
    offsets, raw, objectness, classes = (
        out.slice(cells, *run, _ENTRY) for run in [(0, 2), (2, 4), (4, 5), (5, head.entries)]
    )
    sizes = out.emit("Mul", out.emit("Exp", raw), head.anchors)
    if head.classfix:
        objectness = out.emit("Where", out.emit("Less", objectness, 0.5), 0, objectness)
    if head.tree:
        scores = _deepest_likely_class(out, classes, head.tree)
    else:
        scores = out.emit("Mul", classes, objectness)
    centres = _centres(out, out.emit("Sigmoid", offsets), y)
    return Decoded(centres, out.emit("Div", sizes, _width_and_height(out, y)), scores, objectness)


def _deepest_likely_class(out: Writer, classes: str, tree: Tree) -> str:
    """The last class whose product with its ancestors is over a half keeps that product."""
    count = len(tree.parents)
    # One more class, of probability 1, is every root's parent. Each round doubles the reach.
    products = out.pad(classes, (0, 0, 0, 0), (0, 0, 0, 1), 1)
    ancestors = np.array([*tree.parents, -1]) % (count + 1)
    while (ancestors < count).any():
        products = out.emit("Mul", products, out.gather(products, ancestors, _ENTRY))
        ancestors = ancestors[ancestors]
    products, numbers = out.slice(products, 0, count, _ENTRY), out.constant(np.arange(count))
    last = out.emit("ReduceMax", out.where_above(products, 0.5, numbers, -1), axes=[_ENTRY])
    return out.emit("Where", out.emit("Equal", numbers, last), products, 0)


@decode.register
def detection(head: Detection, out: Writer, y: str) -> Decoded:
    parts, start = [], 0
    for cell in (1, head.classes), (head.count, 1), (head.count, 4):
        stop = start + head.side**2 * cell[0] * cell[1]
        parts.append(out.reshape(out.slice(y, start, stop), (*head.grid, *cell)))
        start = stop
    classes, objectness, boxes = parts
    corners = out.emit("Add", out.slice(boxes, 0, 2, _ENTRY), _cell_corners(*head.grid))
    sizes = out.slice(boxes, 2, 4, _ENTRY)
    return Decoded(
        out.emit("Div", corners, head.side),
        out.emit("Mul", sizes, sizes) if head.sqrt else sizes,
        out.emit("Mul", classes, objectness),
        objectness,
    )


def join(
    out: Writer, heads: list[tuple[Head, Decoded]], classes: int
) -> dict[str, tuple[str, int]]:
    """The outputs by name, each [N, boxes, numbers], with how many numbers it has."""
    boxes, scores = [], []
    for head, decoded in heads:
        boxes.append(out.reshape(out.concat([decoded.centres, decoded.sizes], _ENTRY), (-1, 4)))
        rows = out.reshape(decoded.scores, (-1, head.classes))
        scores.append(out.pad(rows, (0, 0), (0, classes - head.classes)))
    outputs = {"boxes": (out.concat(boxes), 4), "scores": (out.concat(scores), classes)}
    if any(isinstance(head, Region) and head.tree for head, _ in heads):
        objectness = [out.reshape(decoded.objectness, (-1, 1)) for _, decoded in heads]
        outputs["objectness"] = out.concat(objectness), 1  # A tree's scores leave it out.
    return outputs
