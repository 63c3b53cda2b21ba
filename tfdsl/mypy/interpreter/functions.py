"""Checks a function's body against its signature."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING

from attrs import evolve
from mypy.nodes import ArgKind, Decorator, FuncDef, Statement, SymbolNode

from tfdsl.context import context
from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.adapter.findings import UNKNOWN_SHAPE, Finding, Report, Site
from tfdsl.mypy.adapter.internals import has_body
from tfdsl.mypy.domain import forms
from tfdsl.mypy.domain.forms import (
    CallableForm,
    Form,
    RecordForm,
    input_names,
    names_in,
    patterns_in,
    walk,
)
from tfdsl.mypy.domain.instances import fill_dims, instantiate, instantiate_record
from tfdsl.mypy.domain.merges import merge
from tfdsl.mypy.domain.objects import can_change
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    ClassValue,
    NameEnv,
    Record,
    TypedFunction,
    Value,
)
from tfdsl.mypy.interpreter.scopes import functions_in
from tfdsl.mypy.interpreter.statements import Interpreter
from tfdsl.mypy.interpreter.verdicts import with_nested
from tfdsl.mypy.semantics.calls import check_obligation, check_value, invoke, member
from tfdsl.mypy.semantics.frame import MAX_STEPS, Frame, OutOfStepsError, Source, Target
from tfdsl.mypy.semantics.matching import Obligation
from tfdsl.mypy.semantics.signatures import form_of, without_self
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.sizes import Symbol
from tfdsl.shapes.text import format_rank

if TYPE_CHECKING:
    from tfdsl.mypy.interpreter.program import Program

Outer = Callable[[SymbolNode], tuple[bool, Value]]

# A function that counts the axes of a `*name` is checked with up to this many.
MAX_RANK = 8


def run_check(frame: Frame, body: Callable[[], None], *, catches: bool) -> Report:
    """Run the check of a function or a top level, whose outermost frame is `frame`."""
    target, crash = frame.target, None
    target.frame, frame.context = frame, target.node
    before, context.evidence = context.evidence, target.evidence
    try:
        body()
        state = target.state
        while target.uncalled:
            expression, check = target.uncalled.popitem()
            if expression not in target.findings.followed_sites:
                check()
        target.state, target.frame = state, frame
    except OutOfStepsError:
        message = f"Shapes here are not checked, since inferring them takes over {MAX_STEPS} steps"
        hint = "Move an inner loop to a function of its own."
        site = Site(frame.source.name, target.node)
        target.findings.doubts = {target.node: Finding(UNKNOWN_SHAPE, message, site, (hint,))}
        target.findings.demands[target.node] = site.module
        target.findings.errors.clear()
    except Exception as error:
        # A plugin bug in one function must not cost the user the rest of mypy's results.
        if not catches:
            raise
        crash = f"Shapes here are not checked, because of a bug in tfdsl: {error!r}"
    finally:
        context.evidence = before
    assumes, has_effects = target.evidence.assumed, target.effects > 0
    return Report(
        target.node, frame.source.name, target.findings, assumes, has_effects, target.reads, crash
    )


def check_function(
    program: Program,
    source: Source,
    function: FuncDef,
    enclosing: Binding,
    outer: Outer | None = None,
) -> tuple[Report, set[Symbol]]:
    """Check a function for all sizes. Also return the names that it shares with `enclosing`.

    A name is either shared or local, whichever makes the function pass. So a closure may use the
    enclosing sizes, and a helper may reuse their names.
    """
    form = form_of(function)
    inputs = input_names(form)
    overlap = (inputs | names_in(form.result)) & {*enclosing.sizes, *enclosing.packs}
    attempts = []
    for shared in dict.fromkeys(map(frozenset, (overlap - inputs, overlap, ()))):
        at_rank = partial(
            _check_at_rank, program, source, function, restrict(enclosing, shared), outer
        )
        report, reads_rank = at_rank(2)
        if any(name.name.startswith("*") for name in inputs - shared):
            # One rank could pass by chance.
            _add_rank(report, at_rank(1)[0], None)
            for rank in (
                (0, *range(3, MAX_RANK + 1 if reads_rank else 4)) if program.is_thorough else ()
            ):
                _add_rank(report, at_rank(rank)[0], rank)
        if not report.findings.refutations():
            return report, set(shared)
        attempts.append((shared == overlap, report, set(shared)))
    return next((report, shared) for shares_all, report, shared in attempts if shares_all)


def _check_at_rank(
    program: Program,
    source: Source,
    function: FuncDef,
    shared: Binding,
    outer: Outer | None,
    rank: int,
) -> tuple[Report, bool]:
    """Check with `rank` axes for each `*name`. Also return whether the function counts them."""
    for is_hasty in (True, False):
        target = Target(function, program, outer) if outer else Target(function, program)
        target.is_hasty = is_hasty
        frame = Frame(target, source, function, volatile=program.volatile(function))
        names = NameEnv(Binding(shared), lambda name: True, rank, exact_ints=True)
        body = partial(_interpret, program, frame, form_of(function), names)
        report = run_check(frame, body, catches=program.catches_bugs)
        parts = with_nested([report])
        if not (target.has_skipped and any(x.is_unproved or x.findings.revealed for x in parts)):
            break
    return report, target.reads_rank


def restrict(binding: Binding, names: Collection[Symbol]) -> Binding:
    kept = Binding()
    kept.sizes = {name: size for name, size in binding.sizes.items() if name in names}
    kept.packs = {name: sizes for name, sizes in binding.packs.items() if name in names}
    return kept


def _add_rank(report: Report, other: Report, unusual_rank: int | None) -> None:
    """Merge the check at another rank. What fails only at an unusual one is left unproved."""
    has_errors = bool(report.findings.refutations())
    report.findings.merge(other.findings, errors=unusual_rank is None and not has_errors)
    report.assumes |= other.assumes
    for finding in other.findings.refutations() if unusual_rank is not None else ():
        claim = f'this holds if a "*name" has {format_rank(unusual_rank or 0)}. {finding.message}'
        doubt = finding._replace(code=UNKNOWN_SHAPE, message=f"Cannot prove that {claim}", notes=())
        report.findings.doubts.setdefault(finding.site.context, doubt)


def _interpret(program: Program, frame: Frame, form: CallableForm, names: NameEnv) -> None:
    function = frame.function
    assert isinstance(function, FuncDef)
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
        variable, frame.context = argument.variable, argument
        if receiver is not None and argument is function.arguments[0]:
            value = receiver
        elif kind.is_star():
            is_args = kind == ArgKind.ARG_STAR
            value = instantiate(
                forms.IterableForm(parameter) if is_args else forms.DictForm({}, parameter), names
            )
        else:
            value = instantiate(parameter, names, variable.name)
        frame.state.values[frame.serial, variable] = (
            UNKNOWN if variable in frame.volatile() else value
        )
        if isinstance(value, Array):
            frame.target.parameters.add(value)
            value.origin = frame.site if value.open else None
    frame.state.names, frame.context = Binding(names.binding), function
    frame.check_result = lambda frame, value: _check_result(frame, form.result, names, value)
    _check_defaults(frame, function, form)
    if isinstance(receiver, Record):
        _check_override(frame, function, receiver)
    if has_body(function):
        end = Interpreter(frame, partial(_define, program)).block(function.body, frame.state)
        frame.state = end or merge(*frame.returns[:1]) or frame.state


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
        fill_dims(function.info, record.names, loose=False)
        if function.name == "__init__":
            # `__init__` determines the sizes that its parameters do not mention.
            sizes, record.exact = record.names.binding.sizes, True
            record.names.binding.sizes = {n: s for n, s in sizes.items() if n in input_names(form)}
    for name, size in record.names.binding.sizes.items():
        names.binding.sizes.setdefault(name, size)
    return record


def _check_result(frame: Frame, result: Form, names: NameEnv, value: Value) -> None:
    assert frame.function is not None
    subject = Subject("The result", f' of "{frame.function.name}"')
    check_value(frame, result, value, subject, NameEnv(names.binding, leads=names.leads))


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


def _define(program: Program, frame: Frame, statement: Statement) -> None:
    """Check a function or a class that is defined inside another function."""
    assert isinstance(frame.function, FuncDef)
    state, scope = frame.state.copy(), program.scope_of(frame.function)

    def outer(variable: SymbolNode) -> tuple[bool, Value]:
        if (frame.serial, variable) not in state.values:
            return frame.target.outer(variable)
        value = state.snapshot(state.values[frame.serial, variable])
        is_final = scope.is_final_after(variable, statement.line, mutable=can_change(value))
        return True, value if is_final and variable not in scope.volatile else UNKNOWN

    for function in functions_in(statement):
        report, shared = check_function(program, frame.source, function, state.names, outer)
        frame.findings.nested.append(report)
        frame.target.reads |= report.reads
        frame.target.evidence.assumed |= report.assumes
        program.add_nested(report, shared)
    define_closure(program, frame, statement)


def define_closure(program: Program, frame: Frame, statement: Statement) -> None:
    """Bind the name of a nested function. A decorator outside tfdsl may change any shape."""
    if not isinstance(statement, FuncDef | Decorator):
        return
    function = statement.func if isinstance(statement, Decorator) else statement
    pairs = ((a.variable.name, a.initializer) for a in function.arguments)
    defaults = {name: frame.evaluate(default) for name, default in pairs if default}
    frame.is_captured = True
    value: Value = TypedFunction(
        function.name,
        (form_of(function),),
        NameEnv(restrict(frame.state.names, program.shared_names(function))),
        definition=function,
        transparent=True,
        closure=frame,
        defaults=defaults,
    )
    for expression in reversed(statement.decorators) if isinstance(statement, Decorator) else ():
        decorator = frame.evaluate(expression)
        if isinstance(decorator, TypedFunction):
            decorator = evolve(decorator, keeps_shapes=False)
        value = invoke(frame, decorator, value)
    frame.state.values[frame.serial, statement] = value
