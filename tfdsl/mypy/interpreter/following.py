"""Interprets a function's body with a caller's values, where its signature does not decide."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

from attrs import evolve
from mypy import nodes
from mypy.nodes import ArgKind, FuncDef, FuncItem, Statement

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.adapter.findings import Call, Report
from tfdsl.mypy.adapter.fullnames import KEY
from tfdsl.mypy.adapter.internals import has_body
from tfdsl.mypy.domain import forms
from tfdsl.mypy.domain.forms import CallableForm, input_names, walk
from tfdsl.mypy.domain.instances import instantiate
from tfdsl.mypy.domain.joins import summarize
from tfdsl.mypy.domain.meets import meet
from tfdsl.mypy.domain.merges import merge
from tfdsl.mypy.domain.objects import reachable
from tfdsl.mypy.domain.trees import map_leaves, rebuild
from tfdsl.mypy.domain.values import (
    ANY_FLOAT,
    UNKNOWN,
    Arguments,
    DictValue,
    FixedSeq,
    Function,
    NameEnv,
    Real,
    Record,
    Seq,
    TypedFunction,
    Value,
    is_dim,
)
from tfdsl.mypy.interpreter.assignments import RESULT, YIELDED
from tfdsl.mypy.interpreter.statements import Interpreter
from tfdsl.mypy.semantics.calls import check_value
from tfdsl.mypy.semantics.fields import INITIALIZERS
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.mutation import forget_contents
from tfdsl.mypy.semantics.numbers import derived_size, key_of
from tfdsl.mypy.semantics.signatures import form_of, map_arguments
from tfdsl.mypy.semantics.unknown import all_arguments, call_unknown, leaves_shapes_open
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.sizes import is_loose

if TYPE_CHECKING:
    from tfdsl.mypy.interpreter.program import Program

# The budget: calls are followed this deep, and until the check of one function has taken this many
# steps. A function may call itself this often, if the sizes are numbers.
MAX_DEPTH, MAX_FOLLOWED_STEPS, MAX_RECURSION = 32, 100_000, 8


def follow(
    program: Program, frame: Frame, function: TypedFunction, arguments: Arguments, names: NameEnv
) -> tuple[bool, Value]:
    """Return whether the call's demands and effects are accounted for, and what it returns."""
    definition, closure = function.definition, function.closure
    if definition is None or function.library or not function.transparent:
        return False, UNKNOWN
    source = closure.source if closure else program.module_of(definition)
    if source is None or definition.is_coroutine or arguments.more:
        return False, UNKNOWN
    report, findings = program.report_of(definition), frame.findings
    form, sizes = form_of(definition), (*names.binding.sizes.values(), *all_arguments(arguments))
    # Whether the sizes are mostly numbers. Then a name, such as the batch's, seldom matters.
    is_real = 2 * sum(type(x) is int for x in sizes) >= sum(map(is_dim, sizes))
    is_needed = not report or closure or _needs_following(report, form, is_real)
    if not is_needed and _is_vague(form.result, form):
        is_needed = is_real or not frame.target.is_hasty or _is_bare(form.result)
        frame.target.has_skipped |= not is_needed
    if not (is_needed and has_body(definition)):
        findings.escaped.add(definition)
        frame.target.evidence.assumed |= report is not None and report.assumes
        return has_body(definition) or form.result == forms.ConstantForm(None), UNKNOWN
    if not _is_within_budget(frame, definition, arguments) or (report and report.crash):
        return False, UNKNOWN
    findings.followed.add(definition)
    findings.followed_sites.add(function.site)
    if report and report.has_failed:
        findings.tainted = True
        return True, UNKNOWN
    root = [*frame.stack()][-1]
    parent = closure or (root if root.function is None and root.source is source else None)
    calls = (*frame.calls, Call(frame.site, function.name))
    callee = Frame(
        frame.target, source, definition, parent, frame, calls, program.volatile(definition)
    )
    subject, solved = Subject("The result", f' of "{definition.name}"'), Binding(names.binding)

    def check_result(frame: Frame, value: Value) -> None:
        outer = NameEnv(solved, leads=names.leads)
        check_value(frame, form.result, value, subject, outer)

    callee.check_result = check_result
    values = _parameters(definition, arguments, {})
    stated = NameEnv(Binding(solved), leads=dict(names.leads))
    for parameter, (variable, value) in zip(form.parameters, values.items(), strict=True):
        if function.compiled:
            value = map_leaves(lambda path, leaf: leaf.replace(host=False), "", value)
        is_typed = parameter.form != forms.ANY and not parameter.kind.is_star()
        values[variable] = meet(value, instantiate(parameter.form, stated)) if is_typed else value
    target = frame.target
    before = target.unknown_calls, target.effects
    result = _run(callee, values, solved, program)
    if callee.has_call_failed():
        return True, UNKNOWN
    if is_dim(result) and is_loose(result) and before == (target.unknown_calls, target.effects):
        result = _as_one_size(frame, definition, all_arguments(arguments)) or result
    return True, rebuild(frame.state.snapshot(result)) if function.compiled else result


