"""Showing detections."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkrun.compat.darknet.steps import Detection
from darkrun.media.cameras import opencv
from darkrun.support.errors import printable
from darkrun.vision.drawing import Colour, colour_of

_FAR = 1 << 20  # Pixels. Boxes are drawn no further out, since OpenCV counts with 32 bits.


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
