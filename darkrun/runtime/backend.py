"""Backends turn a program into something that runs, and do what comes before and after it.

Each is a package with ``build``, and a module ``pictures`` with ``fit``, ``decode`` and
``suppress``. That may add ``find_candidates``, to take an image through in one go.
The onnxruntime backend has the cpu backend's ``pictures``.
"""

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from darkrun.model.graph import Graph
from darkrun.runtime.placement import Placement
from darkrun.runtime.program.heads import Candidates
from darkrun.runtime.program.program import Program, Tensor
from darkrun.support.arguments import whole_number
from darkrun.support.arrays import Floats
from darkrun.support.errors import ArgumentError, listed

NAMES = ("cpu", "reference", "cuda", "onnxruntime")
DEVICES = ("cpu", "cuda", "tensorrt", "coreml", "directml", "openvino", "webgpu")  # ONNX Runtime's.
PRECISIONS = ("float32", "int16", "int8", "float16")
PRECISION_VARIABLE = "DARKRUN_PRECISION"
MOST_THREADS = max(256, 2 * (os.cpu_count() or 1))
_WITH_HALF = ("cuda", "onnxruntime")


class Executable(Protocol):
    def __call__(self, *inputs: Floats) -> list[Floats]:
        """Contiguous NCHW batches in, one for each of the program's inputs; new arrays out.

        With a true ``screens_input``, it refuses a first input that is not finite.
        """


def default_backend(device: str | None) -> str:
    return "cpu" if device in (None, "cpu") else "onnxruntime"


def default_precision(backend: str) -> str:
    """The environment's. Its float16 is for the GPU, and leaves the other backends in float32."""
    precision = os.environ.get(PRECISION_VARIABLE) or "float32"
    if precision not in PRECISIONS:
        cure = f"unset it, or use {listed(PRECISIONS, 'or')}"
        raise ArgumentError(f"{PRECISION_VARIABLE} is {precision!r}", cure)
    return "float32" if precision == "float16" and backend not in _WITH_HALF else precision


@dataclass(frozen=True)
class Backend:
    name: str = "cpu"
    threads: int | None = None
    precision: str = "float32"  # The coarsest arithmetic allowed; a backend may stay finer.
    device: str | None = None  # Where the onnxruntime backend computes. None is the CPU.

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise ArgumentError(f"there is no backend {self.name!r}", f"use {listed(NAMES, 'or')}")
        if self.threads is not None and whole_number(self.threads, "threads", 1) > MOST_THREADS:
            cause = f"threads is {self.threads}, far more than this machine can run"
            raise ArgumentError(cause, "leave it out to use every core")
        if self.precision not in PRECISIONS:
            cause = f"there is no precision {self.precision!r}"
            raise ArgumentError(cause, f"use {listed(PRECISIONS, 'or')}")
        if self.device is not None and self.device not in DEVICES:
            cause = f"there is no device {self.device!r}"
            raise ArgumentError(cause, f"use {listed(DEVICES, 'or')}")
        if self.name != "onnxruntime" and self.device not in (None, self.name):
            cause = f"the {self.name} backend cannot run on the device {self.device}"
            raise ArgumentError(cause, "use --backend onnxruntime, or leave out --device")
        if self.precision == "float16" and self.name not in _WITH_HALF:
            cure = "add --device or --backend cuda, or use --precision int16"
            raise ArgumentError("half precision needs the cuda backend or a GPU's device", cure)
        if self.name == "cuda":
            _module(self.name).require_device()
        elif self.name == "onnxruntime":
            _module(self.name).require_device(self.device or "cpu")

    @property
    def uses_threads(self) -> bool:
        """Whether ``threads`` says on how many cores it computes."""
        return self.name == "cpu"

    def compile(self, program: Program, results: Sequence[Tensor]) -> Executable:
        executable: Executable = _module(self.name).build(program, results, self)
        return executable

    def resident(self, x: object) -> Any:
        """``x`` as an array that executables take, if it lies on this backend's GPU; else None."""
        return _module(self.name).as_device_array(x) if self.name == "cuda" else None

    def fit(self, pixels: NDArray[np.uint8], placement: Placement) -> Floats:
        """The network's input for an image, as a batch of one."""
        assert pixels.shape[1::-1] == placement.picture
        x: Floats = self._pictures.fit(pixels, placement, self.threads)
        return x

    def decode(
        self, graph: Graph, outputs: Sequence[Floats], threshold: float, every: bool = False
    ) -> Candidates:
        """One image's finite boxes that have a score above ``threshold``, in Darknet's order.

        With ``every``, all that Darknet lists, even those whose scores are all 0.
        """
        found: Candidates = self._pictures.decode(graph, outputs, threshold, every)
        return found

    def suppress(self, rows: Floats, limit: float, power: float | None) -> NDArray[np.intp]:
        """Zero the scores that lose in NMS, and give the order in which Darknet leaves the rows.

        ``limit`` is above 0, and ``power`` is the last head's ``nms_power``.
        """
        order: NDArray[np.intp] = self._pictures.suppress(rows, limit, power)
        return order

    def find_candidates(
        self,
        run: Executable,
        graph: Graph,
        pixels: NDArray[np.uint8],
        placement: Placement,
        threshold: float,
    ) -> Candidates:
        """``fit``, then ``run``, which gives the graph's heads, then ``decode``."""
        found: Candidates
        if self.name == "cpu":  # Its ``run`` is of a ``decoded`` program.
            x = self.fit(pixels, placement)
            found = self._pictures.run_and_decode(run, graph, x, threshold)
        elif hasattr(self._pictures, "find_candidates"):
            found = self._pictures.find_candidates(run, graph, pixels, placement, threshold)
        else:
            found = self.decode(graph, run(self.fit(pixels, placement)), threshold)
        return found

    @property
    def _pictures(self) -> Any:
        return _module("cpu.pictures" if self.name == "onnxruntime" else f"{self.name}.pictures")


@cache
def _module(name: str) -> Any:
    return importlib.import_module(f"darkrun.runtime.{name.replace('onnxruntime', 'onnx')}")
