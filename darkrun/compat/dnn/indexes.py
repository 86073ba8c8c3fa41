"""Lists of indexes that suit scripts of every age.

OpenCV gave them as a column until 4.5.3, so older scripts take ``i[0]`` of each item.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Index(np.int32):
    """A number that is also its own first item."""

    def __getitem__(self, key: Any) -> Any:
        return int(self) if key in (0, -1) else np.array([int(self)], np.int32)[key]

    def __repr__(self) -> str:
        return str(int(self))


class Indexes(np.ndarray[Any, np.dtype[np.int32]]):
    """A flat array that can also be read as a column."""

    def __getitem__(self, key: Any) -> Any:
        try:
            found = super().__getitem__(key)
        except IndexError:  # Such as [:, 0]. A place past the end fails in a column too.
            return np.asarray(self)[..., None][key]
        return Index(found) if isinstance(found, np.int32) else found

    def __iter__(self) -> Iterator[Any]:
        return (self[place] for place in range(len(self)))

    def __array_wrap__(self, array: NDArray[Any], *_: Any) -> Any:
        """``indexes - 1`` is such an array too, but a sum or a comparison is not."""
        plain = np.asarray(array)
        return plain.view(Indexes) if plain.ndim and plain.dtype == np.int32 else plain[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class NoIndexes(tuple[int, ...]):
    """OpenCV's empty tuple, which also has an empty array's methods."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.empty(0, np.int32), name)


def as_indexes(values: ArrayLike) -> Indexes | NoIndexes:
    array = np.asarray(values, np.int32).ravel()
    return array.view(Indexes) if array.size else NoIndexes()
