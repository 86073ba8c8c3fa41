"""What a job's results depend on, as plain values that a resumed job must repeat."""

import hashlib
import zlib
from typing import Any

import numpy as np

from darkrun.jobs.work import Worker


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def settings_of(worker: Worker) -> dict[str, Any]:
    """Not the backend, the threads or the cluster: a job may be finished on other machines."""
    network, checksum = worker.network, 0
    for arrays in network.weights.layers:
        for values in arrays.values():
            checksum = zlib.crc32(np.ascontiguousarray(values).data, checksum)
    _, height, width = network.graph.input_shape
    return {
        "weights": f"{checksum:08x}",
        "cfg": digest(network.graph.to_cfg()),
        "names": digest(network.names),
        "size": f"{width}x{height}",
        "precision": network.precision,
        "top": worker.top,
        **{name: np.asarray(value).tolist() for name, value in worker.options.items()},
    }
