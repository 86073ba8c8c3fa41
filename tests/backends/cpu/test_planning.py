"""What the planner decides. Whether that is fast is the benchmark's business."""

import numpy as np
import pytest

import darkrun
from darkrun.backends.cpu import algorithms
from darkrun.backends.cpu.convolutions import find_convolutions
from darkrun.backends.cpu.stages.direct import Filtering
from darkrun.native import library
from darkrun.native.target import TARGETS


def network(name, **options):
    graph = darkrun.read_cfg(name)
    return darkrun.load(graph, darkrun.random_weights(graph), **options)


def plan_of(net):
    return net.backend.compile(net.program, [net.program.outputs[i] for i in net.graph.outputs])


def stages_of(plan):
    return list(dict.fromkeys(stage for step in plan.steps for stage in step.stages))


def convolutions(plan):
    return {stage.layers.start: stage for stage in stages_of(plan) if isinstance(stage, Filtering)}


def test_algorithms_do_not_depend_on_threads():
    plans = [plan_of(network("yolov4-tiny", threads=threads)) for threads in (1, 2, 64)]
    one, two, many = ({i: s.label for i, s in convolutions(plan).items()} for plan in plans)
    assert one == two == many
    assert any("winograd" in label for label in one.values())


@pytest.mark.parametrize("threads", [16, 64])
def test_the_heavy_steps_have_work_for_many_threads(threads):
    plan = plan_of(network("yolov4-tiny", threads=threads))
    cycles = [sum(stage.cycles for stage in step.stages) for step in plan.steps]
    busy = [min(tasks, threads) / threads for tasks in plan.tape.task_counts]
    assert np.average(busy, weights=cycles) > 0.7


def test_activations_shortcuts_and_pools_are_fused():
    labels = [stage.label for stage in stages_of(plan_of(network("yolov3", size=160)))]
    assert not {"rectify", "add"} & set(labels)
    assert convolutions(plan_of(network("yolov3-tiny")))[0].pooled


def test_routes_are_not_copied():
    plan = plan_of(network("yolov7-tiny"))
    assert not [s for s in stages_of(plan) if s.label == "copy" and s.output.parent]


def test_between_xnor_layers_only_bits_reach_memory():
    plan = plan_of(network("yolov3-tiny_xnor", threads=2))
    signs = [stage for stage in stages_of(plan) if stage.label == "signs"]
    in_memory = {value for step in plan.steps for value in step.values}
    assert not {stage.source for stage in signs[:4]} & in_memory


def test_buffers_are_reused():
    net = network("yolov3", size=160, threads=1)
    every_output = 4 * sum(layer.shape.size for layer in net.graph.layers)
    assert plan_of(net).working_bytes < every_output / 4


def test_resizing_repacks_only_what_changes_and_compiles_nothing(monkeypatch):
    net = network("yolov4-tiny", size=64)
    before = convolutions(plan_of(net))
    monkeypatch.setattr(library, "compile_units", None)
    monkeypatch.setattr(library.cache, "read", None)
    after = convolutions(plan_of(net.resize(width=416, height=256)))
    kept = {i for i, stage in after.items() if stage.packed is before[i].packed}
    same = {i for i, stage in after.items() if stage.label == before[i].label}
    assert kept >= {i for i in same if net.graph.layers[i].kind == "convolutional"} != set()
    assert kept <= same != set(after)


def test_transformed_weights_keep_to_their_budget():
    net = network("yolov4", size=608)
    for target in TARGETS.values():
        schemes = algorithms.choose_schemes(net.program, target).items()
        extra = sum(net.program[t].op.filters.raw.size * (c.floats / 9 - 1) for t, c in schemes)
        assert 0.9 < extra / net.graph.params / algorithms.GROWTH <= 1


def test_too_much_memory_is_refused(monkeypatch):
    net = network("yolo-fastest-1.1", size=2048)
    monkeypatch.setenv("DARKRUN_MAX_MEMORY", "10000000")
    with pytest.raises(darkrun.LimitError, match="DARKRUN_MAX_MEMORY"):
        plan_of(net)


def test_only_layers_that_half_fill_a_vector_get_a_shorter_one():
    net = network("yolo-fastest-1.1")
    results = [net.program.outputs[i] for i in net.graph.outputs]
    for name, expected in ("avx512", {4, 8}), ("avx2", set()), ("neon", set()):
        found = find_convolutions(net.program, results, TARGETS[name])
        narrow = [conv for conv in found if conv.target != TARGETS[name]]
        assert {len(conv.op.filters) for conv in narrow} == expected


def test_large_layers_keep_their_weights_half_transformed():
    program = network("yolov3").program
    for target in TARGETS.values():
        assert any(choice.lean for choice in algorithms.choose_schemes(program, target).values())
