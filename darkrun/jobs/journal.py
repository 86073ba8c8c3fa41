"""The record of a job that saves its results, from which it can be resumed.

``FILE.partial`` is JSON Lines that only grows: a header, then a line as each picture is done.
``FILE`` is made from it at the end, so that appears whole whatever its format.
"""

import json
import logging
import os
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from darkrun.formats.files import replacing, writing_errors
from darkrun.jobs.records import Record, is_record
from darkrun.media.sources import suffix
from darkrun.support.errors import OutputError, listed, printable

log = logging.getLogger("darkrun")

VERSION = 1


def journal_path(target: Path) -> Path:
    return target.with_name(f"{target.name}.partial")


class Journal:
    """``settings`` is all that results depend on, so that those of two jobs are never mixed."""

    def __init__(
        self, target: Path, settings: dict[str, Any], resume: bool, overwrite: bool
    ) -> None:
        self.path, self._settings = journal_path(target), settings
        self._earlier: dict[tuple[str, int | None], list[int]] = {}  # Offsets not yet taken.
        self._videos: set[str] = set()
        self._order = array("q")  # The offset of each of this run's records, old or new.
        self.has_results = False
        with writing_errors(self.path):
            if not self.path.exists() or (overwrite and not resume):
                self._begin(target if resume and target.exists() else None)
            elif not resume:
                cure = "finish it with --resume, or delete this file to start again"
                raise OutputError("it holds an unfinished job", cure, self.path)
            self._read()
            self._file = self.path.open("ab")

    def _begin(self, finished: Path | None) -> None:
        with replacing(self.path) as draft, draft.open("wb") as file:
            file.write(_line({"darkrun_journal": VERSION, "settings": self._settings}))
            if finished and suffix(finished) == ".jsonl":
                file.writelines(_line(_located(record)) for record in _finished_records(finished))
                notice = "darkrun: %s was finished; keeping its results, whatever flags made them"
                log.warning(notice, printable(str(finished)))
            elif finished:  # The other formats do not say which pictures had nothing in them.
                log.warning("darkrun: %s was finished; making it again", printable(str(finished)))

    def _read(self) -> None:
        with self.path.open("r+b") as file:
            self._check(_parsed(file.readline()))
            offset = file.tell()
            for line in iter(file.readline, b""):
                if not line.endswith(b"\n"):  # The job ended in the middle of it.
                    file.truncate(offset)
                    break
                entry = _parsed(line)
                if is_record(entry) and "path" in entry and "error" not in entry:
                    self._earlier.setdefault((entry["path"], entry.get("frame")), []).append(offset)
                    self.has_results = True
                elif "video" in entry:
                    self._videos.add(entry["video"])
                offset += len(line)

    def _check(self, header: Record) -> None:
        cure = "delete it to start again"
        if "darkrun_journal" not in header:
            raise OutputError("this is not the journal of a darkrun job", cure, self.path)
        if header["darkrun_journal"] != VERSION:
            cause = f"it is a journal of version {header['darkrun_journal']}, not {VERSION}"
            raise OutputError(cause, f"upgrade darkrun, or {cure}", self.path)
        then = {"precision": "float32"} | header.get("settings", {})  # Older journals name none.
        if changed := [key for key, value in self._settings.items() if then.get(key) != value]:
            were = listed(f"{key} ({json.dumps(then.get(key))})" for key in changed)
            cause = f"its job began with another {were}"
            raise OutputError(cause, f"resume with the same, or {cure}", self.path)

    def take(self, source: str, frame: int | None) -> int | None:
        """Where an earlier run's result for this picture lies. A failure is tried again."""
        offsets = self._earlier.get((_absolute(source), frame)) if self._earlier else None
        return offsets.pop(0) if offsets else None

    def keep(self, offset: int) -> None:
        """Give what ``take`` found its place among this run's records."""
        self._order.append(offset)

    def add(self, record: Record) -> None:
        self._order.append(self._append(_located(record)))
        self.has_results |= "error" not in record

    def add_video(self, source: str) -> None:
        """Note that the annotated copy of a video is whole."""
        self._append({"video": _absolute(source)})

    def has_video(self, source: str) -> bool:
        return _absolute(source) in self._videos

    def _append(self, entry: Record) -> int:
        line = _line(entry)
        with writing_errors(self.path):
            self._file.write(line)
            self._file.flush()
            return self._file.tell() - len(line)

    def records(self) -> Iterator[Record]:
        """Earlier results whose sources this run did not meet, then this run's in its order."""
        unmet = sorted(offset for offsets in self._earlier.values() for offset in offsets)
        with self.path.open("rb") as file:
            for offsets in (unmet, self._order):
                for offset in offsets:
                    file.seek(offset)
                    record = json.loads(file.readline())
                    del record["path"]
                    yield record

    def close(self, finished: bool) -> None:
        with suppress(OSError):  # After a full disk, closing tries the last line again.
            self._file.close()
        if finished or not self.has_results:
            with suppress(OSError):
                self.path.unlink()


def _absolute(source: str) -> str:
    """One name for a source, however it was typed and from whichever folder."""
    return source if "://" in source else os.path.abspath(source)


def _located(record: Record) -> Record:
    return record | {"path": _absolute(record["source"])}


def _line(entry: Record) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def _parsed(line: bytes) -> Record:
    """A damaged line counts as none, so that its picture is done again."""
    with suppress(ValueError, RecursionError):
        if isinstance(entry := json.loads(line), dict):
            return entry
    return {}


def _finished_records(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if is_record(record := _parsed(line)):
                yield record
            elif line.strip() and line.endswith(b"\n"):
                cause = "this is not a result of darkrun's, so the file cannot be resumed"
                raise OutputError(cause, "save to another file", path, number)
