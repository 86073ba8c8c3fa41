"""What ``darkrun infer`` prints for people."""

from collections.abc import Mapping
from typing import Any

from darkrun.cli.terminal import counted
from darkrun.graph.summary import table
from darkrun.jobs import Counts
from darkrun.jobs.records import Result
from darkrun.support.errors import listed, printable
from darkrun.vision.results import Detections


def describe_result(result: Result) -> str:
    width, height = result.image_size
    frame = "" if result.frame is None else f", frame {result.frame}"
    title = f"{printable(str(result.source))}{frame} ({width}x{height})"
    columns = {"  class": "<", "confidence": ">"}
    rows = [[f"  {printable(found.class_name)}", f"{found.confidence:.3f}"] for found in result]
    if isinstance(result, Detections):
        title += f": {counted(len(result), 'detection')}"
        columns |= dict.fromkeys(("x1", "y1", "x2", "y2"), ">")
        for row, found in zip(rows, result, strict=True):
            row += [f"{edge:.0f}" for edge in found.xyxy]
    return f"{title}\n{table(columns, rows)}" if rows else title


def describe_shapes(record: Mapping[str, Any]) -> str:
    lines = [f"{printable(record['source'])} ({record['width']}x{record['height']})"]
    lines += [
        f"  layer {index} gives {'x'.join(map(str, shape))}"
        for index, shape in zip(record["layers"], record["outputs"], strict=True)
    ]
    if "milliseconds" in record:
        lines.append(f"  a forward pass takes {record['milliseconds']:.1f} ms")
    return "\n".join(lines)


def describe_counts(counts: Counts, detector: bool) -> str:
    done = counts.pictures + counts.frames
    parts = [counted(counts.pictures, "picture")] if counts.pictures or not done else []
    parts += [counted(counts.frames, "frame")] if counts.frames else []
    parts += [counted(counts.detections, "detection")] if detector else []
    line = f"{', '.join(parts)} in {counts.seconds:.2f} s"
    if done > 1:
        line += f" ({done / counts.seconds:.1f} a second)"
    others = {
        "done before": counts.resumed,
        "unreadable": counts.unreadable,
        "not written": counts.unwritten,
    }
    line += "".join(f"; {number:,} {what}" for what, number in others.items() if number)
    passed = {"video": counts.videos_passed_over, "other file": counts.others_passed_over}
    if kinds := [counted(number, noun) for noun, number in passed.items() if number]:
        line += f"; {listed(kinds)} passed over"
    return line
