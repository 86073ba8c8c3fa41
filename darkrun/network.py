"""A network: a graph, its weights, its class names and a backend."""

from darkrun.backends import Backend
from darkrun.engine import Engine
from darkrun.errors import PathLike
from darkrun.graph.graph import Graph, Size, as_size, read_cfg
from darkrun.weights.reading import read_weights
from darkrun.weights.values import Weights


class Network(Engine):
    pass


def load(
    cfg: PathLike | Graph,
    weights: PathLike | bytes | Weights,
    *,
    size: Size | None = None,
    backend: str = "cpu",
    threads: int | None = None,
    half: bool = False,
    allow_partial: bool = False,
) -> Network:
    graph = cfg if isinstance(cfg, Graph) else read_cfg(cfg, size=size)
    graph = graph if size is None else graph.resize(*as_size(size))
    if not isinstance(weights, Weights):
        weights = read_weights(graph, weights, allow_partial)
    return Network(graph, weights, Backend(backend, threads, half))
