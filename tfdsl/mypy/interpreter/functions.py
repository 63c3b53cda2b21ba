"""Checks a function's body against its signature."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from attrs import evolve
from mypy.nodes import ArgKind, Decorator, FuncDef, Statement, SymbolNode
from mypy.types import CallableType

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.adapter.internals import has_body
from tfdsl.mypy.domain.forms import (
    CallableForm,
    Form,
    RecordForm,
    input_names,
    names_in,
    patterns_in,
    signature,
    walk,
)
from tfdsl.mypy.domain.instances import fill_dims, instantiate, instantiate_record
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    ClassValue,
    DictValue,
    NameEnv,
    Record,
    TypedFunction,
    Value,
    is_mutable,
    uniform_seq,
)
from tfdsl.mypy.interpreter.scopes import Scope, functions_in
from tfdsl.mypy.interpreter.statements import Interpreter
from tfdsl.mypy.semantics.calls import check_obligation, check_value, invoke, member
from tfdsl.mypy.semantics.frame import Frame, State, Target
from tfdsl.mypy.semantics.matching import Obligation
from tfdsl.mypy.semantics.signatures import without_self
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.sizes import Symbol

Outer = Callable[[SymbolNode], tuple[bool, Value]]


def check_function(
    target: Target, function: FuncDef, outer: Outer, enclosing: Binding
) -> tuple[Frame, Binding]:
    """Interpret a function. Return its frame, and the names shared with the `enclosing` scope.

    A name is either shared or local, whichever makes the function pass. So a closure may use the
    enclosing sizes, and a helper may reuse their names.
    """
    if not isinstance(function.type, CallableType):
        return Frame(target), Binding()
    form = signature(function.type, function.type.ret_type)
    inputs = input_names(form)
    overlap = (inputs | names_in(form.result)) & {*enclosing.sizes, *enclosing.packs}
    attempts = []
    for shared in dict.fromkeys(map(frozenset, (overlap - inputs, overlap, ()))):
        binding = Binding()
        binding.sizes = {name: size for name, size in enclosing.sizes.items() if name in shared}
        binding.packs = {name: sizes for name, sizes in enclosing.packs.items() if name in shared}
        frame = _interpret(target, function, form, outer, binding, 2)
        if any(name.name.startswith("*") for name in inputs - shared):
            # Interpret `*batch` at two ranks, since one rank could pass by chance.
            frame.findings.merge(
                _interpret(target, function, form, outer, binding, 1).findings,
                errors=not frame.findings.errors,
            )
        if not frame.findings.errors:
            return frame, binding
        attempts.append((shared == overlap, frame, binding))
    return next((frame, binding) for shares_all, frame, binding in attempts if shares_all)


def _interpret(
    target: Target, function: FuncDef, form: CallableForm, outer: Outer, shared: Binding, rank: int
) -> Frame:
    names = NameEnv(Binding(shared), lambda name: True, rank, exact_ints=True)
    scope = Scope(function.body.body)
    frame = Frame(target, outer, function, volatile=lambda: scope.volatile)
    receiver = _receiver(function, form, names)
    # A name in a `Callable`'s result is one size throughout. The names of its inputs are free.
    nested = (part for parameter in form.parameters for part in walk(parameter.form))
    for callable_ in (part for part in nested if isinstance(part, CallableForm)):
        fixed = (names_in(callable_.result) - input_names(callable_)) | (
            names_in(callable_) & names_in(form.result, callables=False)
        )
        for name in sorted(fixed, key=str):
            if not name.name.startswith("*"):
                names.binding.sizes.setdefault(name, Symbol(name.name).size)
    for argument, (_, kind, parameter) in zip(function.arguments, form.parameters, strict=False):
        variable = argument.variable
        if receiver is not None and argument is function.arguments[0]:
            value = receiver
        elif kind.is_star():
            item = instantiate(parameter, names)
            is_args = kind == ArgKind.ARG_STAR
            value = uniform_seq(item) if is_args else DictValue({}, item, complete=False)
        else:
            value = instantiate(parameter, names, variable.name)
        frame.state.values[variable] = value
    frame.state.names = Binding(names.binding)
    frame.check_result = lambda frame, value: _check_result(frame, form.result, names, value)
    _check_defaults(frame, function, form)
    if isinstance(receiver, Record):
        _check_override(frame, function, receiver)
    if has_body(function):
        Interpreter(frame, partial(define, scope=scope)).block(function.body, frame.state)
    return frame


def _receiver(function: FuncDef, form: CallableForm, names: NameEnv) -> Value:
    """Return the value of `self` or `cls`, and bind the `dims` of `self` in `names`."""
    if not function.info or function.is_static or not form.parameters:
        return None
    if function.is_class or function.name == "__new__":
        return ClassValue(function.info)
    first = form.parameters[0].form
    if isinstance(first, RecordForm) and first.pattern is not None:
        record = instantiate_record(first, names)
    else:
        record = Record(function.info, NameEnv(exact_ints=True))
        if function.name == "__init__":
            # `__init__` determines the sizes that its parameters do not mention.
            decided = (name for name in dims_of(function.info) if name not in input_names(form))
            record.names.binding.sizes = {n: Symbol(n.name, loose=True).size for n in decided}
        fill_dims(function.info, record.names, loose=False)
    for name in dims_of(record.info):
        names.binding.sizes.setdefault(name, record.names.binding.sizes[name])
    return record


def _check_result(frame: Frame, result: Form, names: NameEnv, value: Value) -> None:
    assert frame.function is not None
    subject = Subject("The result", f' of "{frame.function.name}"')
    check_value(frame, result, value, subject, NameEnv(names.binding))


def _check_defaults(frame: Frame, function: FuncDef, form: CallableForm) -> None:
    for argument, parameter in zip(function.arguments, form.parameters, strict=False):
        if argument.initializer is not None and patterns_in(parameter.form):
            with frame.at(argument.initializer):
                subject = Subject(f'The default for "{argument.variable.name}"')
                check_value(frame, parameter.form, frame.evaluate(argument.initializer), subject)


def _check_override(frame: Frame, function: FuncDef, record: Record) -> None:
    if function.name in ("__init__", "__attrs_init__") or function.is_property:
        return
    base = next((info for info in function.info.mro[1:] if function.name in info.names), None)
    inherited = base and member(frame, ClassValue(base), function.name)
    if base and isinstance(inherited, TypedFunction) and len(inherited.forms) == 1:
        shared = Binding()
        sizes = record.names.binding.sizes
        shared.sizes = {name: sizes[name] for name in dims_of(base) if name in sizes}
        subject = Subject(f'This override of "{inherited.name}"')
        method = member(frame, record, function.name)
        with frame.at(function):
            check_obligation(frame, Obligation(without_self(inherited), method, subject), shared)


def define(frame: Frame, statement: Statement, scope: Scope) -> None:
    """Check a function or a class that is defined inside another function."""
    state: State = frame.state.copy()

    def outer(variable: SymbolNode) -> tuple[bool, Value]:
        if variable not in state.values:
            return frame.outer(variable)
        value = state.values[variable]
        is_final = scope.is_final_after(variable, statement.line, mutable=is_mutable(value))
        return (True, value) if is_final and variable not in scope.volatile else (False, UNKNOWN)

    for function in functions_in(statement):
        inner, shared = check_function(frame.target, function, outer, state.names)
        frame.findings.merge(inner.findings)
        frame.revealed |= inner.revealed
        if isinstance(statement, FuncDef | Decorator) and isinstance(function.type, CallableType):
            form = signature(function.type, function.type.ret_type)
            value: Value = TypedFunction(function.name, (form,), NameEnv(shared))
            frame.state.values[statement] = apply_decorators(frame, statement, value)


def apply_decorators(frame: Frame, statement: FuncDef | Decorator, value: Value) -> Value:
    """Apply a local function's decorators. Those outside tfdsl may change any shape."""
    for expression in reversed(statement.decorators) if isinstance(statement, Decorator) else ():
        decorator = frame.evaluate(expression)
        if isinstance(decorator, TypedFunction):
            decorator = evolve(decorator, keeps_shapes=False)
        value = invoke(frame, decorator, value)
    return value
