"""The published weights of the built-in models: where they are, and fetching them when asked."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from darkrun.formats.files import writing_errors
from darkrun.formats.sniff import WEIGHTS, identify
from darkrun.graph.keys import closest
from darkrun.support.errors import ArgumentError, WeightsError, listed
from darkrun.support.home import cache_folder

Progress = Callable[[int, int], None]  # Takes the bytes so far, and those of the whole file.

STALL_SECONDS = 30  # How long an address may stay silent before the next is tried.

_RELEASES = "https://github.com/AlexeyAB/darknet/releases/download"
_PJREDDIE = ("https://data.pjreddie.com/files", "https://pjreddie.com/media/files")
# Other people's copies, for when the author's site fails. The sum is checked all the same.
_YOLOV3_COPY = "https://github.com/patrick013/Object-Detection---Yolov3/raw/master/model"
_YOLOV3_TINY_COPY = (
    "https://raw.githubusercontent.com/mbaske/yolo-unity/master/YoloPretrained/YOLOv3-tiny"
)
_FASTEST = (
    "https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/"
    "96a2900d163196c396e73f3fdab04ca4dd9a2f70/ModelZoo/yolo-fastest-1.1_coco"
)


@dataclass(frozen=True)
class Published:
    size: int  # In bytes.
    sha256: str
    folders: tuple[str, ...]  # Addresses that hold NAME.weights, to be tried in this order.


MODELS = {
    "yolo-fastest-1.1": Published(
        1_384_268, "1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890", (_FASTEST,)
    ),
    "yolov3": Published(
        248_007_048,
        "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
        (*_PJREDDIE, _YOLOV3_COPY),
    ),
    "yolov3-tiny": Published(
        35_434_956,
        "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
        (*_PJREDDIE, _YOLOV3_TINY_COPY),
    ),
    "yolov4": Published(
        257_717_640,
        "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562",
        (f"{_RELEASES}/darknet_yolo_v3_optimal", f"{_RELEASES}/yolov4"),
    ),
    "yolov4-tiny": Published(
        24_251_276,
        "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
        (f"{_RELEASES}/darknet_yolo_v4_pre", f"{_RELEASES}/yolov4"),
    ),
    "yolov7-tiny": Published(
        24_967_560,
        "06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66",
        (f"{_RELEASES}/yolov4",),
    ),
}
NAMES = tuple(MODELS)


def pulled_weights(name: str) -> Path | None:
    """The weights that ``pull`` fetched for the built-in model ``name``, if it has."""
    return path if name in MODELS and (path := _cached(name)).is_file() else None


def pull(name: str, *, url: str | None = None, on_progress: Progress | None = None) -> Path:
    """Fetch a model's published weights into the cache, unless they are there and intact.

    ``url`` is another address of the same file, such as a mirror's. The SHA-256 must still match.
    """
    if name not in MODELS:
        meant = closest(str(name), NAMES)
        cure = f"did you mean {meant}?" if meant else f"choose {listed(NAMES, 'or')}"
        raise ArgumentError(f"darkrun knows no published weights for {name}", cure)
    path, failures = _cached(name), []
    for address in [url] if url else [f"{folder}/{path.name}" for folder in MODELS[name].folders]:
        try:
            _fetch(address, MODELS[name], path, on_progress)
        except WeightsError as failure:
            # The user's own address may hold a password, or a signed link's token.
            failures.append(f"{'the given address' if url else address} {failure.cause}")
        else:
            return path
    cure = "try again later, or give another address of the file with --url"
    raise WeightsError(f"{name} was not fetched: {listed(failures)}", cure)


def _cached(name: str) -> Path:
    return cache_folder() / "weights" / f"{name}.weights"


def _fetch(address: str, model: Published, path: Path, on_progress: Progress | None) -> None:
    import pooch
    from requests import (  # type: ignore[import-untyped, unused-ignore]
        HTTPError,
        RequestException,
        Timeout,
    )

    def download(url: str, draft: str, _: object) -> None:
        with open(draft, "wb") as file:
            arriving = _Arriving(file, model.size, on_progress)
            try:
                pooch.HTTPDownloader(chunk_size=1 << 16, timeout=STALL_SECONDS)(url, arriving, None)
            except HTTPError as error:
                raise WeightsError(f"answered {str(error).partition(' for url')[0]}") from None
            except (RequestException, ValueError) as error:
                # Once the body has begun, requests wraps the time-out in a ConnectionError.
                if isinstance(error, Timeout) or "timed out" in str(error):
                    raise WeightsError(f"stalled for {STALL_SECONDS} seconds") from None
                if not file.tell():
                    raise WeightsError(f"could not be reached ({type(error).__name__})") from None
            if file.tell() < model.size:
                raise WeightsError(f"broke off after {file.tell():,} of {model.size:,} bytes")

    pooch.get_logger().setLevel(logging.WARNING)
    with writing_errors(path):
        try:
            known_hash = f"sha256:{model.sha256}"
            pooch.retrieve(address, known_hash, path.name, path.parent, downloader=download)
        except ValueError:
            raise WeightsError("gave a file whose SHA-256 is not the published one") from None
        path.chmod(0o644)  # pooch leaves it private, but a cache that root fills is for all.


@dataclass
class _Arriving:
    """A file being downloaded, which stops the download once it cannot be the right one."""

    file: BinaryIO
    size: int
    on_progress: Progress | None

    def write(self, chunk: bytes) -> None:
        if not self.file.tell() and (kind := identify(chunk)) and kind.name != WEIGHTS:
            raise WeightsError(f"gave {kind.name} in place of the weights")
        self.file.write(chunk)
        if self.file.tell() > self.size:
            raise WeightsError(f"gave more than the {self.size:,} bytes of the published file")
        if self.on_progress:
            self.on_progress(self.file.tell(), self.size)

    def flush(self) -> None:
        self.file.flush()
