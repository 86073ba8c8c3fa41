"""Pooling, and the ops that follow a max-pool's indexes. Windows are clipped at the border."""

from typing import Any

from darkrun.backends.cuda.jobs import MEAN, NONE
from darkrun.backends.cuda.kernels.common import (
    LOWEST,
    ZERO,
    Array,
    Job,
    divide,
    f32,
    i32,
    inlined,
    locate,
    own_items,
    result_cell,
    source_plane,
    u32,
)


@inlined
def scan(job: Job, arena: Array, item: int) -> tuple[int, int, Any, Any, int]:
    """A window's image and cell, then its mean, its maximum and that one's first position."""
    image, channel, row, column = locate(item, job.filters, job.rows, job.columns)
    top, left = row * job.row_stride - job.top, column * job.column_stride - job.left
    rows = range(i32(max(top, 0)), i32(min(top + job.window_rows, job.height)))
    columns = range(i32(max(left, 0)), i32(min(left + job.window_columns, job.width)))
    plane, total, best, where = source_plane(job, image, channel), ZERO, LOWEST, i32(NONE)
    for y in rows:
        for x in columns:
            position = i32(y * job.width + x)
            v = f32(arena[u32(plane + position)])
            total += v
            if v > best:
                best, where = v, position
    mean = total / f32(i32(len(rows) * len(columns)))
    return image, result_cell(job, channel, row, column), mean, best, where


def pool(jobs: Array, arena: Array) -> None:
    job = jobs[0]
    for item in own_items(job.count):
        image, cell, mean, best, _ = scan(job, arena, item)
        arena[u32(image * job.arena_stride + job.target + cell)] = (
            mean if job.mode == MEAN else best
        )


def pool_indexes(jobs: Array, arena: Array, words: Array) -> None:
    """Each window's first maximum, as its position in the plane plus one; zero if it has none."""
    job = jobs[0]
    for item in own_items(job.count):
        image, cell, _, _, where = scan(job, arena, item)
        words[u32(image * job.words_stride + job.target + cell)] = where + 1


def pick(jobs: Array, arena: Array, words: Array) -> None:
    job = jobs[0]
    for item in own_items(job.count):
        image, channel, row, column = locate(item, job.filters, job.rows, job.columns)
        cell = result_cell(job, channel, row, column)
        where = i32(words[u32(image * job.words_stride + job.other + cell)]) - 1
        v = ZERO if where == NONE else f32(arena[u32(source_plane(job, image, channel) + where)])
        arena[u32(image * job.arena_stride + job.target + cell)] = v


@inlined
def covering(place: int, size: int, stride: int, count: int) -> range:
    """Which of ``count`` windows along an axis hold the padded plane's cell ``place``."""
    first = divide(max(place - size + stride, 0), stride)[0]
    return range(first, i32(min(divide(place, stride)[0] + 1, count)))


def unpool(jobs: Array, arena: Array, words: Array) -> None:
    """Each cell asks the windows over it in order, so no two threads write to one place.

    The values add up if ``mode`` is set; else the last stays.
    """
    job = jobs[0]
    for item in own_items(job.count):
        image, channel, row, column = locate(item, job.filters, job.rows, job.columns)
        values = source_plane(job, image, channel)
        indexes = i32(image * job.words_stride + job.other + channel * job.height * job.width)
        own, total = i32(row * job.columns + column + 1), ZERO
        for y in covering(row + job.top, job.window_rows, job.row_stride, job.height):
            for x in covering(column + job.left, job.window_columns, job.column_stride, job.width):
                if i32(words[u32(indexes + y * job.width + x)]) == own:
                    v = f32(arena[u32(values + y * job.width + x)])
                    total = total + v if job.mode else v
        cell = result_cell(job, channel, row, column)
        arena[u32(image * job.arena_stride + job.target + cell)] = total
