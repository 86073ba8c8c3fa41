"""One look over a job's sources before it starts. It keeps counts, not the list."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from darkrun.media import video
from darkrun.media.sources import STDIN, Item, find
from darkrun.support.errors import ArgumentError, PathLike

Source = PathLike | int


@dataclass
class Survey:
    pictures: int = 0
    videos: list[str] = field(default_factory=list)
    live: int = 0
    failures: int = 0
    open_ended: bool = False  # More will come on standard input.
    root: str | None = None  # The deepest folder that holds every source.
    folders: set[str] = field(default_factory=set)  # Those that are searched for pictures.
    _files: set[int] = field(default_factory=set)

    @property
    def several(self) -> bool:
        return self.open_ended or self.pictures + len(self.videos) + self.live > 1

    @property
    def only_pictures(self) -> bool:
        return not (self.videos or self.live or self.open_ended)

    def total(self, every: int) -> int | None:
        """How many pictures, frames and failures there will be, if that can be known."""
        lengths = [video.count_frames(path) for path in self.videos]
        if self.live or self.open_ended or not all(lengths):
            return None
        return self.pictures + self.failures + sum(-(-length // every) for length in lengths)

    def protect(self, paths: Iterable[PathLike | None]) -> None:
        self._files.update(filter(None, map(_identity, filter(None, paths))))

    def is_input(self, path: PathLike) -> bool:
        return _identity(path) in self._files

    def relative(self, path: str) -> Path:
        """The place of a source in a mirror. One outside the root brings its whole path."""
        whole = Path(os.path.abspath(path))
        if self.root is not None and whole.is_relative_to(self.root):
            return whole.relative_to(self.root)
        return Path(whole.drive.replace(":", "").strip("\\"), *whole.parts[1:])

    def add(self, item: Item, remember: bool) -> None:
        if item.error:
            self.failures += 1
        elif item.kind == "live":
            self.live += 1
        else:
            if item.kind == "video":
                self.videos.append(item.picture)
            else:
                self.pictures += 1
            if remember:
                self.protect([item.picture])
            if item.folder is None:
                self.widen(os.path.dirname(item.picture))
            elif item.folder not in self.folders:
                self.folders.add(item.folder)
                self.widen(item.folder)

    def widen(self, folder: str) -> None:
        folder = os.path.abspath(folder)
        with suppress(ValueError):  # It is on another drive.
            self.root = os.path.commonpath([self.root or folder, folder])


def survey(
    sources: Sequence[Source],
    encoding: str | None = None,
    avoid: Collection[str] = (),
    *,
    remember: bool = False,
) -> Survey:
    """With ``remember``, ``is_input`` knows every picture, and not only the sources named."""
    found = Survey()
    for source in sources:
        if not isinstance(source, str | os.PathLike | int):
            cause = f"a job's source cannot be of type {type(source).__name__}"
            raise ArgumentError(cause, "give paths; detect_many takes pictures in memory")
        if str(source) == STDIN:
            found.open_ended = True
            found.widen(os.curdir)
            continue
        found.protect([os.path.expanduser(str(source))])
        for item in find(source, encoding, avoid):
            found.add(item, remember)
    return found


def only_picture(sources: Sequence[str], encoding: str | None = None) -> str | None:
    """The path, if the sources come to a single picture."""
    if STDIN in sources:
        return None
    first, *more = islice(find(sources, encoding), 2)
    if first.error and not more:
        raise first.error
    return first.source if first.kind == "picture" and not more else None


def _identity(path: PathLike) -> int | None:
    """Equal for two names of one file, through links and on disks that ignore case."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return hash((status.st_dev, status.st_ino or os.path.realpath(path)))
