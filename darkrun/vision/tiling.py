"""Cutting a large picture into tiles, and joining what the passes over them find."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkrun.vision.placement import Sides
from darkrun.weights.values import Floats

Window = tuple[int, int, int, int]  # Left, top, right, bottom.
Corners = Sequence[float]

OVERLAP = 0.25  # The least share of a tile that its neighbour sees too.
_NEAR_SEAM = 0.03  # A box that ends within this share of a tile from a seam may be cut by it.
_INSIDE = 0.6  # A cut box with this share of its area in another of its class is a piece of that.
_SAME_BOX = 0.7  # The IoU at which boxes of different classes are one box.


class Found(NamedTuple):
    xywhn: Floats
    confidence: Floats
    class_id: NDArray[np.int64]


def windows(picture: Sides, tile: Sides) -> list[Window]:
    """The whole picture, and then, if it is larger than a tile, evenly spaced tiles."""
    across, down = (_spans(*sides) for sides in zip(picture, tile, strict=True))
    tiles = [(left, top, right, bottom) for top, bottom in down for left, right in across]
    return [(0, 0, *picture), *tiles] if len(tiles) > 1 else tiles


def _spans(length: int, tile: int) -> list[tuple[int, int]]:
    if length <= tile:
        return [(0, length)]
    steps = math.ceil((length - tile) / max(tile * (1 - OVERLAP), 1))
    starts = (step * (length - tile) // steps for step in range(steps + 1))
    return [(start, start + tile) for start in starts]


@dataclass(eq=False, slots=True)
class _Sighting:
    box: Corners  # In pixels of the whole picture.
    confidence: float
    class_id: int
    view: Corners  # What the passes that made it could see.
    cut: bool


def merge(
    views: Sequence[Window], passes: Sequence[Found], limit: float, agnostic: bool, best_class: bool
) -> Found:
    """One detection for each object, best first. A ``limit`` of 0 merges nothing.

    Sightings that no seam cuts are taken first, so pieces join a whole box if there is one.
    Pieces of an object that no pass saw whole grow into one box.
    """
    if len(passes) == 1:
        return passes[0]
    whole = views[0]
    sightings = [s for pair in zip(views, passes, strict=True) for s in _sightings(*pair, whole)]
    sightings.sort(key=lambda s: (s.cut, -s.confidence))
    if limit:
        sightings = _distinct(sightings, max(views[1][2:]) / 4, limit, agnostic, best_class)
    sightings.sort(key=lambda s: -s.confidence)
    low, high = np.split(np.reshape([s.box for s in sightings], (-1, 4)) / (whole[2:] * 2), 2, 1)
    return Found(
        np.concatenate([(low + high) / 2, high - low], axis=1, dtype=np.float32),
        np.array([s.confidence for s in sightings], np.float32),
        np.array([s.class_id for s in sightings], np.int64),
    )


def _sightings(view: Window, found: Found, whole: Window) -> Iterator[_Sighting]:
    corner, size = np.array(view[:2]), np.subtract(view[2:], view[:2])
    centre, half = found.xywhn[:, :2], np.abs(found.xywhn[:, 2:]) / 2
    at_edge = np.hstack([centre - half < _NEAR_SEAM, centre + half > 1 - _NEAR_SEAM])
    cut = (at_edge & np.not_equal(view, whole)).any(axis=1)
    boxes = np.hstack([corner + (centre - half) * size, corner + (centre + half) * size])
    columns = (array.tolist() for array in (boxes, found.confidence, found.class_id, cut))
    for box, confidence, class_id, is_cut in zip(*columns, strict=True):
        yield _Sighting(box, confidence, class_id, view, is_cut)


def _distinct(
    sightings: list[_Sighting], cell: float, limit: float, agnostic: bool, best_class: bool
) -> list[_Sighting]:
    """Objects are filed under the cells of a grid, so that each sighting meets only those near."""
    objects: list[_Sighting] = []
    filed: defaultdict[tuple[int, ...], list[_Sighting]] = defaultdict(list)
    for sighting in sightings:
        left, top, right, bottom = (
            int(side // cell) for side in _shared(sighting.box, sighting.view)
        )
        group = 0 if agnostic or best_class else sighting.class_id
        keys = list(product([group], range(left, right + 1), range(top, bottom + 1)))
        near = dict.fromkeys(known for key in keys for known in filed[key])
        same = [known for known in near if _is_same(known, sighting, limit, agnostic)]
        if same:
            sighting = _absorb(max(same, key=lambda k: _agreement(k, sighting)), sighting, limit)
        else:
            objects.append(sighting)
        if not same or sighting.cut:
            for key in keys:
                filed[key].append(sighting)
    return objects


def _is_same(known: _Sighting, new: _Sighting, limit: float, agnostic: bool) -> bool:
    if known.view == new.view:  # NMS has already kept them apart.
        return False
    if known.class_id != new.class_id and not agnostic:
        return _agreement(known, new) > max(limit, _SAME_BOX)
    seen = _shared(new.box, new.view)
    inside = new.cut and _area(_shared(known.box, seen)) > _INSIDE * _area(seen)
    return inside or _agreement(known, new) > limit


def _agreement(a: _Sighting, b: _Sighting) -> float:
    """The IoU of two boxes within the part of the picture that both passes saw."""
    view = _shared(a.view, b.view)
    first, second = _shared(a.box, view), _shared(b.box, view)
    shared = _area(_shared(first, second))
    return shared and shared / (_area(first) + _area(second) - shared)


def _absorb(known: _Sighting, new: _Sighting, limit: float) -> _Sighting:
    if _agreement(known, new) > limit:
        if new.confidence > known.confidence:
            known.confidence, known.class_id = new.confidence, new.class_id
        if known.cut:
            known.box, known.view = _around(known.box, new.box), _around(known.view, new.view)
    return known


def _shared(a: Corners, b: Corners) -> Corners:
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])


def _around(a: Corners, b: Corners) -> Corners:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def _area(box: Corners) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)