def _needs_following(report: Report, form: CallableForm, is_real: bool) -> bool:
    """Whether a call may do or demand more than the signature says."""
    if report.has_effects or report.node.name in INITIALIZERS:
        return True
    if any(
        part == forms.ANY or isinstance(part, forms.TypeVarForm)
        for p in form.parameters
        for part in walk(p.form)
    ):
        return True
    return bool(form.parameters) and (report.is_unproved or (report.assumes and is_real))


def _is_bare(result: forms.Form) -> bool:
    """Whether a result has a part whose annotation says nothing of its sizes."""
    parts = walk(result)
    has_numbers = any(
        p == forms.SizeForm()
        or isinstance(p, CallableForm | forms.TypeVarForm)
        or (isinstance(p, forms.RecordForm) and p.info.fullname == KEY)
        for p in parts
    )
    return has_numbers or leaves_shapes_open(result)


def _is_vague(result: forms.Form, function: CallableForm) -> bool:
    """Whether two values of this form may differ in anything that bears on a shape."""
    if isinstance(result, forms.TupleForm):
        return any(_is_vague(item, function) for item in result.items)
    if isinstance(result, forms.ConstantForm):
        return result.value is not None and result.value is not ANY_FLOAT
    is_library = isinstance(result, forms.RecordForm) and result.info.fullname.startswith("tfdsl.")
    pattern = getattr(result, "pattern", None)
    if pattern is None or not (is_library or isinstance(result, forms.ArrayForm | forms.SizeForm)):
        return True
    has_new_names = not input_names(function).issuperset(pattern.variables)
    is_method = bool(function.parameters) and function.parameters[0].name == "self"
    if (
        has_new_names
        and is_method
        and isinstance(owner := function.parameters[0].form, forms.RecordForm)
    ):
        has_new_names = not (input_names(function) | {*dims_of(owner.info)}).issuperset(
            pattern.variables
        )
    return has_new_names or any(axis.size is None for axis in pattern.axes)


def _is_within_budget(frame: Frame, definition: FuncItem, arguments: Arguments) -> bool:
    stack = [each.function for each in frame.stack()]
    if len(stack) > MAX_DEPTH or frame.target.steps > MAX_FOLLOWED_STEPS:
        return False
    if definition not in stack:
        return True
    # Only what is known exactly can end a recursion, or make it a call on another layer.
    given = all_arguments(arguments)
    is_known = any(
        type(x) is int or isinstance(x, FixedSeq) or getattr(x, "exact", False) for x in given
    )
    return is_known and stack.count(definition) < MAX_RECURSION


def _parameters(
    function: FuncItem, arguments: Arguments, defaults: Mapping[str, Value]
) -> dict[nodes.Var, Value]:
    names = [argument.variable.name for argument in function.arguments]
    parameters = map(forms.Parameter, names, function.arg_kinds, [forms.ANY] * len(names))
    found = list(map_arguments(CallableForm(tuple(parameters), forms.ANY), arguments))
    values: dict[nodes.Var, Value] = {}
    for name, argument in zip(names, function.arguments, strict=True):
        given = {label: value for parameter, label, value in found if parameter.name == name}
        if argument.kind == ArgKind.ARG_STAR:
            items = FixedSeq(tuple(given.values()))
            values[argument.variable] = (
                summarize([items], None, mutable=False) if arguments.more else items
            )
        elif argument.kind == ArgKind.ARG_STAR2:
            values[argument.variable] = DictValue(given)
        else:
            values[argument.variable] = given.get(name, defaults.get(name, UNKNOWN))
    return values


