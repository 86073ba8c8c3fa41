"""Mish and swish from a table, which is quicker, for the integer precisions.

Each is its input times a gate that rises from 0 to 1. The table has a cubic for each short piece of
the gate, and the result is within 1e-4 of the function, which is less than int16 rounds.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from darkrun.runtime.cpu.kernels.calls import GATE_PIECES
from darkrun.runtime.cpu.memory import lasting, lengthened
from darkrun.runtime.native.abi import NULL, FloatPtr
from darkrun.runtime.native.target import Target
from darkrun.support.arrays import Floats

Doubles = NDArray[np.float64]

# Each gate, the width of its pieces, and the number of the first. Piece n is centred on n widths.
_GATES: dict[str, tuple[Callable[[Doubles], Doubles], float, int]] = {
    "mish": (lambda x: np.tanh(np.log1p(np.exp(x))), 0.625, -20),
    "swish": (lambda x: 1 / (1 + np.exp(-x)), 0.8125, -15),
}


def gate_table(function: str, target: Target, precision: str) -> FloatPtr:
    """NULL if the function must be computed. Only AVX-512 can look up so many pieces at once."""
    if precision == "float32" or function not in _GATES or 2 * target.lanes < GATE_PIECES:
        return NULL
    return lasting(function, lambda: _tabulated(*_GATES[function]))


def _tabulated(gate: Callable[[Doubles], Doubles], width: float, first: int) -> Floats:
    """As ``functions.read_table`` reads it. The outermost pieces are flat."""
    numbers = np.arange(first, first + GATE_PIECES)
    nodes = width * (numbers[:, None] + np.cos(np.pi * np.arange(1, 8, 2) / 8) / 2)  # Chebyshev's.
    cubics = np.linalg.solve(nodes[..., None] ** np.arange(4), gate(nodes)[..., None])[..., 0]
    cubics[0], cubics[-1] = (0, 0, 0, 0), (1, 0, 0, 0)
    rows = np.roll(cubics, first, axis=0).T.ravel()
    values = [*rows, width * numbers[0], width * numbers[-1], 1 / width]
    return lengthened(values, len(values))
