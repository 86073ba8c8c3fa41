"""Noticing edits to weights, of which networks keep folded and packed copies.

NumPy reports no writes. So an array is lent as a view, and hashed before each pass for as long as
that view or one made from it is alive. Weights that nobody holds cost a pass nothing.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from darkrun.support.arrays import Floats
from darkrun.support.locks import ForkSafe

_lending = ForkSafe()
_last_touch = object()  # A new one whenever an array of any weights is lent, set or deleted.


def _note_touch() -> None:
    global _last_touch
    _last_touch = object()


class _Loan(NamedTuple):
    view: Callable[[], Floats | None]  # None once nobody can write through it.
    digest: int


def _digest(values: Floats) -> int:
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(values).data)


class WatchedArrays(MutableMapping[str, Floats]):
    """One layer's arrays, by name. darkrun itself reads them from ``unwatched``."""

    def __init__(self, arrays: Mapping[str, Floats], *, owned: bool = False) -> None:
        """``owned`` promises that nothing else refers to the arrays."""
        self.unwatched: dict[str, Floats] = dict(arrays) if owned else {}
        self._loans: dict[str, _Loan] = {}
        self._revision = 0
        self.update({} if owned else arrays)

    def revision(self) -> int:
        """A number that grows whenever the values have changed."""
        if self._loans:
            with _lending.lock:
                for name, loan in list(self._loans.items()):
                    returned = loan.view() is None  # Asked first, so that no last write is missed.
                    if (digest := _digest(self.unwatched[name])) != loan.digest:
                        self._revision += 1
                        self._loans[name] = _Loan(loan.view, digest)
                    if returned:
                        del self._loans[name]
        return self._revision

    def __getitem__(self, name: str) -> Floats:
        with _lending.lock:
            values, loan = self.unwatched[name], self._loans.get(name)
            view = loan.view() if loan else None
            if view is None:
                view = np.asarray(values.data)  # Unlike a plain view, its own views keep it alive.
                digest = loan.digest if loan else _digest(values)
                self._loans[name] = _Loan(weakref.ref(view), digest)
                _note_touch()
            return view

    def __setitem__(self, name: str, given: Floats) -> None:
        with _lending.lock:
            if name in self._loans and self._loans[name].view() is given:  # As *= does.
                return
            # Whoever made the array may write to it at any time, so this loan never ends.
            self.unwatched[name] = values = np.asarray(given)
            self._loans[name] = _Loan(weakref.ref(values), _digest(values))
            self._revision += 1
            _note_touch()

    def __delitem__(self, name: str) -> None:
        with _lending.lock:
            del self.unwatched[name]
            self._loans.pop(name, None)
            self._revision += 1
            _note_touch()

    def __contains__(self, name: object) -> bool:
        return name in self.unwatched

    def __iter__(self) -> Iterator[str]:
        return iter(self.unwatched)

    def __len__(self) -> int:
        return len(self.unwatched)

    def __repr__(self) -> str:
        return repr(self.unwatched)

    def __or__(self, other: Mapping[str, Floats]) -> dict[str, Floats]:
        return {**self, **other}

    def copy(self) -> dict[str, Floats]:
        return {**self}

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        return {"_revision": self.revision(), "unwatched": self.unwatched, "_loans": {}}


class Revisions:
    """Gives each layer's revision, without asking them while nothing can have changed."""

    def __init__(self, layers: Sequence[WatchedArrays]) -> None:
        self._layers = layers
        self._known: tuple[object, list[int]] = None, []

    def __call__(self) -> list[int]:
        (then, known), now = self._known, _last_touch
        if then is not now:
            settled = not any(arrays._loans for arrays in self._layers)  # Asked first, as above.
            known = [arrays.revision() for arrays in self._layers]
            self._known = now if settled else None, known
        return known