def _run(
    callee: Frame, values: Mapping[nodes.Var, Value], names: Binding, program: Program | None = None
) -> Value:
    """Run a body in its caller's state, and leave the state in which it has returned."""
    function, caller, target = callee.function, callee.caller, callee.target
    assert function is not None and caller is not None
    caller.settle()
    before = caller.state
    state = target.state = before.copy()
    state.values |= {(callee.serial, variable): value for variable, value in values.items()}
    state.names, target.frame, callee.context = names, callee, function
    if function.is_generator:
        state.values[callee.serial, YIELDED] = FixedSeq(())

    def define(frame: Frame, statement: Statement) -> None:
        if program is not None:
            program.define_closure(frame, statement)

    try:
        end = Interpreter(callee, define).block(function.body, state)
        if end is not None:
            end.values[callee.serial, RESULT] = None
        with callee.at(function):
            end = merge(*callee.returns, end)
    finally:
        target.frame = caller
    result = end.values[callee.serial, RESULT] if end else UNKNOWN
    if function.is_generator:
        items = end.values[callee.serial, YIELDED] if end else None
        if not isinstance(items, Seq):
            items = summarize([FixedSeq(tuple(callee.yields))], None, mutable=False)
        result = evolve(items, once=True)
    state = target.state = end or before
    state.names, state.guesses = before.names, before.guesses
    state.facts = {key: fact for key, fact in state.facts.items() if key[0] != callee.serial}
    if function.is_generator:
        # Its changes to objects happen at times that are not known.
        changed = (
            key
            for key, now in state.heap.items()
            if now is not before.heap.get(key, now if key.local else None)
        )
        forget_contents(
            caller, [key.initial for key in changed if not getattr(key.initial, "once", False)]
        )
    if not callee.is_captured:
        state.values = {slot: x for slot, x in state.values.items() if slot[0] != callee.serial}
    return result


def _as_one_size(frame: Frame, function: FuncDef, given: list[Value]) -> Value:
    """Return the size that stands for the result of a pure function on these arguments."""
    keys: list[Hashable] = []
    for value in given:
        if not (
            value is None or isinstance(value, Record | Real | int | float | str) or is_dim(value)
        ):
            return None
        keys.append(value if value is None or isinstance(value, Record | str) else key_of(value))
    operands = [value for value in reachable(*given) if is_dim(value) or isinstance(value, Real)]
    return derived_size(frame, (function, *keys), function.name, operands)


def lambda_function(enclosing: Frame, e: nodes.LambdaExpr) -> Value:
    """A lambda has no signature, so its body is interpreted at each call."""
    pairs = ((a.variable.name, a.initializer) for a in e.arguments)
    defaults = {name: enclosing.evaluate(default) for name, default in pairs if default}
    enclosing.is_captured = True

    def interpret(frame: Frame, arguments: Arguments) -> Value:
        if not _is_within_budget(frame, e, Arguments()):
            return call_unknown(frame, arguments)
        frame.findings.followed_sites.add(e)
        site, calls = frame.context, frame.calls
        is_inline = frame.source is enclosing.source and site.line <= e.line <= (
            site.end_line or site.line
        )
        if not (is_inline or (enclosing is frame and not frame.calls)):
            calls += (Call(frame.site, "lambda"),)
        callee = Frame(frame.target, enclosing.source, e, enclosing, frame, calls)
        return _run(callee, _parameters(e, arguments, defaults), frame.state.names)

    state = enclosing.state.copy()

    def interpret_uncalled() -> None:
        enclosing.state, enclosing.context = state, e
        enclosing.target.frame = enclosing
        interpret(enclosing, Arguments(more=(UNKNOWN,)))

    enclosing.target.uncalled.setdefault(e, interpret_uncalled)
    return Function(interpret, enclosing)
