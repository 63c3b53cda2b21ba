"""Keeps tfdsl's frames and TensorFlow's out of tracebacks, so that one ends at the user's line."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator
from functools import wraps
from types import FrameType, FunctionType, GeneratorType, TracebackType
from typing import Any, TypeVar

from tfdsl.shapes.state import state

F = TypeVar("F", bound=Callable[..., Any])

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = ("tensorflow", "contextlib", "functools", "attr", "beartype")
# Python calls these for its own ends, and an error from one is never the user's.
_UNTOUCHED = ("__hash__", "__repr__", "__get__", "__new__", "__getnewargs__", "__setattr__")


def _is_shown(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return not frame.f_code.co_filename.startswith(PACKAGE) and package not in _LIBRARIES


def _shorten(error: BaseException) -> None:
    if isinstance(error, KeyboardInterrupt):
        # A rule was cut short, and the next node must not inherit what it deferred.
        state.conditions.clear()
    pending: list[BaseException | None] = [] if os.environ.get("TFDSL_FULL_TRACEBACKS") else [error]
    seen = set()
    while pending:
        each = pending.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        pending += [each.__cause__, each.__context__]
        kept, entry = [], each.__traceback__
        while entry is not None:
            kept += [entry] if _is_shown(entry.tb_frame) else []
            entry = entry.tb_next
        for old in reversed(kept):
            entry = TracebackType(entry, old.tb_frame, old.tb_lasti, old.tb_lineno)
        each.__traceback__ = entry


def _quiet_items(items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    try:
        return (yield from items)
    except BaseException as error:
        _shorten(error)
        raise


def quiet(function: F) -> F:
    """`function` with short tracebacks, and so too any function or generator that it makes."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            _shorten(error)
            # Bare, since naming the error would add this frame again.
            raise
        if type(result) is FunctionType and _is_ours(result):
            return quiet(result)
        return _quiet_items(result) if type(result) is GeneratorType else result

    return call  # type: ignore[return-value]


_CALL = quiet(lambda: None).__code__


def _is_ours(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and code is not _CALL and code.co_filename.startswith(PACKAGE)


def caller_frame() -> FrameType:
    """The frame that called the function that calls this."""
    frame = sys._getframe(2)
    return frame.f_back if frame.f_code is _CALL and frame.f_back else frame


def quiet_class(cls: type) -> None:
    for name, member in list(vars(cls).items()):
        is_private = name.startswith("_") and not name.endswith("__")
        if is_private or name in _UNTOUCHED:
            continue
        if type(member) is staticmethod and _is_ours(member.__func__):
            setattr(cls, name, staticmethod(quiet(member.__func__)))
        elif type(member) is FunctionType and _is_ours(member):
            setattr(cls, name, quiet(member))


def _quiet_at_home(function: FunctionType) -> Any:
    """It is replaced where it was defined too, since `pickle` expects the same object there."""
    home, name = vars(sys.modules[function.__module__]), function.__name__
    if home.get(name) is function:
        home[name] = quiet(function)
    is_at_home = getattr(home.get(name), "__wrapped__", None) is function
    return home[name] if is_at_home else quiet(function)


def quiet_exports(namespace: dict[str, Any]) -> None:
    """Apply `quiet` to the functions and methods that a public module exports."""
    for name in namespace["__all__"]:
        member = namespace.get(name)
        if isinstance(member, type):
            quiet_class(member)
        elif type(member) is FunctionType and _is_ours(member):
            namespace[name] = _quiet_at_home(member)
