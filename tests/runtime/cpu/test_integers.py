"""The integer kernels against their plain twins, on every instruction set, between guard pages."""

from itertools import product

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from darkrun.model.shape import Shape
from darkrun.runtime.backend import Backend
from darkrun.runtime.cpu import convolutions
from darkrun.runtime.cpu.algorithms import Choice
from darkrun.runtime.cpu.kernels import calls
from darkrun.runtime.cpu.kernels.calls import PANEL_HEADER, ROW_HEADER
from darkrun.runtime.cpu.kernels.schemes import schemes_for
from darkrun.runtime.cpu.stages import integer
from darkrun.runtime.cpu.stages.direct import NO_ADDEND
from darkrun.runtime.cpu.stages.integer import (
    LONGEST_SUM,
    SHORTEST_CROSSED,
    can_cross,
    input_levels,
    quantize_panel,
    rounding_room,
    row_words,
)
from darkrun.runtime.cpu.stages.lines import IntegerLines, Lines
from darkrun.runtime.native.abi import NULL, FloatPtr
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


def nudged(exact, integers, levels, target, taps=1):
    """What each weight is rounded from, given how those before it were."""
    errors = exact - np.float32(integers)
    lost = np.cumsum(errors, axis=0) - errors
    shares = lost / np.arange(len(exact) + 1, 1, -1)[:, None]
    by_tap = errors.reshape(taps, -1)
    own = (np.cumsum(by_tap, axis=0) - by_tap) / (np.arange(taps, 0, -1)[:, None] + 0.25)
    shares += own.reshape(shares.shape)
    limited = shares[0 if target.sums_in_shorts else len(exact) // taps :]
    limited[:] = limited.clip(-0.5, 0.5)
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


def run_quantize(x, channels, target, side):
    """``x`` is (pixels, padded channels)."""
    x, out = guarded(x, side), nans((len(x), row_words(channels, target)), side)
    levels = input_levels(target.words(channels) * target.per_word, target)
    views = FloatPtr.to(x), x.shape[1], 0, FloatPtr.to(out), out.shape[1], 0
    call(calls.Quantize(*views, len(x), 1, channels, levels), target)
    return out, levels


def run_quantize_lines(x, lines, side):
    """``x`` is (lines, pixels, padded channels). Gives the rows, and their integers by pixel."""
    (channels, height, width), each, target = lines
    x, out = guarded(x, side), nans((height, lines.narrow_copy().pixel), side)
    views = FloatPtr.to(x), x.shape[2], x[0].size, FloatPtr.to(out), lines.pixel, out.shape[1]
    own = channels, input_levels(lines.terms, target), each.before[1], each.after[1]
    call(calls.QuantizeLines(*views, width, height, *own), target)
    used = out[:, : ROW_HEADER + each.padded(lines.shape).w * lines.pixel]
    return out, integers_of(used, target).reshape(height, -1, lines.pixel * target.per_word)


def assert_quantized(rows, integers, floats, levels):
    want, steps, zeros = quantize(floats.astype(np.float64), levels)
    assert abs(integers).max() <= levels
    assert abs(rows[:, 1] - zeros).max() <= 1
    assert_nearest(integers - rows[:, 1:2], want - zeros[:, None])
    assert_allclose(rows[:, 0], steps, rtol=1e-6)


def run_quantize_panel(weights, target, side, lines=None):
    """``weights`` is (depth, filters). Gives the panel, and its integers in that shape."""
    (depth, width), one = weights.shape, np.ones(1, np.float32)
    room = np.zeros(rounding_room(depth, target), "f")
    scratch = guarded(np.concatenate([weights.ravel(), room]), side)
    runs = lines.runs if lines else 0
    panel = nans((PANEL_HEADER + target.words(depth) + runs, width), side)
    x, out = FloatPtr.to(scratch), FloatPtr.to(panel)
    if lines:
        made = lines.quantize_panel(x, width, out)
    else:
        made = quantize_panel(x, depth, width, (FloatPtr.to(one), 1, 1), out, target)
    call(made.arguments, target)
    words = panel[PANEL_HEADER : len(panel) - runs, :, None].view(f"i{target.bits // 8}")
    return panel, words.transpose(0, 2, 1).reshape(depth, width).astype(np.int64), made.arguments


def test_quantizing_pixels(narrow, guards, rng):
    for channels, pixels in [(16, 4), (17, 7), (70, 133), (1900, 6)]:
        x = np.full((pixels, narrow.padded(channels)), np.nan, np.float32)
        x[:, :channels] = rng.normal(size=(pixels, channels)) + rng.normal(0, 2, (pixels, 1))
        out, levels = run_quantize(x, channels, narrow, guards)
        assert_quantized(out, integers_of(out, narrow)[:, :channels], x[:, :channels], levels)


def test_quantizing_lines(narrow, guards, rng):
    for channels, pixels, padding in [(16, 4, 1), (17, 7, 3), (70, 133, 0), (21, 1, 1), (33, 3, 2)]:
        lines = Lines(Shape(channels, 3, pixels), window(3, 1, padding), narrow)
        x = np.full((3, pixels, narrow.padded(channels)), np.nan, np.float32)
        x[..., :channels] = rng.normal(size=(3, pixels, channels)) + rng.normal(0, 4, (3, 1, 1))
        out, integers = run_quantize_lines(x, lines, guards)
        padded = np.pad(x, [(0, 0), (padding, padding), (0, 0)])
        flat = (each[..., :channels].reshape(3, -1) for each in (integers, padded))
        assert_quantized(out, *flat, input_levels(lines.terms, narrow))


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


def test_quantizing_filters_for_lines(narrow, guards, rng):
    """Plain rounding would miss the total of a channel's nine taps by √(9/12) on average."""
    lines, width = Lines(Shape(32, 8, 8), window(3), narrow), 2 * narrow.lanes
    weights = rng.standard_normal((lines.terms, width), np.float32)
    panel, got, asked = run_quantize_panel(weights, narrow, guards, lines)
    exact = weights * (1 / panel[1])
    assert_nearest(got, nudged(exact, got, asked.levels, narrow, taps=9))
    assert_array_equal(panel[-3:], -got.reshape(3, -1, width).sum(1))
    assert (got - exact).reshape(9, -1).sum(0).std() < 0.5


def test_every_tile_height_and_panel_width(narrow, guards, rng):
    depth = narrow.bursts(narrow.words(24)) * narrow.per_word
    for vectors in range(1, narrow.panel + 1):
        width = vectors * narrow.lanes
        panel, weights, _ = run_quantize_panel(
            rng.standard_normal((depth, width), "f"), narrow, guards
        )
        bias = guarded(rng.standard_normal(width, np.float32), guards)
        x = rng.standard_normal((18, narrow.padded(depth)), np.float32) + 1
        for pixels in range(1, 19):
            rows = guarded(run_quantize(x, depth, narrow, guards)[0][:pixels], guards)
            integers, out = integers_of(rows, narrow)[:, :depth], nans((pixels, width), guards)
            views = FloatPtr.to(rows), rows.shape[1], 0, FloatPtr.to(out), width, 0
            own = pixels, 1, FloatPtr.to(panel), narrow.words(depth)
            call(calls.MultiplyRows(*views, *own, FloatPtr.to(bias)), narrow, vectors)
            assert_close(out, multiply(integers, *rows.T[:2], weights, panel[1]) + bias, 1e-6)
            tiles = views[0] + ROW_HEADER, *views[1:]
            call(calls.MultiplyTiles(*tiles, *own, views[0]), narrow, vectors)
            want = multiply(integers, rows[:, 0], 0 * rows[:, 1], weights, panel[1])
            assert_close(out, want, 1e-6)


@pytest.mark.parametrize("channels", [16, 80], ids=["short sums", "long sums"])
def test_every_tile_of_lines(narrow, guards, channels, rng):
    """The lines' steps come in every order. Each change of step may round a sum by one unit."""
    sizes = np.float32([1, 3, 2, 50, 0.1, 4, 4, 1e-30])[:, None, None]
    for vectors, pixels in product(range(1, narrow.panel + 1), range(1, 19)):
        lines, width = Lines(Shape(channels, 8, pixels), window(3), narrow), vectors * narrow.lanes
        x = sizes * (rng.standard_normal((8, pixels, channels), np.float32) + 1)
        rows, integers = run_quantize_lines(x, lines, guards)
        floats = rng.standard_normal((lines.terms, width), "f")
        panel, weights, _ = run_quantize_panel(floats, narrow, guards, lines)
        bias, out = guarded(floats[0], guards), nans((8, pixels, width), guards)
        views = FloatPtr.to(rows), lines.pixel, rows.shape[1], FloatPtr.to(out), width, out[0].size
        own = pixels, 8, FloatPtr.to(panel), lines.depth, FloatPtr.to(bias), 0, NULL, 1
        taps = 8, -1, 1, 3, 1, 1, 0, lines.short, False
        call(calls.MultiplyLines(*views, *own, *NO_ADDEND, *taps), narrow, vectors)
        steps, zeros = np.float64(rows.T[:2, :, None, None])
        values = np.pad(steps * (integers - zeros), [(1, 1), (0, 0), (0, 0)])
        windows = sliding_window_view(values, (3, 3), (0, 1)).transpose(0, 1, 3, 4, 2)
        want = windows.reshape(8, pixels, -1) @ weights * panel[1] + bias
        units = sliding_window_view(np.pad(rows[:, 0], 1), 3).max(1)[:, None, None] * panel[1]
        assert (abs(out - want) <= 4 * units + 1e-6 * abs(want).max((1, 2), keepdims=True)).all()


def test_crossed_words_give_the_very_same_sums(narrow, guards, rng):
    """Lone weights and inputs take the largest integers, whose sum must still fit 16 bits."""
    width = narrow.panel * narrow.lanes
    for words in (SHORTEST_CROSSED, 80, 1024) if narrow.can_cross else ():
        assert can_cross(words, width, narrow)
        weights = rng.standard_normal((2 * words, width), "f")
        weights[:, :8] = np.eye(2 * words, 8) * np.resize([1, 1, -1], 8)
        panel, _, _ = run_quantize_panel(weights, narrow, guards)
        x = rng.standard_normal((12, 2 * words), np.float32)
        x[:2, :8] = [[9], [-9]]
        bias = guarded(np.zeros(width, np.float32), guards)
        for pixels in range(1, 13):
            rows = guarded(run_quantize(x, 2 * words, narrow, guards)[0][:pixels], guards)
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
        window(2, 1, 5),
        window(3, 1, 0),
    ):
        for shape, count in [((16, 9, 7), 19), ((35, 6, 5), 140), ((64, 30, 21), 32)]:
            conv = ops.Conv(filters(count, shape[0], each.size[0]), each)
            check(shape, conv, LEAKY, ADD, using="quantize", tolerance=tolerance(choice))
    for shape, each in product([(5, 9, 2), (7, 5, 13)], [window(3), window(3, dilation=2)]):
        conv = ops.Conv(filters(20, shape[0], 3), each)
        check(shape, conv, using="quantize", tolerance=tolerance(choice))
    check(
        (40, 1, 1),
        ops.Conv(filters(20, 40, 1), window(1)),
        using="quantize",
        tolerance=tolerance(choice),
    )


