"""Limits on what a file may ask for, checked before anything is allocated."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from darkrun.support.errors import ArgumentError, LimitError, PathLike
from darkrun.support.values import value


@value
class Limit:
    """An upper bound that the environment variable ``variable`` replaces."""

    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "")
        try:
            return int(text) if text else self.default
        except ValueError:
            raise ArgumentError(f"{self.variable} is {text!r}", "give a whole number") from None

    def check(
        self, amount: int, what: str, path: PathLike | None = None, line: int | None = None
    ) -> None:
        if amount > self.value:
            raise LimitError(
                f"{what} {amount:,} {self.unit}, past the limit of {self.value:,}",
                f"if that is intended, raise the limit with {self.variable}={amount}",
                path,
                line,
            )


CFG_BYTES = Limit("DARKRUN_MAX_CFG_BYTES", 4 << 20, "bytes")
TEXT_BYTES = Limit("DARKRUN_MAX_TEXT_BYTES", 256 << 20, "bytes")
LAYERS = Limit("DARKRUN_MAX_LAYERS", 20_000, "layers")
TENSOR = Limit("DARKRUN_MAX_TENSOR", 1 << 29, "values")
CHANNELS = Limit("DARKRUN_MAX_CHANNELS", 1 << 20, "channels")
MEMORY = Limit("DARKRUN_MAX_MEMORY", 8 << 30, "bytes")
PIXELS = Limit("DARKRUN_MAX_PIXELS", 300_000_000, "pixels")


def out_of_memory(what: str, path: PathLike | None = None) -> LimitError:
    cure = "free some, or use a smaller network, size or batch"
    return LimitError(f"there is not enough memory for {what}", cure, path)


@contextmanager
def allocating(what: str, path: PathLike | None = None) -> Iterator[None]:
    """Below the limits a machine may still run out of memory. That becomes a ``LimitError``."""
    try:
        yield
    except MemoryError:
        raise out_of_memory(what, path) from None
