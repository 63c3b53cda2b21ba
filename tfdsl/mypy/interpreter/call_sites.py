"""Interprets call expressions: their arguments, and mutations of the lists and dicts passed."""

from attrs import evolve
from mypy import nodes
from mypy.nodes import ArgKind, NameExpr

from tfdsl.mypy.adapter.annotations import annotated_parts
from tfdsl.mypy.domain.forms import ArrayForm, IterableForm, patterns_in, read_type, with_shape
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    Array,
    ClassValue,
    DictValue,
    FixedSeq,
    Function,
    TypedFunction,
    Value,
    is_mutable,
    non_none,
)
from tfdsl.mypy.interpreter.assignments import assign, invalidate
from tfdsl.mypy.semantics.attributes import attribute
from tfdsl.mypy.semantics.calls import call
from tfdsl.mypy.semantics.declarations import declare
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.sequences import (
    MUTATORS,
    apply_mutator,
    iterate,
    known_items,
    summary_item,
)
from tfdsl.shapes.binding import Subject


def _cast(frame: Frame, e: nodes.CallExpr, cast: nodes.CastExpr) -> Value:
    value = frame.evaluate(cast.expr)
    parts = annotated_parts(e.args[0])
    form = read_type(cast.type)
    if parts is not None:
        form = with_shape(cast.type, parts[2])
    if not patterns_in(form):
        if isinstance(value, Array) and isinstance(form, ArrayForm):
            return evolve(value, dtype=None)
        return UNKNOWN
    frame.findings.false_positives.add((e.line, "redundant-cast"))
    if isinstance(value, Array) and value.origin is not None:
        frame.findings.ensure(value.origin)
    return declare(frame, form, UNKNOWN, Subject(""))


def _arguments(frame: Frame, e: nodes.CallExpr) -> Arguments:
    positional: list[Value] = []
    keywords: dict[str, Value] = {}
    more: list[Value] = []
    is_complete = True
    for argument, kind, name in zip(e.args, e.arg_kinds, e.arg_names, strict=True):
        value = frame.evaluate(argument)
        if kind == ArgKind.ARG_STAR2:
            if isinstance(value, DictValue):
                keywords |= value.entries
            is_complete &= isinstance(value, DictValue) and value.complete
        elif name is not None:
            keywords[name] = value
        else:
            sequence = iterate(frame, value) if kind == ArgKind.ARG_STAR else FixedSeq((value,))
            items = known_items(sequence)
            if items is None or more:
                more = [UNKNOWN if more else summary_item(sequence)]
            else:
                positional += items
    # Mark unknown `**kwargs` in `more`, or an op would use its defaults for them.
    return Arguments(tuple(positional), keywords, tuple(more or ([] if is_complete else [UNKNOWN])))


def call_site(frame: Frame, e: nodes.CallExpr) -> Value:
    if isinstance(e.analyzed, nodes.CastExpr):
        return _cast(frame, e, e.analyzed)
    if e.analyzed is not None:
        return frame.evaluate(e.analyzed)
    if (
        isinstance(e.callee, nodes.MemberExpr)
        and e.callee.name in MUTATORS
        and e.callee.kind is None
    ):
        owner = frame.evaluate(e.callee.expr)
        if is_mutable(non_none(owner)):
            given = [frame.evaluate(argument) for argument in e.args]
            method = e.callee.name if all(kind == ArgKind.ARG_POS for kind in e.arg_kinds) else ""
            changed, result = apply_mutator(frame, non_none(owner), method, given)
            if isinstance(e.callee.expr, NameExpr):
                assign(frame, e.callee.expr, changed)
            else:
                invalidate(frame, e.callee.expr)
            return result
        callee = attribute(frame, owner, e.callee.name)
    else:
        callee = frame.evaluate(e.callee)
    arguments = _arguments(frame, e)
    if not _never_mutates(callee):
        for argument, kind in zip(e.args, e.arg_kinds, strict=True):
            if isinstance(argument, NameExpr) and not kind.is_star():
                invalidate(frame, argument, items=not isinstance(callee, TypedFunction))
    return call(frame, callee, arguments)


def _never_mutates(callee: Value) -> bool:
    if isinstance(callee, TypedFunction):
        forms = (parameter.form for form in callee.forms for parameter in form.parameters)
        return not any(isinstance(form, IterableForm) and form.mutable for form in forms)
    return isinstance(callee, ClassValue) or (isinstance(callee, Function) and callee.pure)
