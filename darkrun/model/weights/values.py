"""Weights in memory."""

import math
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from darkrun.model.graph import Graph
from darkrun.model.layer import Array, Layer
from darkrun.model.weights.format import Header
from darkrun.model.weights.watching import Revisions, WatchedArrays
from darkrun.support.arguments import whole_number
from darkrun.support.arrays import Floats
from darkrun.support.errors import ArgumentError, PathLike, WeightsError
from darkrun.support.files import replacing
from darkrun.support.limits import MEMORY, allocating

Arrays = Mapping[str, Floats]

# What Darknet starts from. It draws the rest at random.
_INITIAL = {"bias": 0, "scale": 1, "mean": 0, "variance": 0, "factors": 1}


@dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """Each layer's arrays, by name, as the weights file holds them. They may be edited."""

    layers: tuple[Arrays, ...]
    seen: int = 0
    invented: frozenset[int] = frozenset()  # Layers that a file left to chance.
    path: PathLike | None = None
    is_random: bool = False  # From ``random_weights``, so that training starts from scratch.
    _watched: tuple[WatchedArrays, ...] = field(init=False)  # ``layers``, under its true type.
    _revisions: Revisions = field(init=False)

    def __post_init__(self) -> None:
        watched = tuple(
            arrays if isinstance(arrays, WatchedArrays) else WatchedArrays(arrays)
            for arrays in self.layers
        )
        vars(self).update(layers=watched, _watched=watched, _revisions=Revisions(watched))

    def revisions(self) -> list[int]:
        """For each layer, a number that an edit changes."""
        return self._revisions()

    def unwatched(self) -> list[Arrays]:
        """``layers``, for those who only read. An edit made through these is not noticed."""
        return [arrays.unwatched for arrays in self._watched]

    def __repr__(self) -> str:
        return f"<Weights of {len(self.layers)} layers from {self.path or 'memory'}>"

    def require_fit(self, graph: Graph) -> None:
        cure = "make or load the weights for this graph"
        if len(self.layers) != len(graph.layers):
            cause = f"the weights are for {len(self.layers)} layers, not {len(graph.layers)}"
            raise WeightsError(cause, cure, self.path)
        for index, (layer, arrays) in enumerate(zip(graph.layers, self.unwatched(), strict=True)):
            if not fit_layer(arrays, layer):
                raise WeightsError(f"the weights do not fit layer {index}", cure, self.path)

    def save(self, graph: Graph, path: PathLike) -> None:
        self.require_fit(graph)
        with replacing(path) as draft:
            write_weights(graph, self, draft)


def owned_weights(
    layers: Iterable[Arrays],
    seen: int = 0,
    invented: Iterable[int] = (),
    path: PathLike | None = None,
) -> Weights:
    """Weights of arrays that nothing else refers to, which therefore need no watching yet."""
    watched = tuple(WatchedArrays(arrays, owned=True) for arrays in layers)
    return Weights(watched, seen, frozenset(invented), path)


def fit_layer(arrays: Arrays, layer: Layer) -> bool:
    """Whether they have the names and shapes that the layer needs."""
    given = {name: values.shape for name, values in arrays.items()}
    return given == {array.name: array.shape for array in layer.arrays}


def write_weights(graph: Graph, weights: Weights, path: Path) -> None:
    with path.open("wb") as file:
        file.write(Header(seen=weights.seen).pack())
        for layer, arrays in zip(graph.layers, weights.unwatched(), strict=True):
            for array in stored_arrays(layer):
                file.write(np.ascontiguousarray(arrays[array.name], "<f4").data)


def role(array: Array) -> str:
    """``weights`` for ``Uz.weights``."""
    return array.name.rpartition(".")[2]


def stored_arrays(layer: Layer) -> list[Array]:
    return [] if layer.dontload else [array for array in layer.arrays if array.stored]


def room_for_weights(graph: Graph) -> AbstractContextManager[None]:
    """Refuses weights past the limit, and guards the block that allocates them."""
    floats = sum(array.size for layer in graph.layers for array in layer.arrays)
    MEMORY.check(4 * floats, "the weights need", graph.path)
    return allocating(f"{4 * floats:,} bytes of weights", graph.path)


def initial_values(array: Array, rng: "np.random.Generator") -> Floats:
    """What Darknet leaves in an array that the file does not store."""
    if role(array) in _INITIAL:
        return np.full(array.shape, _INITIAL[role(array)], np.float32)
    return random_values(array, rng)


def is_drawn(array: Array) -> bool:
    """Whether Darknet starts it at random."""
    return role(array) not in _INITIAL


def random_values(array: Array, rng: "np.random.Generator") -> Floats:
    """Scaled so that signals neither die nor explode through a deep network."""
    values = rng.random(array.shape, np.float32)
    values -= 0.5
    if role(array) in ("weights", "matrix"):
        values *= math.sqrt(14 * array.shape[0] / array.size)  # A variance of 7/6 over fan-in.
    elif role(array) in ("bias", "mean"):
        values *= 0.3
    else:
        values += 1
    return values


def random_weights(graph: Graph, *, seed: int = 0) -> Weights:
    """Seeded random weights, for trying or timing a network that has none."""
    if not isinstance(graph, Graph):
        raise ArgumentError(f"the graph is a {type(graph).__name__}", "read it with read_cfg")
    rng = np.random.default_rng(whole_number(seed, "seed"))

    def draw(layer: Layer) -> Arrays:
        stored = stored_arrays(layer)
        return {
            array.name: (random_values if array in stored else initial_values)(array, rng)
            for array in layer.arrays
        }

    with room_for_weights(graph):
        return replace(owned_weights(map(draw, graph.layers)), is_random=True)
