import shutil

import pytest

from darkrun.compiling import fill_cache, units_for
from darkrun.runtime.native import cache, library
from darkrun.runtime.native.target import INSTRUCTION_SETS, current
from tests import graphs
from tests.workplace import MODEL, run, start, write_photos

NO_COMPILER = {"DARKRUN_COMPILER_PYTHON": "no-such-python"}


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Its "compiler" copies from the usual cache, which spares the tests a minute each."""
    code = library.machine_code(units_for([current()]))
    monkeypatch.setenv("DARKRUN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "read_prebuilt", lambda _: None)
    monkeypatch.setattr(
        library, "compile_units", lambda units, keep: [keep(u, code.get(u, b"?")) for u in units]
    )
    monkeypatch.chdir(tmp_path)


def stored():
    return {path.name.rpartition("-")[0] for path in cache.folder().iterdir()}


@pytest.mark.parametrize("models", [[], [MODEL, "yolov4-tiny"]], ids=["all", "models"])
def test_after_it_no_run_needs_a_compiler(models, empty_cache):
    done = run("compile", *models)
    assert done.stdout.startswith(f"{len(stored())} modules of kernels are ready")
    for precision in ("float32", "int16", "int8"):
        for words in (["infer", MODEL, *write_photos(1)], ["bench", "yolov4-tiny", "--seconds", 0]):
            with start(*words, "--precision", precision, env=NO_COMPILER) as process:
                said = process.communicate()[1]
            assert process.returncode == 0, said


def test_a_model_and_a_precision_narrow_it_and_every_cpu_widens_it(empty_cache):
    def compiled(*words):
        assert run("compile", *words).exit_code == 0
        names = stored()
        shutil.rmtree(cache.folder())
        return names

    floats = compiled("--precision", "float32")
    assert compiled("yolov4-tiny", "--precision", "float32") < floats < compiled()
    assert not any("-int" in name for name in floats)
    family = {each.name for each in INSTRUCTION_SETS if each.family == current().family}
    assert {f"integer_matmul-{name}-int8" for name in family - {"avx512-popcnt"}} <= compiled(
        "--every-cpu"
    )


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("precision", ["float32", "int16", "int8"])
def test_all_kernels_are_all_that_a_network_calls(seed, precision, monkeypatch):
    wanted, require = set(), library.require
    monkeypatch.setattr(library, "require", lambda units: (wanted.update(units), require(units)))
    example = graphs.example(seed, large=True)
    example.forward(example.load("cpu", precision=precision))
    assert set() < wanted <= set(units_for([current()], precision))


def test_a_cache_that_cannot_be_written_is_an_error(empty_cache, tmp_path):
    (tmp_path / "cache").touch()
    done = run("compile", MODEL)
    assert done.exit_code == 1
    assert "cannot be written" in done.stderr
    assert "set DARKRUN_CACHE_DIR" in done.stderr


def test_nothing_is_written_where_all_is_prebuilt(empty_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "read_prebuilt", lambda _: b"code")
    assert fill_cache() == len(units_for([current()]))
    assert not (tmp_path / "cache").exists()
