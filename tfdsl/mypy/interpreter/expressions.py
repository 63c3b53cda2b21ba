"""Evaluates expressions to abstract values."""

from collections.abc import Callable
from typing import Any

from attrs import evolve
from mypy import nodes
from mypy.nodes import Expression, NameExpr

from tfdsl.mypy.domain.joins import Join, join
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    ClassValue,
    Predicate,
    Record,
    Value,
    non_none,
    uniform_seq,
)
from tfdsl.mypy.interpreter import containers
from tfdsl.mypy.interpreter.assignments import assign
from tfdsl.mypy.interpreter.call_sites import call_site
from tfdsl.mypy.interpreter.lambdas import lambda_function
from tfdsl.mypy.interpreter.references import reference, refine_by_type
from tfdsl.mypy.semantics.attributes import attribute
from tfdsl.mypy.semantics.calls import member
from tfdsl.mypy.semantics.frame import Frame, merge
from tfdsl.mypy.semantics.operators import binary, compare, conjunction, truth, unary
from tfdsl.mypy.semantics.sequences import subscript
from tfdsl.shapes.errors import RuleError, UndecidedError
from tfdsl.shapes.sizes import unknown_size


def evaluate(frame: Frame, expression: Expression) -> Value:
    frame.step()
    evaluator = _EVALUATORS.get(type(expression))
    context, origin = frame.context, frame.origin
    frame.context, frame.origin = expression, None
    try:
        value = UNKNOWN if evaluator is None else evaluator(frame, expression)
    except UndecidedError:
        value = UNKNOWN
    except RuleError as error:
        frame.findings.fail(expression, error)
        value = UNKNOWN
    value = _note_loss(frame, expression, refine_by_type(frame, expression, value))
    propagated = value.origin if isinstance(value, Array) else frame.origin
    frame.context, frame.origin = context, origin or propagated
    return value


def _note_loss(frame: Frame, expression: Expression, value: Value) -> Value:
    """Report the first expression in a chain whose shape is unknown, but not the later ones."""
    what = f'"{expression.name}"' if isinstance(expression, NameExpr) else "this expression"
    if isinstance(value, Record) and value.lost:
        value.lost = False
        message = f"The sizes of {what}, a {value.info.name}, are unknown"
        frame.findings.record_loss(expression, message)
    elif isinstance(value, Array) and value.lost and value.origin is None and not value.host:
        if frame.origin is None:
            frame.findings.record_loss(expression, f"The shape of {what} is unknown")
        value = evolve(value, origin=frame.origin or expression)
        if isinstance(expression, NameExpr) and expression.node in frame.state.values:
            current = frame.state.values[expression.node]
            if current is UNKNOWN or isinstance(current, Array):
                frame.state.values[expression.node] = value
    return value


_EVALUATORS: dict[type, Callable[[Frame, Any], Value]] = {NameExpr: reference}


def evaluates(*kinds: type) -> Callable[[Callable[[Frame, Any], Value]], None]:
    return lambda evaluator: _EVALUATORS.update(dict.fromkeys(kinds, evaluator))


evaluates(nodes.IntExpr, nodes.FloatExpr, nodes.ComplexExpr, nodes.StrExpr)(lambda _, e: e.value)
evaluates(nodes.TupleExpr, nodes.ListExpr, nodes.SetExpr)(containers.display)
evaluates(nodes.DictExpr)(containers.dict_display)
evaluates(nodes.GeneratorExpr)(containers.generator)
evaluates(nodes.ListComprehension, nodes.SetComprehension)(containers.comprehension)
evaluates(nodes.DictionaryComprehension)(containers.dict_comprehension)
evaluates(nodes.LambdaExpr)(lambda_function)
evaluates(nodes.CallExpr)(call_site)
evaluates(nodes.BytesExpr)(lambda frame, e: b"")
evaluates(nodes.EllipsisExpr)(lambda frame, e: ...)
evaluates(nodes.AssertTypeExpr)(lambda frame, e: evaluate(frame, e.expr))
evaluates(nodes.UnaryExpr)(lambda frame, e: unary(frame, e.op, evaluate(frame, e.expr)))


@evaluates(nodes.MemberExpr)
def _member(frame: Frame, e: nodes.MemberExpr) -> Value:
    of_class = isinstance(e.expr, nodes.RefExpr) and not isinstance(e.expr.node, nodes.MypyFile)
    if e.node is not None and e.kind is not None and not of_class:
        return reference(frame, e)
    return attribute(frame, evaluate(frame, e.expr), e.name)


