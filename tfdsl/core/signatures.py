"""A function's annotations, matched against one call of it."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple, ParamSpec, TypeVar

from tfdsl.core.annotations import ContainerForm, Form, dims_of, mentioned_locals, read_all
from tfdsl.core.build import apply
from tfdsl.core.matching import Matcher
from tfdsl.core.nodes import Where, lowering, user_frame
from tfdsl.core.tensor import Tensor
from tfdsl.core.tracebacks import caller_frame
from tfdsl.core.trees import flatten, unflatten
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.relations import take_conditions
from tfdsl.shapes.state import state

P = ParamSpec("P")
R = TypeVar("R")


class CheckedCall(NamedTuple):
    """A call in progress, whose names `ensure_shape` shares."""

    code: CodeType | None
    binding: Binding
    # What each `ensure_shape` in it has named. One that runs again, in a loop, names afresh.
    ensured: dict[Where, Binding]


class _Calls(threading.local):
    def __init__(self) -> None:
        self.open: list[CheckedCall] = []


_calls = _Calls()


def current_call() -> CheckedCall | None:
    """The checked call whose own body, not that of a function it calls, is now running."""
    innermost = _calls.open[-1] if _calls.open else None
    return innermost if innermost and innermost.code is user_frame().f_code else None


class Signature:
    def __init__(self, function: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        self.name: str = getattr(function, "__name__", type(function).__name__)
        if self.name == "__call__":
            self.name = getattr(function, "__qualname__", self.name).rpartition(">.")[2]
        self._signature = inspect.signature(function)
        self._function = inspect.unwrap(function)
        self._local_names = local_names
        # A malformed shape string should be reported where it is written, not at the first call.
        self._read()

    def _read(self) -> dict[str, Form]:
        function = self._function
        if not inspect.isroutine(function):
            # A partial or a callable record: its signature has gathered the annotations.
            function = _annotated_like(function, self._signature)
        return read_all(function, getattr(function, "__globals__", {}), self._local_names)

    @cached_property
    def forms(self) -> dict[str, Form]:
        forms = self._read()
        for name, parameter in self._signature.parameters.items():
            starred = {parameter.VAR_POSITIONAL: tuple, parameter.VAR_KEYWORD: dict}
            if name in forms and parameter.kind in starred:
                forms[name] = ContainerForm(starred[parameter.kind], (forms[name],), repeats=True)
        return forms

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            return dict(self._signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None

    def match_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Matcher:
        matcher = Matcher()
        arguments = self.bind(args, kwargs)
        for name, parameter in self._signature.parameters.items():
            value = arguments.get(name, parameter.default)
            subject = Subject(f'Argument "{name}"', f' of "{self.name}"')
            if name == "self" and name not in self.forms and dims_of(type(value)):
                matcher.fields(value, subject, name)
            elif name in self.forms and (name in arguments or isinstance(value, int | Tensor)):
                matcher.match(self.forms[name], value, subject, name)
        matcher.binding.finish()
        return matcher

    def match_result(self, matcher: Matcher, result: Any) -> None:
        if "return" in self.forms:
            subject = Subject("The result", f' of "{self.name}"')
            matcher.match(self.forms["return"], result, subject, "return")
            matcher.binding.finish()

    def call(self, function: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
        matcher = self.match_arguments(args, kwargs)
        deferred = take_conditions()
        code = getattr(self._function, "__code__", None)
        _calls.open.append(CheckedCall(code, matcher.binding, {}))
        try:
            result = function(*args, **kwargs)
        finally:
            _calls.open.pop()
        self.match_result(matcher, result)
        state.conditions += deferred
        return keep_conditions(result)


def _annotated_like(callable_: Any, signature: inspect.Signature) -> Any:
    def function() -> None: ...

    annotations = {name: p.annotation for name, p in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    function.__annotations__ = {k: v for k, v in annotations.items() if v is not signature.empty}
    inner = inspect.unwrap(getattr(callable_, "func", type(callable_).__call__))
    # Postponed annotations are read in the module that they were written in.
    like = FunctionType(
        function.__code__, getattr(inner, "__globals__", {}), type(callable_).__name__
    )
    like.__annotations__ = function.__annotations__
    return like


@lowering("identity")
def identity(tf: Any, x: Any) -> Any:
    return x


def keep_conditions(tree: R) -> R:
    """Make `tree` depend on what a check deferred, so that running it verifies that."""
    conditions = take_conditions()
    if not conditions:
        return tree
    atoms, structure = flatten(tree)
    for i, atom in enumerate(atoms):
        if isinstance(atom, Tensor):
            state.conditions += conditions
            atoms[i] = apply(identity, (atom,), atom._shape, atom._dtype)
    result: R = unflatten(structure, atoms)
    return result


def checked(function: Callable[P, R], /) -> Callable[P, R]:
    """Enforce a function's annotations each time that it builds an expression.

    >>> @td.checked
    ... def scale(x: Annotated[F32, "n d"], gain: Annotated[F32, "d"]) -> Annotated[F32, "n d"]:
    ...     return x * gain
    >>> scale(td.ones((2, 3)), td.ones(2))
    Traceback (most recent call last):
    tfdsl.ShapeError: Argument "gain" of "scale" must have shape "d" (got "2"): \
d is 3 (from argument "x"), and the sizes 3 and 2 differ
    """
    caller = caller_frame()
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_checked(function.__func__, caller))
    return _checked(function, caller)


def _checked(function: Callable[P, R], caller: FrameType) -> Callable[P, R]:
    if isinstance(function, type) or not callable(function):
        raise TypeError(
            f"@td.checked must decorate a function (got {function!r}).\n"
            "For a record use @td.dims, and put @td.checked on its methods."
        )
    signature = Signature(function, mentioned_locals(function, caller))

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return signature.call(function, args, kwargs)

    return call
