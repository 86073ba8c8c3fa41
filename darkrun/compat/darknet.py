"""The functions of Darknet's ``darknet.py``, without its compiled library.

from darkrun.compat import darknet

network, names, colors = darknet.load_network("model.cfg", "model.data", "model.weights")
found = darknet.detect_image(network, names, darknet.load_image("photo.jpg", 0, 0))
"""

import ctypes
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkrun.backends.placement import Placement
from darkrun.backends.reference import pictures as reference
from darkrun.compat.unsupported import unsupported
from darkrun.formats.data import read_data
from darkrun.media.cameras import opencv
from darkrun.media.pictures import Pixels, read_pixels, size_of
from darkrun.network import Network, load
from darkrun.program.heads import decodable_heads
from darkrun.support.arguments import fraction, whole_number
from darkrun.support.errors import ArgumentError, PathLike, printable
from darkrun.support.limits import PIXELS
from darkrun.vision.drawing import Colour, colour_of
from darkrun.weights.values import Floats

__all__ = [
    "bbox2points",
    "class_colors",
    "copy_image_from_bytes",
    "detect_image",
    "draw_boxes",
    "free_image",
    "free_network_ptr",
    "load_image",
    "load_network",
    "make_image",
    "network_height",
    "network_width",
    "predict_image",
    "print_detections",
]

Box = tuple[float, float, float, float]  # Centre x and y, width and height, in pixels.
Detection = tuple[str, str, Box]  # The class's name, and the confidence in percent as text.

_FAR = 1 << 20  # Pixels. Boxes are drawn no further out, since OpenCV counts with 32 bits.


@dataclass(eq=False)
class Image:
    """A picture of ``w`` × ``h`` × ``c``. Its pixels are stretched to that size when it is used."""

    w: int
    h: int
    c: int
    pixels: Pixels = field(repr=False)

    @property
    def data(self) -> Floats:
        """The planes, one after the other, from 0 to 1. They are a copy, and so read-only."""
        planes = self._planes().ravel()
        planes.flags.writeable = False
        return planes

    def _planes(self) -> Floats:
        return reference.fit(
            self.pixels, Placement.stretched(size_of(self.pixels), (self.w, self.h))
        )


def load_network(
    config_file: PathLike | bytes,
    data_file: PathLike | bytes,
    weights: PathLike | bytes,
    batch_size: int = 1,
    **options: Any,
) -> tuple[Network, list[str], dict[str, Colour]]:
    """The network, its class names and their colours. ``options`` are those of ``darkrun.load``."""
    whole_number(batch_size, "batch_size", least=1)  # Pictures go one at a time, as in darknet.py.
    names = read_data(_path(data_file), options.get("encoding")).file("names", "labels")
    network = load(_path(config_file), _path(weights), names=names, **options)
    return network, list(network.names), class_colors(network.names)


def _path(path: PathLike | bytes) -> PathLike:
    """Scripts encode their paths for ctypes."""
    return os.fsdecode(path) if isinstance(path, bytes) else path


def network_width(net: Network) -> int:
    return _as_network(net).graph.input_shape.w


def network_height(net: Network) -> int:
    return _as_network(net).graph.input_shape.h


