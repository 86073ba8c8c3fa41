"""How the heads of a graph hold their boxes, in one form for every kind of head."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkrun.graph.graph import Graph
from darkrun.graph.layers.heads import Detection, GaussianYolo, Head, Region, Yolo
from darkrun.graph.shape import Shape
from darkrun.support.errors import ArgumentError, CfgError
from darkrun.vision.kernels import calls
from darkrun.weights.values import Floats


class Candidates(NamedTuple):
    rows: Floats  # Centre x and y, width, height, objectness, then a score for each class.
    index: NDArray[np.int32]  # type: ignore[assignment]  # Among all boxes; see ``origin``.


class Strides(NamedTuple):
    """Where a kind of value lies in a head's flat output."""

    start: int
    cell: int
    anchor: int
    entry: int


class Layout(NamedTuple):
    form: int  # Flags from ``kernels.calls``.
    grid: tuple[int, int]  # Rows, columns.
    per_cell: int
    classes: int
    box: Strides
    objectness: Strides
    values: Strides  # The classes'.
    anchors: Floats  # For each box of a cell, the factors of its width and height.
    parents: NDArray[np.int32]
    corner: float  # The part of a box's size that leads from its given point to its centre.

    @property
    def boxes(self) -> int:
        return self.grid[0] * self.grid[1] * self.per_cell


def decodable_heads(graph: Graph) -> list[Head]:
    heads = graph.heads
    if not heads:
        cause = "this network has no [yolo], [region] or [detection] layer, so it finds no boxes"
        raise ArgumentError(cause, "use classify for a classifier, or else forward", graph.path)
    for index, head in heads.items():
        if head.fault:
            cause, cure, line = head.fault
            raise CfgError(f"layer {index} cannot be decoded: {cause}", cure, graph.path, line)
    return list(heads.values())


def layouts(graph: Graph) -> list[Layout]:
    return [_layout(head, graph.input_shape) for head in decodable_heads(graph)]


@lru_cache(maxsize=64)
def _layout(head: Head, input_shape: Shape) -> Layout:
    cells, count, classes = head.grid[0] * head.grid[1], head.count, head.classes
    parents: tuple[int, ...] = ()
    corner = 0.0
    if isinstance(head, Yolo):
        form = calls.SQUARE_SIZE if head.new_coords else calls.EXP_SIZE
        anchors = np.divide(head.anchors, (input_shape.w, input_shape.h))
        anchors *= 4 if head.new_coords else 1
        box = Strides(0, 1, head.entries * cells, head.coords // 4 * cells)
        objectness = box._replace(start=head.coords * cells)
        values = box._replace(start=(head.coords + 1) * cells, entry=cells)
        if isinstance(head, GaussianYolo):
            form |= calls.UNCERTAIN
            corner = {"left_top": 0.5, "right_bottom": -0.5}.get(head.yolo_point, 0)
    elif isinstance(head, Region):
        form = calls.EXP_SIZE | calls.RAW_CENTRE | calls.LISTS_ALL | calls.HIDES_OBJECTNESS
        form |= calls.CLASSFIX * head.classfix | calls.TREE * (head.tree is not None)
        anchors = np.divide(head.anchors, head.grid[::-1])
        box = Strides(0, count * head.entries, head.entries, 1)
        objectness, values = box._replace(start=4), box._replace(start=5)
        parents = head.tree.parents if head.tree else ()
    else:
        assert isinstance(head, Detection)
        form = calls.LISTS_ALL | calls.SQUARE_SIZE * head.sqrt
        anchors = np.ones((count, 2))
        box = Strides(cells * (classes + count), 4 * count, 4, 1)
        objectness, values = Strides(cells * classes, count, 1, 1), Strides(0, classes, 0, 1)
    tables = anchors.astype(np.float32), np.array(parents, np.int32)
    return Layout(form, head.grid, count, classes, box, objectness, values, *tables, corner)


def origin(graph: Graph, index: int) -> tuple[int, int, int, int]:
    """The layer, grid row, grid column and anchor of the box with this ``Candidates.index``."""
    for layer, head in graph.heads.items():
        cell, anchor = divmod(int(index), head.count)
        row, column = divmod(cell, head.grid[1])
        if row < head.grid[0]:
            return layer, row, column, anchor
        index -= head.grid[0] * head.grid[1] * head.count
    raise IndexError(index)
