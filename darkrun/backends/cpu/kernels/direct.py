"""Convolutions with too few inputs to a sum for the matrix kernel: the first, and depthwise."""

from darkrun.backends.cpu.kernels.calls import (
    STEM_TILE,
    Depthwise,
    Stem,
    stem_variant,
)
from darkrun.native.abi import FloatPtr
from darkrun.native.entry import TARGET, inline, kernel
from darkrun.native.simd import (
    LANES,
    Block,
    broadcast,
    fma,
    full,
    load,
    load_block,
    maximum,
    pairwise_maximum,
    store_block,
    store_rows,
)

DEPTHWISE_TILE = 7


def define_stem(stride: int, vectors: int, pooled: bool) -> None:
    """Reads the caller's planes as they are: three channels would fill a fifth of a vector."""
    panel, zoom = vectors * LANES, 2 if pooled else 1
    tile = STEM_TILE // zoom

    # Unrolled, a row's taps share their inputs, which pays only if those fit in registers.
    unrolled = (STEM_TILE + 1) * vectors + STEM_TILE <= TARGET.registers

    @inline
    def add_tap(sums: Block, x: FloatPtr, weights: FloatPtr, tap: int) -> Block:
        inputs = broadcast(x + tap, stride, STEM_TILE)
        return fma(inputs, load_block(weights + tap * panel, 0, 1, vectors), sums)

    @inline
    def add_row(sums: Block, x: FloatPtr, weights: FloatPtr) -> Block:
        if unrolled:
            return add_tap(add_tap(add_tap(sums, x, weights, 0), x, weights, 1), x, weights, 2)
        for tap in range(3):
            sums = add_tap(sums, x, weights, tap)
        return sums

    @inline
    def convolve(s: Stem, x: FloatPtr) -> Block:
        sums, weights = full(load_block(s.bias, 0, 1, vectors), STEM_TILE, vectors), s.weights
        for _ in range(s.planes):
            sums = add_row(sums, x, weights)
            sums = add_row(sums, x + s.x_line, weights + 3 * panel)
            sums = add_row(sums, x + 2 * s.x_line, weights + 6 * panel)
            x, weights = x + s.x_plane, weights + 9 * panel
        return sums

    @inline
    def plain(s: Stem, x: FloatPtr) -> Block:
        return convolve(s, x)

    @inline
    def largest(s: Stem, x: FloatPtr) -> Block:
        upper = pairwise_maximum(convolve(s, x))
        return maximum(upper, pairwise_maximum(convolve(s, x + stride * s.x_line)))

    compute = largest if pooled else plain

    def stem(s: Stem) -> None:
        for line in range(s.lines):
            for start in range(0, s.pixels, tile):
                pixel = min(start, s.pixels - tile)  # The last tile overlaps the one before.
                sums = compute(s, s.x + (line * s.x_line + pixel) * (stride * zoom))
                out = s.out + (line * s.out_line + pixel * s.out_pixel)
                store_block(out, s.out_pixel, maximum(sums * s.slope, sums))

    kernel(stem, stem_variant(stride, vectors, pooled))


for vectors in (1, 2):
    define_stem(1, vectors, pooled=False)
    define_stem(1, vectors, pooled=True)
    define_stem(2, vectors, pooled=False)


@inline
def depthwise_tile(d: Depthwise, line: int, pixel: int, pixels: int) -> None:
    """``pixels`` is a constant in each call, so LLVM drops the sums that are not stored."""
    corner = d.x + (line * d.x_line + pixel * d.x_pixel)
    out, weights = d.out + (line * d.out_line + pixel * d.out_pixel), d.weights
    for vector in range(d.vectors):
        sums = full(load(weights), DEPTHWISE_TILE, 1)
        for i in range(d.tap_rows):
            x = corner + (i * d.tap_row_stride + vector * LANES)
            for _ in range(d.tap_columns):
                weights = weights + LANES
                sums = fma(load_block(x, d.x_pixel, DEPTHWISE_TILE, 1), load(weights), sums)
                x = x + d.tap_column_stride
        weights = weights + LANES
        store_rows(out + vector * LANES, d.out_pixel, maximum(sums * d.slope, sums), pixels)


@kernel
def depthwise(d: Depthwise) -> None:
    for line in range(d.lines):
        if d.pixels < DEPTHWISE_TILE:
            for pixel in range(d.pixels):
                depthwise_tile(d, line, pixel, 1)
        else:
            for start in range(0, d.pixels, DEPTHWISE_TILE):
                depthwise_tile(d, line, min(start, d.pixels - DEPTHWISE_TILE), DEPTHWISE_TILE)
