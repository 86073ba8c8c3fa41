"""Finding a kernel's machine code: in this process, in the cache, or by compiling it.

Numba runs in child processes. That compiles on several cores, and spares the user's process
Numba's import time, its memory and its global settings.
"""

import logging
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, NamedTuple

from llvmlite import binding

from darkrun.native import cache
from darkrun.native.abi import UNITS, symbol
from darkrun.native.cores import available_cores
from darkrun.native.target import Target
from darkrun.support.errors import BackendError
from darkrun.support.locks import ForkSafe

log = logging.getLogger("darkrun")

# With -m, the child would import from the working folder too.
_CHILD = "import sys; sys.path[{}] = {!a}; import darkrun.native.compiler as c; c.main({!a}, {!a})"
PYTHON_VARIABLE = "DARKRUN_COMPILER_PYTHON"  # Names another Python to compile with.
TARGET_VARIABLE = "DARKRUN_COMPILING_FOR"  # Tells the child. Unlike a user, it may name any target.
_MOST_CHILDREN = 4


class Unit(NamedTuple):
    """A module of kernels, compiled as a whole for one target."""

    module: str
    target: Target


_engines: dict[Unit, binding.ExecutionEngine] = {}  # Never freed: tapes point in.
_loading = ForkSafe()


def unit_of(arguments: type, target: Target) -> Unit:
    return Unit(UNITS[arguments], target)


def address(arguments: type, variant: int, target: Target) -> int:
    require([unit := unit_of(arguments, target)])
    found: int = _engines[unit].get_function_address(symbol(arguments, variant))
    assert found, (arguments, variant)
    return found


def require(units: Iterable[Unit]) -> None:
    """Load these units, first compiling those that are not cached, all at once."""
    with _loading.lock:
        absent = [unit for unit in dict.fromkeys(units) if unit not in _engines]
        code = {unit: cache.read(cache.entry(*unit)) for unit in absent}
        if missing := [unit for unit in absent if code[unit] is None]:
            cache.announce("CPU")
            fresh = compile_units(missing)
            cache.store({cache.entry(*unit): made for unit, made in fresh.items()})
            code |= fresh
        for unit in absent:
            _engines[unit] = _link(code[unit] or b"")


def _link(code: bytes) -> binding.ExecutionEngine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def compile_units(units: Sequence[Unit]) -> dict[Unit, bytes]:
    """Each unit's object code. Its target need not be one that this machine can run."""
    workers = min(len(units), available_cores(), _MOST_CHILDREN)
    with TemporaryDirectory(prefix="darkrun-") as folder, ExitStack() as stack:
        children = []
        for target in dict.fromkeys(unit.target for unit in units):
            modules = [unit.module for unit in units if unit.target == target]
            for _ in range(-(-workers * len(modules) // len(units))):
                children.append(_start_compiler(modules, target, folder, stack))
        for child, output in children:
            if child.wait():
                output.seek(0)
                log.debug("%s", text := output.read().decode(errors="replace").strip())
                raise _failure(text.rpartition("\n")[2])
        return {unit: _collect(unit, folder) for unit in units}


def result_file(unit: Unit, folder: str) -> Path:
    """The compiler that creates it takes the unit, and writes its fingerprint and its code."""
    return Path(folder, f"{unit.module}-{unit.target.name}")


def _start_compiler(
    modules: list[str], target: Target, folder: str, stack: ExitStack
) -> tuple["subprocess.Popen[bytes]", IO[bytes]]:
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
    environment["NUMBA_OPT"] = "0"  # The compiler optimises once, for the target, afterwards.
    environment[TARGET_VARIABLE] = target.name
    if python := os.environ.get(PYTHON_VARIABLE):  # It keeps its own packages, and gains darkrun.
        path = "len(sys.path):", [str(Path(__file__).resolve().parents[2])]
    else:
        python, path = sys.executable, (":", [os.path.abspath(entry) for entry in sys.path])
    command = [python, "-c", _CHILD.format(*path, modules, folder)]
    output = stack.enter_context(TemporaryFile())  # noqa: SIM115
    try:
        child = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output
        )
    except OSError as error:
        raise _failure(str(error)) from None
    stack.enter_context(child)
    stack.callback(child.kill)
    return child, output


def _collect(unit: Unit, folder: str) -> bytes:
    try:
        sources, _, code = result_file(unit, folder).read_bytes().partition(b"\n")
    except OSError:
        raise _failure("the compiler left nothing") from None
    # Such code may take other arguments than this process gives, and belongs under another key.
    if sources.decode() != cache.fingerprint(unit.module.rpartition(".")[0]):
        raise BackendError("darkrun's files changed while it was running", "start it again")
    return code


def _failure(reason: str) -> BackendError:
    python = os.environ.get(PYTHON_VARIABLE) or sys.executable
    cure = (
        f"check that {python} is a Python that can import numba, or name one in {PYTHON_VARIABLE}"
    )
    return BackendError(f"the kernels could not be compiled ({reason})", cure)
