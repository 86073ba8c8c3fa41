"""The kernel cache, tried with the smallest unit: the tape's runner."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import darkrun
from darkrun.native import library
from darkrun.native.target import VARIABLE, current, runnable

RUN = """
import sys
from darkrun.native.tape import Tape
from darkrun.native.target import current
steps = []
Tape([[], []], current()).run(1, on_step=lambda: steps.append(1))
print(len(steps), "numba" in sys.modules)
"""


def start(cache, cwd=None, **variables):
    variables = os.environ | variables | {"DARKRUN_CACHE_DIR": str(cache)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", RUN], cwd=cwd, env=variables, text=True, **pipes)


def notices(child):
    output, errors = child.communicate(timeout=600)
    assert output == "3 False\n", errors
    return errors


def compiles(cache, **options):
    return "compiling" in notices(start(cache, **options))


def test_two_first_runs_together_then_a_cached_one(tmp_path):
    assert "compiling" in "".join(map(notices, [start(tmp_path), start(tmp_path)]))
    assert not compiles(tmp_path)
    (entry,) = (tmp_path / "kernels").iterdir()
    assert [stat.S_IMODE(p.stat().st_mode) for p in (entry.parent, entry)] == [0o700, 0o600]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:200]),
        lambda path: path.write_bytes(path.read_bytes()[:-9] + b"different"),
        lambda path: path.chmod(0o666),
    ],
    ids=["cut", "altered", "open to others"],
)
def test_an_entry_that_cannot_be_trusted_is_rebuilt(spoil, tmp_path):
    assert compiles(tmp_path)
    spoil(*(tmp_path / "kernels").iterdir())
    assert compiles(tmp_path)
    assert not compiles(tmp_path)


def test_no_writable_cache_is_no_error(tmp_path):
    (tmp_path / "file").touch()  # Unlike permissions, this stops root too.
    assert "set DARKRUN_CACHE_DIR" in notices(start(tmp_path / "file" / "cache"))


def test_the_installation_is_not_written_to_and_an_upgrade_compiles_again(tmp_path):
    site, cache = tmp_path / "site", tmp_path / "cache"
    shutil.copytree(Path(darkrun.__file__).parent, site / "darkrun")
    files, options = set(site.rglob("*")), {"cwd": site, "PYTHONDONTWRITEBYTECODE": "1"}
    assert compiles(cache, **options)
    assert set(site.rglob("*")) == files
    with (site / "darkrun" / "native" / "scalars.py").open("a") as helper:
        helper.write("# A later release.\n")
    assert compiles(cache, **options)


def test_different_cpus_share_a_home(tmp_path):
    names = dict.fromkeys([runnable()[0].name, runnable()[-1].name])
    for first_time in (True, False):
        assert {compiles(tmp_path, **{VARIABLE: name}) for name in names} == {first_time}


def test_an_instruction_set_that_this_cpu_lacks(monkeypatch):
    monkeypatch.setenv(VARIABLE, "mmx")
    with pytest.raises(darkrun.BackendError, match=runnable()[0].name):
        current()


def test_a_python_that_cannot_compile(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(darkrun.BackendError, match="can import numba"):
        library.compile_units(["darkrun.native.runner"], current())
