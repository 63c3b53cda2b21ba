"""Follows expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from attrs import evolve
from mypy import nodes
from mypy.nodes import ArgKind, Expression, NameExpr

from tfdsl.mypy.assigning import assign, forget
from tfdsl.mypy.attributes import attribute
from tfdsl.mypy.calls import call, member, pair
from tfdsl.mypy.declaring import declare
from tfdsl.mypy.forms import (
    ANY,
    ArrayForm,
    CallableForm,
    ManyForm,
    Parameter,
    patterns_in,
    read,
    with_shape,
)
from tfdsl.mypy.frame import Frame, merge
from tfdsl.mypy.joining import Join, join, join_all, length_of
from tfdsl.mypy.operators import all_of, binary, compare, truth, unary
from tfdsl.mypy.references import reference, refined
from tfdsl.mypy.sequences import (
    MUTATORS,
    chain,
    is_key,
    iterate,
    listed,
    mutated,
    subscript,
    table_values,
    typical,
)
from tfdsl.mypy.spelling import annotated_parts
from tfdsl.mypy.values import (
    UNKNOWN,
    Arguments,
    Array,
    Class,
    Declared,
    Function,
    Guard,
    Items,
    Many,
    Record,
    Table,
    Value,
    is_mutable,
    many,
    present,
)
from tfdsl.shapes.binding import Subject
from tfdsl.shapes.errors import RuleError, ShapeError, UndecidedError
from tfdsl.shapes.sizes import Dim, unknown_size

# A loop or a comprehension over a `range` of at most this length is followed step by step.
MAX_UNROLLED = 8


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
    assign(frame, e.target, value, evaluate)
    return value


@follows(nodes.TupleExpr, nodes.ListExpr, nodes.SetExpr)
def _display(frame: Frame, e: nodes.TupleExpr | nodes.ListExpr | nodes.SetExpr) -> Value:
    parts = [
        iterate(frame, evaluate(frame, item.expr))
        if isinstance(item, nodes.StarExpr)
        else Items((evaluate(frame, item),))
        for item in e.items
    ]
    sequence = chain(parts, mutable=isinstance(e, nodes.ListExpr))
    return UNKNOWN if isinstance(e, nodes.SetExpr) else sequence


@follows(nodes.DictExpr)
def _dict(frame: Frame, e: nodes.DictExpr) -> Value:
    pairs = []
    for key, item in e.items:
        value = evaluate(frame, item)
        if key is not None:
            pairs.append((evaluate(frame, key), value))
        elif isinstance(value, Table) and value.complete:
            pairs += value.entries.items()
        else:
            pairs.append((UNKNOWN, table_values(value) if isinstance(value, Table) else UNKNOWN))
    return _table(pairs)


def _table(pairs: Sequence[tuple[Value, Value]]) -> Table:
    if all(is_key(key) for key, _ in pairs):
        return Table(dict(pairs))
    return Table({}, join_all(value for _, value in pairs), complete=False)


def _rounds(
    frame: Frame, e: nodes.GeneratorExpr | nodes.DictionaryComprehension, level: int = 0
) -> Iterator[Dim | None]:
    """Bind the variables for each round. Each says how many it stands for, if that is not one."""
    if level == len(e.sequences):
        yield None
        return
    sequence = iterate(frame, evaluate(frame, e.sequences[level]))
    items = listed(sequence, MAX_UNROLLED)
    for item in (typical(sequence),) if items is None else items:
        assign(frame, e.indices[level], item, evaluate)
        answers = [truth(evaluate(frame, condition))[0] for condition in e.condlists[level]]
        for inner in _rounds(frame, e, level + 1) if False not in answers else ():
            if None in answers or (items is None and level + 1 < len(e.sequences)):
                yield unknown_size()
            else:
                yield length_of(sequence) if items is None else inner


@follows(nodes.GeneratorExpr)
def _generator(frame: Frame, e: nodes.GeneratorExpr) -> Value:
    parts: list[Items | Many] = []
    for count in _rounds(frame, e):
        item = evaluate(frame, e.left_expr)
        parts.append(Items((item,)) if count is None else many(item, count))
    return chain(parts, mutable=False)


@follows(nodes.ListComprehension, nodes.SetComprehension)
def _comprehension(frame: Frame, e: nodes.ListComprehension | nodes.SetComprehension) -> Value:
    items = evaluate(frame, e.generator)
    is_list = isinstance(e, nodes.ListComprehension) and isinstance(items, Items | Many)
    return evolve(items, mutable=True) if is_list else UNKNOWN


@follows(nodes.DictionaryComprehension)
def _dict_comprehension(frame: Frame, e: nodes.DictionaryComprehension) -> Value:
    pairs = []
    for count in _rounds(frame, e):
        key = evaluate(frame, e.key) if e.key is not None else UNKNOWN
        pairs.append((key if count is None else UNKNOWN, evaluate(frame, e.value)))
    return _table(pairs)


@follows(nodes.YieldExpr, nodes.YieldFromExpr)
def _yield(frame: Frame, e: nodes.YieldExpr | nodes.YieldFromExpr) -> Value:
    value = None if e.expr is None else evaluate(frame, e.expr)
    frame.check_result(value if isinstance(e, nodes.YieldFromExpr) else many(value))
    return UNKNOWN


follows(nodes.AwaitExpr)(lambda frame, e: (evaluate(frame, e.expr), UNKNOWN)[1])


@follows(nodes.LambdaExpr)
def _lambda(home: Frame, e: nodes.LambdaExpr) -> Value:
    defaults = {a.variable: evaluate(home, a.initializer) for a in e.arguments if a.initializer}
    form = CallableForm(tuple(Parameter(a.variable.name, a.kind, ANY) for a in e.arguments), ANY)
    active: list[None] = []

    def follow(frame: Frame, arguments: Arguments) -> Value:
        home.uncalled.pop(e, None)
        if active:
            return UNKNOWN
        given = {name: value for p, name, value in pair(form, arguments) if not p.kind.is_star()}
        rest = arguments.positional[sum(a.kind.is_positional() for a in e.arguments) :]
        for argument in e.arguments:
            variable = argument.variable
            value = given.get(variable.name, defaults.get(variable, UNKNOWN))
            starred = argument.kind == ArgKind.ARG_STAR and rest and not arguments.more
            frame.state.values[variable] = Items(rest) if starred else value
        active.append(None)
        try:
            if frame.target is home.target:
                return evaluate(frame, e.expr())
            # Its lines belong to the module, so an error is the caller's.
            with frame.aside() as found:
                result = evaluate(frame, e.expr())
            for finding in found.errors.values():
                raise ShapeError(finding.message, *finding.notes[:1])
            return result
        finally:
            active.pop()

    def follow_blind() -> None:
        with home.aside() as found:
            follow(home, Arguments())
        home.findings.errors = found.errors | home.findings.errors

    home.uncalled[e] = follow_blind
    return Function(follow)


@follows(nodes.RevealExpr)
def _reveal(frame: Frame, e: nodes.RevealExpr) -> Value:
    if e.expr is None:
        return None
    value = evaluate(frame, e.expr)
    frame.revealed[e.expr] = join(frame.revealed.get(e.expr, value), value)
    return value


def _cast(frame: Frame, e: nodes.CallExpr, cast: nodes.CastExpr) -> Value:
    value = evaluate(frame, cast.expr)
    parts = annotated_parts(e.args[0])
    form = read(cast.type)
    if parts is not None:
        form = with_shape(cast.type, parts[2])
    if not patterns_in(form):
        is_tensor = isinstance(value, Array) and isinstance(form, ArrayForm)
        return evolve(value, dtype=None) if is_tensor else UNKNOWN
    frame.findings.mistaken.add((e.line, "redundant-cast"))
    if isinstance(value, Array) and value.origin is not None:
        frame.findings.ensure(value.origin)
    return declare(frame, form, UNKNOWN, Subject(""))


def _arguments(frame: Frame, e: nodes.CallExpr) -> Arguments:
    positional: list[Value] = []
    keywords: dict[str, Value] = {}
    more: list[Value] = []
    followed = True
    for argument, kind, name in zip(e.args, e.arg_kinds, e.arg_names, strict=True):
        value = evaluate(frame, argument)
        if kind == ArgKind.ARG_STAR2:
            if isinstance(value, Table):
                keywords |= value.entries
            followed &= isinstance(value, Table) and value.complete
        elif name is not None:
            keywords[name] = value
        else:
            sequence = iterate(frame, value) if kind == ArgKind.ARG_STAR else Items((value,))
            items = listed(sequence)
            if items is None or more:
                more = [UNKNOWN if more else typical(sequence)]
            else:
                positional += items
    # An op would take its defaults for the keywords that are out of sight.
    return Arguments(tuple(positional), keywords, tuple(more) if followed else (*more, UNKNOWN)[:1])


@follows(nodes.CallExpr)
def _call(frame: Frame, e: nodes.CallExpr) -> Value:
    if isinstance(e.analyzed, nodes.CastExpr):
        return _cast(frame, e, e.analyzed)
    if e.analyzed is not None:
        return evaluate(frame, e.analyzed)
    if (
        isinstance(e.callee, nodes.MemberExpr)
        and e.callee.name in MUTATORS
        and e.callee.kind is None
    ):
        owner = evaluate(frame, e.callee.expr)
        if is_mutable(present(owner)):
            given = [evaluate(frame, argument) for argument in e.args]
            plain = all(kind == ArgKind.ARG_POS for kind in e.arg_kinds)
            changed, result = mutated(frame, present(owner), e.callee.name if plain else "", given)
            if isinstance(e.callee.expr, NameExpr):
                assign(frame, e.callee.expr, changed, evaluate)
            else:
                forget(frame, e.callee.expr)
            return result
        callee = attribute(frame, owner, e.callee.name)
    else:
        callee = evaluate(frame, e.callee)
    arguments = _arguments(frame, e)
    if not _leaves_arguments_alone(callee):
        for argument, kind in zip(e.args, e.arg_kinds, strict=True):
            if isinstance(argument, NameExpr) and not kind.is_star():
                forget(frame, argument, items=not isinstance(callee, Declared))
    return call(frame, callee, arguments)


def _leaves_arguments_alone(callee: Value) -> bool:
    if isinstance(callee, Declared):
        forms = (parameter.form for form in callee.forms for parameter in form.parameters)
        return not any(isinstance(form, ManyForm) and form.mutable for form in forms)
    return isinstance(callee, Class) or (isinstance(callee, Function) and callee.pure)
