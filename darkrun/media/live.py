"""Watching cameras and streams: the newest frame of each in turn, through losses of connection."""

import logging
import math
import threading
import time
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import field, replace
from datetime import datetime
from typing import TYPE_CHECKING

from darkrun.media.addresses import is_stream
from darkrun.media.cameras import Camera
from darkrun.media.frames import (
    Frame,
    PermanentError,
    Sound,
    UnreachableError,
    VideoOptions,
    failures_reported,
)
from darkrun.media.video import open_video, taken_frames
from darkrun.support.errors import DarkrunError, ImageError, printable
from darkrun.support.values import value

if TYPE_CHECKING:
    from darkrun.media.decoding import Decoder

log = logging.getLogger("darkrun")

_LONGEST_PAUSE = 2.0  # Between two tries.
_MOST_SOUNDS = 3000  # About a minute of them waits for a caller who is busy.


@value
class _Watch:
    """What the threads of all sources have in common."""

    options: VideoOptions
    changed: threading.Condition = field(default_factory=threading.Condition)  # A frame or an end.
    stopping: threading.Event = field(default_factory=threading.Event)


def watch(
    sources: Mapping[str, str], options: VideoOptions
) -> Generator[tuple[str, Frame | DarkrunError], None, None]:
    """``sources`` has the addresses by name. A name comes with a frame, or with its last error.

    An address that turns out to be a file loses no frame, and such files keep their order.
    """
    common = _Watch(options)
    watchers = [_Watcher(name, source, common) for name, source in sources.items()]
    queue = list(watchers)  # The one that has waited longest comes first.

    def next_ready() -> _Watcher | None:
        first_file = next((w for w in watchers if w.may_be_file and w in queue), None)
        ready = (w for w in queue if w.newest or w.ended)
        return next((w for w in ready if not w.may_be_file or w is first_file), None)

    try:
        for each in watchers:
            each.start()
        while queue:
            with common.changed:
                # Windows delivers Ctrl-C only between waits.
                while not (watcher := common.changed.wait_for(next_ready, 0.2)):
                    pass
                frame, watcher.newest = watcher.newest, None
                common.changed.notify_all()
            queue.remove(watcher)
            if frame:
                queue.append(watcher)
                yield watcher.name, frame
            elif isinstance(watcher.failure, DarkrunError):
                yield watcher.name, watcher.failure
            elif watcher.failure:
                raise watcher.failure
    finally:
        common.stopping.set()
        deadline = time.monotonic() + 1
        for each in filter(threading.Thread.is_alive, watchers):
            each.join(max(deadline - time.monotonic(), 0))


