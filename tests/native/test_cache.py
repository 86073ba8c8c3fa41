"""The kernel cache, tried with the smallest unit: the tape's runner."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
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


def start(cache, cwd=None, code=RUN, **variables):
    variables = os.environ | variables | {"DARKRUN_CACHE_DIR": str(cache)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, cwd=cwd, env=variables, text=True, **pipes)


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


def test_an_upgrade_under_a_running_process_stores_nothing_under_the_old_key(tmp_path):
    site, cache = tmp_path / "site", tmp_path / "cache"
    shutil.copytree(Path(darkrun.__file__).parent, site / "darkrun")
    upgrade = """
from darkrun.native import cache, target
cache.entry("darkrun.native.runner", target.current())
with open("darkrun/native/scalars.py", "a") as helper:
    helper.write("# A later release.")
"""
    _, errors = start(cache, site, upgrade + RUN).communicate(timeout=600)
    assert "files changed while it was running; start it again" in errors
    assert not list(cache.rglob("*.bin"))


def test_kernel_modules_import_like_any_other():
    names = ["backends.cpu.kernels.matmul", "backends.cpu.pictures.kernels.resize", "native.runner"]
    code = "import " + ", ".join(f"darkrun.{name}" for name in names)
    subprocess.run([sys.executable, "-c", code, "--an-argument"], check=True, timeout=600)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_no_compiler_outlives_its_parent(ending, tmp_path):
    """This unit never finishes, so a compiler that is not stopped stays."""
    (tmp_path / "endless.py").write_text(
        "import os, threading\n"
        "with open('started', 'w') as file: print(os.getpid(), file=file)\n"
        "threading.Event().wait()\n"
    )
    os.mkfifo(tmp_path / "started")
    code = """
import signal
from darkrun.native import library, target
signal.signal(signal.SIGINT, signal.default_int_handler)
library.compile_units([library.Unit("endless", target.current())])
"""
    with start(tmp_path, tmp_path, code) as parent:
        compiler = psutil.Process(int((tmp_path / "started").read_text()))
        parent.send_signal(ending)
    with suppress(psutil.NoSuchProcess):
        for _ in range(1200):
            if compiler.status() == psutil.STATUS_ZOMBIE:  # A container may have nobody to reap it.
                return
            time.sleep(0.1)
        compiler.kill()
        pytest.fail("the compiler went on")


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
        library.compile_units([library.Unit("darkrun.native.runner", current())])
