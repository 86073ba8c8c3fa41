"""Fusion, layout and tiling of whole networks, which are too large to simulate."""

import numpy as np
import pytest

import darkrun
from darkrun.backends.cuda import tiling
from darkrun.backends.cuda.fusion import fuse
from darkrun.backends.cuda.layout import lay_out, moving_axes
from darkrun.backends.cuda.specs import pieces
from darkrun.program import primitives as ops
from tests import graphs
from tests.cuda import Sketch, padded


def planned(graph):
    program = darkrun.load(graph, darkrun.random_weights(graph), backend="reference").program
    results = [program.outputs[index] for index in graph.outputs]
    steps = fuse(program, results)
    return program, results, steps, lay_out(program, steps, results)


def test_yolov4_tiny_needs_no_step_for_activations_or_heads():
    _, _, steps, _ = planned(darkrun.read_cfg("yolov4-tiny"))
    kinds = [type(step.op) for step in steps]
    assert kinds.count(ops.Conv) == 21
    assert set(kinds) == {ops.Input, ops.Conv, ops.Slice, ops.Concat, ops.Pool, ops.Upsample}


def test_a_tensor_that_is_asked_for_or_read_twice_is_stored():
    p = Sketch()
    asked = p.conv(p.input(3, 4, 4), 8)
    shared = p.conv(p.apply("mish", asked), 8)
    results = [asked, p.xnor(shared, 2), p.halve(shared)]
    stored = {step.result for step in fuse(p, results) if not step.signs_only}
    assert stored == set(range(len(p.nodes)))


@pytest.mark.parametrize("seed", range(40))
def test_no_tensor_is_overwritten_before_its_last_read(seed):
    """Plays the steps on an arena in which each value is a label of its own."""
    program, results, steps, layout = planned(graphs.random_graph(seed))
    arena, labels, fresh = np.full(layout.arena_size, -1), {}, 0

    def cells(tensor):
        return arena[layout.offsets[tensor] :][: program[tensor].shape.size]

    for step in sorted(steps, key=lambda step: not isinstance(step.op, ops.Input)):
        op, shape = step.op, program[step.result].shape
        if isinstance(op, ops.Concat):
            made = np.concatenate([labels[x] for x in step.inputs])
        elif isinstance(op, ops.Slice):
            made = labels[step.inputs[0]][op.start * shape.h * shape.w :][: shape.size]
        elif isinstance(op, ops.Rearrange) and not moving_axes(op, program[step.inputs[0]].shape):
            made = labels[step.inputs[0]]
        else:
            made = np.arange(fresh, fresh := fresh + shape.size)
        if not step.signs_only:
            labels[step.result] = cells(step.result)[:] = made
        assert all(np.array_equal(cells(x), labels[x]) for x in step.reads if x in labels)
    assert all(np.array_equal(cells(x), labels[x]) for x in results)


@pytest.mark.parametrize("blocks", [3, 120, 396])
@pytest.mark.parametrize("pixels", [1, 169, 2704, 32 * 169])
@pytest.mark.parametrize(("channels", "filters"), [(3, 16), (40, 255), (136, 64), (512, 128)])
def test_split_sums_fit_their_room_and_leave_no_part_empty(channels, filters, pixels, blocks):
    p = Sketch()
    op = p[p.conv(p.input(channels, 3, 3), filters, padded(3))].op
    tile, (strips, rows, splits) = tiling.cut(op, pixels, blocks)
    steps = 9 * pieces(channels, tile.depth)
    assert splits == 1 or strips * rows * splits <= blocks
    assert (splits - 1) * pieces(steps, splits) < steps
