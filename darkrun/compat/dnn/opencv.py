"""The installed OpenCV's own ``cv2.dnn``, whatever ``install`` has put there since."""

from functools import cache
from types import SimpleNamespace
from typing import Any

from darkrun.vision.video import opencv


@cache
def opencv_dnn() -> Any:
    return SimpleNamespace(**vars(opencv().dnn))
