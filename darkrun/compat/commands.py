"""What the ``darknet`` command does: each of its subcommands is a function of a ``Run``."""

import io
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import numpy as np
from PIL import Image

from darkrun.compat import ports, reports
from darkrun.formats.data import read_data
from darkrun.formats.files import as_path, require_closed, write_text, writing_errors
from darkrun.formats.labels import label_path
from darkrun.media import addresses, video
from darkrun.media.frames import USUAL_RATE, Moment
from darkrun.media.inputs import Inputs
from darkrun.media.items import Item
from darkrun.media.pictures import Pixels, size_of
from darkrun.media.sources import find
from darkrun.media.standard_input import STDIN
from darkrun.media.viewer import Viewer
from darkrun.media.writing import save_image
from darkrun.network import Network
from darkrun.pipeline import loop, questions
from darkrun.pipeline.work import Task, Worker
from darkrun.program.heads import decodable_heads
from darkrun.scoring import evaluation
from darkrun.scoring.dataset import read_data_dataset
from darkrun.support.errors import BackendError, DarkrunError, OutputError, listed, warn
from darkrun.support.waiting import working_seconds
from darkrun.vision import classifier
from darkrun.vision.classes import NamedEngine
from darkrun.vision.options import DetectOptions
from darkrun.vision.results import Detections
from darkrun.weights.values import Floats

T = TypeVar("T")

DRAWING = "predictions.jpg"


@dataclass(frozen=True)
class Run:
    """A command line. The fields from ``thresh`` on are named after Darknet's flags."""

    network: Network
    data: str
    names: Path | None
    source: str | None
    encoding: str | None
    say: Callable[[str], object]  # Writes to standard output, adding no line end.
    remark: Callable[[str], object]  # The same for standard error.
    on_error: Callable[[DarkrunError], object]  # Takes what is wrong with a source.
    progress: Callable[[str], AbstractContextManager[evaluation.Progress]]  # Takes a title.
    host: str  # Where the ports listen.

    thresh: float = 0.25
    iou_thresh: float = 0.5
    points: int = 0
    c: int = 0
    t: int = 0
    ext_output: bool = False
    dont_show: bool = False
    save_labels: bool = False
    letter_box: bool = False
    out: str | None = None
    out_filename: str | None = None
    prefix: str | None = None
    json_port: int | None = None
    mjpeg_port: int | None = None
    benchmark: bool = False

    failures: list[DarkrunError] = field(default_factory=list)

    def survivors(self) -> questions.Question[Floats]:
        decodable_heads(self.network.graph)
        options = DetectOptions(self.thresh, letterbox=self.letter_box or None)
        return partial(questions.survivors, options)

    def fail(self, error: DarkrunError) -> None:
        self.failures.append(error)
        self.on_error(error)

    def top(self) -> int:
        """How many of a classifier's classes count."""
        return self.t or max(read_data(self.data, self.encoding).integer("top", 1), 1)

    def inputs(self) -> Inputs:
        network = self.network
        inputs = Inputs([network.graph.path, network.weights.path, self.data, self.names])
        inputs.add([self.source or STDIN])
        if self.source not in (None, STDIN):
            inputs.add(item.source for item in find(self.source, self.encoding))
        return inputs

    def output(self, name: str, inputs: Inputs | None = None) -> Path:
        """``name``, unless writing there would destroy one of the command's own inputs."""
        path = as_path(name, "the output")
        (inputs or self.inputs()).protect_from(name)
        require_closed(name)
        with writing_errors(name):
            path.parent.mkdir(parents=True, exist_ok=True)
        return path


@dataclass(frozen=True)
class _Answer(Generic[T]):
    number: int  # From 1. As in Darknet, a picture that cannot be read has one too.
    item: Item
    result: T
    seconds: float
    rgb: Pixels


