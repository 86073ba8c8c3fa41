"""The layers that end a network. Decoding their output into boxes is left to ``vision``."""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from darkrun.graph.layers.heads import Detection, Region, Yolo
from darkrun.graph.layers.normalizing import Softmax
from darkrun.program import primitives
from darkrun.program.lowering.core import Lowered, lower_layer
from darkrun.program.primitives import Activate, Rearrange, Runs, Side
from darkrun.program.program import Tensor


def _runs(start: int, lengths: Iterable[int]) -> Runs:
    counts = list(lengths)
    return tuple(zip(accumulate(counts, initial=start), counts, strict=False))


@lower_layer.register
def softmax(layer: Softmax, p: Lowered, x: Tensor) -> Tensor:
    equal = [layer.source.size // layer.groups] * layer.groups
    runs = _runs(0, layer.tree.groups if layer.tree else equal)
    return p.emit(primitives.Softmax(runs), p.affine(p.flatten(x), 1 / layer.temperature))


@lower_layer.register
def yolo(layer: Yolo, p: Lowered, x: Tensor) -> Tensor:
    entry = np.arange(layer.source.c) % layer.entries
    step = layer.coords // 4  # A Gaussian head has an uncertainty after each coordinate.
    centres, sizes = np.isin(entry, [0, step]), np.isin(entry, [2 * step, 3 * step])
    if not layer.new_coords:
        x = p.emit(Activate("logistic", spare=tuple(np.flatnonzero(sizes).tolist())), x)
    scale = layer.scale_x_y
    return p.affine(x, np.where(centres, scale, 1), np.where(centres, (1 - scale) / 2, 0))


@lower_layer.register
def region(layer: Region, p: Lowered, x: Tensor) -> Tensor:
    channels = layer.source.c
    raw = tuple(c for c in range(channels) if c % layer.entries != layer.coords)
    y = p.emit(Activate("logistic", spare=raw), x)
    if layer.tree or layer.softmax:
        groups = layer.tree.groups if layer.tree else [layer.classes]
        starts = range(layer.coords + 1, channels, layer.entries)
        y = p.emit(primitives.Softmax(tuple(run for s in starts for run in _runs(s, groups))), y)
    shape = (channels, Side(0), Side(1))
    return p.emit(Rearrange(shape, (1, 2, 0), shape), y)


@lower_layer.register
def detection(layer: Detection, p: Lowered, x: Tensor) -> Tensor:
    y = p.flatten(x)
    runs = _runs(0, [layer.classes] * layer.side**2)
    return p.emit(primitives.Softmax(runs), y) if layer.softmax else y
