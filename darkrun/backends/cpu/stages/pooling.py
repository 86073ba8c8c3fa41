"""Pooling, and moving values to or from the cells that max-pooling chose."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkrun.backends.cpu.kernels.calls import PICK, Copy, FollowMaxima, Pooling
from darkrun.backends.cpu.stages.base import Box, Stage, clipped, rows_read
from darkrun.graph.shape import Window
from darkrun.native.abi import Call


@dataclass(eq=False, kw_only=True)
class PoolWindows(Stage):
    name = "pool"

    window: Window
    mean: bool = False

    @property
    def cycles(self) -> float:
        return (1 + self.window.taps) * self.output_vectors

    def calls(self, box: Box) -> Iterator[Call]:
        window, first, (_, height, width) = self.window, box.channels.start, self.source.shape
        wanted = rows_read(window, box.rows)
        held = clipped(wanted, height)
        yield Call(
            Pooling(
                *box.x.rows_from(held.start, first),
                *box.out.rows_from(box.rows.start, first),
                self.output.shape.w,
                len(box.rows),
                self.vectors(box.channels),
                len(held),
                width,
                wanted.start - held.start,
                -window.before[1],
                *window.size,
                *window.stride,
                self.mean,
            )
        )


@dataclass(eq=False, kw_only=True)
class AtMaxima(Stage):
    """``other`` is the tensor that was pooled. Windows may overlap, so rows are not split."""

    name = "unpool"
    effort = 6

    pooled_by: Window
    mode: int
    window: Window | None = None

    @property
    def row_step(self) -> int:
        return self.output.shape.h

    def chainable(self, threads: int) -> bool:
        return False

    def calls(self, box: Box) -> Iterator[Call]:
        assert self.other
        first, vectors, window = box.channels.start, self.vectors(box.channels), self.pooled_by
        large, small = (box.x, box.out) if self.mode == PICK else (box.out, box.x)
        (_, height, width), (_, lines, pixels) = self.other.shape, window.over(self.other.shape)
        if self.mode != PICK:
            out = large.rows_from(0, first)
            yield Call(Copy(*out, *out, width, height, 0, vectors * self.target.lanes))
        yield Call(
            FollowMaxima(
                *self.other.view.rows_from(0, first)[:2],
                *large.rows_from(0, first)[:2],
                *small.rows_from(0, first)[:2],
                pixels,
                lines,
                vectors,
                height,
                width,
                -window.before[0],
                -window.before[1],
                *window.size,
                *window.stride,
                self.mode,
            )
        )
