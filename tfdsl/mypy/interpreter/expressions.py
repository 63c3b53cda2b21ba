"""Evaluates expressions to abstract values."""

from collections.abc import Callable
from typing import Any

from mypy import nodes
from mypy.nodes import Expression, NameExpr

from tfdsl.mypy.domain.merges import merge, register
from tfdsl.mypy.domain.state import State
from tfdsl.mypy.domain.trees import rebuild
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    ClassValue,
    FixedSeq,
    Function,
    Object,
    Predicate,
    Record,
    Seq,
    TypedFunction,
    Value,
    is_untyped,
    non_none,
)
from tfdsl.mypy.interpreter import containers
from tfdsl.mypy.interpreter.assignments import YIELDED, assign
from tfdsl.mypy.interpreter.call_sites import call_site
from tfdsl.mypy.interpreter.conditions import split, split_by
from tfdsl.mypy.interpreter.following import lambda_function
from tfdsl.mypy.interpreter.references import as_settings, record_value, reference, refine_by_type
from tfdsl.mypy.semantics.attributes import attribute
from tfdsl.mypy.semantics.calls import invoke, member
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.operators import binary, compare, conjunction, unary
from tfdsl.mypy.semantics.registry import MODELS, as_function
from tfdsl.mypy.semantics.sequences import chain, iterate, subscript, summary_item
from tfdsl.shapes.errors import RuleError
from tfdsl.shapes.sizes import unknown_size

# The variable that holds the value of an expression while its branches are joined.
_JOINED = nodes.Var("<joined>")


def evaluate(frame: Frame, expression: Expression) -> Value:
    frame.step()
    target, context = frame.target, frame.context
    if target.evidence.demanded:
        frame.settle()
    frame.context = expression
    try:
        evaluator = _EVALUATORS.get(type(expression))
        value = UNKNOWN if evaluator is None else evaluator(frame, expression)
    except RuleError as error:
        frame.fail(error)
        value = UNKNOWN
    if isinstance(value, Object) and value.identity is not None:
        value = target.state.latest(value)
    value = refine_by_type(frame, expression, value)
    if isinstance(value, Array) and value.open and value.origin is None:
        value.origin = frame.site
    elif isinstance(value, Seq) and value.once and value.identity is None:
        register(target.state, value)
    if target.program.records_values and not isinstance(value, Function | TypedFunction):
        record_value(frame, expression, value)
    if target.evidence.demanded:
        frame.settle()
    frame.context = context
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
    if e.info is None or frame.function is None or not frame.function.arguments:
        return UNKNOWN
    owner = frame.state.latest(
        frame.state.values.get((frame.serial, frame.function.arguments[0].variable))
    )
    if e.name == "__setattr__":
        return as_function(
            lambda frame, name, value, /: invoke(
                frame, MODELS["builtins.setattr"], owner, name, value
            )
        )
    order = (
        owner.info.mro
        if isinstance(owner, Record | ClassValue) and e.info in owner.info.mro
        else e.info.mro
    )
    start = next((base for base in order[order.index(e.info) + 1 :] if e.name in base.names), None)
    if start and isinstance(owner, Record | ClassValue):
        return member(frame, owner, e.name, start)
    return UNKNOWN


@evaluates(nodes.IndexExpr)
def _index(frame: Frame, e: nodes.IndexExpr) -> Value:
    base = evaluate(frame, e.base)
    if e.analyzed is not None:
        return base
    index = evaluate(frame, e.index)
    if is_untyped(base) and isinstance(index, str):
        base = as_settings(frame, e.base)
    return subscript(frame, frame.state.latest(base), index)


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
    goes_on, stops = split_by(frame, e.left, left)[:: 1 if e.op == "and" else -1]
    if goes_on is None:
        return left
    frame.state = goes_on
    right = evaluate(frame, e.right)
    if stops is None:
        return right
    value = _join_paths(
        frame, (stops, non_none(left) if e.op == "or" else left), (frame.state, right)
    )
    if not (isinstance(left, Predicate) and isinstance(right, Predicate)):
        return value
    if e.op == "and":
        return conjunction([left, right])
    return unary(frame, "not", conjunction([unary(frame, "not", value) for value in (left, right)]))


def _join_paths(frame: Frame, *paths: tuple[State, Value]) -> Value:
    """Continue in the join of the paths' states, and return that of their values."""
    slot = frame.serial, _JOINED
    for state, value in paths:
        state.values[slot] = value
    frame.state = merge(*(state for state, _ in paths)) or frame.state
    return frame.state.values.pop(slot, UNKNOWN)


@evaluates(nodes.ComparisonExpr)
def _comparison(frame: Frame, e: nodes.ComparisonExpr) -> Value:
    values = [evaluate(frame, operand) for operand in e.operands]
    results = [compare(frame, *each) for each in zip(e.operators, values, values[1:], strict=False)]
    return results[0] if len(results) == 1 else conjunction(results)


@evaluates(nodes.ConditionalExpr)
def _conditional(frame: Frame, e: nodes.ConditionalExpr) -> Value:
    paths = []
    for state, branch in zip(split(frame, e.cond), (e.if_expr, e.else_expr), strict=True):
        if state is not None:
            frame.state = state
            value = evaluate(frame, branch)
            paths.append((frame.state, value))
    return _join_paths(frame, *paths)


@evaluates(nodes.AssignmentExpr)
def _walrus(frame: Frame, e: nodes.AssignmentExpr) -> Value:
    value = evaluate(frame, e.value)
    assign(frame, e.target, value)
    return value


@evaluates(nodes.YieldExpr, nodes.YieldFromExpr)
def _yield(frame: Frame, e: nodes.YieldExpr | nodes.YieldFromExpr) -> Value:
    value = None if e.expr is None else evaluate(frame, e.expr)
    # The generator is run to its end at once, so an item must not see its later changes.
    value = rebuild(frame.state.snapshot(value))
    items = iterate(frame, value) if isinstance(e, nodes.YieldFromExpr) else FixedSeq((value,))
    frame.check_result(frame, items)
    frame.yields.append(summary_item(items))
    if isinstance(earlier := frame.state.values.get((frame.serial, YIELDED)), Seq):
        frame.state.values[frame.serial, YIELDED] = chain([earlier, items], mutable=False)
    return UNKNOWN


evaluates(nodes.AwaitExpr)(lambda frame, e: (evaluate(frame, e.expr), UNKNOWN)[1])


@evaluates(nodes.RevealExpr)
def _reveal(frame: Frame, e: nodes.RevealExpr) -> Value:
    if e.expr is None:
        return None
    value = evaluate(frame, e.expr)
    if not frame.calls:
        frame.findings.revealed.add(e.expr)
        record_value(frame, e.expr, value)
    return value
