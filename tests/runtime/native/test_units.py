import pytest

from darkrun.compiling import units_for
from darkrun.runtime.cpu.kernels.calls import BinaryMatmul, Depthwise, Matmul, MultiplyRows
from darkrun.runtime.native import library
from darkrun.runtime.native.abi import HOMES
from darkrun.runtime.native.target import INSTRUCTION_SETS, TARGETS, runnable
from darkrun.runtime.native.units import unit_of


@pytest.mark.parametrize(
    ("kernel", "cpu", "compiled_for"),
    [
        (Matmul, "avx512-popcnt", "avx512"),
        (MultiplyRows, "avx512-popcnt-int8", "avx512-vnni-int8"),
        (Matmul, "avx2-vnni", "avx2"),
        (MultiplyRows, "avx2-vnni-int16", "avx2-vnni-int16"),
        (MultiplyRows, "neon-dot-int16", "neon-int16"),
        (MultiplyRows, "neon-dot-int8", "neon-dot-int8"),
        (BinaryMatmul, "avx512-popcnt", "avx512-popcnt"),
        (BinaryMatmul, "avx512-vnni", "avx512"),
        (Depthwise, "avx512-vnni-int8", "avx512"),
    ],
)
def test_cpus_share_the_kernels_that_use_none_of_their_extensions(kernel, cpu, compiled_for):
    assert unit_of(kernel, TARGETS[cpu]).target.name == compiled_for


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_shared_kernel_runs_there_and_lays_out_its_data_alike(target):
    def layout(t):
        rows = [t.tile_rows(vectors) for vectors in range(1, t.panel + 1)]
        return t.lanes, t.bits, rows, t.bits < 32 and (t.largest_input, t.input_offset, t.burst)

    for kernel, home in HOMES.items():
        if target.bits in home.bits:
            shared = unit_of(kernel, target).target
            assert set(shared.needs) <= set(target.needs)
            assert layout(shared) == layout(target)
            assert not home.popcount or shared.signs_per_word == target.signs_per_word


@pytest.mark.parametrize("family", ["x86", "arm", "other"])
def test_products_compile_for_other_machines(family):
    """Only they use the instructions that this one lacks. scripts/build compiles all for ARM."""
    foreign = [t for t in INSTRUCTION_SETS if t.family == family and t not in runnable()]
    modules = {HOMES[kernel].module: kernel for kernel in (Matmul, MultiplyRows, BinaryMatmul)}
    units = [unit for unit in units_for(foreign or runnable()[:1]) if unit.module in modules]
    code = library.machine_code(units)
    assert len(code) >= 4
    for unit in units:
        assert f"darkrun_{modules[unit.module].__name__}_".encode() in code[unit]


def test_the_architecture_is_the_processs_and_not_the_machines(monkeypatch):
    """As for an x64 Python on Windows on ARM."""
    before = runnable()
    monkeypatch.setattr(
        "platform.machine", lambda: "AMD64" if before[0].family == "arm" else "ARM64"
    )
    assert runnable.__wrapped__() == before
