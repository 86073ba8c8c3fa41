"""Kernels that treat each value alone."""

from darkrun.backends.cpu.kernels import functions
from darkrun.backends.cpu.kernels.calls import FUNCTIONS, OPERATIONS, TUNED_FUNCTIONS, Map, Zip
from darkrun.native.entry import inline, kernel
from darkrun.native.simd import LANES, Block, full, if_greater, load, maximum, minimum, power, store

RECTIFY, CLIP, STEP, LOGISTIC, TANH, SWISH, MISH, EXP, FLOOR = map(
    FUNCTIONS.index,
    ["rectify", "clip", "step", "logistic", "tanh", "swish", "mish", "exp", "floor"],
)
ADD, MULTIPLY, DIVIDE = map(OPERATIONS.index, ["add", "multiply", "divide"])


@inline
def apply(function: int, v: Block, a: float, b: float) -> Block:
    if function == MISH:
        return functions.mish(v)
    if function == SWISH:
        return functions.swish(v)
    if function == LOGISTIC:
        return functions.logistic(v)
    if function == RECTIFY:
        return if_greater(v, 0, v, v * a)
    if function == STEP:
        return if_greater(v, 0, 1, a)
    if function == CLIP:
        return minimum(b, maximum(a, v))
    if function == TANH:
        return functions.tanh(v)
    if function == EXP:
        return functions.exp(v)
    if function == FLOOR:
        return functions.floor(v)
    return power(v, a)


def define_map(fixed: int) -> None:
    """The common functions get a loop of their own, which keeps their constants in registers."""

    def map_values(m: Map) -> None:
        for line in range(m.lines):
            x, out = m.x + line * m.x_line, m.out + line * m.out_line
            for _ in range(m.pixels):
                for vector in range(m.vectors):
                    v = load(x + vector * LANES)
                    y = apply(fixed or m.function, v, m.a, m.b)
                    store(out + vector * LANES, if_greater(load(m.spare + vector * LANES), 0, v, y))
                x, out = x + m.x_pixel, out + m.out_pixel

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
