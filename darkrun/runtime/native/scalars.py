"""Atomics, calls by address and cache hints."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from darkrun.runtime.native.entry import TARGET
from darkrun.runtime.native.intrinsics import call_llvm, instruction, word

INT = ir.IntType(32)
LINE = 16  # The floats that one prefetch brings.


@instruction(lambda *_: types.int64)
def atomic_load(builder: Any, pointer: Any) -> Any:
    return builder.load_atomic(pointer, "acquire", 8, typ=ir.IntType(64))


@instruction(lambda *_: types.int64)
def atomic_add(builder: Any, pointer: Any, amount: Any) -> Any:
    """Returns the value before."""
    return builder.atomic_rmw("add", pointer, word(amount), "acq_rel")


@instruction(lambda *_: types.none)
def pause(builder: Any) -> None:
    """Tell the core that this is a waiting loop."""
    if TARGET.family == "x86":
        call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())


def _call(builder: Any, address: Any, *values: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(builder.inttoptr(address, kind.as_pointer()), values)


@instruction(lambda *_: types.none)
def call_procedure(builder: Any, address: Any) -> None:
    _call(builder, address)


@instruction(lambda *_: types.none)
def call_kernel(builder: Any, address: Any, words: Any, bases: Any) -> None:
    _call(builder, address, words, bases)


def emit_prefetch(builder: Any, pointer: Any, level: int = 2) -> None:
    """Start to bring a line into the cache of that level. No address can fault."""
    line = builder.bitcast(pointer, cgutils.voidptr_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, INT(0), INT(4 - level), INT(1))


@instruction(lambda *_: types.none)
def prefetch(builder: Any, pointer: Any) -> None:
    emit_prefetch(builder, pointer)


@instruction(lambda *_: types.none)
def prefetch_near(builder: Any, pointer: Any) -> None:
    emit_prefetch(builder, pointer, 1)


def emit_fetch_rows(builder: Any, pointer: Any, stride: Any, rows: int) -> None:
    for row in range(rows):
        emit_prefetch(builder, builder.gep(pointer, [builder.mul(word(stride), word(row))]))


fetch_rows = instruction(lambda *_: types.none)(emit_fetch_rows)


@instruction(lambda *_: types.CPointer(types.float32))
def stack_floats(builder: Any, count: int) -> Any:
    """Room for a literal number of floats, aligned to a cache line."""
    room = cgutils.alloca_once(builder, ir.FloatType(), size=count)
    room.align = 64
    return room


@instruction(lambda *_: types.CPointer(types.int64))
def stack_words(builder: Any, count: int) -> Any:
    """Room for a literal number of 64-bit integers."""
    return cgutils.alloca_once(builder, ir.IntType(64), size=count)
