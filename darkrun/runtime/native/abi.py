"""How Python calls a kernel.

A kernel takes one named tuple of integers, floats and pointers, packed as 64-bit words. A pointer
is a slot in its top 16 bits and a byte offset below. Each call gives the slots their addresses, so
one packed tape serves every call and every thread.
"""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeVar, get_type_hints

from numpy.typing import NDArray

from darkrun.runtime.native.target import Target

SLOT_SHIFT = 48
ABSOLUTE, SCRATCH, FIRST_FREE_SLOT = 0, 1, 2  # Scratch is private to the running thread.

P = TypeVar("P", bound="Pointer")
Arguments = TypeVar("Arguments", bound=type)


class Pointer(int):
    """Adding to a pointer counts elements. Only kernels can index one."""

    itemsize: ClassVar[int] = 4

    @classmethod
    def to(cls: type[P], array: NDArray[Any]) -> P:
        """The start of ``array``, which the caller must keep alive."""
        assert array.itemsize == cls.itemsize
        return cls(array.__array_interface__["data"][0])

    @classmethod
    def slot(cls: type[P], slot: int) -> P:
        return cls(slot << SLOT_SHIFT)

    def __add__(self: P, elements: int) -> P:
        return type(self)(int.__add__(self, elements * self.itemsize))

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError

    def __setitem__(self, index: int, value: object) -> None:
        raise NotImplementedError


class FloatPtr(Pointer):
    """To float32."""


class IntPtr(Pointer):
    """To int32."""


class WordPtr(Pointer):
    """To int64."""

    itemsize = 8


class InnerPtr(WordPtr):
    """Whatever is given, the kernel gets the address of its ``Call.inner``, packed."""


class BasesPtr(WordPtr):
    """Whatever is given, the kernel gets the slots' addresses, to call other kernels with."""


class BytePtr(Pointer):
    """To uint8."""

    itemsize = 1


NULL = FloatPtr(0)


class Call(NamedTuple):
    """The type of the arguments names the kernel; ``variant`` picks one of its compiled forms."""

    arguments: tuple[Any, ...]
    variant: int = 0
    target: Target | None = None  # In place of the tape's.
    inner: tuple[Any, ...] = ()  # Calls that the kernel makes itself, as it sees fit.


class Home(NamedTuple):
    """The module that holds a kernel, and what the kernel's code depends on."""

    module: str
    bits: tuple[int, ...]  # The arithmetics that it is compiled in.
    popcount: bool  # Whether it counts bits.
    fewest_lanes: int  # Targets with shorter vectors have no use for it.


HOMES: dict[type, Home] = {}


def defined_in(
    module: str, *, bits: tuple[int, ...] = (32,), popcount: bool = False, fewest_lanes: int = 0
) -> Callable[[Arguments], Arguments]:
    """Say which module beside this class holds the kernel that takes it. It is not imported."""

    def register(arguments: Arguments) -> Arguments:
        package = arguments.__module__.rpartition(".")[0]
        HOMES[arguments] = Home(f"{package}.{module}", bits, popcount, fewest_lanes)
        return arguments

    return register


def symbol(arguments: type, variant: int) -> str:
    return f"darkrun_{arguments.__name__}_{variant}"


@cache
def layout(arguments: type) -> struct.Struct:
    """A call as words: the kernel's address, the call's length, then the arguments."""
    codes = (
        "d" if kind is float else "Q" if issubclass(kind, Pointer) else "q"
        for kind in get_type_hints(arguments).values()
    )
    return struct.Struct("=Qq" + "".join(codes))
