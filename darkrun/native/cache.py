"""Compiled kernels on disk. Every entry is disposable."""

import hashlib
import logging
import os
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
from llvmlite import binding

from darkrun.formats.files import replacing
from darkrun.native.target import Target
from darkrun.support.errors import OutputError
from darkrun.support.home import VARIABLE, cache_folder

log = logging.getLogger("darkrun")

_NATIVE = Path(__file__).resolve().parent


@cache
def fingerprint(package: str) -> str:
    """Covers all that a package's kernels can import, as this process first saw it."""
    digest = hashlib.sha256()
    for folder in (_NATIVE, _NATIVE.parents[1].joinpath(*package.split("."))):
        for source in sorted(folder.glob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()


def entry(unit: str, target: Target) -> Path:
    package, _, module = unit.rpartition(".")
    system = f"{llvmlite.__version__} {binding.get_process_triple()}"
    return named_entry(f"{module}-{target.name}", f"{fingerprint(package)} {unit} {system}")


def named_entry(name: str, recipe: str) -> Path:
    """``recipe`` spells out all else on which the code depends."""
    key = hashlib.sha256(recipe.encode()).hexdigest()[:24]
    return cache_folder() / "kernels" / f"{name}-{key}.bin"


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def read(path: Path) -> bytes | None:
    """The machine code, unless it is missing, damaged, or open to another user's writing."""
    with suppress(OSError), path.open("rb") as file:
        status, data = os.fstat(file.fileno()), file.read()
        shared = hasattr(os, "getuid") and (
            status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        )
        if not shared and data[:32] == _checksum(path, data[32:]):
            return data[32:]
    return None


def write(path: Path, code: bytes) -> bool:
    """Whether the entry could be stored."""
    with suppress(OSError, OutputError):
        for folder in (path.parent.parent, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.touch(mode=0o600)
            draft.write_bytes(_checksum(path, code) + code)
        return True
    return False


def store(entries: dict[Path, bytes]) -> None:
    if not all(write(path, code) for path, code in entries.items()):
        _say_once(
            f"{cache_folder()} is not writable, so every run will compile again; set {VARIABLE}"
        )


def announce(processor: str) -> None:
    _say_once(f"compiling kernels for this {processor}, which happens once ...")


@cache  # Kernels are compiled in several batches, as they are needed.
def _say_once(news: str) -> None:
    log.warning("darkrun: %s", news)
