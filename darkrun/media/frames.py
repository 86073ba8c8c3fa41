"""A frame of video, with all that is needed to put it back in its place."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkrun.media.pictures import Pixels
from darkrun.runtime.yuv import YuvFrame
from darkrun.support.arguments import positive_number, switch, whole_number
from darkrun.support.errors import ArgumentError, DarkrunError, DarkrunWarning, ImageError
from darkrun.support.values import value

USUAL_RATE = 25.0  # For a source that states none.
MOST_RATE = 1000  # A source that states more is taken to state none.
SAMPLE_RATE = 48_000  # Of all sound. Opus takes few others.


@value
class VideoOptions:
    """How videos, cameras and streams are read."""

    every: int = 1
    reconnect: float = 30  # Seconds for which a camera or stream that is down is tried again.
    insecure: bool = False  # Accept any server's certificate.
    sound: bool = False
    fps: float | None = None  # Take images as the frames of a video with this rate.

    def __post_init__(self) -> None:
        whole_number(self.every, "every", least=1)
        switch(self.insecure, "insecure")
        if self.fps is not None and positive_number(self.fps, "fps") > MOST_RATE:
            raise ArgumentError(f"fps is {self.fps!r}", f"give at most {MOST_RATE}")
        if not (isinstance(self.reconnect, int | float) and self.reconnect >= 0):
            raise ArgumentError(f"reconnect is {self.reconnect!r}", "give a number of seconds")


class Sound(NamedTuple):
    time: float  # On the frames' scale.
    samples: NDArray[np.int16]  # Count × 2, for left and right.


@dataclass(frozen=True, slots=True)
class Moment:
    """When a frame is shown, and what goes with it."""

    time: float  # Seconds from the first frame.
    duration: float = 1 / USUAL_RATE  # Until the next frame that is taken. Nominal if live.
    rate: float = USUAL_RATE  # The nominal number of frames that are taken each second.
    clock: str | None = None  # When it arrived, in ISO 8601. Only live frames have one.
    pixel_aspect: Fraction = Fraction(1)  # A pixel's width over its height.
    sound: tuple[Sound, ...] | None = None  # Since the frame before. None if there is no track.
    last: bool = False  # Of a file.
    dropped: int = 0  # Live frames since the one before, for which there was no time.

    @property
    def live(self) -> bool:
        return self.clock is not None


class Frame(NamedTuple):
    number: int
    pixels: Callable[[], Pixels]  # RGB. Most frames of a fast camera are never converted.
    moment: Moment
    planes: YuvFrame | None = None  # The same unconverted, if it is an ordinary frame of video.


class DamageError(ImageError):
    """A video of which all that decodes has been given, but not all was sound."""

    frames = 0  # How many were lost or damaged, as far as the decoder can tell.


class UnreachableError(ImageError):
    """A stream that may well answer later."""


class PermanentError(ImageError):
    """A live source that waiting will not help."""


@contextmanager
def failures_reported(name: str | None) -> Iterator[None]:
    """Whatever a library raises while it reads a source is that source's error, not the job's."""
    try:
        yield
    except (DarkrunError, DarkrunWarning):
        raise
    except Exception as error:
        # The rest of a message may repeat an address, with its secrets.
        cause = f"it cannot be decoded ({getattr(error, 'strerror', None) or type(error).__name__})"
        raise ImageError(cause, "check that a player shows it, and convert it", name) from None
