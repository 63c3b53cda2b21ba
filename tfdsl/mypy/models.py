"""Functions that the plugin knows by what they do, and not by their signatures."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tfdsl.mypy.frame import Frame
from tfdsl.mypy.trees import map_leaves
from tfdsl.mypy.values import UNKNOWN, Arguments, Array, Function, Items, Value, present
from tfdsl.shapes.sizes import Shape

F = TypeVar("F", bound=Callable[..., Value])


def modelled(behaviour: Callable[..., Value]) -> Function:
    """`behaviour` takes the frame, and then the function's own arguments as stand-in values."""

    def call(frame: Frame, arguments: Arguments) -> Value:
        if arguments.more:
            return UNKNOWN
        try:
            return behaviour(frame, *arguments.positional, **arguments.keywords)
        except TypeError as error:
            # With no frame of its own in the traceback, the call had the wrong arguments.
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
            return UNKNOWN

    return Function(call, pure=True)


class Models(dict[str, Function]):
    def of(self, *fullnames: str) -> Callable[[F], F]:
        def register(behaviour: F) -> F:
            self.update(dict.fromkeys(fullnames, modelled(behaviour)))
            return behaviour

        return register


def known_shape(frame: Frame, value: Value) -> Shape | None:
    value = present(value)
    return frame.state.shape(value.shape) if isinstance(value, Array) and not value.open else None


def as_pair(value: Value) -> tuple[Value, Value]:
    if isinstance(value, Items) and len(value.items) == 2:
        return value.items[0], value.items[1]
    return UNKNOWN, UNKNOWN


def compare_leaves(
    frame: Frame, check: Callable[[str, Shape, Shape], object], place: str, a: Value, b: Value
) -> None:
    """Apply `check` to each pair of leaves whose shapes are known."""

    def visit(place: str, leaf: Array, other: Value) -> Array:
        first, second = known_shape(frame, leaf), known_shape(frame, other)
        if first is not None and second is not None:
            check(place, first, second)
        return leaf

    map_leaves(visit, place, a, b)
