"""The steps round a forward pass on the kernels; the twins of those in ``reference``."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darkrun.graph.graph import Graph
from darkrun.native.abi import FIRST_FREE_SLOT, SCRATCH, BytePtr, Call, FloatPtr, IntPtr
from darkrun.native.tape import Tape, call
from darkrun.native.target import Target, current
from darkrun.vision.heads import Candidates, layouts
from darkrun.vision.kernels.calls import WORD_CHANNELS, Decode, Resize, Suppress
from darkrun.vision.pictures import Pixels
from darkrun.vision.placement import MARGIN, Placement
from darkrun.weights.values import Floats

_TASK_ROWS = 32  # Each task repeats a line of the one before; longer ones share out less evenly.


class _Resizing(NamedTuple):
    tape: Tape
    scratch: int  # The floats that each thread needs.
    tables: tuple[NDArray[Any], ...]  # The tape points into them.


def fit(pixels: Pixels, placement: Placement, threads: int) -> Floats:
    out = np.empty((pixels.shape[2], *placement.input[::-1]), np.float32)
    if placement.inner != placement.input:
        rows, columns = placement.window
        out[:, : rows.start] = out[:, rows.stop :] = MARGIN
        out[:, :, : columns.start] = out[:, :, columns.stop :] = MARGIN
    for first in range(0, len(out), WORD_CHANNELS):
        source, planes = (
            pixels[..., first : first + WORD_CHANNELS],
            out[first : first + WORD_CHANNELS],
        )
        if (
            source.strides[2] < 0
        ):  # BGR: reading forwards into reversed planes keeps the word loads.
            source, planes = source[..., ::-1], planes[::-1]
        plan = _resizing(placement, len(planes), source.strides, planes.strides[0] // 4, current())
        scratch = list(np.empty((threads, plan.scratch), np.float32))
        plan.tape.run(threads, [source, planes, *plan.tables], scratch)
    return out[None]


@lru_cache(maxsize=32)
def _resizing(
    placement: Placement, channels: int, strides: tuple[int, ...], plane: int, target: Target
) -> _Resizing:
    columns, rows, (line, pixel, channel) = placement.columns, placement.rows, strides
    width, height, out_line = len(columns.first), len(rows.first), placement.input[0]
    padded = target.padded(width)
    taps, weights = np.zeros((2, padded), np.int32), np.zeros((2, padded), np.float32)
    taps[:, :width], weights[:, :width] = columns[:2], columns[2:]
    tables = taps, weights, np.column_stack(rows[:2]), np.column_stack(rows[2:])
    word_columns = 0
    if pixel > 0 and (channel == 1 or channels == 1):
        last_word = ((placement.picture[0] - 1) * pixel + channels - 4) // pixel
        word_columns = int(np.searchsorted(columns.second, last_word, "right"))
    top, left = (side.start for side in placement.window)

    def task(row: int) -> list[Call]:
        arguments = Resize(
            pixels=BytePtr.slot(FIRST_FREE_SLOT),
            pixel=pixel,
            line=line,
            channel=channel,
            channels=channels,
            word_columns=word_columns,
            columns=IntPtr.slot(FIRST_FREE_SLOT + 2),
            column_weights=FloatPtr.slot(FIRST_FREE_SLOT + 3),
            width=width,
            padded=padded,
            rows=IntPtr.slot(FIRST_FREE_SLOT + 4) + 2 * row,
            row_weights=FloatPtr.slot(FIRST_FREE_SLOT + 5) + 2 * row,
            height=min(_TASK_ROWS, height - row),
            out=FloatPtr.slot(FIRST_FREE_SLOT + 1) + ((top + row) * out_line + left),
            out_line=out_line,
            out_plane=plane,
            words=IntPtr.slot(SCRATCH),
            lines=FloatPtr.slot(SCRATCH) + 2 * padded,
        )
        return [Call(arguments)]

    tape = Tape([map(task, range(0, height, _TASK_ROWS))], target)
    return _Resizing(tape, 2 * padded * (1 + channels), tables)


def decode(graph: Graph, outputs: Sequence[Floats], threshold: float, every: bool) -> Candidates:
    heads, target = layouts(graph), current()
    most, length = sum(head.boxes for head in heads), 5 + max(head.classes for head in heads)
    rows, index = np.empty((most, length), np.float32), np.empty(most, np.int32)
    count, first = np.zeros(1, np.int32), 0
    results = FloatPtr.to(rows), length, IntPtr.to(index), IntPtr.to(count)
    for head, given in zip(heads, outputs, strict=True):
        output = np.ascontiguousarray(given, np.float32)
        arguments = Decode(
            FloatPtr.to(output),
            *results,
            first,
            threshold,
            every,
            FloatPtr.to(head.anchors),
            IntPtr.to(head.parents),
            head.form,
            *head.grid,
            head.per_cell,
            head.classes,
            *head.box,
            *head.objectness[:3],
            *head.values,
            head.corner,
        )
        call(arguments, target)
        first += head.boxes
    return Candidates(rows[: count[0]].copy(), index[: count[0]].copy())


def suppress(rows: Floats, limit: float, power: float | None) -> NDArray[np.intp]:
    assert rows.dtype == np.float32
    assert rows.flags.c_contiguous
    count, work = len(rows), np.empty((5, len(rows)), np.int32)
    work[0] = np.arange(count)
    start = IntPtr.to(work)
    arguments = Suppress(
        rows=FloatPtr.to(rows),
        row_count=count,
        classes=rows.shape[1] - 5,
        limit=limit,
        penalised=power is not None,
        power=power or 0,
        ranks=start,
        order=start + count,
        spare=start + 2 * count,
        cells=start + 3 * count,
        scores=FloatPtr(start + 4 * count),
    )
    call(arguments, current())
    return np.argsort(work[0])
