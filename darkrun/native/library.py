"""Finding a kernel's machine code: in this process, in the cache, or by compiling it.

Numba runs in child processes. That compiles on several cores, and spares the user's process
Numba's import time, its memory and its global settings.
"""

import base64
import functools
import json
import logging
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile

from llvmlite import binding

from darkrun.native import cache
from darkrun.native.abi import UNITS, symbol
from darkrun.native.cores import available_cores
from darkrun.native.target import Target
from darkrun.support import home
from darkrun.support.errors import BackendError
from darkrun.support.locks import ForkSafe

log = logging.getLogger("darkrun")

# The child takes this process's path. With -m it would import from the working folder too.
_CHILD = "import sys; sys.path[:] = {!a}; import darkrun.native.compiler as c; c.main({!a})"
TARGET_VARIABLE = "DARKRUN_COMPILING_FOR"  # Tells the child. Unlike a user, it may name any target.
_MOST_CHILDREN = 4

_engines: dict[tuple[str, str], binding.ExecutionEngine] = {}  # Never freed: tapes point in.
_loading = ForkSafe()


def address(arguments: type, variant: int, target: Target) -> int:
    require([UNITS[arguments]], target)
    engine = _engines[UNITS[arguments], target.name]
    found: int = engine.get_function_address(symbol(arguments, variant))
    assert found, (arguments, variant)
    return found


def require(units: Iterable[str], target: Target) -> None:
    """Load these modules' kernels, first compiling those that are not cached."""
    with _loading.lock:
        absent = [unit for unit in dict.fromkeys(units) if (unit, target.name) not in _engines]
        code = {unit: cache.read(cache.entry(unit, target)) for unit in absent}
        if missing := [unit for unit in absent if code[unit] is None]:
            _announce()
            fresh = compile_units(missing, target)
            if not all(cache.write(cache.entry(unit, target), fresh[unit]) for unit in fresh):
                log.warning(
                    "darkrun: %s is not writable, so every run will compile again; set %s",
                    home.cache_folder(),
                    home.VARIABLE,
                )
            code |= fresh
        for unit in absent:
            _engines[unit, target.name] = _link(code[unit] or b"")


@functools.cache  # Once, although kernels are compiled in several batches as they are needed.
def _announce() -> None:
    log.warning("darkrun: compiling kernels for this CPU, which happens once ...")


def _link(code: bytes) -> binding.ExecutionEngine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def compile_units(units: Sequence[str], target: Target) -> dict[str, bytes]:
    """Each unit's object code. ``target`` need not be one that this machine can run."""
    count = min(len(units), available_cores(), _MOST_CHILDREN)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
    environment["NUMBA_OPT"] = "0"  # The compiler optimises once, for the target, afterwards.
    environment[TARGET_VARIABLE] = target.name
    path = [os.path.abspath(folder) for folder in sys.path]
    compiled: dict[str, list[str]] = {}
    with ExitStack() as stack:
        children = []
        for share in (units[first::count] for first in range(count)):
            command = [sys.executable, "-c", _CHILD.format(path, list(share))]
            output = stack.enter_context(TemporaryFile())
            try:
                child = subprocess.Popen(
                    command, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output
                )
            except OSError as error:
                raise _failure(str(error)) from None
            stack.enter_context(child)
            stack.callback(child.kill)
            children.append((child, output))
        for child, output in children:
            child.wait()
            output.seek(0)
            text = output.read().decode(errors="replace").strip()
            if child.returncode or not text.endswith("}"):
                log.debug("%s", text)
                raise _failure(text.rpartition("\n")[2])
            compiled |= json.loads(text.rpartition("\n")[2])
    for unit, (sources, _) in compiled.items():
        # Such code may take other arguments than this process gives, and belongs under another key.
        if sources != cache.fingerprint(unit.rpartition(".")[0]):
            raise BackendError("darkrun's files changed while it was running", "start it again")
    return {unit: base64.b64decode(code) for unit, (_, code) in compiled.items()}


def _failure(reason: str) -> BackendError:
    cure = f"check that {sys.executable} is a Python that can import numba"
    return BackendError(f"the kernels could not be compiled ({reason})", cure)
