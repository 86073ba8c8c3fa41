"""From what a user names (folders, globs, lists, video ...) to single pictures and frames."""

import codecs
import glob
import numbers
import os
import re
import sys
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Any, Literal

from darkrun.formats.data import code_page_of, is_data_file, locate, read_data, read_list
from darkrun.formats.text import decode_text, split_lines
from darkrun.media import addresses, live, video
from darkrun.media.frames import Frame, Moment
from darkrun.media.pictures import read_pixels, source_of
from darkrun.support.errors import (
    ArgumentError,
    DarkrunError,
    DataError,
    ImageError,
    PathLike,
    quoted,
)

PICTURE_SUFFIXES = frozenset(
    ".apng .avif .bmp .btf .dib .gif .heic .heif .hif .j2c .j2k .jfif .jif .jp2 .jpc .jpe .jpeg "
    ".jpf .jpg .jpx .mpo .pbm .pfm .pgm .png .pnm .ppm .tga .tif .tiff .webp".split()
)
LIST_SUFFIXES = frozenset({".txt", ".list", ".lst"})
STDIN = "-"

_WILDCARD = re.compile(r"[*?[]")
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True, slots=True)
class Item:
    """A picture, a frame, a video not yet opened, or the reason why a source gives none."""

    source: str | None  # None for a picture in memory.
    picture: Any = None  # A path or an address, an RGB frame, or the caller's own picture.
    kind: Literal["picture", "video", "live", "passed over"] = "picture"
    frame: int | None = None
    moment: Moment | None = None  # Of a frame.
    folder: str | None = None  # The folder that the user named, if it was found in one.
    error: DarkrunError | None = None

    @property
    def given(self) -> bool:
        """Whether ``picture`` is the caller's own array or image."""
        return self.source is None

    def follows(self, before: "Item") -> bool:
        """Whether both are frames of one run through one video."""
        if self.frame is None or before.frame is None:
            return False
        return self.source == before.source and self.frame > before.frame


def suffix(path: PathLike) -> str:
    return os.path.splitext(path)[1].lower()


def with_frames(items: Iterable[Item], every: int = 1, sound: bool = False) -> Iterator[Item]:
    """``items``, with every ``every``th frame of a video file in its place."""
    for item in items:
        if item.kind == "picture":
            yield item
            continue
        try:
            for frame in video.read_frames(item.picture, every, sound):
                yield _frame_item(item.source, frame)
        except DarkrunError as error:
            yield Item(item.source, error=error)


def live_frames(
    items: Iterable[Item], every: int = 1, reconnect: float = live.RECONNECT, sound: bool = False
) -> Generator[Item, None, None]:
    """The frames of cameras and streams, all watched at once."""
    named: dict[str, str] = {}
    for item in items:  # Two addresses may differ only in their secrets.
        names = chain([str(item.source)], (f"{item.source}#{n}" for n in count(2)))
        named[next(name for name in names if name not in named)] = item.picture
    with closing(live.watch(named, every, reconnect, sound)) as news:
        for name, frame in news:
            yield _frame_item(name, frame) if isinstance(frame, Frame) else Item(name, error=frame)


def _frame_item(source: str | None, frame: Frame) -> Item:
    kind: Literal["live", "video"] = "live" if frame.moment.live else "video"
    return Item(source, frame.pixels(), kind, frame.number, frame.moment)


def with_copies(items: Iterable[Item], channels: int, bgr: bool) -> Iterator[Item]:
    """``items``, with the caller's pictures copied at once: it may reuse each for the next."""
    for item in items:
        if item.given:
            try:
                pixels = read_pixels(item.picture, channels=channels, bgr=bgr).copy(order="K")
                item = Item(source_of(item.picture), pixels)
            except DarkrunError as error:
                item = Item(source_of(item.picture), error=error)
        yield item


def as_sources(sources: Any) -> Iterable[Any]:
    """One source as a list of one. A batch of pictures in one array counts as many."""
    file = isinstance(sources, str | bytes | bytearray | memoryview) or hasattr(sources, "read")
    single = file or getattr(sources, "ndim", 4) < 4
    return [sources] if single or not isinstance(sources, Iterable) else sources