@pytest.mark.parametrize("each", [window(1), window(1, 2, 1)], ids=["plain", "strided"])
def test_large_shallow_layers_take_lines_whatever_is_wanted(check, narrow, each, monkeypatch, rng):
    force(monkeypatch, choice := Choice(bits=narrow.bits))
    shape, conv = (40, 6, 84), ops.Conv(filters(50, 40, 1), each)
    plan = check(shape, conv, LEAKY, using="quantize", tolerance=tolerance(choice))
    kinds = {type(stage) for step in plan.steps for stage in step.stages}
    assert (IntegerLines in kinds) == narrow.has_dot
    p, y = row_of(shape, conv, LEAKY)
    x = rng.standard_normal((1, *shape), "f")
    assert_array_equal(plan(x)[0], Backend().compile(p, [y, y - 1])(x)[0])


def test_a_pruned_layer_is_read_whole(target, guards, integers_wherever_allowed, rng):
    """Five channels would get half vectors if only floats read them."""
    few, many = (ops.Conv(filters(*each), window(each[2])) for each in [(5, 31, 1), (80, 5, 3)])
    p, y = row_of((31, 40, 43), few, LEAKY, many)
    x = rng.standard_normal((1, 31, 40, 43), "f")
    rounded, exact = (Backend(precision=each).compile(p, [y]) for each in ("int8", "float32"))
    stages = [stage for step in rounded.steps for stage in step.stages]
    (quantizing,) = (stage for stage in stages if stage.label == "quantize")
    assert quantizing.source.pixel >= target.lanes
    assert_close(rounded(x)[0], exact(x)[0], TOLERANCE[8][0])


