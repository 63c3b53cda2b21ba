"""The cache key under which a compiled step or metric function is reused."""

from collections.abc import Callable
from types import MethodType
from typing import Any

from attrs import field, frozen


def _identity(function: Callable[..., Any]) -> object:
    # Each lookup of a method makes a new object.
    if isinstance(function, MethodType):
        return id(function.__self__), id(function.__func__)
    return id(function)


@frozen
class ByIdentity:
    """A cache key for any callable, which may be unhashable or equal one that behaves differently.

    If the same object is mutated, the guards of `td.function` detect the change.
    """

    function: Callable[..., Any] = field(eq=_identity)
