"""Frozen data classes that cost little to define.

``dataclass`` compiles six methods for each class, and darkrun's hundred kinds of layer and op
took a fifth of a run on one image that way. Here all classes share those methods.
"""

import sys
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

if sys.version_info >= (3, 11):
    from typing import dataclass_transform
else:

    def dataclass_transform(**_: object) -> Any:
        return lambda decorator: decorator


class _Fields(NamedTuple):
    all: dict[str, Field[Any]]
    compared: tuple[str, ...]


@cache
def _fields_of(cls: type) -> _Fields:
    every = {each.name: each for each in fields(cls)}
    return _Fields(every, tuple(name for name, each in every.items() if each.compare))


def _init(self: Any, *values: Any, **named: Any) -> None:
    every = _fields_of(type(self)).all  # type: ignore[arg-type]
    given = dict(zip(every, values, strict=False), **named)
    if len(given) != len(values) + len(named) or not given.keys() <= every.keys():
        raise TypeError(f"{type(self).__name__} takes the fields {', '.join(every)}, each once")
    for name in every.keys() - given.keys():
        default, factory = every[name].default, every[name].default_factory
        if default is MISSING and factory is MISSING:
            raise TypeError(f"{type(self).__name__} needs the field {name}")
        given[name] = default if factory is MISSING else factory()
    vars(self).update(given)
    if hasattr(self, "__post_init__"):
        self.__post_init__()


def _key(self: Any) -> tuple[Any, ...]:
    return tuple(map(vars(self).__getitem__, _fields_of(type(self)).compared))  # type: ignore[arg-type]


def _eq(self: Any, other: Any) -> Any:
    return _key(self) == _key(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(_key(self))


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(self: Any, name: str, *_: object) -> None:
    raise FrozenInstanceError(f"cannot change the field {name!r}")


_METHODS = {"init": _init, "eq": _eq, "hash": _hash, "repr": _repr}
_METHODS |= {"setattr": _refuse, "delattr": _refuse}


def _defined(cls: type[T], kw_only: bool) -> type[T]:
    cls.__doc__ = cls.__doc__ or cls.__name__  # Else ``dataclass`` inspects it to write one.
    for name, method in _METHODS.items():
        if f"__{name}__" not in vars(cls):
            setattr(cls, f"__{name}__", method)
    return dataclass(init=False, eq=False, repr=False, kw_only=kw_only)(cls)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value(cls: type[T]) -> type[T]:
    """As ``dataclass(frozen=True)``."""
    return _defined(cls, kw_only=False)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def keyword_value(cls: type[T]) -> type[T]:
    """As ``dataclass(frozen=True, kw_only=True)``."""
    return _defined(cls, kw_only=True)
