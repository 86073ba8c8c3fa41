"""Video files, cameras and streams, through OpenCV. Frames are RGB on this side of it."""

import logging
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from darkrun.formats.files import reading
from darkrun.media.pictures import Pixels
from darkrun.support.background import read_ahead
from darkrun.support.errors import BackendError, ImageError, OutputError, PathLike, printable, warn
from darkrun.support.limits import PIXELS

log = logging.getLogger("darkrun")

SUFFIXES = frozenset(
    ".3gp .asf .avi .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg "
    ".mts .mxf .ogv .ts .webm .wmv .y4m".split()
)
WRITTEN_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi")  # Those that hold mp4v. OpenCV lacks H.264.
RECONNECT = 30.0  # Seconds for which a lost camera or stream is tried again.

USUAL_RATE = 25.0  # For a source that states none.
_TIMEOUT_MS = 10_000  # After this much silence a stream counts as lost.


class Frame(NamedTuple):
    number: int
    pixels: Pixels
    rate: float  # Of the source, in frames a second.
    live: bool


def opencv() -> Any:
    # Failures reach the user as darkrun's errors, so OpenCV and FFmpeg need not print their own.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    try:
        import cv2
    except ImportError as error:
        raise BackendError(
            f"video, cameras and windows need OpenCV, which cannot be imported ({error})",
            "on a server, install libgl1 and libglib2.0-0, or opencv-python-headless",
        ) from None
    return cv2


def is_stream(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+]+://", source))


def is_camera(source: str) -> bool:
    """A number that names no file, or a Linux video device."""
    return bool(re.fullmatch(r"/dev/video[0-9]+", source)) or (
        bool(re.fullmatch(r"[0-9]{1,3}", source)) and not os.path.exists(source)
    )


def without_password(source: str) -> str:
    """A stream's address as it may stand in results and messages."""
    return re.sub(r"(?<=://)[^/]*@", "", source, count=1) if is_stream(source) else source


def count_frames(path: str) -> int:
    """How many frames a file announces; 0 if it does not, or is no video."""
    try:
        with _Capture(path) as capture:
            return capture.length
    except ImageError:
        return 0


def read_frames(source: str, every: int = 1, reconnect: float = RECONNECT) -> Iterator[Frame]:
    """Each ``every``th frame. Of a live source, only the newest whenever one is asked for."""
    # A stream that does not answer would hold this thread, and with it Ctrl-C, for seconds.
    opening = map(_Capture, [source])
    (capture,) = read_ahead(opening, 1) if is_stream(source) else opening
    if capture.live:
        yield from _Watcher(capture, every, reconnect).frames()
        return
    with capture:
        number = 0
        while capture.advance():
            if number % every == 0 and (frame := capture.frame(number)):
                yield frame
            number += 1
    if not number:
        raise capture.failure()
    if number < 0.98 * capture.length:  # Some containers only estimate their length.
        cause = f"it ends after {number:,} of the {capture.length:,} frames that it announces"
        warn(cause, "if it is damaged, copy it again", capture.name)


class _Capture:
    def __init__(self, source: str) -> None:
        self.source, self.name = source, without_password(source)
        self._cv2 = cv2 = opencv()
        if is_camera(source):
            self._video = cv2.VideoCapture(int(source) if source.isdigit() else source)
        elif is_stream(source):
            timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _TIMEOUT_MS]
            timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, _TIMEOUT_MS]
            self._video = cv2.VideoCapture(_for_opencv(source), cv2.CAP_FFMPEG, timeouts)
        else:
            with reading(source, "the video", ImageError):
                # FFmpeg would take a relative name with a colon for a protocol.
                path = _for_opencv(os.path.abspath(source))
            self._video = cv2.VideoCapture(path, cv2.CAP_FFMPEG)
            self._video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # Not every OpenCV's default.
        if not self._video.isOpened():
            raise self.failure()
        read = self._video.get
        area = read(cv2.CAP_PROP_FRAME_WIDTH) * read(cv2.CAP_PROP_FRAME_HEIGHT)
        PIXELS.check(int(area), "its frames have", self.name)
        rate, length = read(cv2.CAP_PROP_FPS), read(cv2.CAP_PROP_FRAME_COUNT)
        self.rate: float = rate if 0 < rate <= 1000 else USUAL_RATE
        self.length = int(length) if 0 < length < 1 << 40 else 0
        # An address with a known length is a file on a server, of which no frame may be dropped.
        self.live = is_camera(source) or (is_stream(source) and not self.length)

    def __enter__(self) -> "_Capture":
        return self

    def __exit__(self, *_: object) -> None:
        self._video.release()

    def advance(self) -> bool:
        return bool(self._video.grab())

    def frame(self, number: int) -> Frame | None:
        decoded, bgr = self._video.retrieve()
        if not decoded:
            return None
        return Frame(number, self._cv2.cvtColor(bgr, self._cv2.COLOR_BGR2RGB), self.rate, self.live)

    def failure(self) -> ImageError:
        if is_camera(self.source):
            cure = "check its number, that no other program holds it, and that you may use it"
            return ImageError("this camera gives no picture", cure, self.name)
        if is_stream(self.source):
            cure = "check the address and password, and that its server is running"
            return ImageError("the stream gives no picture", cure, self.name)
        cure = "it may be cut short: copy it again, or convert it to MP4"
        return ImageError("this is no video that OpenCV can read", cure, self.name)


