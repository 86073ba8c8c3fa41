"""Kernels in which a thread computes one value from a few others."""

from darkrun.backends.cuda.jobs import BIAS, NONE, OPERATIONS, TERMS, WORD
from darkrun.backends.cuda.kernels.common import (
    ZERO,
    Array,
    divide,
    f32,
    finish,
    i32,
    locate,
    own_items,
    result_cell,
    source_plane,
    u32,
)

ADD, MULTIPLY, DIVIDE = map(OPERATIONS.index, ("add", "multiply", "divide"))


def pointwise(jobs: Array, arena: Array, terms: Array) -> None:
    """The source, combined with the other operand if ``mode`` names an operation, and the tail."""
    job = jobs[0]
    for item in own_items(job.count):
        image, cell = divide(item, job.filters * job.rows * job.columns)
        channel, pixel = divide(cell, job.rows * job.columns)
        start = i32(image * job.arena_stride)
        v = f32(arena[u32(start + job.source + cell)])
        if job.mode != NONE:
            at = job.other + channel * job.other_channel_stride + pixel * job.other_pixel_stride
            other = f32(arena[u32(start + at)])
            if job.mode == ADD:
                v += other
            elif job.mode == MULTIPLY:
                v *= other
            elif job.mode == DIVIDE:
                v /= other
            else:
                v = max(v, other)
        finish(job, arena, terms, v, image, channel, cell)


def depthwise(jobs: Array, arena: Array, weights: Array, terms: Array) -> None:
    """A convolution whose groups have too few filters to fill a tile, and the tail.

    A warp's windows overlap and its filter is mostly the same, so the cache serves both.
    """
    job = jobs[0]
    height, width, dilation = job.height, job.width, job.dilation
    for item in own_items(job.count):
        image, channel, row, column = locate(item, job.filters, job.rows, job.columns)
        top, left = row * job.row_stride - job.top, column * job.column_stride - job.left
        plane = source_plane(job, image, divide(channel, job.group_filters)[0] * job.depth)
        weight = i32(channel * job.depth * job.window_rows * job.window_columns)
        total = ZERO
        for c in range(job.depth):
            for dy in range(job.window_rows):
                y = i32(top + dy * dilation)
                for dx in range(job.window_columns):
                    x = i32(left + dx * dilation)
                    if (u32(y) < u32(height)) & (u32(x) < u32(width)):
                        v = f32(arena[u32(plane + (c * height + y) * width + x)])
                        total += weights[u32(weight + dx)] * v
                weight = i32(weight + job.window_columns)
        total += terms[u32(channel * TERMS + BIAS)]
        finish(job, arena, terms, total, image, channel, result_cell(job, channel, row, column))


def pack_signs(jobs: Array, arena: Array, words: Array) -> None:
    """Planes of words, in which bit b of plane p says whether channel 32·p + b is above zero."""
    job = jobs[0]
    plane = i32(job.height * job.width)
    for item in own_items(job.count):
        image, cell = divide(item, job.filters * plane)
        index, pixel = divide(cell, plane)
        first = i32(source_plane(job, image, index * WORD) + pixel)
        word = u32(0)
        for bit in range(min(WORD, job.channels - index * WORD)):
            word = u32(word | u32(f32(arena[u32(first + bit * plane)]) > ZERO) << u32(bit))
        words[u32(image * job.words_stride + job.target + cell)] = word
