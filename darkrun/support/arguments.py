"""Checks on the numbers and switches that callers pass. They may be NumPy's."""

import numbers
from typing import SupportsInt, TypeGuard

from darkrun.support.errors import ArgumentError


def is_whole(value: object) -> TypeGuard[SupportsInt]:
    """Python counts True as 1, but a caller who gives it means something else."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def whole_number(value: object, what: str, least: int = 0) -> int:
    if not is_whole(value) or int(value) < least:
        raise ArgumentError(f"{what} is {value!r}", f"give a whole number of at least {least}")
    return int(value)


def fraction(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ArgumentError(f"{what} is {value!r}", "give a number from 0 to 1")
    return float(value)


def switch(value: object, what: str) -> bool:
    """Refuses what would pass for True unnoticed, such as ``tile=640`` or ``letterbox="no"``."""
    plain = value.tolist() if hasattr(value, "tolist") else value  # From NumPy.
    if plain is not None and not (isinstance(plain, int) and plain in (0, 1)):
        raise ArgumentError(f"{what} is {value!r}", "give True or False")
    return bool(plain)
