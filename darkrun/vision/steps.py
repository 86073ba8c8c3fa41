"""The steps round a forward pass: in NumPy for the reference backend, else compiled."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from darkrun.backends import Backend
from darkrun.graph.graph import Graph
from darkrun.media.pictures import Pixels
from darkrun.native.cores import available_cores
from darkrun.vision import compiled, reference
from darkrun.vision.heads import Candidates
from darkrun.vision.placement import Placement
from darkrun.weights.values import Floats

_default_threads = cache(available_cores)  # It reads files, which takes as long as a resize.


def fit(pixels: Pixels, placement: Placement, backend: Backend) -> Floats:
    """The network's input for a picture, as a batch of one."""
    assert pixels.shape[1::-1] == placement.picture
    if backend.name == "reference":
        return reference.fit(pixels, placement)
    return compiled.fit(pixels, placement, backend.threads or _default_threads())


def decode(
    graph: Graph, outputs: Sequence[Floats], threshold: float, backend: Backend, every: bool = False
) -> Candidates:
    """One picture's finite boxes that have a score above ``threshold``, in Darknet's order.

    With ``every``, all that Darknet lists, even those whose scores are all 0.
    """
    steps = reference if backend.name == "reference" else compiled
    found: Candidates = steps.decode(graph, outputs, threshold, every)
    return found


def suppress(rows: Floats, limit: float, power: float | None, backend: Backend) -> NDArray[np.intp]:
    """Zero the scores that lose in NMS, and give the order in which Darknet leaves the rows.

    ``limit`` is above 0, and ``power`` is the last head's ``nms_power``.
    """
    steps = reference if backend.name == "reference" else compiled
    order: NDArray[np.intp] = steps.suppress(rows, limit, power)
    return order
