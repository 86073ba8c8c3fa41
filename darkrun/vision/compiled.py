"""The steps round a forward pass on the kernels; the twins of those in ``reference``."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkrun.backends.cpu.memory import allocate, whole_lines
from darkrun.backends.cpu.plan import COMMON_UNITS
from darkrun.graph.graph import Graph
from darkrun.media.pictures import Pixels
from darkrun.native import library
from darkrun.native.abi import (
    FIRST_FREE_SLOT,
    SCRATCH,
    UNITS,
    BytePtr,
    Call,
    FloatPtr,
    IntPtr,
    WordPtr,
)
from darkrun.native.tape import Tape, call
from darkrun.native.target import Target, current
from darkrun.vision.heads import Candidates, layouts
from darkrun.vision.kernels.calls import WORD_CHANNELS, Decode, Resize, Suppress
from darkrun.vision.placement import MARGIN, Placement
from darkrun.weights.values import Floats

_TASK_ROWS = 32  # Each task repeats a line of the one before; longer ones share out less evenly.
_MOST_THREADS = 4  # Waking more takes longer than their share of the work.


class _Resizing(Tape):
    scratch: int  # The floats that each thread needs.
    tables: tuple[NDArray[Any], ...]  # It points into them, so they must live as long as it does.


def fit(pixels: Pixels, placement: Placement, threads: int) -> Floats:
    if pixels.shape[2] > 1 and pixels.strides[2] == 0:  # Grey, repeated.
        return fit(pixels[..., :1], placement, threads).repeat(pixels.shape[2], axis=1)
    threads = min(threads, _MOST_THREADS)
    out = allocate(pixels.shape[2], *placement.input[::-1])
    if placement.inner != placement.input:
        rows, columns = placement.window
        out[:, : rows.start] = out[:, rows.stop :] = MARGIN
        out[:, :, : columns.start] = out[:, :, columns.stop :] = MARGIN
    for first in range(0, len(out), WORD_CHANNELS):
        group = slice(first, first + WORD_CHANNELS)
        source, planes = pixels[..., group], out[group]
        if source.strides[2] < 0:  # BGR. Whole words can be loaded only in their own order.
            source, planes = source[..., ::-1], planes[::-1]
        tape = _resizing(placement, len(planes), source.strides, planes.strides[0] // 4, current())
        tape.run(threads, [source, planes], list(allocate(threads, tape.scratch)))
    return out[None]


@lru_cache(maxsize=32)
def _resizing(
    placement: Placement, channels: int, strides: tuple[int, ...], plane: int, target: Target
) -> _Resizing:
    library.require([*COMMON_UNITS, UNITS[Resize]], target)  # A first run compiles all at once.
    columns, rows, (line, pixel, channel) = placement.columns, placement.rows, strides
    width, height, out_line = len(columns.first), len(rows.first), placement.input[0]
    padded = whole_lines(width)
    offsets, weights = np.zeros((2, padded), np.int64), allocate(2, padded)
    offsets[:, :width], weights[:, :width] = columns[:2], columns[2:]
    offsets *= pixel
    row_taps, row_weights = np.column_stack(rows[:2]), np.column_stack(rows[2:])
    word_columns, gap = 0, WORD_CHANNELS
    if channels <= pixel <= WORD_CHANNELS and (channel == 1 or channels == 1):
        last_word = (placement.picture[0] - 1) * pixel + channels - 8  # None may leave the line.
        word_columns, gap = int(np.searchsorted(offsets[0, :width], last_word, "right")), pixel
    top, left = (side.start for side in placement.window)
    out = FloatPtr.slot(FIRST_FREE_SLOT + 1) + (top * out_line + left)
    whole = Resize(
        pixels=BytePtr.slot(FIRST_FREE_SLOT),
        line=line,
        channel=channel,
        channels=channels,
        word_columns=word_columns - word_columns % 4,
        gap=gap,
        columns=WordPtr.to(offsets),
        column_weights=FloatPtr.to(weights),
        width=width,
        padded=padded,
        rows=IntPtr.to(row_taps),
        row_weights=FloatPtr.to(row_weights),
        height=height,
        out=out,
        out_line=out_line,
        out_plane=plane,
        pairs=WordPtr.slot(SCRATCH),
        lines=FloatPtr.slot(SCRATCH) + 2 * padded,
    )

    def task(row: int) -> list[Call]:
        part = whole._replace(
            rows=whole.rows + 2 * row,
            row_weights=whole.row_weights + 2 * row,
            height=min(_TASK_ROWS, height - row),
            out=out + row * out_line,
        )
        return [Call(part)]

    tape = _Resizing([map(task, range(0, height, _TASK_ROWS))], target)
    tape.scratch = 2 * padded * (1 + channels)
    tape.tables = offsets, weights, row_taps, row_weights
    return tape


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
