"""Interprets assignments, and checks those to annotated variables."""

from attrs import evolve
from mypy import nodes
from mypy.nodes import Expression, ListExpr, NameExpr, StarExpr, TupleExpr, Var

from tfdsl.mypy.domain.forms import patterns_in, read_type
from tfdsl.mypy.domain.joins import length_of
from tfdsl.mypy.domain.merges import register
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    FixedSeq,
    Record,
    Seq,
    SymbolicSeq,
    Value,
    is_dim,
    is_mutable,
    non_none,
    uniform_seq,
)
from tfdsl.mypy.interpreter.conditions import forget_facts
from tfdsl.mypy.interpreter.references import record_value
from tfdsl.mypy.interpreter.scopes import names_in
from tfdsl.mypy.semantics.calls import invoke, member
from tfdsl.mypy.semantics.declarations import declare
from tfdsl.mypy.semantics.fields import check_field, set_field
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.mutation import delete_item, forget_contents, mutate, set_item
from tfdsl.mypy.semantics.operators import binary
from tfdsl.mypy.semantics.sequences import item_at, iterate, subscript, window
from tfdsl.shapes.binding import Subject
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Expr
from tfdsl.shapes.text import format_rank, show

# The variables in which a call's state holds its result, and what it has yielded.
RESULT, YIELDED = Var("<result>"), Var("<yielded>")


_CREATORS = (nodes.ListExpr, nodes.DictExpr, nodes.ListComprehension, nodes.DictionaryComprehension)


def assign_statement(frame: Frame, s: nodes.AssignmentStmt) -> None:
    value = frame.evaluate(s.rvalue)
    called = getattr(getattr(s.rvalue, "callee", None), "fullname", None)
    is_new = isinstance(s.rvalue, _CREATORS) or called in ("builtins.list", "builtins.dict")
    if is_new and is_mutable(value):
        register(frame.state, value)
    if isinstance(value, Seq) and _reads_later(frame, s, value):
        value = evolve(uniform_seq(UNKNOWN), once=value.once)
    for target in s.lvalues:
        assign(frame, target, value)


def _reads_later(frame: Frame, s: nodes.AssignmentStmt, value: Seq) -> bool:
    """Whether this is an iterator or a view whose source changes before it may be read."""
    is_view = getattr(getattr(s.rvalue, "callee", None), "name", "") in ("keys", "values", "items")
    if not (value.once or is_view):
        return False
    scope, after = frame.target.program.scope(frame), (s.end_line or s.line) + 1
    is_lazy = isinstance(s.rvalue, nodes.GeneratorExpr)
    return any(
        scope.is_mutated_after(variable, after)
        or (is_lazy and not scope.is_final_after(variable, after, mutable=False))
        for variable in names_in(s) - {getattr(target, "node", None) for target in s.lvalues}
    )


def assign(frame: Frame, target: Expression, value: Value) -> None:
    if isinstance(target, NameExpr) and isinstance(target.node, Var):
        frame.state.values[frame.serial, target.node] = _check_variable(frame, target.node, value)
        if frame.target.program.records_values:
            record_value(frame, target, frame.state.values[frame.serial, target.node])
        if frame.state.facts:
            forget_facts(frame.state, target.node)
    elif isinstance(target, TupleExpr | ListExpr):
        for part, item in zip(target.items, _unpack(frame, target, value), strict=True):
            assign(frame, part.expr if isinstance(part, StarExpr) else part, item)
    elif isinstance(target, nodes.MemberExpr):
        set_field(frame, frame.evaluate(target.expr), target.name, value)
    elif isinstance(target, nodes.IndexExpr):
        container, key = non_none(frame.evaluate(target.base)), frame.evaluate(target.index)
        if is_mutable(container):
            if isinstance(container, FixedSeq) and is_dim(key):
                subscript(frame, container, key)
            mutate(frame, container, set_item(frame.state.snapshot(container), key, value))  # type: ignore[arg-type]
            check_annotation(frame, target.base)
        elif isinstance(container, Record):
            invoke(frame, member(frame, container, "__setitem__"), key, value)
        elif not isinstance(container, Array):
            forget_contents(frame, [container, value])


