"""What the planner decides. Whether that is fast is the benchmark's business."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore

import numpy as np
import pytest

import darkrun
from darkrun.runtime.cpu import algorithms, costs
from darkrun.runtime.cpu.convolutions import find_convolutions
from darkrun.runtime.cpu.costs import own_cache_bytes
from darkrun.runtime.cpu.selection import Selection
from darkrun.runtime.cpu.stages.direct import Filtering
from darkrun.runtime.cpu.working_memory import WorkingMemory
from darkrun.runtime.native import library
from darkrun.runtime.native.target import INSTRUCTION_SETS, TARGETS, VARIABLE, runnable


def network(name, **options):
    graph = darkrun.read_cfg(name)
    return darkrun.load(graph, darkrun.random_weights(graph), **options)


def plan_of(net):
    return net.backend.compile(net.program, [net.program.outputs[i] for i in net.graph.outputs])


def stages_of(plan):
    return list(dict.fromkeys(stage for step in plan.steps for stage in step.stages))


def convolutions(plan):
    return {stage.layers.start: stage for stage in stages_of(plan) if isinstance(stage, Filtering)}


@pytest.mark.parametrize("precision", algorithms.BITS)
def test_algorithms_do_not_depend_on_threads(precision):
    plans = [plan_of(network("yolov4-tiny", threads=n, precision=precision)) for n in (1, 2, 64)]
    one, two, many = (
        {i: (s.label, s.arithmetic) for i, s in convolutions(plan).items()} for plan in plans
    )
    assert one == two == many
    assert any("winograd" in label for label, _ in one.values())


def selected(net, target, precision):
    results = [net.program.outputs[i] for i in net.graph.outputs]
    return Selection(net.program, results, target, 2, precision).stages


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov7-tiny", "yolov4", "yolo-fastest-1.1"])
def test_a_coarser_precision_packs_no_more_bytes(name):
    net = network(name)
    for target in INSTRUCTION_SETS:
        finest_first = [selected(net, target, precision) for precision in algorithms.BITS]
        words = [sum(stage.weight_words for stage in stages) for stages in finest_first]
        assert words == sorted(words, reverse=True), target.name
        for precision, stages in zip(algorithms.BITS.values(), finest_first, strict=True):
            assert min(stage.target.bits for stage in stages) >= precision


def test_int8_on_avx2_has_room_for_the_tiles_that_int16_uses():
    net, target = network("yolov4"), TARGETS["avx2"]
    shorts, coarse = (sum(s.cycles for s in selected(net, target, p)) for p in ("int16", "int8"))
    assert coarse < 0.93 * shorts


def test_a_precision_loads_only_its_own_kernels(monkeypatch):
    monkeypatch.setenv(VARIABLE, runnable()[0].name)
    for precision, bits in [("float32", 32), ("int16", 16)]:
        units = plan_of(network("yolov4-tiny", precision=precision)).tape.units
        assert {unit.target.bits for unit in units} <= {32, bits}


def test_tensors_know_their_type():
    net = network("yolov3-tiny_xnor")
    stages = selected(net, TARGETS["avx512-vnni"], "int8")
    assert {stage.output.type for stage in stages} == {"float32", "int8", "sign"}
    for stage in stages:
        if stage.label == "quantize":
            assert stage.output.bytes < 0.3 * stage.source.bytes


def test_callers_beyond_the_bound_wait_for_working_memory():
    memory, inside, release, seen = WorkingMemory(most=2), Semaphore(0), Event(), set()

    def borrow():
        with (buffers := memory.next_set()).lock:
            seen.add(buffers)
            inside.release()
            assert release.wait(60)

    with ThreadPoolExecutor(8) as threads:
        calls = [threads.submit(borrow) for _ in range(8)]
        assert inside.acquire(timeout=60)
        assert inside.acquire(timeout=60)
        assert not inside.acquire(timeout=0.2)
        release.set()
    assert [call.result() for call in calls] == [None] * 8
    assert len(seen) == 2


def test_the_cache_size_is_the_share_of_one_core(tmp_path):
    assert own_cache_bytes(tmp_path) == 1 << 20
    for size, sharers, twins, share in [
        ("2048K", "00,03", "03", 2 << 20),
        ("2048K", "f0", "10", 1 << 19),
    ]:
        files = {
            "cache/index2/size": size,
            "cache/index2/shared_cpu_map": sharers,
            "topology/thread_siblings": twins,
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        assert own_cache_bytes(tmp_path) == share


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


def test_between_xnor_layers_there_are_only_bits():
    layers = convolutions(plan_of(network("yolov3-tiny_xnor")))
    assert {layers[index].output.type for index in (2, 4, 6, 10, 12)} == {"sign"}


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
    for target in INSTRUCTION_SETS:
        stages = selected(net, target, "float32")
        extra = sum(stage.weight_words for stage in stages) / net.graph.params - 1
        assert 0.9 < extra / algorithms.EXTRA_PER_WEIGHT_BYTE <= 1.001  # With the padding.


def test_too_much_memory_is_refused(monkeypatch):
    net = network("yolo-fastest-1.1", size=2048)
    monkeypatch.setenv("DARKRUN_MAX_MEMORY", "10000000")
    with pytest.raises(darkrun.LimitError, match="DARKRUN_MAX_MEMORY"):
        plan_of(net)


def test_only_layers_that_half_fill_a_vector_get_a_shorter_one():
    net = network("yolo-fastest-1.1")
    results = [net.program.outputs[i] for i in net.graph.outputs]
    for name, expected in ("avx512", {4, 8}), ("avx2", set()), ("neon", set()):
        found = find_convolutions(net.program, results, TARGETS[name], "float32")
        narrow = [conv for conv in found if conv.target != TARGETS[name]]
        assert {len(conv.op.filters) for conv in narrow} == expected


def test_large_layers_keep_their_weights_half_transformed():
    program = network("yolov3").program
    for target in INSTRUCTION_SETS:
        choices = algorithms.choose_algorithms(program, target, "float32")
        assert any(choice.half_transformed for choice in choices.values())


def test_a_large_route_that_is_read_at_once_is_never_stored(monkeypatch):
    monkeypatch.setattr(costs, "CACHE", 832 << 10)
    made = plan_of(network("yolov4", size=416, threads=2, precision="int8"))
    stored = {value.root().shape for step in made.steps for value in step.values}
    assert (64, 208, 208) in stored
    assert (128, 208, 208) not in stored


def test_shortcuts_overwrite_their_addends():
    added = [s for s in stages_of(plan_of(network("yolov3", size=160, threads=2))) if s.other]
    assert sum(stage.output.root() is stage.other.root() for stage in added) > len(added) / 2
    before_routes = [stage for stage in added if stage.layers.stop - 1 in (36, 61)]
    assert [stage.output.overlaps(stage.other) for stage in before_routes] == [True, True]
