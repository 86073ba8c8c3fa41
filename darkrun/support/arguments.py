"""Checks on what callers pass to the library."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkrun.support.errors import ArgumentError
from darkrun.support.limits import MEMORY, allocating

_INFINITY_BITS = 0x7F800000


def as_array(values: ArrayLike, what: str) -> NDArray[Any]:
    """Any array of real numbers, in its own type."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"{what} is no array ({error})", "give a NumPy array") from None
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"{what} holds {array.dtype} values", "give an array of real numbers")
    return array


def as_floats(values: ArrayLike, what: str) -> NDArray[np.float32]:
    """Any array of real numbers as contiguous, aligned float32. It may be the caller's own."""
    array = as_array(values, what)
    if array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned:
        return array
    MEMORY.check(4 * array.size, f"{what} needs")  # A broadcast view can be of any size.
    with allocating(what), np.errstate(over="ignore"):
        return np.array(array, np.float32, order="C")


def require_finite(array: NDArray[np.float32], what: str) -> None:
    """Winograd would spread one NaN over a whole tile, so backends could not agree."""
    # A picture has no negative values, and then one quick pass over the bits settles it.
    if array.view(np.uint32).max(initial=0) >= _INFINITY_BITS and not np.isfinite(array).all():
        raise ArgumentError(f"{what} holds NaN or infinity", "replace them, as np.nan_to_num does")


def whole_number(value: object, what: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ArgumentError(f"{what} is {value!r}", f"give a whole number of at least {least}")
    return int(value)


def fraction(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ArgumentError(f"{what} is {value!r}", "give a number from 0 to 1")
    return float(value)


def switch(value: object, what: str) -> bool:
    """Refuses what would pass for True unnoticed, such as ``tile=640`` or ``letterbox="no"``."""
    if value is not None and not (
        isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)
    ):
        raise ArgumentError(f"{what} is {value!r}", "give True or False")
    return bool(value)