@evaluates(nodes.SuperExpr)
def _super(frame: Frame, e: nodes.SuperExpr) -> Value:
    if e.info is None or e.call.args or frame.function is None or not frame.function.arguments:
        return UNKNOWN
    owner = frame.state.values.get(frame.function.arguments[0].variable)
    start = next((base for base in e.info.mro[1:] if e.name in base.names), None)
    if start and isinstance(owner, Record | ClassValue):
        return member(frame, owner, e.name, start)
    return UNKNOWN


@evaluates(nodes.IndexExpr)
def _index(frame: Frame, e: nodes.IndexExpr) -> Value:
    base = evaluate(frame, e.base)
    return base if e.analyzed is not None else subscript(frame, base, evaluate(frame, e.index))


@evaluates(nodes.SliceExpr)
def _slice(frame: Frame, e: nodes.SliceExpr) -> Value:
    parts = (e.begin_index, e.end_index, e.stride)
    bounds = [None if part is None else evaluate(frame, part) for part in parts]
    # A bound that may be None gives an unknown size.
    return slice(*(bound if bound is non_none(bound) else unknown_size() for bound in bounds))


@evaluates(nodes.OpExpr)
def _operator(frame: Frame, e: nodes.OpExpr) -> Value:
    if e.analyzed is not None:
        return UNKNOWN
    left = evaluate(frame, e.left)
    if e.op not in ("and", "or"):
        return binary(frame, e.op, left, evaluate(frame, e.right))
    answer, predicate = truth(left)
    if answer is not None:
        return evaluate(frame, e.right) if answer == (e.op == "and") else left
    before = frame.state
    frame.state = before.assuming(predicate.if_true if e.op == "and" else predicate.if_false)
    right = evaluate(frame, e.right)
    frame.state = merge(before, frame.state) or before
    if not (isinstance(left, Predicate) or isinstance(right, Predicate)):
        return join(non_none(left) if e.op == "or" else left, right)
    if e.op == "and":
        return conjunction([left, right])
    return unary(frame, "not", conjunction([unary(frame, "not", value) for value in (left, right)]))


@evaluates(nodes.ComparisonExpr)
def _comparison(frame: Frame, e: nodes.ComparisonExpr) -> Value:
    values = [evaluate(frame, operand) for operand in e.operands]
    results = [compare(frame, *each) for each in zip(e.operators, values, values[1:], strict=False)]
    return results[0] if len(results) == 1 else conjunction(results)


@evaluates(nodes.ConditionalExpr)
def _conditional(frame: Frame, e: nodes.ConditionalExpr) -> Value:
    answer, predicate = truth(evaluate(frame, e.cond))
    if answer is not None:
        return evaluate(frame, e.if_expr if answer else e.else_expr)
    before, values, states = frame.state, [], []
    for branch, pairs in ((e.if_expr, predicate.if_true), (e.else_expr, predicate.if_false)):
        frame.state = before.assuming(pairs)
        values.append(evaluate(frame, branch))
        states.append(frame.state)
    frame.state = merge(*states) or before
    return Join(states[0].equal, states[1].equal)(*values)


@evaluates(nodes.AssignmentExpr)
def _walrus(frame: Frame, e: nodes.AssignmentExpr) -> Value:
    value = evaluate(frame, e.value)
    assign(frame, e.target, value)
    return value


@evaluates(nodes.YieldExpr, nodes.YieldFromExpr)
def _yield(frame: Frame, e: nodes.YieldExpr | nodes.YieldFromExpr) -> Value:
    value = None if e.expr is None else evaluate(frame, e.expr)
    frame.check_result(frame, value if isinstance(e, nodes.YieldFromExpr) else uniform_seq(value))
    return UNKNOWN


evaluates(nodes.AwaitExpr)(lambda frame, e: (evaluate(frame, e.expr), UNKNOWN)[1])


@evaluates(nodes.RevealExpr)
def _reveal(frame: Frame, e: nodes.RevealExpr) -> Value:
    if e.expr is None:
        return None
    value = evaluate(frame, e.expr)
    frame.revealed[e.expr] = join(frame.revealed.get(e.expr, value), value)
    return value