def detector_test(run: Run) -> None:
    ask, names = run.survivors(), run.network.names
    with _Results(run) as results, _viewer(run) as viewer:
        for answer in _pictures(run, ask):
            path, shown = str(answer.item.source), reports.shown(answer.result, names)
            run.say(reports.detection_layers(run.network.graph))
            run.say(reports.predicted(path, answer.seconds))
            run.say(reports.picture_objects(shown, names, size_of(answer.rgb), run.ext_output))
            results.add(reports.json_entry(shown, names, answer.number, path))
            still = answer.item.frame is None
            if run.save_labels and still:
                _save_labels(label_path(path), reports.labels(answer.result))
            elif run.save_labels:
                warn("-save_labels passes over frames", "use darkrun infer --labels", path)
            drawn = _drawn(shown, names, answer.rgb)
            if refusal := Inputs([path]).refusal(DRAWING):
                warn(refusal.cause, "rename it to get a drawing", DRAWING)
            else:
                save_image(drawn, DRAWING)
            if viewer and not viewer.show(np.asarray(drawn), wait=still) and not still:
                break


def detector_demo(run: Run) -> None:
    from darkrun.media.encoding import writing_video

    ask, names = run.survivors(), run.network.names
    target, writer = run.output(run.out_filename) if run.out_filename else None, None
    if target and target.suffix.lower() not in video.WRITTEN_SUFFIXES:
        cure = f"end its name in {listed(video.WRITTEN_SUFFIXES, 'or')}"
        raise OutputError("its suffix names no format of video that darkrun writes", cure, target)
    run.say(reports.demo_heading(run.source and addresses.without_password(run.source), run.c))
    with _Results(run) as results, _viewer(run) as viewer, ExitStack() as stack:
        json_port = _port(run, stack, run.json_port, ports.JSON)
        mjpeg_port = _port(run, stack, run.mjpeg_port, ports.MJPEG)
        inputs = run.inputs() if run.prefix else None
        footage = find(run.source or str(run.c), run.encoding)
        start = before = working_seconds()
        for answer in _answers(run, ask, footage, run.fail, sound=target is not None):
            shown = reports.shown(answer.result, names)
            if not run.benchmark:
                run.say(reports.frame_objects(shown, names, size_of(answer.rgb), run.ext_output))
            results.add(entry := reports.json_entry(shown, names, answer.number, None))
            if json_port:
                json_port.send(entry.encode("utf-8", "backslashreplace"))
            now = working_seconds()
            run.say(reports.frame_rates(1 / (now - before), answer.number / (now - start)))
            before = now
            watched = mjpeg_port is not None and mjpeg_port.has_clients
            if not (target or viewer or run.prefix or watched):
                continue
            drawn = np.asarray(picture := _drawn(shown, names, answer.rgb))
            if run.prefix:
                save_image(picture, run.output(f"{run.prefix}_{answer.number:08}.jpg", inputs))
            if mjpeg_port and watched:
                picture.save(jpeg := io.BytesIO(), "JPEG")
                mjpeg_port.send(ports.mjpeg_part(jpeg.getvalue()))
            if target:
                moment = answer.item.moment or Moment((answer.number - 1) / USUAL_RATE)
                writer = writer or stack.enter_context(writing_video(target, target, drawn, moment))
                writer.write(drawn, moment)
            if viewer and not viewer.show(drawn, wait=False):
                break
    run.say(reports.demo_ending(wrote_video=writer is not None))


def _port(
    run: Run, stack: ExitStack, port: int | None, form: ports.Format
) -> ports.Broadcast | None:
    broadcast = stack.enter_context(ports.broadcasting(run.host, port, form))
    if broadcast:
        run.remark(
            f"Streaming {form.content_type.partition(';')[0]} on {run.host}:{broadcast.port}\n"
        )
    return broadcast


def detector_map(run: Run) -> None:
    decodable_heads(run.network.graph)
    dataset = read_data_dataset(run.data, run.encoding)
    run.say(reports.MAP_HEADING + reports.detection_layers(run.network.graph))
    with run.progress("scoring") as advance:
        result = evaluation.evaluate_detector(
            run.network,
            dataset,
            iou=run.iou_thresh,
            points=run.points,
            threshold=run.thresh,
            on_progress=advance,
        )
    run.say("".join(reports.mean_average_precision(result, run.points)))


