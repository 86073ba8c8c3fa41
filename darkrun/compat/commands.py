"""What the ``darknet`` command does: each of its subcommands is a function of a ``Run``."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from darkrun.compat import reports
from darkrun.formats.data import locate, read_data
from darkrun.formats.files import as_path, write_text, writing_errors
from darkrun.formats.labels import label_path
from darkrun.jobs.window import Window
from darkrun.media import video
from darkrun.media.pictures import Pixels, read_pixels, size_of
from darkrun.media.writing import save_image
from darkrun.network import Network
from darkrun.program.heads import decodable_heads
from darkrun.scoring import evaluation
from darkrun.scoring.dataset import read_data_dataset
from darkrun.support.errors import BackendError, DarkrunError, DataError, OutputError, listed, warn
from darkrun.vision import classifier
from darkrun.vision.detector import Detector
from darkrun.vision.options import DetectOptions
from darkrun.vision.results import Detections
from darkrun.weights.values import Floats

DRAWING = "predictions.jpg"


@dataclass(frozen=True)
class Run:
    """A command line. The fields from ``thresh`` on are named after Darknet's flags."""

    network: Network
    data: str
    names: Path | None
    source: str | None
    encoding: str | None
    lines: Iterable[bytes]  # Standard input, which names the pictures if there is no source.
    say: Callable[[str], object]  # Writes to standard output, adding no line end.
    on_error: Callable[[DarkrunError], object]  # Takes what is wrong with a picture of ``lines``.
    progress: Callable[[str], AbstractContextManager[evaluation.Progress]]  # Takes a title.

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

    def detector(self) -> Detector:
        return Detector(self.network, DetectOptions(self.thresh, letterbox=self.letter_box or None))

    def top(self) -> int:
        """How many of a classifier's classes count."""
        return self.t or max(read_data(self.data, self.encoding).integer("top", 1), 1)

    def output(self, name: str) -> Path:
        """``name``, unless writing there would destroy one of the command's own inputs."""
        path, network = as_path(name, "the output"), self.network
        model = [network.graph.path, network.weights.path, self.data, self.names]
        inputs = [x for x in (*model, self.source or "/dev/stdin") if x and os.path.isfile(x)]
        if os.path.isfile(path) and any(map(path.samefile, inputs)):
            raise OutputError("is an input of this command", "write to another file", name)
        with writing_errors(name):
            path.parent.mkdir(parents=True, exist_ok=True)
        return path


def detector_test(run: Run) -> None:
    detector, names = run.detector(), run.network.names
    with _Results(run) as results, _window(run) as window:
        for number, path, pixels in _pictures(run):
            start = time.perf_counter()
            rows = detector.survivors(pixels).rows
            run.say(reports.detection_layers(run.network.graph))
            run.say(reports.predicted(path, time.perf_counter() - start))
            shown = reports.shown(rows, names)
            run.say(reports.picture_objects(shown, names, size_of(pixels), run.ext_output))
            results.add(reports.json_entry(shown, names, number, path))
            if run.save_labels:
                _save_labels(label_path(path), reports.labels(rows))
            save_image(drawn := _drawn(shown, names, pixels), DRAWING)
            if window:
                window.show(np.asarray(drawn), wait=True)


def detector_demo(run: Run) -> None:
    detector, names = run.detector(), run.network.names
    target, writer = run.output(run.out_filename) if run.out_filename else None, None
    if target and target.suffix.lower() not in video.WRITTEN_SUFFIXES:
        cure = f"end its name in {listed(video.WRITTEN_SUFFIXES, 'or')}"
        raise OutputError("its suffix names no format of video", cure, target)
    run.say(reports.demo_heading(run.source and video.without_password(run.source), run.c))
    with _Results(run) as results, _window(run) as window, ExitStack() as stack:
        frames = video.read_frames(run.source or str(run.c))
        start = before = time.perf_counter()
        for number, frame in enumerate(frames, 1):
            pixels = read_pixels(frame.pixels, channels=run.network.graph.input_shape.c)
            shown = reports.shown(detector.survivors(pixels).rows, names)
            run.say(reports.frame_objects(shown, names, size_of(pixels), run.ext_output))
            results.add(reports.json_entry(shown, names, number, None))
            now = time.perf_counter()
            run.say(reports.frame_rates(1 / (now - before), number / (now - start)))
            before = now
            if not (target or window):
                continue
            drawn = np.asarray(_drawn(shown, names, frame.pixels))
            if target:
                writer = writer or stack.enter_context(
                    video.writing_video(target, target, frame.rate, drawn)
                )
                writer.write(drawn)
            if window and not window.show(drawn, wait=False):
                break
    run.say(reports.demo_ending(wrote_video=bool(target)))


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
    for _, path, pixels in _pictures(run):
        start = time.perf_counter()
        found = classifier.classify(run.network, pixels, top)
        run.say(f"{graph.input_shape.w} {graph.input_shape.h}\n")
        run.say(reports.predicted(path, time.perf_counter() - start))
        run.say("".join(reports.classes(found, run.network)))


def classifier_valid(run: Run) -> None:
    dataset = read_data_dataset(run.data, run.encoding)
    with run.progress("scoring") as advance:
        result = evaluation.evaluate_classifier(
            run.network, dataset, top=run.top(), on_progress=advance
        )
    run.say("".join(reports.running_accuracy(result)))


def _pictures(run: Run) -> Iterator[tuple[int, str, Pixels]]:
    """The source, or else each picture named on standard input, with its number from 1."""
    channels = classifier.read_channels(run.network.graph)
    if run.source is not None:
        yield 1, run.source, read_pixels(run.source, channels=channels)
        return
    run.say(reports.PROMPT)
    for number, path in enumerate(filter(None, map(_typed_path, run.lines)), 1):
        try:
            pixels = read_pixels(path, channels=channels)
        except DarkrunError as error:
            run.on_error(error)
        else:
            yield number, path, pixels
        run.say(reports.PROMPT)
    run.say("\n")


def _typed_path(line: bytes) -> str:
    if b"\0" in line:
        raise DataError("standard input is not a list of paths in UTF-8", "save the list as UTF-8")
    path = line.decode("utf-8-sig", "surrogateescape").strip()
    return path if os.path.exists(path) else str(locate(path, None) or path)


class _Results:
    """The file of ``-out``. A run that fails at once leaves an older one alone."""

    def __init__(self, run: Run) -> None:
        self._path = run.output(run.out) if run.out else None
        self._file: BinaryIO | None = None

    def __enter__(self) -> "_Results":
        return self

    def add(self, entry: str) -> None:
        if self._path:
            with writing_errors(self._path):
                text = (", \n" if self._file else "[\n") + entry
                self._file = self._file or self._path.open("wb")
                self._file.write(text.encode("utf-8", "backslashreplace"))

    def __exit__(self, failure: object, *_: object) -> None:
        if not (self._file or failure):
            self.add("")
        if self._path and self._file:
            with writing_errors(self._path), self._file:
                self._file.write(b"\n]")


@contextmanager
def _window(run: Run) -> Iterator[Window | None]:
    try:
        window = None if run.dont_show else Window()
    except BackendError as error:
        warn(error.cause, "add -dont_show")
        window = None
    try:
        yield window
    finally:
        if window:
            window.close()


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
