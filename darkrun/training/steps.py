"""A graph's program as calls of PyTorch, in which the trained ops call their layers' modules."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from darkrun.model.graph import Graph
from darkrun.model.layers.convolution import Convolutional, Implicit
from darkrun.model.layers.joining import Shortcut
from darkrun.model.layers.recurrent import Recurrent
from darkrun.runtime.program import primitives as ops
from darkrun.runtime.program.lowering.core import Lowered, lower_layer
from darkrun.runtime.program.program import Node, Tensor
from darkrun.support.values import value
from darkrun.training.primitives import Call, translate


class Trained(NamedTuple):
    """A call of the module at ``path`` among the layers, with ``arguments`` after its input."""

    path: str
    arguments: tuple[Any, ...] = ()


class Step(NamedTuple):
    call: Call | Trained
    inputs: tuple[Tensor, ...]


@value
class _Weighting(ops.Op):
    """One input of a shortcut times its factors, which the usual lowering would fix."""

    row: int


def lower_unfolded(graph: Graph) -> Lowered:
    """The program on weights of zero, which only mark the ops that read the real ones."""
    zeros: list[Any] = [
        {array.name: np.zeros(array.shape, np.float32) for array in layer.arrays}
        for layer in graph.layers
    ]
    p = Lowered(weights=zeros)
    picture = p.emit(ops.Input(graph.input_shape))
    for p.layer, layer in enumerate(graph.layers):
        inputs = [p.outputs[index] for index in layer.inputs] or [picture]
        p.sources.append(inputs[0])
        if isinstance(layer, Shortcut) and layer.arrays:
            added = (p.slice(x, 0, min(p[x].shape.c, layer.shape.c)) for x in inputs)
            inputs = [p.emit(_Weighting(row), x) for row, x in enumerate(added)]
            layer = replace(layer, weights_type="none")
        p.outputs.append(lower_layer(layer, p, *inputs))
    return p


def steps_of(graph: Graph, p: Lowered, like: torch.Tensor) -> dict[Tensor, Step]:
    """A step for every tensor but the inputs."""
    blocks = {filters: block for (_, block), filters in p.cache.items() if block != "patches"}

    def call_of(node: Node) -> Call | Trained:
        op, layer, path = node.op, graph.layers[node.layer], str(node.layer)
        if isinstance(op, _Weighting):
            return Trained(path, (op.row,))
        if isinstance(layer, Implicit):
            return Trained(path)
        if not (isinstance(op, ops.Conv | ops.BinaryConv) and op.filters in blocks):
            return translate(op, p[node.inputs[0]].shape if node.inputs else node.shape, like)
        if isinstance(layer, Recurrent):
            block = blocks[op.filters]
            layer, path = dict(layer.blocks)[block], f"{path}.{block}"
        if not isinstance(layer, Convolutional):
            return Trained(path)
        return Trained(path if layer.share_index is None else str(layer.share_index), (layer,))

    return {
        tensor: Step(call_of(node), node.inputs or (0,))
        for tensor, node in enumerate(p.nodes)
        if not isinstance(node.op, ops.Input)
    }