def classifier_predict(run: Run) -> None:
    graph, top = run.network.graph, run.top()
    classifier.require_classifier(graph)
    for answer in _pictures(run, partial(questions.best_classes, top)):
        run.say(f"{graph.input_shape.w} {graph.input_shape.h}\n")
        run.say(reports.predicted(str(answer.item.source), answer.seconds))
        run.say("".join(reports.classes(answer.result, run.network)))


def classifier_valid(run: Run) -> None:
    dataset = read_data_dataset(run.data, run.encoding)
    with run.progress("scoring") as advance:
        result = evaluation.evaluate_classifier(
            run.network, dataset, top=run.top(), on_progress=advance
        )
    run.say("".join(reports.running_accuracy(result)))


def _answers(
    run: Run,
    ask: questions.Question[T],
    items: Iterable[Item],
    on_error: loop.OnError,
    sound: bool = False,
) -> Iterator[_Answer[T]]:
    def timed(network: NamedEngine, item: Item) -> tuple[T, float]:
        start = working_seconds()
        return ask(network, item), working_seconds() - start

    outcomes = loop.outcomes(
        Worker(run.network, timed), items, partial(Task, rgb=True), sound=sound
    )
    for done, ((result, seconds), outcome) in enumerate(loop.successes(outcomes, on_error), 1):
        assert outcome.rgb is not None
        yield _Answer(done + len(run.failures), outcome.task.item, result, seconds, outcome.rgb)


def _pictures(run: Run, ask: questions.Question[T]) -> Iterator[_Answer[T]]:
    """Those of the source, or else of standard input, with Darknet's prompt before each."""
    prompt = reports.PROMPT if run.source is None else ""

    def fail(error: DarkrunError) -> None:
        run.fail(error)
        run.say(prompt)

    run.say(prompt)
    items = find(STDIN if run.source is None else run.source, run.encoding)
    for answer in _answers(run, ask, items, fail):
        yield answer
        run.say(prompt)
    run.say(prompt and "\n")


class _Results:
    """The file of ``-out``. A run that fails at once leaves an older one alone."""

    def __init__(self, run: Run) -> None:
        self._path = run.output(run.out) if run.out else None
        self._file: BinaryIO | None = None
        self._failures = run.failures

    def __enter__(self) -> "_Results":
        return self

    def add(self, entry: str) -> None:
        if self._path:
            with writing_errors(self._path):
                text = (", \n" if self._file else "[\n") + entry
                self._file = self._file or self._path.open("wb")
                self._file.write(text.encode("utf-8", "backslashreplace"))

    def __exit__(self, failure: object, *_: object) -> None:
        if not (self._file or failure or self._failures):
            self.add("")
        if self._path and self._file:
            with writing_errors(self._path), self._file:
                self._file.write(b"\n]")


@contextmanager
def _viewer(run: Run) -> Iterator[Viewer | None]:
    try:
        viewer = None if run.dont_show or run.benchmark or run.prefix else Viewer()
    except BackendError as error:
        warn(error.cause, "add -dont_show")
        viewer = None
    try:
        yield viewer
    finally:
        if viewer:
            viewer.close()


def _save_labels(path: Path, text: str) -> None:
    """Darknet overwrites true labels with its guesses. Here they are copied first."""
    backup = path.with_name(f"{path.name}.bak")
    with writing_errors(backup):
        if path.is_file() and not backup.exists() and path.read_bytes() != text.encode():
            warn("-save_labels replaces these labels", f"the old ones are in {backup.name}", path)
            shutil.copyfile(path, backup)
    write_text(path, text)


def _drawn(rows: Floats, names: list[str], pixels: Pixels) -> Image.Image:
    row, class_id = np.nonzero(rows[:, 5:])
    confidence = rows[row, 5 + class_id]
    found = Detections(
        rows[row, :4], confidence, class_id, np.array(names)[class_id], size_of(pixels)
    )
    return found[np.argsort(-confidence, kind="stable")].plot(pixels)
