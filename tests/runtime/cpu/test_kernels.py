"""Each kernel against its plain twin, at every vector width, between guard pages."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from darkrun.model.shape import Shape, Window
from darkrun.runtime.backend import Backend
from darkrun.runtime.cpu.algorithms import Choice
from darkrun.runtime.cpu.kernels.schemes import SCHEMES
from darkrun.runtime.native.target import VARIABLE, runnable
from darkrun.runtime.program import primitives as ops
from darkrun.runtime.program.filters import Filters
from darkrun.runtime.program.program import Program
from darkrun.support.errors import ArgumentError
from tests.runtime.cpu.programs import HALVE, LEAKY, filters, force, row_of, window


@pytest.fixture(
    params=dict.fromkeys(each.plainest(popcount=True) for each in runnable()),
    ids=lambda target: target.name,
)
def target(request, monkeypatch):
    """One that adds only dot products of integers would run the very same machine code again."""
    monkeypatch.setenv(VARIABLE, request.param.name)
    return request.param


def test_every_tile_height_and_panel_width(check, target):
    for pixels in range(1, 19):
        for vectors in range(1, target.panel + 2):
            conv = ops.Conv(filters(vectors * target.lanes - pixels % 2, 5, 1), Window())
            check((5, 1, pixels), conv, LEAKY, (ops.Combine("add"), None), using="direct")
            wide = ops.Conv(filters(len(conv.filters), 5, 2), window(2, padding=0))
            check((5, 2, pixels + 1), wide, LEAKY, (ops.Combine("add"), None), using="direct")


def test_direct_windows_and_groups(check, monkeypatch):
    force(monkeypatch, Choice())
    for each in (window(3), window(3, 2), window(5, 3, 0), window(3, dilation=2), window(1, 1, 3)):
        for depth, count, groups in [(7, 19, 1), (3, 24, 4), (1, 18, 6), (20, 140, 2)]:
            conv = ops.Conv(filters(count, depth, each.size[0]), each, groups)
            check((depth * groups, 9, 7), conv, LEAKY, using="direct")


def test_a_panel_larger_than_the_cache(check, monkeypatch):
    force(monkeypatch, Choice())
    conv = ops.Conv(filters(64, 1200, 3), window(3))
    check((1200, 2, 3), conv, LEAKY, (ops.Combine("add"), None), using="direct")


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.parametrize("half_transformed", [False, True])
def test_winograd(check, scheme, half_transformed, monkeypatch):
    force(monkeypatch, Choice(scheme, half_transformed))
    endings = [[], [LEAKY, HALVE], [ops.Activate("swish"), HALVE]]
    endings += [[first, (ops.Combine("add"), None)] for first in (LEAKY, ops.Activate("mish"))]
    for shape, count, padding in [
        ((9, 1, 1), 5, 1),
        ((16, 13, 11), 70, 1),
        ((33, 12, 24), 16, 0),
        ((8, 5, 6), 8, 9),
        ((8, 151, 26), 20, 1),  # Tall enough to be fused with its neighbours.
    ]:
        conv = ops.Conv(filters(count, shape[0], 3), window(3, scheme.stride, padding))
        for ending in endings:
            check(shape, conv, *ending, using="winograd", tolerance=3e-5)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.parametrize("half_transformed", [False, True])
def test_winograd_at_every_cut_of_the_last_tiles(check, scheme, half_transformed, monkeypatch):
    force(monkeypatch, Choice(scheme, half_transformed))
    conv = ops.Conv(filters(70, 8, 3), window(3, scheme.stride))
    for rows, columns in np.ndindex(scheme.side, scheme.side):
        height, width = (scheme.stride * (2 * scheme.side + n) for n in (rows, columns))
        check((8, height, width), conv, LEAKY, using="winograd", tolerance=3e-5)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_half_transformed_weights_too_deep_to_expand_at_once(check, scheme, monkeypatch):
    force(monkeypatch, Choice(scheme, half_transformed=True))
    monkeypatch.setattr("darkrun.runtime.cpu.stages.half_transformed.EXPANDED_BYTES", 8 << 10)
    conv = ops.Conv(filters(72, 301, 3), window(3, scheme.stride))
    check((301, 7, 9), conv, LEAKY, using="half-transformed", tolerance=3e-5)


def test_a_very_deep_layer_keeps_its_accuracy(check):
    conv = ops.Conv(filters(32, 1801, 3), window(3))
    check((1801, 36, 36), conv, using="winograd", tolerance=2e-5)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_a_cut_tile_needs_only_the_first_points(scheme, rng):
    _, taps, outputs = scheme.matrices()
    for count in range(1, scheme.side + 1):
        span = scheme.reach(count)
        x, w = rng.normal(size=span), rng.normal(size=3)
        products = (taps[:span] @ w) * (scheme.short_inputs(count) @ x)
        want = np.correlate(x, w)[:: scheme.stride]
        assert_allclose(outputs[:count, :span] @ products, want, atol=1e-7)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_a_scheme_is_a_correlation(scheme, rng):
    inputs, taps, outputs = scheme.matrices()
    x, w = rng.normal(size=scheme.span), rng.normal(size=3)
    assert_allclose(outputs @ ((taps @ w) * (inputs @ x)), np.correlate(x, w)[:: scheme.stride])


def test_first_layer(check):
    for shape, count in [((3, 8, 12), 16), ((1, 7, 13), 5), ((4, 20, 14), 37), ((2, 4, 4), 9)]:
        for each in (window(3), window(3, 2), window(3, 1, 0), window(3, 1, 4)):
            for ending in ([], [LEAKY, HALVE]):
                check(shape, ops.Conv(filters(count, shape[0], 3), each), *ending, using="first")


@pytest.mark.parametrize("channels", [1, 5, 8])
def test_layers_of_few_channels_before_every_kind_of_reader(check, channels):
    """On AVX-512 these have shorter pixels, past whose end a longer vector would reach."""
    stem = ops.Conv(filters(channels, 3, 3), window(3, 2))
    depthwise = ops.Conv(filters(channels, 1, 3), window(3), channels)
    dilated = ops.Conv(filters(channels, 1, 3), window(3, dilation=2), channels)
    project = ops.Conv(filters(channels, channels, 1), Window())
    widen = ops.Conv(filters(20, channels, 1), Window())
    readers = [[], [HALVE], [ops.Activate("mish")], [(ops.Combine("add"), None)], [depthwise]]
    readers += [[ops.Conv(filters(channels, channels, size), window(size))] for size in (3, 5)]
    for row in ([stem], [stem, LEAKY, depthwise, project], [stem, dilated]):
        for reader in readers:
            for ending in ([], [widen]):
                check((3, 21, 27), *row, *reader, *ending, using="first", tolerance=3e-5)


def test_few_filters_at_every_tile_height(check, target):
    """On AVX-512 they multiply pairs of inputs."""
    widen = ops.Conv(filters(20, 7, 1), Window())
    using = "paired" if target.halved else "direct"
    for pixels in range(1, 19):
        conv = ops.Conv(filters(7, 2 * pixels, 1), Window())
        for ending in ([], [LEAKY, (ops.Combine("add"), None)]):
            check((2 * pixels, 1, pixels), conv, *ending, widen, using=using)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_the_first_layer_refuses_an_input_that_is_not_finite(target, odd):
    p, y = row_of((3, 9, 21), ops.Conv(filters(16, 3, 3), window(3, 2)))
    plan, x = Backend(threads=2).compile(p, [y]), np.full((2, 3, 9, 21), -3e38, np.float32)
    assert plan.screens_input
    for place in [(0, 0, 0, 0), (0, 1, 4, 17), (1, 2, 8, 20)]:
        spoilt = x.copy()
        spoilt[place] = odd
        with pytest.raises(ArgumentError, match="the input holds NaN or infinity"):
            plan(spoilt)
        assert not np.isnan(plan(x * 1e-38)[0]).any()
    p, y = row_of((3, 8, 21), ops.Conv(filters(16, 3, 3), window(3, 2, 0)))
    assert not Backend().compile(p, [y]).screens_input  # No window holds the last row.


@pytest.mark.parametrize("precision", ["float32", "int16"])
@pytest.mark.parametrize("ending", [[], [LEAKY, HALVE]], ids=["plain", "pooled"])
def test_the_first_layer_sees_a_nan_in_every_cell(precision, ending):
    p, y = row_of((2, 4, 18), ops.Conv(filters(16, 2, 3), window(3)), *ending)
    plan = Backend(threads=2, precision=precision).compile(p, [y])
    for spoilt in np.where(np.eye(2 * 4 * 18), np.nan, 1).astype(np.float32):
        with pytest.raises(ArgumentError, match="the input holds NaN or infinity"):
            plan(spoilt.reshape(1, 2, 4, 18))


def test_the_first_layer_at_every_width_and_with_wide_padding(check):
    for width in range(1, 35):
        for each in (window(3), window(3, 2), window(3, 1, 17)):
            check((3, 2, width), ops.Conv(filters(16, 3, 3), each), LEAKY, using="first")


def test_depthwise(check):
    for channels, width in [(2, 1), (8, 4), (17, 5), (48, 9), (16, 13), (70, 23), (3, 40)]:
        for each in (
            window(3),
            window(3, 2),
            window(5),
            window(5, 2),
            window(1),
            window(3, 1, 2, 2),
        ):
            conv = ops.Conv(filters(channels, 1, each.size[0]), each, channels)
            for height in (1, 6, 7):
                check((channels, height, width), conv, LEAKY, using="depthwise")


def test_xnor(check):
    for depth, count, width in [(1, 1, 1), (16, 32, 9), (33, 70, 13), (300, 17, 6)]:
        for each in (window(3), window(1), window(3, 2), window(2, 1, 0, 2)):
            conv = ops.BinaryConv(filters(count, depth, each.size[0]), each)
            check((depth, 5, width + 2), conv, LEAKY, HALVE, using="xnor")


def test_xnor_layers_pass_on_only_signs(check):
    pools = [[], [HALVE], [ops.Pool("max", window(3)), HALVE], [ops.Pool("max", window(5))]]
    for depth, count, width in [(1, 1, 1), (16, 32, 9), (33, 70, 13), (40, 96, 6), (9, 130, 5)]:
        first, second = (
            ops.BinaryConv(filters(*n, 3), window(3)) for n in ((count, depth), (5, count))
        )
        for pool in pools:
            for activation in ([], [LEAKY], [ops.Activate("rectify")]):
                check((depth, 5, width), first, *activation, *pool, second, using="xnor to signs")


def test_xnor_at_every_panel_width(check, target):
    for vectors in range(1, target.panel + 2):
        count = vectors * target.lanes
        first, second = (
            ops.BinaryConv(filters(*n, 3), window(3)) for n in ((count, 20), (5, count))
        )
        check((20, 5, 7), first, using="xnor")
        check((20, 5, 7), first, second, using="xnor to signs")


def test_xnor_thresholds_at_their_ends(check):
    """Dead filters, biases that no sum reaches, and sums that come to exactly zero."""
    scale, bias = (
        np.array([0, 0, 0, 1, 1, 1, 1, -1.0]),
        np.float32([1, 0, -1, 1e30, -1e30, 0, 2, 2]),
    )
    first = ops.BinaryConv(Filters(np.ones((8, 4, 1, 1), np.float32), scale, bias), Window())
    second = ops.BinaryConv(filters(40, 8, 1), Window())
    check((4, 9, 9), first, second, using="xnor to signs")


def test_a_route_is_pooled_part_by_part(check):
    for second, third in [(16, 32), (5, 19)]:
        route = ops.Concat(), (second, 7, 10), (third, 7, 10)
        plan = check((16, 7, 10), route, HALVE, using="pool", tolerance=0)
        assert sum(s.label == "pool" for step in plan.steps for s in step.stages) == 3


def test_xnor_counts_past_a_byte(target):
    """Where bits are counted by byte, a long run of mismatches must not overflow."""
    p = Program()
    conv = ops.BinaryConv(Filters.plain(np.ones((1, 4096, 1, 1))), Window())
    y = p.emit(conv, p.emit(ops.Input(Shape(4096, 1, 9))))
    (got,) = Backend().compile(p, [y])(-np.ones((1, 4096, 1, 9), np.float32))
    assert got.ravel().tolist() == [-4096] * 9


def test_pooling(check):
    for size, stride, padding in [(2, 2, 1), (2, 1, 1), (3, 2, 2), (13, 1, 12), (5, 3, 0)]:
        each, large = Window.square(size, (stride, stride), padding), (81, 7, 10)
        small = each.over(Shape(*large))
        check(large, ops.Pool("max", each), using="pool", tolerance=0)
        check(large, ops.Pool("mean", each), using="pool")
        check(large, (ops.Pick(each), large), using="unpool", tolerance=0)
        for accumulate in (False, True):
            check(small, (ops.Unpool(each, accumulate), large), using="unpool")
    check((40, 9, 5), ops.Pool("mean", None), using="pool")


def test_moving(check):
    shape = (36, 6, 20)
    for op, using in [
        (ops.Upsample(3), "resample"),
        (ops.Sample((4, 9), 2, (1, 3)), "resample"),
        (ops.Spread((13, 41), 2, (1, 0)), "resample"),
        (ops.reorg(36, 2, reverse=False, scrambled=True), "rearrange"),
        (ops.Slice(3, 22), "copy"),
        ((ops.Concat(), (5, 6, 20), (19, 6, 20)), "copy"),
    ]:
        check(shape, op, using=using, tolerance=0)


def test_pointwise(check):
    shape = (19, 3, 5)
    for operation in ("add", "multiply", "divide", "maximum"):
        for second in (shape, (19, 1, 1), (1, 3, 5)):
            check(shape, (ops.Combine(operation), second), using=operation, tolerance=0)
    check(shape, ops.Activate("logistic", spare=(2, 18)), LEAKY, using="logistic")
    for kind in (ops.Softmax, ops.RunSum):
        check(shape, kind(((1, 4), (6, 13))), using="softmax")


@pytest.mark.parametrize("shape", [(3, 1, 1), (5, 1, 3), (19, 1, 7), (16, 4, 4), (255, 13, 9)])
@pytest.mark.parametrize("scaled", [False, True])
def test_a_head_is_activated_on_its_way_out(check, shape, scaled, rng):
    affine = ops.Conv(filters(shape[0], 1, 1), window(1), shape[0])
    row = [ops.Activate("logistic", spare=(0, 2)), *[affine] * scaled]
    merged = check(shape, *row, using="logistic to planes")
    p, y = row_of(shape, *row)
    apart = Backend().compile(p, [y, 1, y])
    assert not any("logistic to" in stage.label for step in apart.steps for stage in step.stages)
    x = rng.standard_normal((1, *shape), "f")
    assert_array_equal(merged(x)[0], apart(x)[0])


@pytest.mark.parametrize(
    "op",
    [
        *map(ops.Activate, ["logistic", "tanh", "swish", "mish", "exp", "floor"]),
        *(ops.Activate(name, 0.25, 6) for name in ("rectify", "clip", "step", "power")),
    ],
    ids=lambda op: op.function,
)
def test_functions_are_accurate_value_by_value(op, target):
    sizes = np.geomspace(1e-6, 79 if op.function == "exp" else 1e9, 2000, dtype=np.float32)
    x = np.concatenate([sizes, [0], sizes if op.function == "power" else -sizes], dtype=np.float32)
    p = Program()
    y = p.emit(op, p.emit(ops.Input(Shape(len(x), 1, 1))))
    got, want = (Backend(b).compile(p, [y])(x.reshape(1, -1, 1, 1)) for b in ("cpu", "reference"))
    assert_allclose(got[0], want[0], rtol=2e-6, atol=1e-24)
