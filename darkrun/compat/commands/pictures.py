"""``detector test`` and ``classifier predict``, which take images one by one."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np

from darkrun.compat.commands import reports
from darkrun.compat.commands.outputs import ResultsFile, drawn, viewer_for
from darkrun.compat.commands.run import Run, prompted_answers
from darkrun.datasets.labels import label_path
from darkrun.media.pictures import size_of
from darkrun.media.writing import save_image
from darkrun.support.errors import warn
from darkrun.support.files import write_text, writing_errors
from darkrun.support.inputs import Inputs
from darkrun.vision import classifier, questions

DRAWING = "predictions.jpg"


def detector_test(run: Run) -> None:
    ask, names = run.survivors(), run.network.names
    with ResultsFile(run) as results, viewer_for(run) as viewer:
        for answer in prompted_answers(run, ask):
            path, shown = str(answer.item.source), reports.shown(answer.result, names)
            run.say(reports.detection_layers(run.network.graph))
            run.say(reports.predicted(path, answer.seconds))
            run.say(reports.picture_objects(shown, names, size_of(answer.rgb), run.ext_output))
            results.add(reports.json_entry(shown, names, answer.number, path))
            still = answer.item.frame is None
            if run.save_labels and still:
                _save_labels(label_path(path), reports.labels(answer.result))
            elif run.save_labels:
                warn("-save_labels skips frames", "use darkrun infer --labels", path)
            picture = drawn(shown, names, answer.rgb)
            if refusal := Inputs([path]).refusal(DRAWING):
                warn(refusal.cause, "rename it to get a drawing", DRAWING)
            else:
                save_image(picture, DRAWING)
            if viewer and not viewer.show(np.asarray(picture), wait=still) and not still:
                break


def _save_labels(path: Path, text: str) -> None:
    """Darknet overwrites true labels with its guesses. Here they are copied first."""
    backup = path.with_name(f"{path.name}.bak")
    with writing_errors(backup):
        if path.is_file() and not backup.exists() and path.read_bytes() != text.encode():
            warn("-save_labels replaces these labels", f"the old ones are in {backup.name}", path)
            shutil.copyfile(path, backup)
    write_text(path, text)


def classifier_predict(run: Run) -> None:
    graph, top = run.network.graph, run.top()
    classifier.require_classifier(graph)
    for answer in prompted_answers(run, partial(questions.best_classes, top)):
        run.say(f"{graph.input_shape.w} {graph.input_shape.h}\n")
        run.say(reports.predicted(str(answer.item.source), answer.seconds))
        run.say("".join(reports.classes(answer.result, run.network)))