class _Watcher(threading.Thread):
    """Drains one source, so that no buffer of old frames builds up."""

    def __init__(self, name: str, source: str, common: _Watch) -> None:
        super().__init__(name=name, daemon=True)
        self._source, self._options = source, common.options
        self._changed, self._stopping = common.changed, common.stopping
        self.newest: Frame | None = None
        self.failure: BaseException | None = None
        self.ended, self.may_be_file = False, is_stream(source)
        self._latest: Frame | None = None  # Whether it was taken or not.
        self._heard = time.monotonic()  # When that came, or else when watching began.
        self._down = False
        self._fingerprint: int | None = None
        # macOS asks for permission to use a camera only on the main thread, which makes watchers.
        self._camera: Camera | None = None
        with suppress(Exception):  # The thread meets it again, and reports it.
            self._camera = Camera(source) if source.isdigit() else None

    def run(self) -> None:
        try:
            self._keep_connected()
        except BaseException as error:
            self.failure = error
        with self._changed:
            self.ended = True
            self._changed.notify_all()

    def _keep_connected(self) -> None:
        pause = 0.1
        while True:
            try:
                if self._connect():
                    return
                failure: ImageError = UnreachableError("the stream ended", "check its server")
            except ImageError as error:
                failure = error
            # A wrong path or camera number at the start is likelier a slip than an outage.
            worth_waiting = isinstance(failure, UnreachableError) or self._latest is not None
            if isinstance(failure, PermanentError):
                raise failure
            if not (worth_waiting or math.isinf(self._options.reconnect)):
                raise failure
            self.may_be_file = False
            if time.monotonic() >= self._heard + self._options.reconnect:
                raise self._given_up(failure)
            if not self._down:
                self._down, pause = True, 0.1
                notice = "lost %s (%s); connecting again" if self._latest else "waiting for %s (%s)"
                log.warning(f"darkrun: {notice} ...", printable(self.name), failure.cause)
            if self._stopping.wait(pause):
                return
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _given_up(self, failure: ImageError) -> ImageError:
        if self._latest is None:
            return ImageError(failure.cause, failure.cure, self.name)
        seconds = self._options.reconnect
        cause = f"it was lost, and did not come back within {seconds:g} s ({failure.cause})"
        return ImageError(cause, "check it, or wait longer with --reconnect", self.name)

    def _connect(self) -> bool:
        """Read one connection to its end. True means that no more is to come."""
        with failures_reported(self.name), closing(self._open()) as capture:
            if not isinstance(capture, Camera) and self._latest is None:
                capture.check_pace()
            if isinstance(capture, Camera) or capture.live:
                self.may_be_file = False
                return self._drain(capture)
            try:
                self._hand_over_each(taken_frames(capture, self._options.every))
            except ImageError as error:
                self.failure = error  # A file is not begun again.
            return True

    def _open(self) -> "Camera | Decoder":
        if is_stream(self._source):
            return open_video(self._source, self._options)
        opened, self._camera = self._camera, None
        return opened or Camera(self._source)

    def _hand_over_each(self, frames: Iterable[Frame]) -> None:
        """A file's frames do not go stale, so each waits for the one before to be taken."""
        for frame in frames:
            with self._changed:
                while self.newest and not self._stopping.is_set():
                    self._changed.wait(0.2)
                if self._stopping.is_set():
                    return
                self.newest = frame
                self._changed.notify_all()

    def _drain(self, capture: "Camera | Decoder") -> bool:
        """Offer each frame as it comes. True means that no more is to come."""
        numbered, began = 0, 0.0
        sounds: list[Sound] = []
        for count, frame in enumerate(capture.frames()):
            if self._stopping.is_set():
                return True
            if not count:
                if capture.fingerprint is not None and capture.fingerprint == self._fingerprint:
                    log.warning("darkrun: %s begins anew, so it is a file", printable(self.name))
                    return True
                self._fingerprint = capture.fingerprint
                numbered, began = self._take_up()
            moment, every = frame.moment, self._options.every
            sounds += [Sound(began + at, samples) for at, samples in moment.sound or ()]
            moment = replace(
                moment,
                time=began + moment.time,
                duration=every / moment.rate,
                rate=moment.rate / every,
                clock=datetime.now().astimezone().isoformat(timespec="milliseconds"),
                sound=None if moment.sound is None else tuple(sounds),
            )
            self._latest = Frame(numbered + frame.number, frame.pixels, moment, frame.planes)
            self._heard, self._down = time.monotonic(), False
            if self._latest.number % every == 0:
                self._offer(self._latest)
                sounds.clear()
        return False

    def _take_up(self) -> tuple[int, float]:
        """The number and the time at which a new connection goes on from the last."""
        before = self._latest
        if self._down:
            log.warning("darkrun: %s is %s", printable(self.name), "back" if before else "up")
        if before is None:
            return 0, 0.0
        outage = max(time.monotonic() - self._heard, before.moment.duration)
        return before.number + 1, before.moment.time + outage

    def _offer(self, frame: Frame) -> None:
        with self._changed:
            if stale := self.newest:  # Its image goes, but not its sound.
                sound = frame.moment.sound
                if sound is not None:
                    sound = (*(stale.moment.sound or ()), *sound)[-_MOST_SOUNDS:]
                moment = replace(frame.moment, sound=sound, dropped=stale.moment.dropped + 1)
                frame = frame._replace(moment=moment)
            self.newest = frame
            self._changed.notify_all()
