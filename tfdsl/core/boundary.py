"""Wraps each public function, to scope its deferred conditions and shorten its tracebacks."""

import sys
from collections.abc import Callable, Collection, Generator
from functools import wraps
from types import FrameType, FunctionType, GeneratorType
from typing import Any, TypeVar

from tfdsl.context import context
from tfdsl.core.ir.build import apply, identity
from tfdsl.core.ir.effects import GROUP, ControlNode, apply_control
from tfdsl.core.kinds import Build, Value
from tfdsl.core.tensor import Tensor
from tfdsl.core.tracebacks import PACKAGE, shorten_traceback
from tfdsl.core.trees.flatten import flatten, unflatten
from tfdsl.shapes.relations import take_conditions

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# Python calls these methods implicitly, so an error from one is never the user's mistake.
_UNWRAPPED = ("__hash__", "__repr__", "__get__", "__new__", "__getnewargs__", "__setattr__")


def attach_conditions(tree: T, targets: Collection[type] = (Build, Value, ControlNode)) -> T:
    """Attach the pending conditions to each tensor and effect in `tree`, so that a run checks them.

    `targets` are the kinds to replace. A variable is left as it is, so that it can be assigned.
    """
    if not (conditions := take_conditions()):
        return tree
    leaves, structure = flatten(tree)
    kinds = [x._kind if isinstance(x, Tensor) else type(x) for x in leaves]
    positions = [i for i, kind in enumerate(kinds) if kind in targets]
    for i in positions:
        context.conditions, x = conditions, leaves[i]
        if kinds[i] is ControlNode:
            leaves[i] = apply_control(GROUP, (x._token,))
        else:
            leaves[i] = apply(identity, (x,), x._shape, x._dtype)
    result: T = unflatten(structure, leaves) if positions else tree
    return result


def _public_generator(items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    try:
        return (yield from items)
    except BaseException as error:
        shorten_traceback(error)
        raise


def public(function: F) -> F:
    """Wrap `function`, and any function or generator that it returns, as a public entry point.

    Conditions that the call defers but attaches to no node are attached to its result.
    """

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if outer := context.conditions:
            context.conditions = ()
        try:
            result = function(*args, **kwargs)
            if context.conditions:
                result = attach_conditions(result)
        except BaseException as error:
            context.conditions = ()
            shorten_traceback(error)
            # A bare `raise`, because `raise error` would add this frame again.
            raise
        finally:
            if outer:
                context.conditions = outer
        if type(result) is FunctionType and _needs_wrapping(result):
            return public(result)
        return _public_generator(result) if type(result) is GeneratorType else result

    return call  # type: ignore[return-value]


_WRAPPER = public(lambda: None).__code__


def _needs_wrapping(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and code is not _WRAPPER and code.co_filename.startswith(PACKAGE)


def caller_frame() -> FrameType:
    """Return the frame of the current function's caller, skipping a `public` wrapper."""
    frame = sys._getframe(2)
    return frame.f_back if frame.f_code is _WRAPPER and frame.f_back else frame


def wrap_methods(cls: type) -> None:
    for name, member in list(vars(cls).items()):
        is_private = name.startswith("_") and not name.endswith("__")
        if is_private or name in _UNWRAPPED:
            continue
        if type(member) is staticmethod and _needs_wrapping(member.__func__):
            setattr(cls, name, staticmethod(public(member.__func__)))
        elif type(member) is FunctionType and _needs_wrapping(member):
            setattr(cls, name, public(member))


def _wrap_in_module(function: FunctionType) -> Any:
    """Wrap `function` in its defining module too, where `pickle` expects the same object."""
    module, name = vars(sys.modules[function.__module__]), function.__name__
    if module.get(name) is function:
        module[name] = public(function)
    is_replaced = getattr(module.get(name), "__wrapped__", None) is function
    return module[name] if is_replaced else public(function)


def wrap_exports(namespace: dict[str, Any]) -> None:
    """Apply `public` to the functions and methods that a public module exports."""
    for name in namespace["__all__"]:
        member = namespace.get(name)
        if isinstance(member, type):
            wrap_methods(member)
        elif type(member) is FunctionType and _needs_wrapping(member):
            namespace[name] = _wrap_in_module(member)
