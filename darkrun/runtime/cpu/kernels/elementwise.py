"""Kernels that treat each value alone."""

from collections.abc import Callable

from darkrun.runtime.cpu.kernels import functions
from darkrun.runtime.cpu.kernels.calls import FUNCTIONS, OPERATIONS, TUNED_FUNCTIONS, Map, Zip
from darkrun.runtime.native.entry import TARGET, inline, kernel
from darkrun.runtime.native.intrinsics import pinned
from darkrun.runtime.native.simd import (
    LANES,
    Block,
    full,
    if_greater,
    load,
    load_block,
    maximum,
    minimum,
    power,
    store,
    store_block,
)

RECTIFY, CLIP, STEP, TANH, EXP, FLOOR = map(
    FUNCTIONS.index, "rectify clip step tanh exp floor".split()
)
ADD, MULTIPLY, DIVIDE = map(OPERATIONS.index, ["add", "multiply", "divide"])


@inline
def apply(function: int, v: Block, a: float, b: float) -> Block:
    if function == RECTIFY:
        return if_greater(v, 0, v, v * a)
    if function == STEP:
        return if_greater(v, 0, 1, a)
    if function == CLIP:
        return minimum(b, maximum(a, v))
    if function == TANH:
        return functions.tanh(v)
    if function == EXP:
        return functions.exp(v, 88.0)
    if function == FLOOR:
        return functions.floor(v)
    return power(v, a)


def only(tuned: Callable[[Block], Block]) -> Callable[[int, Block, float, float], Block]:
    """What ``apply`` would be if it knew just this function."""
    return inline(lambda function, v, a, b: tuned(v))


def define_map(fixed: int) -> None:
    """The common functions get a loop of their own, which keeps their constants in registers.

    It takes several pixels at once, since each is one long chain of dependent instructions.
    """
    together = TARGET.registers // 4 if fixed else 1
    compute = only(getattr(functions, FUNCTIONS[fixed])) if fixed else apply

    @inline
    def pixels(m: Map, spared: bool) -> None:
        for line in range(m.lines):
            pixel = 0
            while pixel < m.pixels:
                x = m.x + (line * m.x_line + pixel * m.x_pixel)
                out = m.out + (line * m.out_line + pixel * m.out_pixel)
                several, lane = pixel + together <= m.pixels, 0  # Else all of them are this one.
                while lane < m.vectors * LANES:
                    v = load_block(pinned(x + lane), several * m.x_pixel, together, 1)
                    y = compute(m.function, v, m.a, m.b)
                    if spared:
                        y = if_greater(load(m.spare + lane), 0, v, y)
                    store_block(pinned(out + lane), several * m.out_pixel, y)
                    lane += LANES
                pixel += together if several else 1

    def map_values(m: Map) -> None:
        if m.spared:
            pixels(m, True)
        else:
            pixels(m, False)

    kernel(map_values, fixed)


for variant in (0, *map(FUNCTIONS.index, TUNED_FUNCTIONS)):
    define_map(variant)


@kernel
def zip_values(z: Zip) -> None:
    for line in range(z.lines):
        x, out = z.x + line * z.x_line, z.out + line * z.out_line
        other = z.other + line * z.other_line
        for _ in range(z.pixels):
            for vector in range(z.vectors):
                a = load(x + vector * LANES)
                b = full(other[0], 1, 1) if z.one_channel else load(other + vector * LANES)
                if z.operation == ADD:
                    y = a + b
                elif z.operation == MULTIPLY:
                    y = a * b
                else:
                    y = a / b if z.operation == DIVIDE else maximum(b, a)
                store(out + vector * LANES, y)
            x, other, out = x + z.x_pixel, other + z.other_pixel, out + z.out_pixel
