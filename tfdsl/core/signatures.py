"""Checks a call's arguments and result against the function's annotations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from types import CodeType, FrameType
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from tfdsl.context import context
from tfdsl.core.annotations.collect import function_annotations
from tfdsl.core.annotations.forms import (
    ANY,
    ContainerForm,
    Form,
    UnpackedForm,
    dims_of,
    type_parameters,
)
from tfdsl.core.annotations.matching import Matcher, Names
from tfdsl.core.annotations.namespaces import mentioned_locals, signature_of
from tfdsl.core.annotations.plain import holds_tensors
from tfdsl.core.boundary import attach_conditions, caller_frame, public
from tfdsl.core.ir.nodes import SourceLine, user_frame
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import field_names
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.relations import Condition, take_conditions

P = ParamSpec("P")
R = TypeVar("R")


class CheckedCall(NamedTuple):
    """A checked call in progress. `ensure_shape` shares its size names."""

    code: CodeType | None
    binding: Binding
    # The names bound by each `ensure_shape` line. A line that runs again, in a loop, rebinds them.
    ensured: dict[SourceLine, Binding]


def current_call() -> CheckedCall | None:
    """Return the innermost checked call if its own body, and not a callee's, is now running."""
    innermost = context.calls[-1] if context.calls else None
    return innermost if innermost and innermost.code is user_frame().f_code else None


class Signature:
    def __init__(
        self,
        function: Callable[..., Any],
        local_names: Mapping[str, Any],
        *,
        converts_arrays: bool = False,
    ) -> None:
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._annotations = function_annotations(function, self.name, local_names)
        if self.name == "__call__":
            self.name = getattr(function, "__qualname__", self.name).rpartition(">.")[2]
        self._signature = signature_of(function)
        self._function = inspect.unwrap(function)
        self._converts_arrays = converts_arrays
        self._annotations.validate()

    @property
    def forms(self) -> dict[str, Form]:
        return self._annotations.forms

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            return dict(self._signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None

    def match_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Matcher:
        matcher, forms = Matcher(converts_arrays=self._converts_arrays), self.forms
        arguments = self.bind(args, kwargs)
        matcher.self_class = self._defining_class(arguments)
        for name, parameter in self._signature.parameters.items():
            value = arguments.get(name, parameter.default)
            subject = Subject(f'Argument "{name}"', f' of "{self.name}"')
            if name == "self" and name not in forms:
                match_self(matcher, value, subject)
            elif name in forms and (name in arguments or isinstance(value, int | Tensor)):
                matcher.match(_parameter_form(parameter, forms[name]), value, subject, name)
        matcher.binding.finish()
        return matcher

    def _defining_class(self, arguments: dict[str, Any]) -> type | None:
        given = arguments.get("self", arguments.get("cls"))
        given = getattr(self._function, "__self__", given)
        if given is None:
            return None
        cls = given if isinstance(given, type) else type(given)
        path = getattr(self._function, "__qualname__", "").rpartition(".")[0]
        return next((base for base in cls.__mro__ if base.__qualname__ == path), cls)

    def start_call(self, args: Any, kwargs: Any) -> tuple[Matcher, tuple[Condition, ...]]:
        return self.match_arguments(args, kwargs), take_conditions()

    def finish_call(self, matcher: Matcher, deferred: tuple[Condition, ...], result: R) -> R:
        """Check `result`, and attach to it every condition that the annotations deferred."""
        if "return" in self.forms:
            subject = Subject("The result", f' of "{self.name}"')
            matcher.match(self.forms["return"], result, subject, "return")
            matcher.binding.finish()
        context.conditions += deferred
        return attach_conditions(result)

    def call(self, function: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
        matcher, deferred = self.start_call(args, kwargs)
        code = getattr(self._function, "__code__", None)
        context.calls.append(CheckedCall(code, matcher.binding, {}))
        try:
            result = function(*args, **kwargs)
        finally:
            context.calls.pop()
        return self.finish_call(matcher, deferred, result)


def match_self(matcher: Matcher, record: Any, subject: Subject) -> None:
    """A method shares the sizes of its record's `@td.dims`, and its type variables."""
    cls: type = type(record)
    if dims_of(cls):
        matcher.record(record, subject, "self")
    elif type_parameters(cls) and field_names(cls) and holds_tensors(record):
        matcher.record(record, subject, "self", Names(sizes={}))


def _parameter_form(parameter: inspect.Parameter, form: Form) -> Form:
    """The annotation of `*args` or `**kwargs` applies to each item, unless it is unpacked."""
    if isinstance(form, UnpackedForm):
        return form
    if parameter.kind is parameter.VAR_POSITIONAL:
        return ContainerForm(tuple, (form,), repeats=True)
    if parameter.kind is parameter.VAR_KEYWORD:
        return ContainerForm(dict, (form,), repeats=True, keys=ANY)
    return form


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
        return type(function)(_wrap_checked(function.__func__, caller))
    return _wrap_checked(function, caller)


def _wrap_checked(function: Callable[P, R], caller: FrameType) -> Callable[P, R]:
    if isinstance(function, type) or not callable(function):
        raise TypeError(
            f"@td.checked must decorate a function (got {function!r}).\n"
            "For a record use @td.dims, and put @td.checked on its methods."
        )
    signature = Signature(function, mentioned_locals(function, caller))

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return signature.call(function, args, kwargs)

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        started = public(signature.start_call)(args, kwargs)
        result = await cast(Any, function)(*args, **kwargs)
        return public(signature.finish_call)(*started, result)

    is_async = inspect.iscoroutinefunction(function)
    return cast(Callable[P, R], call_async) if is_async else public(call)
