"""The file of ``--inventory``: a row for each picture, the empty and the unreadable too."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from PIL import ExifTags

from darkrun.formats.files import replacing, require_closed
from darkrun.jobs.records import Record, findings
from darkrun.jobs.saving import as_text_cell
from darkrun.media.pictures import read_exif
from darkrun.media.sources import suffix
from darkrun.support.errors import ArgumentError

_COLUMNS = ("source", "frame", "status", "time", "best_class", "confidence", "detections", "error")
_TIMES = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized, ExifTags.Base.DateTime)


class _NothingReadError(Exception):
    """Makes the draft be dropped: a mistyped source must not replace last week's inventory."""


def check_inventory(path: Path, others: Sequence[Path | None]) -> None:
    """``others`` are the job's other files."""
    if suffix(path) != ".csv":
        raise ArgumentError("the inventory is a table", "end its name with .csv", path)
    if any(other and other.resolve() == path.resolve() for other in others):
        raise ArgumentError("the inventory is another output's file too", "rename one", path)
    require_closed(path)


@contextmanager
def writing_inventory(
    path: Path, classes: dict[int, str], live: bool
) -> Iterator[Callable[[Record], None]]:
    """A function that adds a row. Each of ``classes`` gets a column with its count."""
    taken = Counter([*_COLUMNS, *classes.values()])
    headings = [name if taken[name] == 1 else f"{name} ({i})" for i, name in classes.items()]
    any_read, interruption = False, None

    def add(record: Record) -> None:
        nonlocal any_read
        any_read |= "error" not in record
        writer.writerow(_row(record, classes))

    with (
        suppress(_NothingReadError),
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow([*_COLUMNS, *map(as_text_cell, headings)])
        try:
            yield add
        except KeyboardInterrupt as error:
            if not (live and any_read):  # A live source's only end is to be stopped.
                raise
            interruption = error
        if not any_read and path.exists():
            raise _NothingReadError
    if interruption:
        raise interruption


def _row(record: Record, classes: dict[int, str]) -> list[object]:
    source, frame, found = record["source"], record.get("frame"), findings(record)
    cells = {"source": as_text_cell(source), "frame": frame}
    cells["time"] = _taken_at(source) if frame is None else record.get("clock")
    if "error" in record:
        cells |= {"status": "unreadable", "error": as_text_cell(record["error"])}
        return [*map(cells.get, _COLUMNS), *[None] * len(classes)]
    cells["status"] = "found" if found else "empty"
    if found:
        best = max(found, key=lambda one: one["confidence"])
        cells |= {
            "best_class": as_text_cell(best["name"]),
            "confidence": f"{best['confidence']:.7g}",
        }
    if "detections" in record:
        cells["detections"] = len(found)
    counts = Counter(one["class_id"] for one in found)
    return [*map(cells.get, _COLUMNS), *(counts[class_id] for class_id in classes)]


def _taken_at(picture: str) -> str | None:
    """By the camera's own clock, in ISO 8601."""
    exif = read_exif(picture)
    for tag in _TIMES:
        with suppress(ValueError):  # A camera whose clock was never set writes zeros or blanks.
            return datetime.strptime(str(exif.get(tag))[:19], "%Y:%m:%d %H:%M:%S").isoformat()
    return None
