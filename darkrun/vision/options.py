"""The options of detecting, tracking and drawing. Each set is checked once and travels whole."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from darkrun.support.arguments import fraction, switch, whole_number
from darkrun.support.errors import ArgumentError
from darkrun.support.values import value

if TYPE_CHECKING:
    from darkrun.runtime.engine import Engine
    from darkrun.vision.classes import Classes
    from darkrun.vision.tracking.places import Given, Places

_WEAKEST_TRACKED = 0.1  # A tracker follows a half-hidden object by boxes down to this confidence.


@dataclass(frozen=True)
class DetectOptions:
    """The keywords of ``Network.detect``. Journals store the fields by name."""

    threshold: float = 0.25
    nms: float = 0.45
    letterbox: bool | None = None
    classes: tuple[int, ...] | None = None
    best_class: bool = False
    agnostic: bool = False
    max_detections: int | None = None
    tile: bool = False

    @classmethod
    def checked(
        cls, network: "Engine", *, classes: "Classes | None" = None, **options: Any
    ) -> "DetectOptions":
        """From what a user gave, who may call the classes by their names."""
        from darkrun.vision.classes import class_numbers, hidden_classes

        given = cls(**options)
        letterbox, most = given.letterbox, given.max_detections
        chosen = None if classes is None else class_numbers(classes, network.names)
        if chosen is None and (hidden := hidden_classes(network)):
            chosen = list(set(range(network.graph.classes)).difference(hidden))
        return cls(
            threshold=fraction(given.threshold, "threshold"),
            nms=fraction(given.nms, "nms"),
            letterbox=None if letterbox is None else switch(letterbox, "letterbox"),
            classes=None if chosen is None else tuple(sorted(chosen)),
            best_class=switch(given.best_class, "best_class"),
            agnostic=switch(given.agnostic, "agnostic"),
            max_detections=None if most is None else whole_number(most, "max_detections"),
            tile=switch(given.tile, "tile"),
        )

    def for_tracker(self) -> "DetectOptions":
        """What to ask the network for a tracker: weak boxes too, and one for each object."""
        return replace(
            self,
            threshold=min(self.threshold, _WEAKEST_TRACKED),
            nms=self.nms or DetectOptions.nms,
            agnostic=True,
            max_detections=None,
        )


@value
class TrackOptions:
    """Where objects are counted."""

    asked: bool = True  # False if only ``--blur`` needs the tracks.
    lines: "Places" = field(default_factory=dict)
    zones: "Places" = field(default_factory=dict)
    point: str = "center"  # The point of a box that is counted.

    @classmethod
    def checked(cls, track: object, line: "Given", zone: "Given", point: object) -> "TrackOptions":
        from darkrun.vision.tracking.places import read_places

        if point not in ("center", "bottom"):
            raise ArgumentError(f"point is {point!r}", "give center or bottom")
        lines, zones = read_places(line, "line"), read_places(zone, "zone")
        return cls(switch(track, "track") or bool(lines or zones), lines, zones, str(point))


@value
class Style:
    """The keywords of ``Detections.plot``."""

    blur: bool = False
    labels: bool = True
    line_width: int | None = None

    @classmethod
    def checked(cls, blur: object, labels: object, line_width: object) -> "Style":
        width = None if line_width is None else min(whole_number(line_width, "line_width"), 1000)
        return cls(switch(blur, "blur"), switch(labels, "labels"), width)
