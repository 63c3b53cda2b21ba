"""Interprets call expressions and their arguments."""

from mypy import nodes
from mypy.nodes import ArgKind
from mypy.types import Instance, get_proper_type

from tfdsl.mypy.adapter.annotations import annotated_parts
from tfdsl.mypy.domain.forms import ArrayForm, patterns_in, read_type, with_shape
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    Array,
    DictValue,
    FixedSeq,
    Value,
    is_untyped,
)
from tfdsl.mypy.interpreter.assignments import check_annotation
from tfdsl.mypy.semantics.calls import call
from tfdsl.mypy.semantics.classes import is_instance
from tfdsl.mypy.semantics.containers import MUTATORS
from tfdsl.mypy.semantics.declarations import declare
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.sequences import iterate, known_items, summary_item
from tfdsl.mypy.semantics.unknown import call_library, call_unknown
from tfdsl.shapes.binding import Subject


def _cast(frame: Frame, e: nodes.CallExpr, cast: nodes.CastExpr) -> Value:
    value = frame.evaluate(cast.expr)
    parts = annotated_parts(e.args[0])
    form = read_type(cast.type)
    if parts is not None:
        form = with_shape(cast.type, parts[2])
    if not patterns_in(form):
        if isinstance(value, Array) and isinstance(form, ArrayForm):
            return value.replace(dtype=None)
        return UNKNOWN if isinstance(value, Array) else value
    frame.findings.false_positives.add((e.line, "redundant-cast"))
    return declare(frame, form, UNKNOWN, Subject(""), trusted=True)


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
    if getattr(e.callee, "fullname", None) == "builtins.isinstance" and len(e.args) == 2:
        return is_instance(frame, frame.evaluate(e.args[0]), e.args[1])
    callee = frame.evaluate(e.callee)
    arguments = _arguments(frame, e)
    if is_untyped(callee):
        return _call_untyped(frame, e.callee, arguments)
    result = call(frame, callee, arguments)
    if isinstance(e.callee, nodes.MemberExpr) and e.callee.name in MUTATORS:
        check_annotation(frame, e.callee.expr)
    return result


def _call_untyped(frame: Frame, callee: nodes.Expression, arguments: Arguments) -> Value:
    """Call an unknown value, which is a library's function unless it may be the program's own."""
    root = callee
    while isinstance(root, nodes.MemberExpr):
        root = root.expr
    node = getattr(root, "node", None)
    program = frame.target.program
    if isinstance(node, nodes.MypyFile | nodes.TypeInfo) and program.is_library(node.fullname):
        return call_library(frame, arguments)
    if getattr(node, "is_suppressed_import", False):
        return call_library(frame, arguments)
    if not isinstance(callee, nodes.MemberExpr):
        is_library = node is not None and program.is_library(node.fullname)
        return (call_library if is_library else call_unknown)(frame, arguments)
    methods = program.methods_named(callee.name)
    frame.findings.escaped.update(methods)
    is_own = methods or getattr(node, "is_self", False) or getattr(node, "is_argument", False)
    typ = get_proper_type(frame.source.types.get(callee.expr))
    is_library = isinstance(typ, Instance) and program.is_library(typ.type.fullname)
    may_be_own = is_own and not is_library and callee.name not in MUTATORS
    return (call_unknown if may_be_own else call_library)(frame, arguments)
