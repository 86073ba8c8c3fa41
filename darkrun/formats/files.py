"""Opening files with darkrun's errors, and writing them whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from darkrun.support.errors import ArgumentError, DarkrunError, OutputError, PathLike


def as_path(path: PathLike, what: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"{what} is of type {type(path).__name__}", "give a path")
    if "\0" in str(path):
        raise ArgumentError(f"the path of {what} holds a zero byte", "remove it")
    return Path(os.path.expanduser(path))


@contextmanager
def reading(path: PathLike, what: str, error: type[DarkrunError]) -> Iterator[BinaryIO]:
    """The open file; a failure to open or read it becomes ``error``."""
    try:
        with as_path(path, what).open("rb") as file:
            yield file
    except FileNotFoundError:
        raise error(f"{what} does not exist", "check the path", path) from None
    except OSError as failure:
        cause = f"{what} cannot be read ({failure.strerror or failure})"
        raise error(cause, "give a file that you may read", path) from None


@contextmanager
def writing_errors(path: PathLike) -> Iterator[None]:
    """Turn a failure to write into an ``OutputError`` about ``path``."""
    try:
        yield
    except OSError as failure:
        cause = f"cannot be written ({failure.strerror or failure})"
        raise OutputError(cause, "check the path, its permissions and the space", path) from None


@contextmanager
def replacing(path: PathLike, draft_stem: str | None = None) -> Iterator[Path]:
    """A draft, hidden unless named, which takes the place of ``path`` if the block succeeds."""
    target = Path(os.path.realpath(as_path(path, "the output")))
    # The suffix stays last, since Pillow and OpenCV choose the format by it.
    draft = target.parent / ((draft_stem or f".darkrun-{secrets.token_hex(6)}") + target.suffix)
    with writing_errors(path):
        if target.exists() and not target.is_file():
            raise OutputError("is not an ordinary file", "give the name of a file", path)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            os.replace(draft, target)
        finally:
            with suppress(OSError):
                draft.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text.encode("utf-8", "surrogateescape"))
