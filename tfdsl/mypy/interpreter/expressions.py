"""Follows expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import evolve
from mypy import nodes
from mypy.nodes import Expression, NameExpr

from tfdsl.mypy.domain.joins import Join, join
from tfdsl.mypy.domain.values import UNKNOWN, Array, Class, Guard, Record, Value, many, present
from tfdsl.mypy.interpreter import containers
from tfdsl.mypy.interpreter.assignments import assign
from tfdsl.mypy.interpreter.call_sites import call_site
from tfdsl.mypy.interpreter.lambdas import lambda_function
from tfdsl.mypy.interpreter.references import reference, refined
from tfdsl.mypy.semantics.attributes import attribute
from tfdsl.mypy.semantics.calls import member
from tfdsl.mypy.semantics.frame import Frame, merge
from tfdsl.mypy.semantics.operators import all_of, binary, compare, truth, unary
from tfdsl.mypy.semantics.sequences import subscript
from tfdsl.shapes.errors import RuleError, UndecidedError
from tfdsl.shapes.sizes import unknown_size


def evaluate(frame: Frame, expression: Expression) -> Value:
    frame.step()
    follow = _FOLLOWERS.get(type(expression))
    place, origin = frame.place, frame.origin
    frame.place, frame.origin = expression, None
    try:
        value = UNKNOWN if follow is None else follow(frame, expression)
    except UndecidedError:
        value = UNKNOWN
    except RuleError as error:
        frame.findings.fail(expression, error)
        value = UNKNOWN
    value = _note_loss(frame, expression, refined(frame, expression, value))
    passed_on = value.origin if isinstance(value, Array) else frame.origin
    frame.place, frame.origin = place, origin or passed_on
    return value


def _note_loss(frame: Frame, expression: Expression, value: Value) -> Value:
    """Report the first expression in a chain whose shape is unknown, and none that follow."""
    what = f'"{expression.name}"' if isinstance(expression, NameExpr) else "this expression"
    if isinstance(value, Record) and value.lost:
        value.lost = False
        frame.findings.lose(expression, f"The sizes of {what}, a {value.info.name}, are unknown")
    elif isinstance(value, Array) and value.lost and value.origin is None and not value.host:
        if frame.origin is None:
            frame.findings.lose(expression, f"The shape of {what} is unknown")
        value = evolve(value, origin=frame.origin or expression)
        if isinstance(expression, NameExpr) and expression.node in frame.state.values:
            held = frame.state.values[expression.node]
            if held is UNKNOWN or isinstance(held, Array):
                frame.state.values[expression.node] = value
    return value


_FOLLOWERS: dict[type, Callable[[Frame, Any], Value]] = {NameExpr: reference}


def follows(*kinds: type) -> Callable[[Callable[[Frame, Any], Value]], None]:
    return lambda follower: _FOLLOWERS.update(dict.fromkeys(kinds, follower))


follows(nodes.IntExpr, nodes.FloatExpr, nodes.ComplexExpr, nodes.StrExpr)(lambda _, e: e.value)
follows(nodes.TupleExpr, nodes.ListExpr, nodes.SetExpr)(containers.display)
follows(nodes.DictExpr)(containers.dict_display)
follows(nodes.GeneratorExpr)(containers.generator)
follows(nodes.ListComprehension, nodes.SetComprehension)(containers.comprehension)
follows(nodes.DictionaryComprehension)(containers.dict_comprehension)
follows(nodes.LambdaExpr)(lambda_function)
follows(nodes.CallExpr)(call_site)
follows(nodes.BytesExpr)(lambda frame, e: b"")
follows(nodes.EllipsisExpr)(lambda frame, e: ...)
follows(nodes.AssertTypeExpr)(lambda frame, e: evaluate(frame, e.expr))
follows(nodes.UnaryExpr)(lambda frame, e: unary(frame, e.op, evaluate(frame, e.expr)))


@follows(nodes.MemberExpr)
def _member(frame: Frame, e: nodes.MemberExpr) -> Value:
    if e.node is not None and e.kind is not None and not _is_class(e.expr):
        return reference(frame, e)
    return attribute(frame, evaluate(frame, e.expr), e.name)


def _is_class(e: Expression) -> bool:
    return isinstance(e, nodes.RefExpr) and not isinstance(e.node, nodes.MypyFile)


@follows(nodes.SuperExpr)
def _super(frame: Frame, e: nodes.SuperExpr) -> Value:
    if e.info is None or e.call.args or frame.function is None or not frame.function.arguments:
        return UNKNOWN
    owner = frame.state.values.get(frame.function.arguments[0].variable)
    start = next((base for base in e.info.mro[1:] if e.name in base.names), None)
    return (
        member(frame, owner, e.name, start)
        if start and isinstance(owner, Record | Class)
        else UNKNOWN
    )


@follows(nodes.IndexExpr)
def _index(frame: Frame, e: nodes.IndexExpr) -> Value:
    base = evaluate(frame, e.base)
    return base if e.analyzed is not None else subscript(frame, base, evaluate(frame, e.index))


@follows(nodes.SliceExpr)
def _slice(frame: Frame, e: nodes.SliceExpr) -> Value:
    parts = (e.begin_index, e.end_index, e.stride)
    bounds = [None if part is None else evaluate(frame, part) for part in parts]
    # One that may be None gives neither size for sure.
    return slice(*(bound if bound is present(bound) else unknown_size() for bound in bounds))


@follows(nodes.OpExpr)
def _operator(frame: Frame, e: nodes.OpExpr) -> Value:
    if e.analyzed is not None:
        return UNKNOWN
    left = evaluate(frame, e.left)
    if e.op not in ("and", "or"):
        return binary(frame, e.op, left, evaluate(frame, e.right))
    answer, guard = truth(left)
    if answer is not None:
        return evaluate(frame, e.right) if answer == (e.op == "and") else left
    before = frame.state
    frame.state = before.assuming(guard.if_true if e.op == "and" else guard.if_false)
    right = evaluate(frame, e.right)
    frame.state = merge(before, frame.state) or before
    if not (isinstance(left, Guard) or isinstance(right, Guard)):
        return join(present(left) if e.op == "or" else left, right)
    if e.op == "and":
        return all_of([left, right])
    return unary(frame, "not", all_of([unary(frame, "not", value) for value in (left, right)]))


@follows(nodes.ComparisonExpr)
def _comparison(frame: Frame, e: nodes.ComparisonExpr) -> Value:
    values = [evaluate(frame, operand) for operand in e.operands]
    results = [compare(frame, *each) for each in zip(e.operators, values, values[1:], strict=False)]
    return results[0] if len(results) == 1 else all_of(results)


@follows(nodes.ConditionalExpr)
def _conditional(frame: Frame, e: nodes.ConditionalExpr) -> Value:
    answer, guard = truth(evaluate(frame, e.cond))
    if answer is not None:
        return evaluate(frame, e.if_expr if answer else e.else_expr)
    before, values, states = frame.state, [], []
    for branch, pairs in ((e.if_expr, guard.if_true), (e.else_expr, guard.if_false)):
        frame.state = before.assuming(pairs)
        values.append(evaluate(frame, branch))
        states.append(frame.state)
    frame.state = merge(*states) or before
    return Join(states[0].equal, states[1].equal)(*values)


@follows(nodes.AssignmentExpr)
def _walrus(frame: Frame, e: nodes.AssignmentExpr) -> Value:
    value = evaluate(frame, e.value)
    assign(frame, e.target, value)
    return value


@follows(nodes.YieldExpr, nodes.YieldFromExpr)
def _yield(frame: Frame, e: nodes.YieldExpr | nodes.YieldFromExpr) -> Value:
    value = None if e.expr is None else evaluate(frame, e.expr)
    frame.check_result(frame, value if isinstance(e, nodes.YieldFromExpr) else many(value))
    return UNKNOWN


follows(nodes.AwaitExpr)(lambda frame, e: (evaluate(frame, e.expr), UNKNOWN)[1])


@follows(nodes.RevealExpr)
def _reveal(frame: Frame, e: nodes.RevealExpr) -> Value:
    if e.expr is None:
        return None
    value = evaluate(frame, e.expr)
    frame.revealed[e.expr] = join(frame.revealed.get(e.expr, value), value)
    return value