def _for_opencv(name: str) -> str:
    if any("\ud800" <= letter <= "\udfff" for letter in name):
        raise ImageError("OpenCV cannot open a name that is not UTF-8", "rename it", name)
    return name


class _Watcher:
    """Drains a live source on its own thread, so that no buffer of old frames builds up."""

    def __init__(self, capture: _Capture, every: int, reconnect: float) -> None:
        self._every, self._reconnect = every, reconnect
        self._newest: Frame | None = None
        self._end: BaseException | None = None
        self._changed, self._stopped = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._watch, args=(capture,), daemon=True)

    def frames(self) -> Iterator[Frame]:
        self._thread.start()
        try:
            while True:
                with self._changed:
                    # Windows delivers Ctrl-C only between waits.
                    while not self._changed.wait_for(lambda: self._newest or self._end, 0.2):
                        pass
                    frame, self._newest = self._newest, None
                if frame is None:
                    assert self._end
                    raise self._end
                yield frame
        finally:
            self._stopped.set()
            self._thread.join(2)

    def _watch(self, capture: _Capture) -> None:
        number, heard = 0, time.monotonic()
        try:
            while not self._stopped.is_set():
                with capture:
                    while not self._stopped.is_set() and capture.advance():
                        if number % self._every == 0 and (frame := capture.frame(number)):
                            with self._changed:
                                self._newest = frame
                                self._changed.notify()
                        number, heard = number + 1, time.monotonic()
                if not number:
                    raise capture.failure()
                capture = self._reopen(capture, heard + self._reconnect)
        except BaseException as error:
            with self._changed:
                self._end = error
                self._changed.notify()

    def _reopen(self, lost: _Capture, deadline: float) -> _Capture:
        pause = 0.1
        if self._reconnect and not self._stopped.is_set():
            log.warning("darkrun: lost %s; connecting again ...", printable(lost.name))
        while time.monotonic() < deadline and not self._stopped.wait(pause):
            try:
                return _Capture(lost.source)
            except ImageError:
                pause = min(2 * pause, 2.0)
        cause = f"it was lost, and did not come back within {self._reconnect:g} s"
        raise ImageError(cause, "check it, or wait longer with --reconnect", lost.name)


class VideoWriter:
    """Writes frames to ``path``, at the size of the first. Errors speak of ``name``."""

    def __init__(self, path: Path, name: PathLike, rate: float, first: Pixels) -> None:
        self._cv2 = cv2 = opencv()
        self._size = first.shape[1], first.shape[0]
        self.written = 0
        # OpenCV makes the rate a decimal fraction, whose numerator MPEG-4 must hold in 16 bits.
        rate = round(rate, min(math.floor(math.log10(65535 / rate)), 4))
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        even = tuple(side + side % 2 for side in self._size)
        self._video = cv2.VideoWriter(_for_opencv(str(path)), cv2.CAP_FFMPEG, codec, rate, even)
        if not self._video.isOpened():
            cure = "check the path, its permissions and the space"
            raise OutputError(f"OpenCV cannot write {even[0]}x{even[1]} video here", cure, name)

    def write(self, pixels: Pixels) -> None:
        cv2, (width, height) = self._cv2, self._size
        if pixels.shape[:2] != (height, width):  # A stream may come back at another size.
            pixels = cv2.resize(pixels, self._size)
        bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        if width % 2 or height % 2:  # OpenCV would drop the odd row or column.
            bgr = cv2.copyMakeBorder(bgr, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        self._video.write(bgr)
        self.written += 1

    def close(self) -> None:
        self._video.release()


@contextmanager
def writing_video(path: Path, name: PathLike, rate: float, first: Pixels) -> Iterator[VideoWriter]:
    writer = VideoWriter(path, name, rate, first)
    try:
        yield writer
    finally:
        writer.close()
    # OpenCV keeps quiet about a full disk. The count is written last, so it proves the rest.
    if count_frames(str(path)) < writer.written:
        raise OutputError("the video could not be written whole", "check the space", name)
