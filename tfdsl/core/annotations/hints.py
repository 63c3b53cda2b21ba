"""The run-time value of `Tensor[Kind, Float32]`: a class that `isinstance` and beartype accept."""

import typing
from functools import cache
from types import UnionType
from typing import Any


class TensorHint(type):
    """The metaclass of a subscripted `Tensor`."""

    origin: type
    kind: Any
    dtype: Any

    def __instancecheck__(cls, value: Any) -> bool:
        return (
            isinstance(value, cls.origin)
            and (cls.kind is Any or issubclass(value.kind, cls.kind))  # type: ignore[attr-defined]
            and (cls.dtype is Any or issubclass(value.dtype, cls.dtype))  # type: ignore[attr-defined]
        )

    def __repr__(cls) -> str:
        # Must match how a union prints this class, or beartype rejects the hint.
        return f"{cls.__module__}.{cls.__name__}"


def is_concrete(argument: object) -> bool:
    """Whether a type argument is free of type variables and forward references."""
    if isinstance(argument, UnionType):
        return all(map(is_concrete, typing.get_args(argument)))
    return isinstance(argument, type)


@cache
def tensor_hint(origin: type, kind: Any, dtype: Any) -> TensorHint:
    name = "Tensor[{}, {}]".format(*(getattr(each, "__name__", each) for each in (kind, dtype)))
    members = {"origin": origin, "kind": kind, "dtype": dtype, "__module__": "tfdsl"}
    return TensorHint(name, (), members)
