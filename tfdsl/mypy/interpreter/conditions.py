"""Splits a state by a test, and records what each outcome implies."""

from mypy import nodes
from mypy.nodes import Expression, NameExpr, SymbolNode

from tfdsl.mypy.adapter.internals import expressions_in, syntax_key
from tfdsl.mypy.domain.merges import merge
from tfdsl.mypy.domain.objects import can_change
from tfdsl.mypy.domain.state import Fact, State
from tfdsl.mypy.domain.values import ANY_BOOL, UnionValue, Value
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.operators import truth

Outcomes = tuple[State | None, State | None]


def split(frame: Frame, test: Expression, *, is_guess: bool = True) -> Outcomes:
    """Return the states in which `test` is true and false, or None for an impossible outcome.

    In a followed call, an error under an undecided test may never happen, if that `is_guess`.
    """
    if isinstance(test, nodes.UnaryExpr) and test.op == "not":
        if_true, if_false = split(frame, test.expr, is_guess=is_guess)
        return if_false, if_true
    if isinstance(test, nodes.OpExpr) and test.op in ("and", "or"):
        goes_on, decided = split(frame, test.left, is_guess=is_guess)[
            :: 1 if test.op == "and" else -1
        ]
        if_true = if_false = None
        if goes_on is not None:
            frame.state = goes_on
            if_true, if_false = split(frame, test.right, is_guess=is_guess)
        if test.op == "and":
            return if_true, _either(decided, if_false)
        return _either(decided, if_true), if_false
    return split_by(frame, test, frame.evaluate(test), is_guess=is_guess)


def _either(a: State | None, b: State | None) -> State | None:
    merged = merge(a, b)
    if merged is not None and a is not None and b is not None:
        merged.guesses = a.guesses | b.guesses
    return merged


def split_by(
    frame: Frame, test: Expression | None, value: Value, *, is_guess: bool = True
) -> Outcomes:
    """Split by a test that has been evaluated to `value`."""
    answer, predicate = truth(value)
    state, key = frame.state, syntax_key(test) if answer is None and test else None
    known = state.facts.get((frame.serial, key))
    answer = known.answer if known else answer
    if answer is not None:
        return (state, None) if answer else (None, state)
    variables = _variables(test) if test and key else frozenset()
    is_stable = (
        key is not None
        and not can_change(value)
        and not any(
            variable in outer.volatile()
            for variable in variables
            for outer in (frame, frame.parent)
            if outer
        )
    )
    outcomes = []
    for answer, pairs in ((True, predicate.if_true), (False, predicate.if_false)):
        outcome = state.assuming(pairs)
        if is_stable and test:
            fact = Fact(answer, test, variables, is_flag=value is ANY_BOOL)
            outcome.facts = {**state.facts, (frame.serial, key): fact}
        if frame.calls and is_guess:
            outcome.guesses |= {(frame.serial, test or frame.context, answer)}
        outcomes.append(outcome)
    if test is not None:
        _narrow(frame, test, outcomes[0], outcomes[1])
    return outcomes[0], outcomes[1]


def _variables(test: Expression) -> frozenset[SymbolNode]:
    return frozenset(e.node for e in expressions_in(test) if isinstance(e, NameExpr) and e.node)


def _narrow(frame: Frame, test: Expression, if_true: State, if_false: State) -> None:
    """Narrow a variable that is tested for None or for its class. mypy skips unannotated code."""
    subject = test
    if isinstance(test, nodes.ComparisonExpr) and test.operators in (["is"], ["is not"]):
        subject = test.operands[0]
    elif (
        isinstance(test, nodes.CallExpr)
        and getattr(test.callee, "fullname", "") == "builtins.isinstance"
    ):
        subject = test.args[0] if test.args else test
    slot = frame.slot_of(subject.node) if isinstance(subject, NameExpr) and subject.node else None
    values = frame.state.values
    if slot is None or not isinstance(union := values[slot], UnionValue):
        return
    answers = []
    for values[slot] in union.options:
        answers.append(truth(frame.evaluate(test))[0])
    values[slot] = union
    for state, excluded in ((if_true, False), (if_false, True)):
        pairs = zip(union.options, answers, strict=True)
        kept = tuple(option for option, answer in pairs if answer is not excluded)
        state.values[slot] = kept[0] if len(kept) == 1 else UnionValue(kept) if kept else union


def forget_facts(state: State, variable: SymbolNode) -> None:
    state.facts = {key: fact for key, fact in state.facts.items() if variable not in fact.variables}
