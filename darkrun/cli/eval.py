"""``darkrun eval``."""

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

import darkrun
from darkrun.cli import options
from darkrun.cli.terminal import counted, progress_bar
from darkrun.support.errors import printable

if TYPE_CHECKING:
    from darkrun.scoring.accuracy import ClassifierAccuracy, DetectorAccuracy


@click.command("eval")
@options.model
@click.argument("data", type=options.PATH)
@options.loading
@click.option(
    "--iou",
    type=options.FRACTION,
    default=0.5,
    metavar="IOU",
    show_default=True,
    help="The overlap with a true box that a detection must pass.",
)
@click.option(
    "--points",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    show_default=True,
    help="Levels of recall for AP: 0 for all, 11 for VOC 2007, 101 for COCO.",
)
@options.threshold
@options.nms
@options.letterbox
@options.top
@click.option(
    "--plot", type=options.PATH, metavar="FILE", help="Draw the precision and recall curves."
)
@options.as_json
@options.strict
def command(
    model: str,
    data: str,
    iou: float,
    points: int,
    threshold: float,
    nms: float,
    letterbox: bool | None,
    top: int,
    plot: str | None,
    as_json: bool,
    **loading: Any,
) -> None:
    """Score a detector's mAP, or a classifier's top-k, by Darknet's rules.

    DATA is a .data file, a list of pictures or a folder. A detector's labels lie beside the
    pictures, in YOLO's format; a classifier's are in their paths.

    \b
    Examples:
      darkrun eval model.cfg dataset.data
      darkrun eval model.cfg dataset/ --iou 0.75 --plot curves.png
    """
    from darkrun.media.writing import check_output, save_image
    from darkrun.scoring.dataset import names_file, read_dataset

    loading["names"] = loading["names"] or names_file(data, loading["encoding"])
    network = darkrun.load(model, **loading)
    dataset = read_dataset(data, loading["encoding"])
    if plot is not None:
        check_output(plot, dataset.pictures)
        if not network.graph.heads:
            raise click.UsageError("--plot draws a detector's curves, and this is no detector")
    top_given = click.get_current_context().get_parameter_source("top") != ParameterSource.DEFAULT
    with progress_bar("scoring") as advance:
        result = network.evaluate(
            dataset,
            iou=iou,
            points=points,
            threshold=threshold,
            nms=nms,
            letterbox=letterbox,
            top=top if top_given else None,
            on_progress=advance,
        )
    if isinstance(result, darkrun.ClassifierAccuracy):
        _show(_top_json(result), _top_lines(result), network.precision, as_json)
        return
    _show(_map_json(result), _map_lines(result), network.precision, as_json)
    if plot is not None:
        save_image(result.plot(), plot)


def _show(figures: dict[str, Any], lines: Iterator[str], precision: str, as_json: bool) -> None:
    if as_json:  # "precision" is one of the figures.
        click.echo(json.dumps(figures | {"arithmetic": precision}))
    else:
        click.echo("\n".join([*lines, f"scored at --precision {precision}"]))


def _top_json(result: "ClassifierAccuracy") -> dict[str, Any]:
    return {f"top{k}": share for k, share in result.top.items()} | {"pictures": result.pictures}


def _top_lines(result: "ClassifierAccuracy") -> Iterator[str]:
    yield counted(result.pictures, "picture")
    for k, share in result.top.items():
        yield f"top-{k:<3}{share:.4f}"


def _map_json(result: "DetectorAccuracy") -> dict[str, Any]:
    def shown(record: Any) -> dict[str, Any]:
        return {field.name: getattr(record, field.name) for field in fields(record) if field.repr}

    return shown(result) | {"classes": [shown(one) for one in result.classes]}


def _map_lines(r: "DetectorAccuracy") -> Iterator[str]:
    yield f"{'class':>5}  {'AP':>6}  {'truths':>7}  {'TP':>7}  {'FP':>7}  name"
    for c in r.classes:
        yield f"{c.class_id:5}  {c.ap:6.4f}  {c.truths:7}  {c.tp:7}  {c.fp:7}  {printable(c.name)}"
    yield ""
    over = f"{counted(r.pictures, 'picture')} with {counted(r.truths, 'object')}"
    yield f"mAP {r.map:.4f} at IoU {r.iou:g}, on {over}"
    present = [c.ap for c in r.classes if c.truths]
    if 0 < len(present) < len(r.classes):
        yield (
            f"    {sum(present) / len(present):.4f} over the {len(present)} of {len(r.classes)} "
            "classes that occur; Darknet counts the others as 0"
        )
    yield (
        f"at threshold {r.threshold:g}: precision {r.precision:.3f}, recall {r.recall:.3f}, "
        f"F1 {r.f1:.3f}, average IoU {r.average_iou:.3f} (TP {r.tp}, FP {r.fp}, FN {r.fn})"
    )
    yield f"best F1 {r.best_f1:.3f} at threshold {r.best_threshold:g}"
