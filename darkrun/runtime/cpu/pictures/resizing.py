"""From an image's bytes to the network's input."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darkrun.runtime.cpu.memory import allocate, whole_lines
from darkrun.runtime.cpu.pictures.kernels.calls import WORD_CHANNELS, Resize, ResizeYuv
from darkrun.runtime.native.abi import (
    FIRST_FREE_SLOT,
    SCRATCH,
    BytePtr,
    Call,
    FloatPtr,
    IntPtr,
    WordPtr,
)
from darkrun.runtime.native.cores import available_cores
from darkrun.runtime.native.tape import Tape, address_of
from darkrun.runtime.native.target import Target, current
from darkrun.runtime.placement import MARGIN, Placement
from darkrun.runtime.yuv import Matrix, YuvFrame
from darkrun.support.arrays import Floats

_TASK_ROWS = 32  # Each task repeats a line of the one before; longer ones share out less evenly.
_MOST_THREADS = 4  # Waking more takes longer than their share of the work.

_default_threads = cache(available_cores)  # It reads files, which takes as long as a resize.


class _Resizing(Tape):
    scratch: int  # The floats that each thread needs.
    tables: tuple[NDArray[Any], ...]  # It points into them, so they must live as long as it does.


def fit(pixels: NDArray[np.uint8] | YuvFrame, placement: Placement, threads: int | None) -> Floats:
    if not isinstance(pixels, YuvFrame) and pixels.shape[2] > 1 and pixels.strides[2] == 0:
        return fit(pixels[..., :1], placement, threads).repeat(pixels.shape[2], axis=1)  # Grey.
    threads = min(threads or _default_threads(), _MOST_THREADS)
    out = allocate(pixels.shape[2], *placement.input[::-1], cleared=False)
    if placement.inner != placement.input:
        rows, columns = placement.window
        out[:, : rows.start] = out[:, rows.stop :] = MARGIN
        out[:, :, : columns.start] = out[:, :, columns.stop :] = MARGIN
    if isinstance(pixels, YuvFrame):
        lines = pixels.y.strides[0], pixels.u.strides[0]
        tape = _resizing_yuv(placement, pixels.matrix, lines, current())
        _run(tape, threads, out, pixels.y, pixels.u, pixels.v)
        return out[None]
    for first in range(0, len(out), WORD_CHANNELS):
        group = slice(first, first + WORD_CHANNELS)
        source, planes = pixels[..., group], out[group]
        if source.strides[2] < 0:  # BGR. Whole words can be loaded only in their own order.
            source, planes = source[..., ::-1], planes[::-1]
        tape = _resizing(placement, len(planes), source.strides, planes.strides[0] // 4, current())
        _run(tape, threads, planes, source)
    return out[None]


def _run(tape: _Resizing, threads: int, *arrays: NDArray[Any]) -> None:
    scratch = allocate(threads, tape.scratch)
    tape.run(threads, [*map(address_of, arrays)], [*map(address_of, scratch)])


class _Tables:
    """A placement's taps as the kernels read them, for pixels that are ``pixel`` bytes apart."""

    def __init__(self, placement: Placement, pixel: int) -> None:
        columns, rows = placement.columns, placement.rows
        self.width, self.padded = width, padded = (
            len(columns.first),
            whole_lines(len(columns.first)),
        )
        self.offsets, weights = np.zeros((2, padded), np.int64), allocate(2, padded)
        self.offsets[:, :width], weights[:, :width] = columns[:2], columns[2:]
        self.offsets *= pixel
        row_taps, row_weights = np.column_stack(rows[:2]), np.column_stack(rows[2:])
        self.arrays: list[NDArray[Any]] = [self.offsets, weights, row_taps, row_weights]
        top, left = (side.start for side in placement.window)
        self.fields: dict[str, Any] = {
            "columns": WordPtr.to(self.offsets),
            "column_weights": FloatPtr.to(weights),
            "width": width,
            "padded": padded,
            "rows": IntPtr.to(row_taps),
            "row_weights": FloatPtr.to(row_weights),
            "height": len(rows.first),
            "out": FloatPtr.slot(FIRST_FREE_SLOT) + (top * placement.input[0] + left),
            "out_line": placement.input[0],
            "pairs": WordPtr.slot(SCRATCH),
            "lines": FloatPtr.slot(SCRATCH) + 2 * padded,
        }

    def columns_up_to(self, offset: int) -> int:
        return int(np.searchsorted(self.offsets[0, : self.width], offset, "right"))

    def tape(self, whole: Resize | ResizeYuv, channels: int, target: Target) -> _Resizing:
        def task(row: int) -> list[Call]:
            part = whole._replace(
                rows=whole.rows + 2 * row,
                row_weights=whole.row_weights + 2 * row,
                height=min(_TASK_ROWS, whole.height - row),
                out=whole.out + row * whole.out_line,
            )
            return [Call(part)]

        tape = _Resizing([map(task, range(0, whole.height, _TASK_ROWS))], target)
        tape.scratch, tape.tables = 2 * self.padded * (1 + channels), tuple(self.arrays)
        return tape


@lru_cache(maxsize=32)
def _resizing(
    placement: Placement, channels: int, strides: tuple[int, ...], plane: int, target: Target
) -> _Resizing:
    line, pixel, channel = strides
    tables, word_columns, gap = _Tables(placement, pixel), 0, WORD_CHANNELS
    if channels <= pixel <= WORD_CHANNELS and (channel == 1 or channels == 1):
        last_word = (placement.picture[0] - 1) * pixel + channels - 8  # None may leave the line.
        word_columns, gap = tables.columns_up_to(last_word), pixel
    whole = Resize(
        pixels=BytePtr.slot(FIRST_FREE_SLOT + 1),
        line=line,
        channel=channel,
        channels=channels,
        word_columns=word_columns - word_columns % 4,
        gap=gap,
        out_plane=plane,
        **tables.fields,
    )
    return tables.tape(whole, channels, target)


@lru_cache(maxsize=8)
def _resizing_yuv(
    placement: Placement, matrix: Matrix, lines: tuple[int, int], target: Target
) -> _Resizing:
    tables = _Tables(placement, pixel=1)
    steps = allocate(tables.padded)
    steps[:] = tables.offsets[1] // 2 - tables.offsets[0] // 2
    tables.arrays.append(steps)
    tables.fields |= {name: float(number) for name, number in matrix._asdict().items()}
    y, u, v = (BytePtr.slot(FIRST_FREE_SLOT + plane) for plane in (1, 2, 3))
    whole = ResizeYuv(
        y,
        u,
        v,
        lines[0],
        lines[1],
        word_columns=tables.columns_up_to(placement.picture[0] - 4),  # None may leave the line.
        chroma_steps=FloatPtr.to(steps),
        out_plane=placement.input[0] * placement.input[1],
        **tables.fields,
    )
    return tables.tape(whole, 3, target)
