"""A job: sources in, results and files out, in order."""

import os
import platform
import secrets
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from darkrun.formats.files import HeldError, as_path, unused_name
from darkrun.jobs import saving
from darkrun.jobs.coco import AnnotatedIds, CocoIds, doubt_plain_ids
from darkrun.jobs.datasets import DatasetWriter
from darkrun.jobs.endings import Endings
from darkrun.jobs.finished import finished_records
from darkrun.jobs.inventory import check_inventory, writing_inventory
from darkrun.jobs.journal import Journal, Lookup
from darkrun.jobs.locks import sole_writer
from darkrun.jobs.outputs import Outputs, is_folder
from darkrun.jobs.records import Record, Result, failure_record
from darkrun.jobs.settings import digest, settings_of
from darkrun.jobs.survey import Source, survey
from darkrun.jobs.tallies import check_counts_file, writing_counts
from darkrun.media import video
from darkrun.media.frames import DamageError
from darkrun.media.live import RECONNECT
from darkrun.media.sources import Item, as_sources, find, suffix
from darkrun.media.viewer import Viewer
from darkrun.network import Network
from darkrun.pipeline import loop, questions
from darkrun.pipeline.places import Given, read_places
from darkrun.pipeline.schedules import Schedule, side_by_side
from darkrun.pipeline.tracking import Tracking, for_tracker
from darkrun.pipeline.work import Outcome, Task, Worker
from darkrun.program.heads import decodable_heads
from darkrun.support.arguments import switch, whole_number
from darkrun.support.errors import ArgumentError, DarkrunError, OutputError, PathLike, warn
from darkrun.support.waiting import working_seconds
from darkrun.vision.classes import Classes
from darkrun.vision.drawing import Style
from darkrun.vision.options import DetectOptions
from darkrun.vision.placement import is_classifier
from darkrun.vision.results import Detections


@dataclass
class Counts:
    """What one run of a job has done."""

    pictures: int = 0
    frames: int = 0
    detections: int = 0
    resumed: int = 0  # Pictures and frames that an earlier run had done.
    unreadable: int = 0
    unwritten: int = 0  # Files that would have replaced one, and pictures with no COCO id.
    seconds: float = 0.0
    videos_passed_over: int = 0  # In folders, which give only their pictures.
    others_passed_over: int = 0  # Files in folders and globs that are neither picture nor video.
    damaged_frames: int = 0  # Lost or flawed, in videos that count as unreadable.
    dropped_frames: int = 0  # Of cameras and streams, while the network was busy.
    labels_kept: int = 0  # Pictures whose labels were there already, and may be corrected ones.


def _question(network: Network, top: int, options: DetectOptions) -> questions.Question[Result]:
    graph = network.graph
    if graph.heads:
        decodable_heads(graph)
        return partial(questions.detections, options)
    if not is_classifier(graph):
        cause = "this network has no head, so it finds neither boxes nor classes"
        raise ArgumentError(cause, "save one picture's tensors with --tensors", graph.path)
    for name in ("classes", "best_class", "agnostic", "max_detections", "tile"):
        if getattr(options, name) not in (None, False):
            cause = f"--{name.replace('_', '-')} is for detectors"
            raise ArgumentError(cause, "a classifier takes --top", graph.path)
    return partial(questions.best_classes, top)


