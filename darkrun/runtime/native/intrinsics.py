"""Writing an instruction that Numba lacks as a function of LLVM values."""

import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

# Numba also compiles each kernel for this machine, which may lack the target's instructions. It
# sees them as ordinary functions with this before their names, which the compiler then removes.
DISGUISE = "disguised."


def instruction(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates ``emit(builder, *values)``. ``result(*types)`` gives its Numba type.

    Literal integers reach ``emit`` as Python's, so that they can shape the code.
    """

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given = [
                getattr(kind, "literal_value", None) if hasattr(kind, "literal_value") else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            made = emit(builder, *given)
            return context.get_dummy_value() if made is None else made

        def typer(_: Any, *kinds: Any) -> Any:
            return result(*kinds)(*kinds), generate

        typer.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
        typer.__name__ = emit.__name__
        made: Callable[..., Any] = intrinsic(prefer_literal=True)(typer)
        return made

    return decorate


def word(value: Any) -> Any:
    """An integer argument, literal or not, as an LLVM value."""
    return ir.IntType(64)(value) if isinstance(value, int) else value


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    if name.startswith(("llvm.x86.", "llvm.aarch64.")):
        name = DISGUISE + name
        binding.add_symbol(name, 1)  # Numba's own code must link, but is never run.
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def emit_pinned(builder: Any, value: Any) -> Any:
    """The same pointer or integer, computed here and held in a register.

    LLVM would else work out every address of a large tile before the loops, and spill them all.
    """
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], True)


pinned = instruction(lambda value: value)(emit_pinned)
