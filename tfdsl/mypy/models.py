"""Functions that the plugin knows by what they do, and not by their signatures."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tfdsl.mypy.frame import Frame
from tfdsl.mypy.values import UNKNOWN, Arguments, Function, Value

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
