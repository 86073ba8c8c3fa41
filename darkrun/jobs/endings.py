"""The end of a job's files, where one that is open in another program must not cost the rest."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from darkrun.formats.files import HeldError
from darkrun.support.errors import OutputError

T = TypeVar("T")


class Endings:
    """Gathers the ``refusals`` of files as they end, and passes them on once all have ended."""

    def __init__(self, refuse: Callable[[list[OutputError]], object]) -> None:
        self._refuse = refuse
        self.refusals: list[OutputError] = []

    def close(self) -> None:
        self._refuse(self.refusals)

    @contextmanager
    def of(self, writer: AbstractContextManager[T]) -> Iterator[T]:
        """``writer``, whose failure to take its name does not look like a failure of the job."""
        written = False
        try:
            with writer as value:
                yield value
                written = True
        except HeldError as error:
            if not written:
                raise
            self.refusals.append(error)