class Job:
    """``darkrun infer`` as a library. Each keyword is the flag of the same name.

    Making a job checks it, and changes nothing. ``run`` does it.
    """

    def __init__(
        self,
        network: Network,
        sources: Source | Iterable[Source],
        *,
        threshold: float = 0.25,
        nms: float = 0.45,
        letterbox: bool | None = None,
        classes: Classes | None = None,
        best_class: bool = False,
        agnostic: bool = False,
        max_detections: int | None = None,
        tile: bool = False,
        top: int = 5,
        every: int = 1,
        reconnect: float = RECONNECT,
        encoding: str | None = None,
        save: PathLike | None = None,
        coco_ids: PathLike | None = None,
        resume: bool = False,
        output: PathLike | None = None,
        labels: PathLike | None = None,
        crops: PathLike | None = None,
        overwrite: bool = False,
        show: bool = False,
        scheduler: str | None = None,
        track: bool = False,
        line: Given = None,
        zone: Given = None,
        counts: PathLike | None = None,
        blur: bool = False,
        no_labels: bool = False,
        line_width: int | None = None,
        dataset: PathLike | None = None,
        dataset_format: str = "darknet",
        inventory: PathLike | None = None,
    ) -> None:
        options = DetectOptions.checked(
            network,
            threshold=threshold,
            nms=nms,
            letterbox=letterbox,
            classes=classes,
            best_class=best_class,
            agnostic=agnostic,
            max_detections=max_detections,
            tile=tile,
        )
        top = whole_number(top, "top", least=1)
        lines, zones = read_places(line, "line"), read_places(zone, "zone")
        self._counts_file = None if counts is None else as_path(counts, "counts")
        track = switch(track, "track") or bool(lines or zones or counts)
        self._style = Style.checked(blur, not switch(no_labels, "no_labels"), line_width)
        if (track or blur) and not network.graph.heads:
            cause = "a classifier finds no boxes, which tracking, counting and --blur need"
            raise ArgumentError(cause, "use a detector", network.graph.path)
        asked = for_tracker(options) if track else options
        self._worker = Worker(network, _question(network, top, asked))
        # None stands for the default, which is all that older journals can have meant.
        self._video_settings = {
            "track": track or None,
            "lines and zones": digest([lines, zones]) if lines or zones else None,
            "drawing": None if self._style == Style() else vars(self._style),
        }
        self._settings = partial(settings_of, network, top, options)
        self._every, self._encoding = whole_number(every, "every", least=1), encoding
        if not (isinstance(reconnect, int | float) and reconnect >= 0):
            raise ArgumentError(f"reconnect is {reconnect!r}", "give a number of seconds")
        self._reconnect, self._show, self._scheduler = float(reconnect), show, scheduler
        self._resume, self._overwrite = resume, overwrite
        self._save = None if save is None else as_path(save, "save")
        self._places = {
            name: None if path is None else os.path.realpath(as_path(path, name))
            for name, path in {"output": output, "labels": labels, "crops": crops}.items()
        }
        # The job's own pictures must not become its sources.
        made = ["crops", "output"] if output is not None and is_folder(output) else ["crops"]
        self._avoid = {place for name in made if (place := self._places[name])}
        self._dataset = None
        if dataset is not None:
            self._dataset = DatasetWriter(dataset, dataset_format, network, overwrite)
            self._avoid.add(os.path.realpath(self._dataset.pictures))
        self._inventory = None if inventory is None else as_path(inventory, "inventory")
        self._add_row: Callable[[Record], None] | None = None
        self._chosen = options.classes
        self._sources = list(as_sources(sources))
        self._survey = survey(
            self._sources,
            encoding,
            self._avoid,
            remember=resume or any([dataset, *self._places.values()]),
        )
        self._survey.inputs.add([network.graph.path, network.weights.path, coco_ids])
        self._check(network, coco_ids)
        self._ids = CocoIds() if coco_ids is None else AnnotatedIds(coco_ids, network.names)
        self._outputs = Outputs(self._survey, output, labels, crops, overwrite, resume)
        if track and self._survey.only_pictures and self._survey.pictures:
            cause = "tracking follows objects from frame to frame, and these are single pictures"
            raise ArgumentError(cause, "give a video, a camera or a stream")
        self._tracking = Tracking(options, lines, zones) if track else None
        self._journal: Journal | None = None
        self.counts = Counts()

    def _check(self, network: Network, coco_ids: PathLike | None) -> None:
        save = self._save
        coco = save is not None and saving.format_of(save) == saving.COCO
        if self._resume and save is None:
            raise ArgumentError("only a job that saves its results can be resumed", "add --save")
        if coco_ids is not None and not coco:
            raise ArgumentError("--coco-ids is for COCO results", "add --save FILE.json")
        if coco_ids is not None and (self._survey.videos or self._survey.live):
            raise ArgumentError("--coco-ids has ids for pictures, not for frames", "leave it out")
        if save and save.is_dir():
            raise OutputError("it is a folder", "save to another name", save)
        if save:
            self._survey.inputs.protect_from(save)
        if not network.graph.heads and (coco or self._places["labels"] or self._places["crops"]):
            cause = "a classifier finds no boxes, which labels, crops and COCO results need"
            raise ArgumentError(cause, "use --save with .csv or .jsonl", network.graph.path)
        if coco and save and coco_ids is None:
            doubt_plain_ids(network.names, save)
        if self._inventory:
            check_inventory(self._inventory, [save, self._counts_file])
            self._survey.inputs.protect_from(self._inventory)
        if self._scheduler is not None and (network.recurrent or self._survey.live):
            what = "a camera or stream" if self._survey.live else "a recurrent network"
            raise ArgumentError(f"{what} runs one frame after another", "leave out --scheduler")
        if counts := self._counts_file:
            check_counts_file(counts)
            self._survey.inputs.protect_from(counts)
            if save and os.path.realpath(save) == os.path.realpath(counts):
                raise ArgumentError("--save and --counts name one file", "rename one", counts)
        if self._survey.behind_live:
            warn("files wait for the cameras and streams before them to end", "name them first")

    @property
    def totals(self) -> list[dict[str, Any]]:
        """What has been tracked and counted in each source: the "sources" of ``--counts``."""
        return self._tracking.totals() if self._tracking else []

    def run(
        self,
        *,
        on_result: Callable[[Result], object] | None = None,
        on_error: Callable[[DarkrunError], object] | None = None,
        on_progress: Callable[[int, int | None], object] | None = None,
    ) -> Counts:
        """Do the job. The callbacks come on this thread, in the order of the sources.

        Args:
            on_result: Takes the ``Detections`` or ``Classification`` of each picture and frame.
            on_error: Takes the error of an unreadable source, or the ``OutputError`` of a file that
                was left out. Without it, the first of them raises.
            on_progress: Takes how many pictures and frames are done, and of how many if known.
        """
        self.counts, started = Counts(), working_seconds()
        finished = watching = quitting = False
        on_error = on_error or loop.reraise
        with ExitStack() as stack:
            endings = stack.enter_context(closing(Endings(partial(self._refuse, on_error))))
            if self._save:
                stack.enter_context(sole_writer(self._save))
            total = self._survey.total(self._every) if on_progress else None
            viewer = stack.enter_context(closing(Viewer())) if self._show else None
            if self._tracking and (path := self._counts_file):
                live = self._survey.live > 0
                path = unused_name(path) if live and self._resume else path
                stack.enter_context(endings.of(writing_counts(path, self._tracking, live)))
            self._open_catalogues(stack, endings)
            self._begin()
            try:
                with closing(self._outcomes()) as outcomes:
                    for done, outcome in enumerate(outcomes, 1):
                        if quitting:  # Only now, since to quit on the last picture is to finish.
                            break
                        item = outcome.task.item
                        watching = watching if item.error else item.kind == "live"
                        self._deliver(outcome, on_result, on_error)
                        if on_progress:
                            on_progress(done, total)
                        if viewer and outcome.canvas is not None:
                            quitting = not viewer.show(outcome.canvas, wait=item.frame is None)
                    else:
                        finished = True
            finally:
                self.counts.seconds = working_seconds() - started
                # A live source's only end is to be stopped.
                self._end(finished or watching, endings.refusals)
        return self.counts

    def _open_catalogues(self, stack: ExitStack, endings: Endings) -> None:
        """The data set and the inventory, which list the pictures of earlier runs too."""
        if self._dataset:
            self._dataset.begin()
            stack.enter_context(endings.of(closing(self._dataset)))
        if self._inventory:
            network, live = self._worker.network, self._survey.live > 0
            names = network.names if network.graph.heads else []
            classes = {i: names[i] for i in self._chosen or range(len(names))}
            inventory = writing_inventory(self._inventory, classes, live)
            self._add_row = stack.enter_context(endings.of(inventory))

    def _catalogue(self, outcome: Outcome[Result]) -> list[OutputError]:
        item, offset, refusal = outcome.task.item, outcome.task.note.offset, None
        if not (self._dataset or self._add_row):
            return []
        if self._journal and offset is not None:
            (record,) = self._journal.records_at([offset])
        elif outcome.result is not None:
            record = outcome.result.to_dict()
        else:
            record = {"error": outcome.error.cause if outcome.error else ""}
        if self._add_row:
            self._add_row(record | {"source": str(item.source)})
        if self._dataset and not outcome.error:
            place = self._outputs.relative(item)
            refusal = self._dataset.add(item, place, record, outcome.rgb, self._survey.inputs)
        return [refusal] if refusal else []

    def _begin(self) -> None:
        self._outputs.labels_kept = 0
        if save := self._save:
            settings = self._settings() | {"every": self._every} | self._places
            settings |= self._video_settings
            finished = finished_records(save, self._survey, self._avoid)
            self._journal = Journal(save, settings, self._resume, self._overwrite, finished)
            self._outputs.on_video = self._journal.add_video
        if self._resume:
            self._outputs.sweep()

    def _end(self, finished: bool, refusals: list[OutputError]) -> None:
        journal, save, saved = self._journal, self._save, False
        try:
            refusals += self._outputs.close(finished)
            # A mistyped source must not replace last week's results with none.
            if finished and journal and save and (journal.has_results or not save.exists()):
                saving.save_records(save, journal.records(), self._ids, bool(self._tracking))
            saved = finished
        except HeldError as error:  # The results are whole, under another name.
            refusals.append(error)
            saved = True
        finally:
            if journal:
                journal.close(saved)

    def _outcomes(self) -> Generator[Outcome[Result], None, None]:
        items = find(self._sources, self._encoding, self._avoid, self._count_passed_over)
        outcomes = loop.outcomes(
            self._worker,
            items,
            self._task_for,
            self._schedule(),
            every=self._every,
            reconnect=self._reconnect,
            sound=self._places["output"] is not None,
        )
        return self._tracking.follow(outcomes) if self._tracking else outcomes

    def _schedule(self) -> Schedule[Result]:
        if self._scheduler is None:
            count = self._survey.pictures if self._survey.only_pictures else None
            return partial(side_by_side, count=count)
        from darkrun.jobs.cluster import run_on_cluster

        name = digest([platform.node(), os.path.abspath(self._save or secrets.token_hex(8))])
        return partial(run_on_cluster, address=self._scheduler, name=f"darkrun-{name}")

    def _count_passed_over(self, path: str) -> None:
        if suffix(path) in video.SUFFIXES:
            self.counts.videos_passed_over += path not in self._survey.inputs
        elif not (self._save and os.path.basename(path).startswith(self._save.name)):
            self.counts.others_passed_over += 1  # But not the job's own journal and lock.

    def _task_for(self, item: Item) -> Task:
        if item.error:
            return Task(item, note=Lookup())
        outputs, journal, source = self._outputs, self._journal, str(item.source)
        in_video, lookup = outputs.in_video(item), Lookup()
        if journal and item.kind != "live":
            lookup = journal.take(source, item.frame)
            in_video = in_video and not (lookup.done and journal.has_video(source))
        # A video is written in one go, and a tracker and a recurrent state need every frame.
        recurrent, tracked = self._worker.network.recurrent, self._tracking is not None
        needed = in_video or (item.frame is not None and (recurrent or tracked))
        known = None
        if journal and lookup.offset is not None and needed and tracked and not recurrent:
            known = journal.candidates_at(lookup.offset, source)
        dataset = self._dataset
        wanted = dataset is not None and (
            not lookup.done or dataset.lacks(item, outputs.relative(item))
        )
        return Task(
            item,
            rgb=wanted,
            drawing=outputs.drawing_suffix(item),
            crops=outputs.crop_suffix(item),
            canvas=in_video or (self._show and not lookup.done),
            style=self._style,
            tracked=tracked,
            known=known,
            skip=lookup.done and not (needed or wanted),
            note=lookup,
        )

    def _deliver(
        self,
        outcome: Outcome[Result],
        on_result: Callable[[Result], object] | None,
        on_error: Callable[[DarkrunError], object],
    ) -> None:
        """The journal comes after the files, so that whatever it calls done is."""
        journal, counts, result = self._journal, self.counts, outcome.result
        lookup: Lookup = outcome.task.note
        if journal and lookup.outdated is not None:
            (outdated,) = journal.records_at([lookup.outdated])
            self._outputs.withdraw(outcome.task.item, outdated)
        source, refusals = str(outcome.task.item.source), self._outputs.write(outcome)
        refusals += self._catalogue(outcome)
        counts.labels_kept = self._outputs.labels_kept + (
            self._dataset.kept if self._dataset else 0
        )
        if journal and lookup.offset is not None:
            journal.keep(lookup.offset)
            counts.resumed += 1
        elif outcome.error:
            outcome.error.path = outcome.error.path or source
            if journal:
                journal.add(failure_record(outcome.error))
            counts.unreadable += 1
            if isinstance(outcome.error, DamageError):
                counts.damaged_frames += outcome.error.frames
            on_error(outcome.error)
        elif result is not None:
            if journal:
                journal.add(result.to_dict(), lookup.stamp, outcome.candidates)
            counts.pictures += result.frame is None
            counts.frames += result.frame is not None
            if moment := outcome.task.item.moment:
                counts.dropped_frames += moment.dropped
            counts.detections += len(result) if isinstance(result, Detections) else 0
            if on_result:
                on_result(result)
        if not outcome.error and self._ids.path and self._ids.image(source, None) is None:
            cause = f"it has no picture named {source}, whose results are left out"
            refusals.append(OutputError(cause, "give the right annotations", self._ids.path))
        self._refuse(on_error, refusals)

    def _refuse(
        self, on_error: Callable[[DarkrunError], object], refusals: list[OutputError]
    ) -> None:
        for refusal in refusals:
            self.counts.unwritten += 1
            on_error(refusal)
