"""The registry of models, which replace a function's signature with code that computes shapes."""

import inspect
from collections.abc import Callable
from typing import TypeVar

from tfdsl.mypy.adapter.fullnames import fullname
from tfdsl.mypy.domain.objects import reachable
from tfdsl.mypy.domain.trees import leaves, map_leaves, rebuild
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    Array,
    FixedSeq,
    Function,
    Record,
    Value,
    is_untyped,
    non_none,
    options_of,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.keys import is_key
from tfdsl.mypy.semantics.matching import have_same_axes
from tfdsl.mypy.semantics.numbers import is_number
from tfdsl.mypy.semantics.unknown import call_library, call_unknown
from tfdsl.shapes.sizes import Shape

F = TypeVar("F", bound=Callable[..., Value])

# The model of each function, method or class, by its fullname.
MODELS: dict[str, Function] = {}


def as_function(
    impl: Callable[..., Value], otherwise: Callable[[Frame, Arguments], Value] = call_unknown
) -> Function:
    """Wrap `impl`, which takes the frame and then a call's abstract arguments."""

    def call(frame: Frame, arguments: Arguments) -> Value:
        if arguments.more:
            return otherwise(frame, arguments)
        try:
            return impl(frame, *arguments.positional, **arguments.keywords)
        except TypeError as error:
            # If `impl` is not in the traceback, the arguments were wrong, and mypy reports that.
            inner = error.__traceback__ and error.__traceback__.tb_next
            while inner and inner.tb_frame.f_code.co_name == "<lambda>" and not inner.tb_next:
                inner = inner.tb_next
            if inner is not None:
                raise
            return otherwise(frame, arguments)

    return Function(call)


def model(*targets: Callable[..., object] | str) -> Callable[[F], F]:
    """Register the decorated function as the model of each target.

    A target in tfdsl is the object itself, and calls are bound with its real signature. The model
    takes the frame and then, by name, only the parameters that it needs (`*args` as one tuple).
    A target in another library is its fullname in the stubs, and the model spells out its
    signature, since many builtins have none at run time.
    """

    def register(impl: F) -> F:
        for target in targets:
            if isinstance(target, str):
                MODELS[target] = as_function(impl, call_library)
            else:
                MODELS[fullname(target)] = _with_signature_of(target, impl)
        return impl

    return register


def _with_signature_of(target: Callable[..., object], impl: Callable[..., Value]) -> Function:
    signature = inspect.signature(target)
    _, *names = inspect.signature(impl).parameters
    if missing := [name for name in names if name not in signature.parameters]:
        raise TypeError(f"{fullname(target)} lacks parameters that its model names: {missing}")
    # An empty tuple needs converting. The other defaults are constants, which represent themselves.
    defaults = {name: FixedSeq(()) for name in names if signature.parameters[name].default == ()}

    def call(frame: Frame, arguments: Arguments) -> Value:
        try:
            bound = signature.bind(*arguments.positional, **arguments.keywords)
        except TypeError:
            # mypy reports the wrong arguments.
            return UNKNOWN
        bound.arguments.update(defaults | bound.arguments)
        bound.apply_defaults()
        wanted = {name: bound.arguments[name] for name in names}
        return call_unknown(frame, arguments) if arguments.more else rebuild(impl(frame, **wanted))

    return Function(call)


def method_model(owner: str, name: str, receiver: Value) -> Function | None:
    """Return the model of a method of the class `owner`, bound to `receiver`, if there is one."""

    def call(frame: Frame, arguments: Arguments) -> Value:
        positional = (receiver, *arguments.positional)
        return MODELS[f"{owner}.{name}"].call(frame, arguments._replace(positional=positional))

    return Function(call) if f"{owner}.{name}" in MODELS else None


def inherited_model(record: Record, name: str) -> Function | None:
    """Return the model of a record's method, unless its own class overrides that."""
    owner = next((base for base in record.info.mro if name in base.names), None)
    return None if owner is None else method_model(owner.fullname, name, record)


def known_shape(frame: Frame, value: Value) -> Shape | None:
    value = non_none(value)
    return frame.state.shape(value.shape) if isinstance(value, Array) and not value.open else None


def check_scalar(frame: Frame, check: Callable[[Shape], object], value: Value, what: str) -> None:
    """Apply a check that demands a scalar. If the shape is unknown, the demand is unproved."""
    frame.demand()
    for option in options_of(value):
        if (shape := known_shape(frame, option)) is not None:
            check(shape)
        elif isinstance(option, Array) or is_untyped(option):
            frame.doubt(f"{what} is a scalar", getattr(option, "origin", None))


def as_pair(value: Value) -> tuple[Value, Value]:
    if isinstance(value, FixedSeq) and len(value.items) == 2:
        return value.items[0], value.items[1]
    return UNKNOWN, UNKNOWN


def compare_leaves(
    frame: Frame, check: Callable[[str, Shape, Shape], object], path: str, a: Value, b: Value
) -> None:
    """Apply `check` to each pair of leaves. A pair whose shapes are unknown is unproved."""
    frame.demand()
    # A key that is drawn from is one key, whatever its annotation allows.
    keys = [key.fields.get("bits") for key in reachable(a, b) if is_key(key)]

    def visit(path: str, leaf: Array, other: Value) -> Array:
        first, second = known_shape(frame, leaf), known_shape(frame, other)
        if first is not None and second is not None:
            check(path, first, second)
        elif not (have_same_axes(leaf, other) or leaf in keys or other in keys or is_number(other)):
            origin = leaf.origin or getattr(other, "origin", None)
            frame.doubt(f'"{path}" has the right shape, since a shape is unknown', origin)
        return leaf

    if a is UNKNOWN and (b is UNKNOWN or leaves(path, b)):
        frame.doubt(f'"{path}" has the right shape, since nothing is known of it')
    map_leaves(visit, path, a, b)
