"""A picture's result as plain values: one line of JSON."""

from typing import Any

from darkrun.support.errors import DarkrunError
from darkrun.vision.results import Classification, Detections

Record = dict[str, Any]
Result = Detections | Classification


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
