"""Winograd's transform of the products into the output, and what follows a convolution."""

from darkrun.runtime.cpu.kernels import functions
from darkrun.runtime.cpu.kernels.calls import (
    FUNCTIONS,
    TransformOutput,
)
from darkrun.runtime.cpu.kernels.schemes import SCHEMES, Scheme
from darkrun.runtime.cpu.kernels.transforms import multiplier
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.entry import inline, kernel
from darkrun.runtime.native.scalars import stack_floats
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    full,
    load,
    load_block,
    load_rows,
    maximum,
    pairwise_maximum,
    store,
    store_block,
)

RECTIFY, SWISH, MISH = map(FUNCTIONS.index, ["rectify", "swish", "mish"])


@inline
def activate(t: TransformOutput, v: Block) -> Block:
    if t.function == RECTIFY:
        return maximum(v * t.slope, v)
    return functions.mish(v) if t.function == MISH else functions.swish(v)


@inline
def finish_clipped(
    t: TransformOutput, cells: FloatPtr, side: int, top: int, left: int, lane: int
) -> None:
    """The general end of a tile: only the pixels inside the image, with any ending."""
    for i in range(top, min(top + side, t.height)):
        for j in range(left, min(left + side, t.width)):
            v = load(cells + ((i - top) * side + j - left) * LANES)
            if t.addend_pixel:
                v = v + load(t.addend + (i * t.addend_line + j * t.addend_pixel + lane))
            out = t.out + ((i >> t.pooled) * t.out_line + (j >> t.pooled) * t.out_pixel + lane)
            if (i | j) & t.pooled:
                v = maximum(v, load(out))
            store(out, v)


def define_output(scheme: Scheme) -> None:
    side, span, times = scheme.side, scheme.span, multiplier(scheme.matrices().outputs)
    row, room = span * LANES, span * span * LANES

    def transform_output(t: TransformOutput) -> None:
        half, cells = stack_floats(room), stack_floats(room)
        for tile in range(t.tiles):
            top, left = (t.first + tile) // t.across * side, (t.first + tile) % t.across * side
            whole = top + side <= t.height and left + side <= t.width
            corner = t.out + ((top >> t.pooled) * t.out_line + (left >> t.pooled) * t.out_pixel)
            for vector in range(t.vectors):
                lane = vector * LANES
                products, bias = t.products + (tile * t.products_tile + lane), load(t.bias + lane)
                for j in range(t.columns):
                    column = products + j * t.products_point
                    if t.rows < span:
                        points = load_rows(column, span * t.products_point, span, 0, t.rows)
                    else:
                        points = load_block(column, span * t.products_point, span, 1)
                    store_block(half + j * LANES, row, times(points))
                for j in range(t.columns, span):
                    store_block(half + j * LANES, row, full(0, side, 1))
                if whole and t.pooled and t.function == RECTIFY:
                    for i in range(side // 2):
                        upper = times(load_block(half + 2 * i * row, LANES, span, 1))
                        lower = times(load_block(half + (2 * i + 1) * row, LANES, span, 1))
                        most = pairwise_maximum(maximum(upper, lower)) + bias
                        out = corner + (i * t.out_line + lane)
                        store_block(out, t.out_pixel, maximum(most * t.slope, most))
                    continue
                plain = whole and not t.pooled
                for i in range(min(side, t.height - top)):
                    v = activate(t, times(load_block(half + i * row, LANES, span, 1)) + bias)
                    if not plain:
                        store_block(cells + i * side * LANES, LANES, v)
                        continue
                    if t.addend_pixel:
                        offset = (top + i) * t.addend_line + left * t.addend_pixel + lane
                        v = v + load_block(t.addend + offset, t.addend_pixel, side, 1)
                    store_block(corner + (i * t.out_line + lane), t.out_pixel, v)
                if not plain:
                    finish_clipped(t, cells, side, top, left, lane)

    kernel(transform_output, scheme.variant)


for each in SCHEMES:
    define_output(each)
