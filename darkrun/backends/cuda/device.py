"""The GPU: its memory, and compiling kernels for it."""

import os
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numba import cuda
from numpy.typing import DTypeLike, NDArray

from darkrun.backends.cuda.kernels.common import SIMULATED, Array
from darkrun.backends.cuda.specs import BLOCK, pieces
from darkrun.backends.cuda.tiling import WIDE
from darkrun.program.filters import Filters
from darkrun.support.errors import BackendError

Kernel = Callable[..., None]
Launch = Callable[[], None]

COMPILER_OPTIONS = {"launch_bounds": BLOCK}
_TILES_AT_ONCE = 3  # On one multiprocessor, as far as its registers allow.
_BLOCKS_AT_ONCE = 16  # Of the other kernels.


class Grid(NamedTuple):
    blocks: int | tuple[int, int, int]
    threads: int = BLOCK


class Device:
    """One GPU. All work goes to its default stream, by one thread at a time."""

    def __init__(self) -> None:
        found = cuda.get_current_device()
        self._context = cuda.gpus[0 if SIMULATED else found.id]
        self._lock, self._process = threading.RLock(), os.getpid()
        self._weights: WeakKeyDictionary[Filters, dict[Hashable, Array]] = WeakKeyDictionary()
        processors = 1 if SIMULATED else found.MULTIPROCESSOR_COUNT
        self.tiles_at_once = _TILES_AT_ONCE * processors
        self._blocks_at_once = _BLOCKS_AT_ONCE * processors

    @contextmanager
    def held(self) -> Iterator[None]:
        """The calling thread has the GPU to itself. Everything below needs that."""
        if os.getpid() != self._process:
            cure = 'start processes with the "spawn" method, or load the network after the fork'
            raise BackendError("CUDA does not work in a process forked after it started", cure)
        with self._lock, memory_explained(), self._context:
            yield

    def upload(self, values: NDArray[Any]) -> Array:
        return cuda.to_device(np.ascontiguousarray(values))

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return cuda.device_array(shape, dtype)

    def weights(self, filters: Filters, form: Hashable, pack: Callable[[], NDArray[Any]]) -> Array:
        """``pack()`` on the GPU, where it stays for as long as any network has ``filters``."""
        forms = self._weights.setdefault(filters, {})
        if form not in forms:
            forms[form] = self.upload(pack())
        return forms[form]

    @cached_property
    def partials(self) -> Array:
        """Room for the parts of split sums. Only one launch at a time has any."""
        return self.empty(self.tiles_at_once * WIDE.filters * BLOCK, np.float32)

    def grid_for(self, items: int) -> Grid:
        """For a kernel whose threads loop over their own items."""
        if SIMULATED:  # Where each costs a thread of the operating system.
            return Grid(2, threads=2)
        return Grid(min(pieces(items, BLOCK), self._blocks_at_once))

    def bind(self, kernel: Kernel, grid: Grid, *arrays: Array) -> Launch:
        """A call that starts ``kernel``. All that can be done beforehand is done here."""
        if SIMULATED:  # Which keeps the grid in the kernel, so each launch needs its own.
            return partial(cuda.jit(kernel)[grid.blocks, grid.threads], *arrays)
        compiled = _compiled(kernel, tuple(array._numba_type_ for array in arrays))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Grid size")  # Small layers have small grids.
            return partial(compiled[grid.blocks, grid.threads], *arrays)


@cache
def _compiled(kernel: Kernel, signature: tuple[Any, ...]) -> Any:
    """Given a signature, Numba does not look at the types again at each launch.

    Without link-time optimisation the code that runs is the PTX that the tests compile.
    """
    return cuda.jit(signature, lto=False, **COMPILER_OPTIONS)(kernel)


@contextmanager
def memory_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Numba and cuda.core each have a class of their own for it.
        if "CUDA_ERROR_OUT_OF_MEMORY" not in str(error):
            raise
        cure = "use a smaller batch or size, add --half, or stop other programs that use the GPU"
        raise BackendError("the GPU has too little free memory", cure) from None
