"""From pixels to the likeliest classes."""

import numpy as np

from darkrun.arguments import whole_number
from darkrun.errors import ArgumentError
from darkrun.graph.graph import Graph
from darkrun.vision import steps
from darkrun.vision.classes import NamedEngine, names_of
from darkrun.vision.pictures import Pixels, size_of
from darkrun.vision.placement import Placement, is_classifier
from darkrun.vision.results import Classification


def read_channels(graph: Graph) -> int:
    """The channels to read a picture with. Darknet's classifiers read three and use the first."""
    return max(graph.input_shape.c, 3) if is_classifier(graph) else graph.input_shape.c


def classify(
    network: NamedEngine,
    pixels: Pixels,
    top: int,
    source: str | None = None,
    frame: int | None = None,
) -> Classification:
    graph, top = network.graph, whole_number(top, "top", least=1)
    if not is_classifier(graph):
        cause = "this network is a detector" if graph.heads else "this network gives a map"
        cure = "use detect" if graph.heads else "use forward"
        raise ArgumentError(f"{cause}, not a classifier", cure, graph.path)
    channels, height, width = graph.input_shape
    placement = Placement.cropped(size_of(pixels), (width, height))
    (output,) = network.forward(steps.fit(pixels[..., :channels], placement, network.backend))
    scores = output.ravel()
    best = np.argsort(-scores, kind="stable")[:top]
    return Classification(
        best, names_of(best, network), scores[best], size_of(pixels), source, frame
    )
