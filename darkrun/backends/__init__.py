"""Backends turn a program into something that runs."""

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from darkrun.program.program import Program, Tensor
from darkrun.support.arguments import whole_number
from darkrun.support.errors import ArgumentError, listed
from darkrun.weights.values import Floats

NAMES = ("cpu", "reference", "cuda")
PRECISIONS = ("float32", "int16", "int8", "float16")
PRECISION_VARIABLE = "DARKRUN_PRECISION"


class Executable(Protocol):
    def __call__(self, *inputs: Floats) -> list[Floats]:
        """Contiguous NCHW batches in, one for each of the program's inputs; new arrays out."""


def default_precision(backend: str) -> str:
    """The environment's. Its float16 is for the GPU, and leaves the other backends in float32."""
    precision = os.environ.get(PRECISION_VARIABLE) or "float32"
    if precision not in PRECISIONS:
        cure = f"unset it, or use {listed(PRECISIONS, 'or')}"
        raise ArgumentError(f"{PRECISION_VARIABLE} is {precision!r}", cure)
    return "float32" if precision == "float16" and backend != "cuda" else precision


@dataclass(frozen=True)
class Backend:
    name: str = "cpu"
    threads: int | None = None
    precision: str = "float32"  # The coarsest arithmetic allowed; a backend may stay finer.

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise ArgumentError(f"there is no backend {self.name!r}", f"use {listed(NAMES, 'or')}")
        if self.threads is not None:
            whole_number(self.threads, "threads", least=1)
        if self.precision not in PRECISIONS:
            cause = f"there is no precision {self.precision!r}"
            raise ArgumentError(cause, f"use {listed(PRECISIONS, 'or')}")
        if self.precision == "float16" and self.name != "cuda":
            cure = "add --backend cuda, or use --precision int16"
            raise ArgumentError("half precision needs the cuda backend", cure)
        if self.name == "cuda":
            self._module().require_device()

    def compile(self, program: Program, results: Sequence[Tensor]) -> Executable:
        executable: Executable = self._module().build(program, results, self)
        return executable

    def resident(self, x: object) -> Any:
        """``x`` as an array that executables take, if it lies on this backend's GPU; else None."""
        return self._module().as_device_array(x) if self.name == "cuda" else None

    def _module(self) -> Any:
        return importlib.import_module(f"darkrun.backends.{self.name}")
