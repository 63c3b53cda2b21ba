"""Interprets assignments, and checks those to annotated variables."""

from attrs import evolve
from mypy import nodes
from mypy.nodes import Expression, ListExpr, NameExpr, StarExpr, TupleExpr, Var

from tfdsl.mypy.domain.forms import patterns_in, read_type
from tfdsl.mypy.domain.instances import field_variable, is_annotated
from tfdsl.mypy.domain.joins import length_of
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    DictValue,
    FixedSeq,
    Record,
    Value,
    is_mutable,
    non_none,
    uniform_seq,
)
from tfdsl.mypy.semantics.calls import check_value
from tfdsl.mypy.semantics.declarations import declare
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.sequences import item_at, iterate, set_item, summary_item
from tfdsl.shapes.binding import Subject
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Expr
from tfdsl.shapes.text import format_rank, show


def assign(frame: Frame, target: Expression, value: Value) -> None:
    if isinstance(target, NameExpr) and isinstance(target.node, Var):
        frame.state.values[target.node] = _check_variable(frame, target.node, value)
    elif isinstance(target, TupleExpr | ListExpr):
        for part, item in zip(target.items, _unpack(frame, target, value), strict=True):
            assign(frame, part.expr if isinstance(part, StarExpr) else part, item)
    elif isinstance(target, nodes.MemberExpr):
        owner = non_none(frame.evaluate(target.expr))
        if isinstance(owner, Record):
            _check_field(frame, owner, target.name, value)
    elif isinstance(target, nodes.IndexExpr):
        container, key = non_none(frame.evaluate(target.base)), frame.evaluate(target.index)
        if is_mutable(container) and isinstance(target.base, NameExpr):
            assign(frame, target.base, set_item(container, key, value))
        else:
            invalidate(frame, target.base)


def _check_variable(frame: Frame, variable: Var, value: Value) -> Value:
    # A parameter may be rebound to any shape, as in `x = relu(x @ w)`.
    if not variable.is_inferred and not variable.is_argument:
        form = read_type(variable.type)
        if patterns_in(form):
            value = declare(frame, form, value, Subject(f'The variable "{variable.name}"'))
    symbol = value.symbol if isinstance(value, Expr) else None
    if symbol is not None and symbol.name == "_":
        symbol.name = variable.name
    return UNKNOWN if variable in frame.volatile() else value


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
    if star is None:
        # Index from the end, since the trailing axes of an open shape are the known ones.
        return [item_at(sequence, i - count) for i in range(count)]
    after = count - star - 1
    if isinstance(sequence, FixedSeq):
        middle: Value = FixedSeq(sequence.items[star : len(sequence.items) - after], mutable=True)
    else:
        middle = uniform_seq(summary_item(sequence), mutable=True)
    first, last = range(star), range(-after, 0)
    return [*(item_at(sequence, i) for i in first), middle, *(item_at(sequence, i) for i in last)]


def _check_field(frame: Frame, record: Record, name: str, value: Value) -> None:
    variable = field_variable(record.info, name)
    if variable is not None and is_annotated(variable) and not record.reshaped:
        subject = Subject(f'The field "{name}"', f' of "{record.info.name}"')
        check_value(frame, read_type(variable.type), value, subject, record.names)


def invalidate(frame: Frame, expression: Expression, *, items: bool = True) -> None:
    """Forget the length, and by default the items, of a list or dict that may have been mutated."""
    while isinstance(expression, nodes.IndexExpr):
        expression = expression.base
    node = expression.node if isinstance(expression, NameExpr) else None
    value: Value = non_none(frame.state.values.get(node)) if node else None
    if node is None or not is_mutable(value):
        return
    if items:
        frame.state.values[node] = UNKNOWN
    elif isinstance(value, DictValue):
        frame.state.values[node] = evolve(value, complete=False)
    else:
        frame.state.values[node] = uniform_seq(summary_item(value), mutable=True)