def find(
    sources: Any,
    encoding: str | None = None,
    avoid: Collection[str] = (),
    on_passed_over: Callable[[str], object] = id,
) -> Iterator[Item]:
    """The pictures, videos and live sources that one source or many name, lazily and in order.

    The folders ``avoid``, by real path, are not entered. ``on_passed_over`` takes each other file
    that a folder or a glob holds.
    """
    for source in as_sources(sources):
        if isinstance(source, numbers.Integral) and not isinstance(source, bool):
            source = str(source)
        if not isinstance(source, str | os.PathLike):
            yield Item(None, source)
            continue
        name = os.fsdecode(source)
        try:
            for item in _named(name, encoding, avoid):
                if item.kind == "passed over":
                    on_passed_over(item.picture)
                else:
                    yield item
        except DarkrunError as error:
            yield Item(addresses.without_password(name), error=error)


def only_picture(sources: Sequence[str], encoding: str | None = None) -> str | None:
    """The path, if the sources come to a single picture."""
    if STDIN in sources:  # Reading it would leave nothing for the job that may follow.
        return None
    first, *more = islice(find(sources, encoding), 2)
    if first.error and not more:
        raise first.error
    return first.source if first.kind == "picture" and not more else None


def in_list(
    path: PathLike, encoding: str | None = None, avoid: Collection[str] = ()
) -> Iterator[Item]:
    """What a list file names, whatever its suffix."""
    lines = read_list(path, encoding)
    if not any(map(os.path.exists, lines)):
        cure = "a list has the path of one picture on each line"
        if not lines:
            raise DataError("the list holds no pictures", cure, path)
        cause = f"none of its lines names a file that exists (the first is {quoted(lines[0], 200)})"
        raise DataError(cause, cure, path)
    for line in lines:
        yield from _at_path(line, avoid, f"correct its line in {path}")


def _named(name: str, encoding: str | None, avoid: Collection[str]) -> Iterator[Item]:
    if name == STDIN:
        for line in _standard_input(encoding):
            yield from _at_path(line, avoid)
    elif addresses.is_stream(name) or addresses.is_camera(name):
        yield Item(addresses.without_password(name), name, "live")
    elif not os.path.lexists(path := os.path.expanduser(name)) and _WILDCARD.search(path):
        yield from _matches(path, avoid)
    elif suffix(path) in LIST_SUFFIXES and not os.path.isdir(path):
        yield from in_list(path, encoding, avoid)
    elif is_data_file(path) and not os.path.isdir(path):
        yield from in_list(read_data(path, encoding).file("valid"), encoding, avoid)
    else:
        yield from _at_path(path, avoid)


def _at_path(
    path: str, avoid: Collection[str], if_absent: str = "check the path"
) -> Iterator[Item]:
    """A line of a list is never a camera or an address: a file should not be able to open one."""
    if os.path.isdir(path):
        cure = "name videos one by one, or with a glob such as 'clips/*.mp4'"
        empty = ImageError("the folder holds no pictures", cure, path)
        yield from _or_else(_walk(path, path, avoid), Item(path, error=empty))
    elif not os.path.exists(path):
        name = addresses.without_password(path)
        yield Item(name, error=ImageError("the file does not exist", if_absent, name))
    else:
        yield _file(path)


def _file(path: str, folder: str | None = None) -> Item:
    # Opening each of a million photographs twice would be slow.
    photograph = suffix(path) in (".jpg", ".jpeg")
    moving = suffix(path) in video.SUFFIXES or (not photograph and video.holds_video(path))
    return Item(path, path, "video" if moving else "picture", folder=folder)


def _or_else(items: Iterator[Item], otherwise: Item) -> Iterator[Item]:
    empty = True
    for item in items:
        empty &= item.kind == "passed over"
        yield item
    if empty:
        yield otherwise


