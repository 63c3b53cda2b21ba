"""The cache key under which a compiled step or metric function is reused."""

from collections.abc import Callable
from types import MethodType
from typing import Any


class ByIdentity:
    """A cache key for any callable, which may be unhashable or equal one that behaves differently.

    If the same object is mutated, the guards of `td.function` detect the change.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        # Each lookup of a method makes a new object.
        is_method = isinstance(function, MethodType)
        parts = (function.__self__, function.__func__) if is_method else (function,)  # type: ignore[attr-defined]
        self._ids = tuple(map(id, parts))

    def __hash__(self) -> int:
        return hash(self._ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and self._ids == other._ids
