"""A picture's result as plain values: one line of JSON."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from darkrun.support.errors import DarkrunError
from darkrun.vision.results import Detections

Record = dict[str, Any]


def failure_record(error: DarkrunError) -> Record:
    return {"source": str(error.path), "error": str(error)}


def findings(record: Record) -> list[Record]:
    """A detector's detections or a classifier's classes. A failure has none."""
    return record.get("detections") or record.get("classes") or []


def detections_in(record: Record) -> Detections:
    def column(key: str, kind: type) -> Any:
        return np.array([found[key] for found in record["detections"]], kind)

    boxes, size = column("xywhn", np.float32).reshape(-1, 4), (record["width"], record["height"])
    confidence = column("confidence", np.float32)
    classes = column("class_id", np.int64), column("name", str)
    return Detections(boxes, confidence, *classes, size, record["source"], record.get("frame"))


def parsed(line: bytes) -> Record:
    """A damaged line counts as none, so that its picture is done again."""
    with suppress(ValueError, RecursionError):
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}


def is_record(entry: Record) -> bool:
    named = isinstance(entry.get("source"), str)
    return named and not entry.keys().isdisjoint(("detections", "classes", "error"))
