"""A picture's result as plain values: one line of JSON."""

from typing import Any

import numpy as np

from darkrun.support.errors import DarkrunError
from darkrun.vision.results import Classification, Detections

Record = dict[str, Any]
Result = Detections | Classification

_LARGEST = np.finfo(np.float32).max


def result_record(result: Result) -> Record:
    width, height = result.image_size
    record: Record = {"source": result.source, "width": width, "height": height}
    if result.frame is not None:
        record["frame"] = result.frame
    columns: dict[str, Any] = {"class_id": result.class_id, "name": result.class_name}
    columns["confidence"] = result.confidence
    if isinstance(result, Detections):
        # A box's size is an exponential, which may overflow, and JSON has no infinity.
        columns |= {"xyxy": result.xyxy, "xywhn": result.xywhn.clip(-_LARGEST, _LARGEST)}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    findings = [dict(zip(columns, row, strict=True)) for row in rows]
    return record | {"detections" if isinstance(result, Detections) else "classes": findings}


def failure_record(error: DarkrunError) -> Record:
    return {"source": str(error.path), "error": str(error)}


def findings(record: Record) -> list[Record]:
    """A detector's detections or a classifier's classes. A failure has none."""
    return record.get("detections") or record.get("classes") or []


def is_record(value: object) -> bool:
    kinds = {"detections", "classes", "error"}
    return (
        isinstance(value, dict) and isinstance(value.get("source"), str) and bool(kinds & {*value})
    )