def augment(frame: Frame, s: nodes.OperatorAssignmentStmt) -> None:
    left, right = frame.evaluate(s.lvalue), frame.evaluate(s.rvalue)
    left = frame.state.latest(left)
    if not is_mutable(left):
        return assign(frame, s.lvalue, binary(frame, s.op, left, right))
    # A list or a dict is changed in place.
    result = binary(frame, s.op, left, iterate(frame, right) if s.op == "+" else right)
    if is_mutable(result):
        mutate(frame, left, result)
    else:
        forget_contents(frame, [left])
    return check_annotation(frame, s.lvalue)


def delete(frame: Frame, target: Expression) -> None:
    if isinstance(target, TupleExpr | ListExpr):
        for item in target.items:
            delete(frame, item)
    elif isinstance(target, nodes.IndexExpr):
        container = frame.state.snapshot(non_none(frame.evaluate(target.base)))
        if is_mutable(container):
            mutate(frame, container, delete_item(container, frame.evaluate(target.index)))


def check_annotation(frame: Frame, expression: Expression) -> None:
    """Check a list or a dict that has been mutated against its variable's or field's annotation."""
    if isinstance(expression, NameExpr) and isinstance(expression.node, Var):
        form = None if expression.node.is_inferred else read_type(expression.node.type)
        if form is not None and patterns_in(form):
            subject = Subject(f'The variable "{expression.name}"')
            declare(frame, form, frame.evaluate(expression), subject)
    elif isinstance(expression, nodes.MemberExpr) and isinstance(expression.expr, NameExpr):
        owner = non_none(frame.evaluate(expression.expr))
        if isinstance(owner, Record) and expression.name in owner.fields:
            check_field(frame, owner, expression.name, owner.fields[expression.name])


def _check_variable(frame: Frame, variable: Var, value: Value) -> Value:
    # A parameter may be rebound to any shape, as in `x = relu(x @ w)`.
    if not variable.is_inferred and not variable.is_argument:
        form = read_type(variable.type)
        if patterns_in(form):
            value = declare(frame, form, value, Subject(f'The variable "{variable.name}"'))
    symbol = value.symbol if isinstance(value, Expr) else None
    if symbol is not None and symbol.name == "_":
        symbol.name = variable.name
    if variable not in frame.volatile():
        return value
    forget_contents(frame, [value])
    return UNKNOWN


def _unpack(frame: Frame, target: TupleExpr | ListExpr, value: Value) -> list[Value]:
    sequence, count = iterate(frame, value), len(target.items)
    star = next((i for i, part in enumerate(target.items) if isinstance(part, StarExpr)), None)
    length = length_of(sequence)
    if isinstance(length, int) and (length != count if star is None else length < count - 1):
        if isinstance(sequence, FixedSeq) and sequence.is_shape:
            what = f"the shape {show(sequence.sizes)}, which has {format_rank(length)},"
        else:
            what = "1 value" if length == 1 else f"{length} values"
        raise ShapeError(f"Cannot unpack {what} into {count} names")
    if isinstance(sequence, FixedSeq) and sequence.is_shape:
        frame.demand()
    elif (
        star is None
        and isinstance(length, Expr)
        and isinstance(sequence, SymbolicSeq)
        and sequence.is_shape
    ):
        frame.doubt(
            f"this shape has {format_rank(count)}, since its rank is unknown",
            length.symbols[0].origin,
        )
    if star is None:
        # Index from the end, since the trailing axes of an open shape are the known ones.
        return [item_at(sequence, i - count) for i in range(count)]
    after = count - star - 1
    middle = window(sequence, star, length - count + 1, mutable=True)
    first, last = range(star), range(-after, 0)
    return [*(item_at(sequence, i) for i in first), middle, *(item_at(sequence, i) for i in last)]
