"""The integer kernels against their plain twins, on every instruction set, between guard pages."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from darkrun.runtime.backend import Backend
from darkrun.runtime.cpu import convolutions
from darkrun.runtime.cpu.algorithms import Choice
from darkrun.runtime.cpu.kernels import calls
from darkrun.runtime.cpu.kernels.calls import PANEL_HEADER, ROW_HEADER
from darkrun.runtime.cpu.kernels.schemes import schemes_for
from darkrun.runtime.cpu.stages import integer
from darkrun.runtime.cpu.stages.integer import (
    LONGEST_SUM,
    SHORTEST_CROSSED,
    can_cross,
    input_levels,
    quantize_panel,
    rounding_room,
    row_words,
)
from darkrun.runtime.native.abi import FloatPtr
from darkrun.runtime.native.tape import call
from darkrun.runtime.program import primitives as ops
from darkrun.runtime.program.filters import Filters
from tests.conformance import assert_close
from tests.guards import guarded
from tests.runtime.cpu.programs import HALVE, LEAKY, filters, force, row_of, window

ADD = ops.Combine("add"), None
ALGORITHMS = [
    Choice(scheme, bits=bits) for bits in (16, 8) for scheme in (None, *schemes_for(bits))
]

# Of the largest value, by the bits and the tile's side: a tile of 6 magnifies rounding 20 times,
# and one of 4 five times. The twins below hold each kernel to its last bit.
TOLERANCE = {
    16: {0: 5e-4, 2: 5e-4, 3: 1e-3, 4: 1e-3, 6: 8e-3},
    8: {0: 0.03, 2: 0.05, 3: 0.08, 4: 0.12},
}


def name(choice):
    return f"int{choice.bits}-{'x'.join(map(str, choice.scheme or ['direct']))}"


def tolerance(choice):
    return TOLERANCE[choice.bits][choice.scheme.side if choice.scheme else 0]


@pytest.fixture(params=[16, 8], ids="int{}".format)
def narrow(request, target):
    return target.with_bits(request.param)


def quantize(rows, levels, symmetric=False):
    """The twin of both quantisers: the integers before rounding, the steps and the zeros."""
    high, low = np.maximum(rows.max(-1), 0), np.minimum(rows.min(-1), 0)
    if symmetric:
        low = -(high := np.maximum(high, -low))
    steps = (high - low) / 2 / (levels - 0.25)
    zeros = np.rint(-(high + low) / 2 / steps)
    return rows / steps[..., None] + zeros[..., None], steps, zeros


def short_totals(weights):
    """For each filter, the most that its weights of one sign add up to in any 16-bit sum."""
    by_sum = weights.reshape(-1, 4, 2, 2, weights.shape[1])  # Burst, word, pair, neighbour, filter.
    return np.max([(sign * by_sum).clip(0).sum((1, 3)) for sign in (1, -1)], (0, 1, 2))


def filter_steps(weights, levels, most_total, target):
    """With ``nudged``, the twin of ``quantize_panel``. Filters are columns."""
    steps = np.maximum(abs(weights).max(0) / levels, abs(weights).sum(0, np.float64) / most_total)
    return np.maximum(steps, short_totals(weights) / 176) if target.sums_in_shorts else steps


def nudged(exact, integers, levels, target):
    """What each weight is rounded from, given how those before it were."""
    errors = exact - np.float32(integers)
    lost = np.cumsum(errors, axis=0) - errors
    shares = lost / np.arange(len(exact) + 1, 1, -1)[:, None]
    shares = shares.clip(-0.5, 0.5) if target.sums_in_shorts else shares
    return np.where(exact == 0, 0, exact + shares).clip(-levels, levels)


def multiply(rows, steps, zeros, weights, scales):
    """The twin of the matrix kernel."""
    return (rows - zeros[:, None]) @ weights * steps[:, None] * scales


def integers_of(rows, target, header=ROW_HEADER):
    stored = rows[..., header:].view("u1" if target.input_offset else f"i{target.bits // 8}")
    return stored.astype(np.int64) - target.input_offset


def assert_nearest(integers, exact):
    """The twins work in doubles, and a float has few bits to spare beside an int16."""
    assert abs(integers - exact).max() <= 0.5 + 1e-6 * abs(exact).max() + 1e-3


def nans(shape, side):
    return guarded(np.full(shape, np.nan, np.float32), side)


def run_quantize(x, channels, size, target, side):
    """``x`` is (rows, columns, padded channels), and gives one line of windows."""
    pixels, pixel, taps = x.shape[1] - size + 1, x.shape[2], size**2
    x, out = guarded(x, side), nans((pixels, row_words(taps, channels, target)), side)
    levels = input_levels(taps * target.words(channels) * target.per_word, target)
    views = FloatPtr.to(x), pixel, 0, FloatPtr.to(out), out.shape[1], 0
    window = size, x.shape[1] * pixel, size, pixel
    call(calls.Quantize(*views, pixels, 1, channels, levels, *window), target)
    return out, levels


def run_quantize_panel(weights, target, side):
    """``weights`` is (depth, filters). Gives the panel, and its integers in that shape."""
    (depth, width), one = weights.shape, np.ones(1, np.float32)
    room = np.zeros(rounding_room(depth, target), "f")
    scratch = guarded(np.concatenate([weights.ravel(), room]), side)
    panel = nans((PANEL_HEADER + target.words(depth), width), side)
    factors = FloatPtr.to(one), 1, 1
    made = quantize_panel(FloatPtr.to(scratch), depth, width, factors, FloatPtr.to(panel), target)
    call(made.arguments, target)
    words = panel[PANEL_HEADER:, :, None].view(f"i{target.bits // 8}")
    return panel, words.transpose(0, 2, 1).reshape(depth, width).astype(np.int64), made.arguments


def test_quantizing_windows(narrow, guards, rng):
    for channels, size, pixels in [(16, 1, 4), (17, 1, 7), (70, 1, 133), (19, 3, 9), (900, 2, 6)]:
        x = np.full((size, pixels + size - 1, narrow.padded(channels)), np.nan, np.float32)
        x[..., :channels] = (
            rng.normal(size=(*x.shape[:2], channels)) + rng.normal(0, 2, x.shape[1])[:, None]
        )
        out, levels = run_quantize(x, channels, size, narrow, guards)
        windows = sliding_window_view(x[..., :channels], (size, size), (0, 1))[0]
        rows = windows.transpose(0, 2, 3, 1).reshape(pixels, -1).astype(np.float64)
        want, steps, zeros = quantize(rows, levels)
        each_tap = narrow.words(channels) * narrow.per_word
        got = integers_of(out, narrow)[:, : size**2 * each_tap].reshape(pixels, -1, each_tap)
        got = got[..., :channels].reshape(pixels, -1)
        assert abs(got).max() <= levels
        assert abs(out[:, 1] - zeros).max() <= 1
        assert_nearest(got - out[:, 1:2], want - zeros[:, None])
        assert_allclose(out[:, 0], steps, rtol=1e-6)


def test_quantizing_tiles(narrow, guards, rng):
    """Two tiles, of which the second takes over the columns that they share."""
    for scheme in schemes_for(narrow.bits):
        span, channels, inputs = scheme.span, 37, scheme.matrices().inputs
        pixel, levels = narrow.padded(channels), input_levels(channels, narrow)
        x = nans((span, span + scheme.step, pixel), guards)
        x[..., :channels] = rng.normal(size=(*x.shape[:2], channels))
        room, words = nans((scheme.room, pixel), guards), narrow.words(pixel)
        more, words = narrow.padded(scheme.points) // narrow.lanes, max(words, narrow.lanes)
        out = nans((scheme.points + more, 2, words), guards)
        source = FloatPtr.to(x), pixel, x[0].size, *x.shape[:2]
        tiles = 0, 0, 2, 0, 2, pixel // narrow.lanes, FloatPtr.to(out), words, 2 * words
        own = span, span, FloatPtr(0), FloatPtr(0), FloatPtr.to(room), channels, levels
        call(calls.TransformInput(*source, *tiles, *own), narrow, scheme.variant)
        for got, cells in zip(out.swapaxes(0, 1), [x[:, :span], x[:, -span:]], strict=True):
            points = np.einsum("pi,ijc,qj->pqc", inputs, cells[..., :channels], inputs)
            want, steps, _ = quantize(points.reshape(-1, channels), levels, symmetric=True)
            rows, got_steps = np.split(got.copy(), [scheme.points])
            assert_nearest(integers_of(rows, narrow, 0)[:, :channels], want)
            assert_allclose(got_steps[:, : narrow.lanes].flat[: scheme.points], steps, rtol=1e-5)


@pytest.mark.parametrize("depth", [4, 20, 2048, LONGEST_SUM])
def test_quantizing_filters(narrow, guards, depth, rng):
    depth = narrow.bursts(narrow.words(depth)) * narrow.per_word
    weights = rng.standard_normal((depth, 2 * narrow.lanes), np.float32)
    weights[:, 0], weights[:, 1] = 1, -abs(weights[:, 1])
    weights[::2, 2] = 0
    panel, got, asked = run_quantize_panel(weights, narrow, guards)
    assert_allclose(
        panel[1], filter_steps(weights, asked.levels, 1 / asked.per_total, narrow), rtol=5e-4
    )
    assert_nearest(got, nudged(weights * (1 / panel[1]), got, asked.levels, narrow))
    assert_array_equal(panel[2], -got.sum(0))
    assert abs(got).sum(0).max() * input_levels(depth, narrow) < 2**31
    if narrow.sums_in_shorts:
        assert short_totals(got).max() * 2 * input_levels(depth, narrow) < 2**15


def test_every_tile_height_and_panel_width(narrow, guards, rng):
    depth = narrow.bursts(narrow.words(24)) * narrow.per_word
    for vectors in range(1, narrow.panel + 1):
        width = vectors * narrow.lanes
        panel, weights, _ = run_quantize_panel(
            rng.standard_normal((depth, width), "f"), narrow, guards
        )
        bias = guarded(rng.standard_normal(width, np.float32), guards)
        x = rng.standard_normal((1, 18, narrow.padded(depth)), np.float32) + 1
        for pixels in range(1, 19):
            rows = guarded(run_quantize(x, depth, 1, narrow, guards)[0][:pixels], guards)
            integers, out = integers_of(rows, narrow)[:, :depth], nans((pixels, width), guards)
            views = FloatPtr.to(rows), rows.shape[1], 0, FloatPtr.to(out), width, 0
            own = pixels, 1, FloatPtr.to(panel), narrow.words(depth)
            call(calls.MultiplyRows(*views, *own, FloatPtr.to(bias)), narrow, vectors)
            assert_close(out, multiply(integers, *rows.T[:2], weights, panel[1]) + bias, 1e-6)
            tiles = views[0] + ROW_HEADER, *views[1:]
            call(calls.MultiplyTiles(*tiles, *own, views[0]), narrow, vectors)
            want = multiply(integers, rows[:, 0], 0 * rows[:, 1], weights, panel[1])
            assert_close(out, want, 1e-6)


def test_crossed_words_give_the_very_same_sums(narrow, guards, rng):
    """Lone weights and inputs take the largest integers, whose sum must still fit 16 bits."""
    width = narrow.panel * narrow.lanes
    for words in (SHORTEST_CROSSED, 80, 1024) if narrow.can_cross else ():
        assert can_cross(words, width, narrow)
        weights = rng.standard_normal((2 * words, width), "f")
        weights[:, :8] = np.eye(2 * words, 8) * np.resize([1, 1, -1], 8)
        panel, _, _ = run_quantize_panel(weights, narrow, guards)
        x = rng.standard_normal((1, 12, 2 * words), np.float32)
        x[0, :2, :8] = [[9], [-9]]
        bias = guarded(np.zeros(width, np.float32), guards)
        for pixels in range(1, 13):
            rows = guarded(run_quantize(x, 2 * words, 1, narrow, guards)[0][:pixels], guards)
            out = nans((pixels, width), guards)
            views = rows.shape[1], 0, FloatPtr.to(out), width, 0, pixels, 1, FloatPtr.to(panel)
            for arguments in (
                calls.MultiplyRows(FloatPtr.to(rows), *views, words, FloatPtr.to(bias)),
                calls.MultiplyTiles(
                    FloatPtr.to(rows) + ROW_HEADER, *views, words, FloatPtr.to(rows)
                ),
            ):
                call(arguments, narrow, narrow.panel)
                plain, out[...] = out.copy(), np.nan
                call(arguments, narrow, calls.CROSSED)
                assert np.isfinite(plain).all()
                assert_array_equal(out, plain)
    assert narrow.can_cross == can_cross(SHORTEST_CROSSED, width, narrow)


@pytest.mark.parametrize(
    ("scheme", "channels", "size"),
    [(None, 128, 1), (None, 126, 1), (None, 46, 3), (None, 17, 4)]
    + [(schemes_for(16)[2], channels, 3) for channels in (126, 127)],
)
def test_spare_adders_change_no_bit(target, scheme, channels, size, monkeypatch, rng):
    """The channels that the slice leaves out lie in the padding lanes, and are large."""
    force(monkeypatch, Choice(scheme, bits=16))
    conv = ops.Conv(filters(128, channels, size), window(size, padding=0))
    p, y = row_of((144, 9, 14), ops.Slice(0, channels), conv)
    x, results = rng.standard_normal((1, 144, 9, 14), np.float32), []
    x[:, channels:] *= 30
    for spare in (False, True):
        monkeypatch.setattr(integer, "SPARE_ADDERS", spare)
        results.append(Backend().compile(p, [y])(x)[0])
    assert_array_equal(*results)


def test_direct_layers(check, narrow, monkeypatch):
    force(monkeypatch, choice := Choice(bits=narrow.bits))
    for each in (
        window(1),
        window(3),
        window(3, 2),
        window(5, 3, 0),
        window(3, dilation=2),
        window(1, 1, 3),
    ):
        for shape, count in [((16, 9, 7), 19), ((35, 6, 5), 140), ((64, 30, 21), 32)]:
            conv = ops.Conv(filters(count, shape[0], each.size[0]), each)
            check(shape, conv, LEAKY, ADD, using="quantize", tolerance=tolerance(choice))
    check(
        (40, 1, 1),
        ops.Conv(filters(20, 40, 1), window(1)),
        using="quantize",
        tolerance=tolerance(choice),
    )


@pytest.mark.parametrize("choice", [each for each in ALGORITHMS if each.scheme], ids=name)
def test_winograd_layers(check, choice, monkeypatch):
    force(monkeypatch, choice)
    (side, stride), options = choice.scheme, {"using": "winograd", "tolerance": tolerance(choice)}
    for shape, count, padding in [
        ((17, 1, 1), 16, 1),
        ((130, 13, 11), 70, 1),
        ((16, 151, 26), 20, 0),
    ]:
        conv = ops.Conv(filters(count, shape[0], 3), window(3, stride, padding))
        for ending in ([LEAKY, HALVE], [ops.Activate("mish"), ADD]):
            check(shape, conv, *ending, **options)
    conv = ops.Conv(filters(20, 18, 3), window(3, stride))
    for cut in range(side):
        check((18, stride * (side + cut), stride * (2 * side - cut)), conv, **options)


def test_first_layer(check, monkeypatch):
    monkeypatch.setattr(convolutions, "choose_for_stem", lambda *_: Choice(bits=16))
    for shape, count in [
        ((3, 8, 12), 16),
        ((1, 7, 13), 17),
        ((4, 20, 46), 37),
        ((2, 6, 31), 64),
        ((3, 4, 4), 16),
    ]:
        for each in (window(3), window(3, 2), window(3, 1, 0), window(3, 1, 4)):
            for ending in ([], [LEAKY, HALVE]):
                conv = ops.Conv(filters(count, shape[0], 3), each)
                plan = check(shape, conv, *ending, using="first", tolerance=TOLERANCE[16][0])
                assert plan.steps[0].stages[0].arithmetic == "int16"


def convolve(x, weights, choice, backend="cpu"):
    conv = ops.Conv(Filters.plain(weights), window(3, choice.scheme.stride if choice.scheme else 1))
    p, y = row_of(x.shape, conv)
    return Backend(backend).compile(p, [y])(np.float32(x[None]))[0][0]


@pytest.mark.parametrize("choice", ALGORITHMS, ids=name)
def test_no_sum_overflows_or_saturates(target, choice, monkeypatch, rng):
    """Equal factors of one sign make the largest sums. Wrapping round would be off by the whole."""
    force(monkeypatch, choice)
    c, rows, columns = np.indices((2048, 13, 13))
    pictures = [
        np.ones(c.shape),
        -np.ones(c.shape),
        (rows + columns) % 2,
        (c + rows + columns) % 2 - 0.5,
    ]
    signs = np.stack([np.ones(2048), -np.ones(2048), np.arange(2048) % 2 - 0.5, rng.random(2048)])
    weights = np.tile(signs[:, :, None, None], (4, 1, 3, 3))
    for x in pictures:
        want = convolve(x, weights, choice, "reference")
        assert_close(convolve(x, weights, choice), want, 10 * tolerance(choice) ** 2 + 0.02)
    assert not convolve(np.zeros(c.shape), weights, choice).any()


@pytest.mark.parametrize("choice", ALGORITHMS, ids=name)
def test_scales_follow_the_data(target, choice, monkeypatch, rng):
    force(monkeypatch, choice)
    x, weights = rng.normal(size=(32, 9, 9)), rng.normal(size=(16, 32, 3, 3))
    plain = convolve(x, weights, choice)
    for factor in (2.0**-80, 2.0**90):
        assert_array_equal(convolve(x * factor, weights, choice), plain * np.float32(factor))
        assert_array_equal(convolve(x, weights * factor, choice), plain * np.float32(factor))


@pytest.mark.parametrize("choice", ALGORITHMS, ids=name)
def test_nan_and_infinity_stay_out_of_the_ordinary(target, choice, monkeypatch, rng):
    force(monkeypatch, choice)
    for odd in (np.nan, -np.nan, np.inf, -np.inf):
        for spoilt in range(2):
            arrays = rng.normal(size=(19, 9, 9)), rng.normal(size=(16, 19, 3, 3))
            arrays[spoilt][-1, 2, 2] = odd
            with np.errstate(invalid="ignore"):
                reached = ~np.isfinite(convolve(*arrays, choice, "reference"))
            assert reached.any()
            assert not np.isfinite(convolve(*arrays, choice)[reached]).any()


@pytest.mark.parametrize("function", ["mish", "swish"])
def test_tabulated_activations(target, guards, function):
    odd = [-1e30, -1e4, 1e4, 1e30, np.nan, np.inf]
    x = np.concatenate([np.linspace(-30, 30, 5994), odd], dtype=np.float32).reshape(1, 20, 12, 25)
    p, y = row_of(x.shape[1:], ops.Activate(function))
    with np.errstate(all="ignore"):
        (want,) = Backend("reference").compile(p, [y])(x)
    assert_allclose(Backend(precision="int16").compile(p, [y])(x)[0], want, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("function", ["mish", "swish"])
def test_tabulated_activations_after_winograd(target, guards, function, monkeypatch, rng):
    force(monkeypatch, Choice(schemes_for(32)[2]))
    p, y = row_of((16, 9, 14), ops.Conv(filters(40, 16, 3), window(3)), ops.Activate(function))
    x = 3 * rng.standard_normal((1, 16, 9, 14), "f")
    got, want = (Backend(precision=each).compile(p, [y])(x)[0] for each in ("int8", "float32"))
    assert_allclose(got, want, rtol=1e-5, atol=1e-4)
    assert (got != want).any() == (target.lanes == 16)
