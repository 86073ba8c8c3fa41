"""Finding a kernel's machine code: in this process, in the wheel, in the cache, or by compiling."""

import ctypes
import sys
from collections.abc import Callable, Iterable

from llvmlite import binding

from darkrun.runtime.native import cache
from darkrun.runtime.native.abi import symbol
from darkrun.runtime.native.children import compile_units
from darkrun.runtime.native.target import Target
from darkrun.runtime.native.units import Unit, unit_of
from darkrun.support import progress
from darkrun.support.locks import ForkSafe

_engines: dict[Unit, binding.ExecutionEngine] = {}  # Never freed: tapes point in.
_loading = ForkSafe()


def address(arguments: type, variant: int, target: Target) -> int:
    require([unit := unit_of(arguments, target)])
    found: int = _engines[unit].get_function_address(symbol(arguments, variant))
    assert found, (arguments, variant)
    return found


def require(units: Iterable[Unit]) -> None:
    """Load these units into this process."""
    with _loading.lock:
        for unit, code in machine_code(unit for unit in units if unit not in _engines).items():
            _engines[unit] = _link(code)


def are_ready(units: Iterable[Unit]) -> bool:
    """Whether none of them needs compiling."""
    return all(unit in _engines or stored(unit) for unit in set(units))


def machine_code(units: Iterable[Unit]) -> dict[Unit, bytes]:
    """Each unit's object code. Those that are not stored are compiled side by side."""
    wanted = list(dict.fromkeys(units))
    found = _stored(wanted)
    if missing := [unit for unit in wanted if unit not in found]:
        with cache.claiming(missing) as release:
            found |= _stored(missing)  # Made by a process that this one waited for.
            for unit in found:
                release(unit)
            if missing := [unit for unit in missing if unit not in found]:
                found |= _compiled(missing, release)
    return found


def stored(unit: Unit) -> bytes | None:
    return cache.read_prebuilt(unit) or cache.read(cache.entry(unit))


def _stored(units: list[Unit]) -> dict[Unit, bytes]:
    return {unit: code for unit in units if (code := stored(unit))}


def _compiled(units: list[Unit], release: Callable[[Unit], None]) -> dict[Unit, bytes]:
    cache.announce("CPU")
    made: dict[Unit, bytes] = {}
    with progress.shown("compiling kernels") as advance:

        def keep(unit: Unit, code: bytes) -> None:  # At once, so that Ctrl-C loses little.
            made[unit] = code
            cache.store(cache.entry(unit), code)
            release(unit)
            advance(len(made), len(units))

        advance(0, len(units))
        compile_units(units, keep)
    return made


def _link(code: bytes) -> binding.ExecutionEngine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    if sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "__chkstk"):
        # A kernel with more than a page of stack calls it. LLVM aborts if it cannot find a symbol.
        probe = ctypes.cast(ctypes.windll.ntdll["__chkstk"], ctypes.c_void_p)
        binding.add_symbol("__chkstk", probe.value)
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
