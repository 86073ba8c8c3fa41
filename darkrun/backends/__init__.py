"""Backends turn a program into something that runs."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from darkrun.program.program import Program, Tensor
from darkrun.support.arguments import whole_number
from darkrun.support.errors import ArgumentError, listed
from darkrun.weights.values import Floats

NAMES = ("cpu", "reference", "cuda")


class Executable(Protocol):
    def __call__(self, *inputs: Floats) -> list[Floats]:
        """Contiguous NCHW batches in, one for each of the program's inputs; new arrays out."""


@dataclass(frozen=True)
class Backend:
    name: str = "cpu"
    threads: int | None = None
    half: bool = False

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise ArgumentError(f"there is no backend {self.name!r}", f"use {listed(NAMES, 'or')}")
        if self.threads is not None:
            whole_number(self.threads, "threads", least=1)
        if self.half and self.name != "cuda":
            raise ArgumentError("half precision needs the cuda backend", "add --backend cuda")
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
