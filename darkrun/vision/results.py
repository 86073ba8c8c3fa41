"""What a network says of one picture."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from darkrun.media.pictures import Picture, as_image
from darkrun.support.errors import BackendError
from darkrun.weights.values import Floats

if TYPE_CHECKING:
    import supervision

Box = tuple[float, float, float, float]
Selection = slice | list[Any] | NDArray[Any]

_LARGEST = np.finfo(np.float32).max


class Detection(NamedTuple):
    """One of ``Detections``, in plain Python values."""

    xyxy: Box
    xywhn: Box
    confidence: float
    class_id: int
    class_name: str


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """The objects in one picture, best first. A box appears once for each class that it passes."""

    xywhn: Floats  # Centre and size as fractions of the picture, not clipped.
    confidence: Floats
    class_id: NDArray[np.int64]
    class_name: NDArray[np.str_]
    image_size: tuple[int, int]  # Width, height.
    source: str | None = None
    frame: int | None = None

    @cached_property
    def xyxy(self) -> Floats:
        """Left, top, right and bottom in pixels, clipped to the picture."""
        centre, half = self.xywhn[:, :2], np.abs(self.xywhn[:, 2:]) / 2
        corners = np.concatenate([centre - half, centre + half], axis=1).clip(0, 1)
        return np.asarray(corners * (self.image_size * 2), np.float32)

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[Detection]:
        boxes = (map(tuple, array.tolist()) for array in (self.xyxy, self.xywhn))
        rest = (array.tolist() for array in (self.confidence, self.class_id, self.class_name))
        return map(Detection, *boxes, *rest)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Detection: ...
    @overload
    def __getitem__(self, index: Selection) -> "Detections": ...
    def __getitem__(self, index: Any) -> Any:
        return _indexed(self, index)

    def __repr__(self) -> str:
        return _describe(self)

    def plot(self, picture: Picture, *, bgr: bool = False) -> Image.Image:
        """A copy of ``picture`` with the labelled boxes. It may be a scaled version."""
        from darkrun.vision.drawing import draw_boxes

        image = as_image(picture, bgr=bgr)
        boxes = replace(self, image_size=image.size).xyxy
        draw_boxes(image, boxes, self.class_id.tolist(), _captions(self))
        return image

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as in one line of ``darkrun infer --json``."""
        # A box's size is an exponential, which may overflow, and JSON has no infinity.
        return _as_dict(
            self, "detections", xyxy=self.xyxy, xywhn=self.xywhn.clip(-_LARGEST, _LARGEST)
        )

    def to_supervision(self) -> "supervision.Detections":
        """The same as a ``supervision.Detections``, for its trackers, zones and annotators."""
        try:
            import supervision
        except ImportError as error:
            cause = f"supervision cannot be imported ({error})"
            raise BackendError(cause, "run pip install supervision") from None
        return supervision.Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.copy(),
            data={"class_name": self.class_name.copy()},
        )


class Guess(NamedTuple):
    """One class of a ``Classification``."""

    class_id: int
    class_name: str
    confidence: float


@dataclass(frozen=True, eq=False, repr=False)
class Classification:
    """The likeliest classes of one picture, best first."""

    class_id: NDArray[np.int64]
    class_name: NDArray[np.str_]
    confidence: Floats
    image_size: tuple[int, int]
    source: str | None = None
    frame: int | None = None

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator[Guess]:
        return map(
            Guess, self.class_id.tolist(), self.class_name.tolist(), self.confidence.tolist()
        )

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Guess: ...
    @overload
    def __getitem__(self, index: Selection) -> "Classification": ...
    def __getitem__(self, index: Any) -> Any:
        return _indexed(self, index)

    def __repr__(self) -> str:
        return _describe(self)

    def plot(self, picture: Picture, *, bgr: bool = False) -> Image.Image:
        """A copy of ``picture`` with the classes listed in its corner."""
        from darkrun.vision.drawing import draw_list

        image = as_image(picture, bgr=bgr)
        draw_list(image, self.class_id.tolist(), _captions(self))
        return image

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as in one line of ``darkrun infer --json``."""
        return _as_dict(self, "classes")


def best_class_only(found: Detections) -> Detections:
    """Each box once, under its best class."""
    return found[np.sort(np.unique(found.xywhn, axis=0, return_index=True)[1])]


def _indexed(result: Detections | Classification, index: Any) -> Any:
    """A number gives one record; a slice, a mask or a list of numbers gives a selection."""
    if isinstance(index, int | np.integer):
        return next(iter(result[[index]]))
    values = {field.name: getattr(result, field.name) for field in fields(result)}
    arrays = {name: value[index] for name, value in values.items() if isinstance(value, np.ndarray)}
    return type(result)(**values | arrays)


def _as_dict(result: Detections | Classification, key: str, **boxes: Floats) -> dict[str, Any]:
    width, height = result.image_size
    frame = {} if result.frame is None else {"frame": result.frame}
    columns: dict[str, NDArray[Any]] = {
        "class_id": result.class_id,
        "name": result.class_name,
        "confidence": result.confidence,
        **boxes,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    findings = [dict(zip(columns, row, strict=True)) for row in rows]
    return {"source": result.source, "width": width, "height": height, **frame, key: findings}


def _captions(result: Detections | Classification) -> list[str]:
    return [f"{item.class_name} {item.confidence:.2f}" for item in result]


def _describe(result: Detections | Classification, most: int = 5) -> str:
    captions = _captions(result)
    more = f" and {len(captions) - most} more" if len(captions) > most else ""
    return f"<{type(result).__name__}: {', '.join(captions[:most]) or 'none'}{more}>"