def _walk(path: str, top: str, avoid: Collection[str]) -> Iterator[Item]:
    try:
        names = sorted(name for name in os.listdir(path) if not name.startswith("."))
    except OSError as failure:
        cause = f"the folder cannot be read ({failure.strerror})"
        yield Item(path, error=ImageError(cause, "check its permissions", path))
        return
    avoid = {*avoid, os.path.realpath(path)}  # A link may lead back to a folder above.
    for name in names:
        child = os.path.join(path, name)
        if os.path.isdir(child):
            if os.path.realpath(child) not in avoid:
                yield from _walk(child, top, avoid)
        elif suffix(name) == ".gif":
            yield _file(child, top)
        elif suffix(name) in PICTURE_SUFFIXES:
            yield Item(child, child, folder=top)
        else:
            yield Item(child, child, "passed over")


def _matches(pattern: str, avoid: Collection[str]) -> Iterator[Item]:
    # A folder that exists is meant as it is written, even "trip [2024]".
    starts = (pattern[: slash.end()] for slash in re.finditer(r"[/\\]", pattern))
    start = max(filter(os.path.isdir, starts), key=len, default="")
    top, escaped = start or os.curdir, glob.escape(start) + pattern.removeprefix(start)
    inside = os.path.join(os.path.realpath(top), "")
    avoided = tuple(os.path.join(folder, "") for folder in avoid if folder.startswith(inside))

    def wanted() -> Iterator[Item]:
        for path in sorted(glob.iglob(escaped, recursive=True), key=lambda p: p.split(os.sep)):
            if avoided and os.path.join(os.path.realpath(path), "").startswith(avoided):
                continue
            if os.path.isdir(path):
                if "**" not in pattern:  # Else the pattern has matched what lies inside, too.
                    yield from _walk(path, top, avoid)
            elif (item := _file(path, top)).kind == "video" or suffix(path) in PICTURE_SUFFIXES:
                yield item
            else:
                yield Item(path, path, "passed over")

    name = addresses.without_password(pattern)
    nothing = ImageError("no picture or video has such a name", "check the path", name)
    return _or_else(wanted(), Item(name, error=nothing))


def _standard_input(encoding: str | None) -> Iterator[str]:
    """Each line as soon as it arrives."""
    if sys.stdin is None:
        return
    # A thread that still waits inside the buffered reader would abort Python as it exits.
    stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    chunks = iter(lambda: stream.read(1 << 16), b"")
    first, rest = next(chunks, b""), ""
    # Windows PowerShell saves lists as UTF-16, whose zero bytes would cut paths into letters.
    usual = "utf-16" if first.startswith(_UTF16_MARKS) else "utf-8-sig"
    try:
        for text in codecs.iterdecode(chain([first], chunks), encoding or usual, "surrogateescape"):
            if re.search("[\x01-\x08]", text):
                raise UnicodeError
            *lines, rest = re.split(r"[\r\n\0]", rest + text)
            yield from _typed_paths(lines, encoding)
        yield from _typed_paths([rest], encoding)
    except UnicodeError:
        cure = "give it one path on each line, not the picture itself"
        raise DataError("standard input is not text", cure, STDIN) from None
    except LookupError:
        raise ArgumentError(f"unknown encoding {encoding}", "try utf-8 or gbk", STDIN) from None


def _typed_paths(lines: list[str], encoding: str | None) -> Iterator[str]:
    """A line that is no path as it stands is read as that of a list file."""
    # Bytes that are not UTF-8 are a name as it is on the disk, or else text in another encoding.
    foreign = (line for line in lines if re.search("[\udc80-\udcff]", line))
    if encoding is None:
        data = "\n".join(lines).encode("utf-8", "surrogateescape")
        if (page := code_page_of(data, None)) or not all(map(os.path.exists, foreign)):
            lines = split_lines(decode_text(data, page, errors="replace"))
    for line in lines:
        bare = line.replace("\ufeff", "").strip().strip("\"'")
        # cmd's echo sends "clip.mp4 ", which is that file to Windows, but has no video's suffix.
        if os.path.exists(line) and os.path.abspath(line) != os.path.abspath(bare):
            yield line
        elif os.path.exists(bare):
            yield bare
        elif bare and not bare.startswith("#"):
            yield str(locate(bare, None) or bare)
