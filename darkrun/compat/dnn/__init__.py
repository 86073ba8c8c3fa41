"""``cv2.dnn`` with the Darknet importer that OpenCV 5 removed.

    from darkrun.compat import dnn

    net = dnn.readNetFromDarknet("model.cfg", "model.weights")

Any name that is not defined here, such as ``blobFromImage``, is the installed OpenCV's.
"""

from typing import Any

import cv2

from darkrun.compat.dnn.indexes import Indexes, NoIndexes, as_indexes
from darkrun.compat.dnn.models import ClassificationModel, DetectionModel, Model
from darkrun.compat.dnn.net import Net
from darkrun.compat.dnn.opencv import opencv_dnn
from darkrun.compat.dnn.reading import readNet, readNetFromDarknet
from darkrun.compat.unsupported import UnsupportedError

__all__ = [
    "ClassificationModel",
    "DetectionModel",
    "Model",
    "NMSBoxes",
    "Net",
    "install",
    "readNet",
    "readNetFromDarknet",
]


def NMSBoxes(*args: Any, **keywords: Any) -> Indexes | NoIndexes:
    """OpenCV's own, with a result whose items can be taken as ``i`` or as ``i[0]``."""
    return as_indexes(opencv_dnn.NMSBoxes(*args, **keywords))


def install() -> None:
    """Put the readers, the model classes and ``NMSBoxes`` into ``cv2``, for code not yours."""
    for function in readNet, readNetFromDarknet, NMSBoxes:
        setattr(cv2.dnn, function.__name__, function)
    for model in Model, ClassificationModel, DetectionModel:
        setattr(cv2.dnn, model.__name__, model)
        setattr(cv2, f"dnn_{model.__name__}", model)


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(opencv_dnn, name):
        raise UnsupportedError(f"neither darkrun nor the installed OpenCV has dnn.{name}")
    return getattr(opencv_dnn, name)
