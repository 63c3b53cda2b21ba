"""Interprets statements, joining states after branches and iterating loops to a fixpoint."""

from __future__ import annotations

from collections.abc import Callable

from attrs import define, evolve, field
from mypy import nodes
from mypy.nodes import Block, Expression, Statement
from mypy.types import UninhabitedType, get_proper_type

from tfdsl.mypy.domain.joins import length_of
from tfdsl.mypy.domain.values import UNKNOWN, Array, FixedSeq, Value, is_mutable
from tfdsl.mypy.interpreter.assignments import assign, invalidate
from tfdsl.mypy.interpreter.scopes import assignments
from tfdsl.mypy.interpreter.unused_effects import check_discarded
from tfdsl.mypy.semantics.frame import Frame, State, merge
from tfdsl.mypy.semantics.operators import binary, truth
from tfdsl.mypy.semantics.sequences import MAX_UNROLLED, item_at, iterate, known_items
from tfdsl.shapes.sizes import Dim, Symbol, is_loose

# If a loop has no fixpoint after this many iterations, the variables that it assigns are unknown.
_MAX_ITERATIONS = 6


@define
class _Exits:
    breaks: list[State] = field(factory=list)
    continues: list[State] = field(factory=list)


class Interpreter:
    """Maps the state before a statement to the state after it, or to None if unreachable."""

    def __init__(self, frame: Frame, define: Callable[[Frame, Statement], None]) -> None:
        self._frame = frame
        self._define = define
        self._loops: list[_Exits] = []

    def block(self, body: Block | list[Statement] | None, state: State | None) -> State | None:
        if isinstance(body, Block):
            if body.is_unreachable:
                return None
            body = body.body
        for statement in body or ():
            if state is None:
                break
            frame = self._frame
            frame.state, frame.origin = state, None
            with frame.at(statement):
                state = self._statement(statement, state)
                continue
            state = self._havoc(statement, frame.state)
        return state

    def _value(self, expression: Expression) -> Value:
        frame = self._frame
        value = frame.evaluate(expression)
        while frame.uncalled:
            frame.uncalled.popitem()[1]()
        return value

    def _statement(self, s: Statement, state: State) -> State | None:
        frame = self._frame
        if isinstance(s, nodes.AssignmentStmt):
            if not s.is_alias_def and not isinstance(s.rvalue, nodes.TempNode):
                value = self._value(s.rvalue)
                # Aliasing is not tracked, so a list or dict with two names becomes unknown.
                is_aliased = len(s.lvalues) > 1 or isinstance(s.rvalue, nodes.NameExpr)
                if is_mutable(value) and is_aliased:
                    invalidate(frame, s.rvalue)
                    value = UNKNOWN
                for target in s.lvalues:
                    assign(frame, target, value)
        elif isinstance(s, nodes.ExpressionStmt):
            self._value(s.expr)
            check_discarded(frame, s.expr)
            never = get_proper_type(frame.target.types.get(s.expr))
            if isinstance(never, UninhabitedType) and not never.ambiguous:
                return None
        elif isinstance(s, nodes.ReturnStmt):
            if s.expr is not None:
                value = self._value(s.expr)
                with frame.at(s):
                    frame.check_result(frame, value)
                # To mypy, `x / d ** 0.5` is `Any`.
                if isinstance(value, Array) and not value.lost and not value.host:
                    frame.findings.false_positives.add((s.line, "no-any-return"))
            return None
        elif isinstance(s, nodes.OperatorAssignmentStmt):
            left, right = self._value(s.lvalue), self._value(s.rvalue)
            assign(frame, s.lvalue, binary(frame, s.op, left, right))
        elif isinstance(s, nodes.IfStmt):
            return self._if(s)
        elif isinstance(s, nodes.ForStmt):
            return self._for(s)
        elif isinstance(s, nodes.WhileStmt):
            return self._loop(s, lambda index: self._split(s.expr), indexed=False)
        elif isinstance(s, nodes.AssertStmt):
            return self._split(s.expr)[0]
        elif isinstance(s, nodes.BreakStmt | nodes.ContinueStmt):
            exits = self._loops[-1]
            (exits.breaks if isinstance(s, nodes.BreakStmt) else exits.continues).append(state)
            return None
        elif isinstance(s, nodes.RaiseStmt):
            if s.expr is not None:
                self._value(s.expr)
            return None
        elif isinstance(s, nodes.WithStmt):
            for manager, name in zip(s.expr, s.target, strict=True):
                self._value(manager)
                if name is not None:
                    assign(frame, name, UNKNOWN)
            return self.block(s.body, frame.state)
        elif isinstance(s, nodes.TryStmt):
            return self._try(s, state)
        elif isinstance(s, nodes.MatchStmt):
            self._value(s.subject)
            before = frame.state
            return merge(*(self.block(body, before.copy()) for body in s.bodies), before)
        elif isinstance(s, nodes.DelStmt):
            invalidate(frame, s.expr)
        elif isinstance(s, nodes.FuncBase | nodes.Decorator | nodes.ClassDef):
            self._define(frame, s)
        return frame.state

    def _havoc(self, statement: Statement, state: State) -> State:
        """Return a copy of `state` in which the variables that `statement` assigns are unknown."""
        state = state.copy()
        state.values |= dict.fromkeys(assignments([statement]), UNKNOWN)
        return state

    def _split(self, condition: Expression) -> tuple[State | None, State | None]:
        answer, predicate = truth(self._value(condition))
        state = self._frame.state
        return (
            None if answer is False else state.assuming(predicate.if_true),
            None if answer is True else state.assuming(predicate.if_false),
        )

    def _if(self, s: nodes.IfStmt) -> State | None:
        ends: list[State | None] = []
        rest: State | None = self._frame.state
        for condition, body in zip(s.expr, s.body, strict=True):
            if rest is not None:
                self._frame.state = rest
                taken, rest = self._split(condition)
                ends.append(self.block(body, taken))
        return merge(*ends, self.block(s.else_body, rest))

    def _try(self, s: nodes.TryStmt, before: State) -> State | None:
        after = self.block(s.body, before.copy())
        # An exception may occur at any point, so intermediate values may reach the handler too.
        caught = merge(before, after) or before
        reassigned = [v for v, sites in assignments(s.body.body).items() if len(sites) > 1]
        caught = evolve(caught, values=caught.values | dict.fromkeys(reassigned, UNKNOWN))
        ends = [self.block(handler, caught.copy()) for handler in s.handlers]
        end = merge(self.block(s.else_body, after), *ends)
        return self.block(s.finally_body, end)

    def _for(self, s: nodes.ForStmt) -> State | None:
        frame = self._frame
        sequence = iterate(frame, self._value(s.expr))
        items = known_items(sequence, MAX_UNROLLED if len(self._loops) < 2 else 2)
        length = length_of(sequence)

        def begin(index: Dim) -> tuple[State | None, State | None]:
            before = frame.state.copy()
            assign(frame, s.index, item_at(sequence, index))
            continues = isinstance(length - index, int) or (index == 0 and isinstance(length, int))
            return frame.state, None if continues else before

        if items is None:
            return self._loop(s, begin, indexed=isinstance(sequence, FixedSeq) or sequence.indexed)
        state: State | None = frame.state
        breaks: list[State] = []
        for item in items:
            if state is not None:
                frame.state = state
                assign(frame, s.index, item)
                state = self._iteration(s.body, frame.state, breaks)
        return merge(self.block(s.else_body, state), *breaks)

    def _iteration(self, body: Block, state: State | None, breaks: list[State]) -> State | None:
        self._loops.append(exits := _Exits(breaks))
        try:
            return merge(self.block(body, state), *exits.continues)
        finally:
            self._loops.pop()

    def _loop(
        self,
        s: nodes.ForStmt | nodes.WhileStmt,
        begin: Callable[[Dim], tuple[State | None, State | None]],
        *,
        indexed: bool,
    ) -> State | None:
        """Interpret the first two iterations exactly, and then one that summarizes the rest.

        `begin` returns the state in which an iteration starts, and the state if the loop exits.
        """
        frame = self._frame
        later = Symbol("i", loose=True).size + 2
        state: State | None = frame.state
        starts: list[State] = []
        ends: list[State | None] = []
        breaks: list[State] = []
        for number in range(_MAX_ITERATIONS + 1):
            if state is None:
                break
            if number == _MAX_ITERATIONS:
                state = self._havoc(s, state)
            starts.append(state)
            frame.state = state.copy()
            entered, left = begin(number if number < 2 else later)
            ends.append(left)
            after = self._iteration(s.body, entered, breaks)
            widened = merge(state, after, in_loop=True) if after else None
            if widened and _is_fixpoint(state, widened) and (number >= 2 or not indexed):
                ends.append(after if isinstance(s, nodes.ForStmt) else None)
                break
            state = after if number == 0 else widened
        end = merge(*ends, in_loop=True)
        if end is not None and len(starts) > 2:
            end = _with_fresh_names(end, starts)
        return merge(self.block(s.else_body, end), *breaks)


def _is_fixpoint(before: State, after: State) -> bool:
    return all(after.values[variable] is value for variable, value in before.values.items())


def _with_fresh_names(end: State, starts: list[State]) -> State:
    """Give each size that the loop changes a fresh name, distinct from its initial size."""
    end = end.copy()
    for variable, value in end.values.items():
        found = [value, *(state.values.get(variable) for state in starts[:2])]
        arrays = [array for array in found if isinstance(array, Array) and not array.open]
        if len(arrays) == len(found):
            shape = tuple(map(_fresh, *(array.shape for array in arrays)))
            if shape != arrays[0].shape:
                end.values[variable] = evolve(arrays[0], shape=shape)
    return end


def _fresh(size: Dim, first: Dim, second: Dim) -> Dim:
    if first == second or not is_loose(size):
        return size
    unlike = () if is_loose(first) or is_loose(second) else (first,)
    name = f"{first}_after" if not isinstance(first, int) and first.symbol else "after_loop"
    return Symbol(name, loose=True, unlike=unlike).size