@pytest.mark.parametrize("function", ["mish", "swish"])
@pytest.mark.parametrize("size", [1, 3])
def test_activations_in_a_direct_layers_store(narrow, guards, function, size, monkeypatch, rng):
    force(monkeypatch, Choice(bits=narrow.bits))
    for count, last in product([16, 30, 40, 150], [ADD, HALVE]):
        conv = ops.Conv(filters(count, 20, size), window(size))
        p, y = row_of((20, 6, 14), conv, ops.Activate(function), last)
        backend = Backend(precision=narrow.arithmetic)
        fused, apart = (backend.compile(p, wanted) for wanted in ([y], [y, 1]))
        labels = [stage.label for step in fused.steps for stage in step.stages]
        assert (function not in labels) == (narrow.lanes == 16)
        inputs = [3 * rng.standard_normal((1, *p[x].shape), "f") for x in p.inputs]
        assert_array_equal(fused(*inputs)[0], apart(*inputs)[0])


@pytest.mark.parametrize("each", [window(3), window(3, 2), window(3, dilation=2), window(2, 1, 5)])
@pytest.mark.parametrize("shape", [(16, 12, 28), (70, 8, 4), (35, 7, 5)])
def test_pooling_in_a_direct_layers_store(narrow, guards, each, shape, monkeypatch, rng):
    force(monkeypatch, Choice(bits=narrow.bits))
    p, y = row_of(shape, ops.Conv(filters(90, shape[0], each.size[0]), each), LEAKY, HALVE)
    fused, apart = (Backend(threads=3).compile(p, wanted) for wanted in ([y], [y, y - 1]))
    even = not any(side % 2 for side in p[y - 1].shape.plane)
    assert any(stage.zoom == 2 for step in fused.steps for stage in step.stages) == even
    x = rng.standard_normal((1, *shape), "f")
    assert_array_equal(fused(x)[0], apart(x)[0])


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


@pytest.mark.parametrize(
    ("choice", "depth"), [*((each, 2048) for each in ALGORITHMS), (Choice(bits=8), 32)], ids=str
)
def test_no_sum_overflows_or_saturates(target, choice, depth, monkeypatch, rng):
    """Equal factors of one sign make the largest sums. Wrapping round would be off by the whole."""
    force(monkeypatch, choice)
    c, rows, columns = np.indices((depth, 13, 13))
    pictures = [
        np.ones(c.shape),
        -np.ones(c.shape),
        (rows + columns) % 2,
        (c + rows + columns) % 2 - 0.5,
    ]
    signs = np.stack([np.ones(depth), -np.ones(depth), c[:, 0, 0] % 2 - 0.5, rng.random(depth)])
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
