"""The installed OpenCV's own ``cv2.dnn``, whatever a script or ``install`` puts there later."""

from types import SimpleNamespace
from typing import Any

import cv2

opencv_dnn: Any = SimpleNamespace(**vars(cv2.dnn))