def make_image(w: int, h: int, c: int) -> Image:
    """A black picture, for ``copy_image_from_bytes`` to fill."""
    w, h, c = (
        whole_number(n, f"the image's {name}", 1) for n, name in [(w, "w"), (h, "h"), (c, "c")]
    )
    PIXELS.check(w * h * -(-c // 4), "the image has")
    return Image(w, h, c, np.zeros((h, w, c), np.uint8))


def load_image(filename: PathLike | bytes, w: int = 0, h: int = 0) -> Image:
    """A picture file in RGB, stretched to ``w`` × ``h`` unless one of them is 0."""
    pixels = read_pixels(_path(filename))
    if not (whole_number(w, "w") and whole_number(h, "h")):
        w, h = size_of(pixels)
    PIXELS.check(int(w) * int(h), "the image has")
    return Image(int(w), int(h), 3, pixels)


def copy_image_from_bytes(image: Image, data: bytes | ctypes.c_char_p | NDArray[np.uint8]) -> None:
    """Fill ``image`` with rows of interleaved bytes, as ``frame.tobytes()`` gives them."""
    shape = _as_image(image).h, image.w, image.c
    needed, size = image.h * image.w * image.c, f"{image.w}x{image.h}x{image.c}"
    if isinstance(data, ctypes.c_char_p) and data:
        data = ctypes.string_at(data, needed)
    if not isinstance(data, bytes | bytearray | memoryview | np.ndarray):
        raise ArgumentError(f"the data is of type {type(data).__name__}", "give frame.tobytes()")
    levels = np.frombuffer(bytes(data), np.uint8)
    if len(levels) != needed:
        cause = f"the data has {len(levels):,} bytes, but an image of {size} has {needed:,}"
        raise ArgumentError(cause, "resize the frame to the image's size, and keep it uint8")
    image.pixels = levels.reshape(shape)


def free_image(image: Image) -> None:
    """Nothing to do: Python frees an image when the last name for it goes."""


def free_network_ptr(network: Network) -> None:
    """Nothing to do: Python frees a network when the last name for it goes."""


def predict_image(network: Network, image: Image) -> Floats:
    """The output of the network's last layer, flat: a classifier's probabilities."""
    return _as_network(network).forward(_network_input(network, image))[-1].ravel()


def detect_image(
    network: Network,
    class_names: Sequence[str],
    image: Image,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Detection]:
    """Each box under each class that passes, by rising confidence.

    As in ``darknet.py``, the picture is stretched and NMS goes by plain IoU whatever the cfg says,
    confidences are sorted as text, and ``hier_thresh`` plays no part.
    """
    threshold, limit = fraction(thresh, "thresh"), fraction(nms or 0, "nms")
    decodable_heads(_as_network(network).graph)
    outputs = network.forward(_network_input(network, image))
    rows = network.backend.decode(network.graph, outputs, threshold).rows
    if limit:
        rows = rows[network.backend.suppress(rows, limit, None)]
    boxes = (rows[:, :4] * np.array([image.w, image.h] * 2, np.float32)).tolist()
    found = [
        (str(class_names[k]), str(round(100 * float(rows[n, 5 + k]), 2)), tuple(boxes[n]))
        for n, k in np.argwhere(rows[:, 5 : 5 + len(class_names)] > 0).tolist()
    ]
    return sorted(found, key=lambda detection: detection[1])


def _as_network(network: object) -> Network:
    if not isinstance(network, Network):
        cure = "give the first of the three things that load_network returns"
        raise ArgumentError(f"the network is of type {type(network).__name__}", cure)
    return network


def _as_image(image: object) -> Image:
    if not isinstance(image, Image):
        cure = "make it with load_image, or with make_image and copy_image_from_bytes"
        raise ArgumentError(f"the image is of type {type(image).__name__}", cure)
    return image


def _network_input(network: Network, image: Image) -> Floats:
    channels, height, width = network.graph.input_shape
    if _as_image(image).c < channels:
        cause = f"the image has {image.c} of the {channels} channels that the network reads"
        raise ArgumentError(cause, f"use make_image(w, h, {channels})")
    size = image.w, image.h
    if size in (size_of(image.pixels), (width, height)):
        placement = Placement.stretched(size_of(image.pixels), (width, height))
        return network.backend.fit(image.pixels[..., :channels], placement)
    # Darknet stretches it twice, and does not round to bytes in between.
    planes = image._planes()[0, :channels]
    return reference.resize_planes(planes, Placement.stretched(size, (width, height)))[None]


def bbox2points(bbox: Sequence[float]) -> tuple[int, int, int, int]:
    """Centre and size as left, top, right and bottom, in whole pixels."""
    x, y, width, height = bbox
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    """A colour for each name, the same on every run."""
    return {name: colour_of(class_id) for class_id, name in enumerate(names)}


def draw_boxes(
    detections: Iterable[Detection], image: NDArray[Any], colors: Mapping[str, Colour]
) -> NDArray[Any]:
    """Draw on the array ``image`` itself, and return it."""
    cv2 = opencv()
    for name, percent, box in detections:
        corner, opposite = np.clip(bbox2points(box), -_FAR, _FAR).reshape(2, 2).tolist()
        cv2.rectangle(image, corner, opposite, colors[name])
        caption, above = f"{name} [{float(percent):.2f}]", (corner[0], corner[1] - 5)
        cv2.putText(image, caption, above, cv2.FONT_HERSHEY_SIMPLEX, 0.5, colors[name], 2)
    return image


def print_detections(detections: Iterable[Detection], coordinates: bool = False) -> None:
    """In the words of ``darknet.py``, whose ``left_x`` and ``top_y`` are in truth the centre."""
    print("\nObjects:")
    for name, percent, (x, y, w, h) in detections:
        box = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {w:.0f}   height:  {h:.0f})"
        print(f"{printable(str(name))}: {percent}%{box if coordinates else ''}")


def __getattr__(name: str) -> Any:
    raise unsupported("darknet", name)
