"""Taking up the results of a job that had finished, perhaps in another working folder."""

import logging
import os
from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from pathlib import Path

from darkrun.jobs import saving
from darkrun.jobs.records import Record, is_record, parsed
from darkrun.jobs.survey import Survey
from darkrun.media import addresses
from darkrun.support.errors import OutputError, printable

log = logging.getLogger("darkrun")


def finished_records(save: Path, sources: Survey, outputs: Collection[str]) -> Iterator[Record]:
    """Those of ``save``, each with the absolute "path" of its source, as a journal holds them."""
    name = printable(str(save))
    if saving.format_of(save) != saving.JSONL:  # It does not say which pictures had nothing.
        log.warning("darkrun: %s was finished; making it again", name)
        return
    # The frames of a video all have one source.
    locate, lost = lru_cache(1)(partial(_locate, save, sources, outputs)), 0
    with save.open("rb") as file:
        for number, line in enumerate(file, 1):
            if is_record(record := parsed(line)):
                path = locate(record["source"])
                lost += path is None and "error" not in record
                yield record | {"path": path or os.path.abspath(record["source"])}
            elif line.strip() and line.endswith(b"\n"):
                cause = "this is not a result of darkrun's, so the file cannot be resumed"
                raise OutputError(cause, "save to another file", save, number)
    log.warning("darkrun: %s was finished; keeping its results, whatever flags made them", name)
    if lost:
        log.warning("darkrun: the files of %d of them are not to be found from here", lost)


def _locate(save: Path, sources: Survey, outputs: Collection[str], typed: str) -> str | None:
    """The file that ``typed`` meant, in a working folder that the results do not record."""
    if addresses.is_stream(typed):
        return typed
    here, beside = os.path.abspath(typed), os.path.abspath(save.parent / typed)
    likely = [
        path
        for path in (here, beside)
        # An annotated copy has its original's name.
        if os.path.isfile(path) and not any(map(Path(path).is_relative_to, outputs))
    ]
    if likely or addresses.is_camera(typed):
        return max(likely, key=sources.inputs.__contains__, default=here)
    # The job began somewhere else: look for the same path in and above the sources' folders.
    parts = [part for part in Path(os.path.normpath(typed)).parts if part != os.pardir]
    searched = [Path(os.path.abspath(f)) for f in (*sorted(sources.folders), sources.root) if f]
    guesses = (above.joinpath(*parts) for f in searched for above in (f, *f.parents))
    return next((str(path) for path in guesses if path in sources.inputs), None)
