"""Interprets statements, joining states after branches and iterating loops to a fixpoint."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from attrs import define, field
from mypy import nodes, patterns
from mypy.nodes import Block, Expression, Statement
from mypy.types import Instance, UninhabitedType, get_proper_type

from tfdsl.mypy.domain.joins import length_of
from tfdsl.mypy.domain.merges import merge
from tfdsl.mypy.domain.state import State
from tfdsl.mypy.domain.values import UNKNOWN, Array, FixedSeq, Record, Seq, Value
from tfdsl.mypy.interpreter.assignments import RESULT, assign, assign_statement, augment, delete
from tfdsl.mypy.interpreter.conditions import Outcomes, forget_facts, split, split_by
from tfdsl.mypy.interpreter.loops import Loop
from tfdsl.mypy.interpreter.patterns import match_pattern
from tfdsl.mypy.interpreter.scopes import assignments, is_tested_again, names_in
from tfdsl.mypy.interpreter.unused_effects import check_discarded
from tfdsl.mypy.semantics.calls import invoke, member
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.keys import note_pass
from tfdsl.mypy.semantics.mutation import forget_contents
from tfdsl.mypy.semantics.sequences import item_at, iterate
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.sizes import Dim

# The most paths that are kept apart because a test is made again. Beyond that, they are joined.
_MAX_PATHS = 16
_OUR_EXCEPTIONS = {
    cls.__name__ for error in (ShapeError, DTypeError, IndexError) for cls in error.mro()
}


@define
class _Exits:
    breaks: list[State]
    continues: list[State] = field(factory=list)


class Interpreter:
    """Maps the state before a statement to the state after it, or to None if unreachable."""

    def __init__(self, frame: Frame, define: Callable[[Frame, Statement], None]) -> None:
        self._frame = frame
        self._define = define
        self._loops: list[_Exits] = []
        # For each enclosing block that catches exceptions: the states in which one may be raised.
        self._raising: list[list[State]] = []
        self._paths = 1

    def block(self, body: Block | Sequence[Statement] | None, state: State | None) -> State | None:
        if isinstance(body, Block) and body.is_unreachable:
            return None
        statements = body.body if isinstance(body, Block) else body or ()
        frame = self._frame
        for position, statement in enumerate(statements):
            if state is None:
                break
            frame.state = state
            self._may_raise(state)
            if isinstance(statement, nodes.IfStmt):
                ends, rest = self._branches(statement), statements[position + 1 :]
                if 1 < len(ends) <= _MAX_PATHS // self._paths and is_tested_again(statement, rest):
                    return self._each_path(rest, ends)
                with frame.at(statement):
                    state = merge(*ends)
                continue
            with frame.at(statement):
                state = self._statement(statement, state)
                continue
            state = self._forget(statement, frame.state)
        return state

    def _may_raise(self, state: State | None) -> None:
        for states in self._raising if state is not None else ():
            states.append(state.copy())  # type: ignore[union-attr]

    def _each_path(self, rest: Sequence[Statement], starts: list[State]) -> State | None:
        self._paths *= len(starts)
        try:
            return merge(*(self.block(rest, start) for start in starts))
        finally:
            self._paths //= len(starts)

    def _statement(self, s: Statement, state: State) -> State | None:
        frame = self._frame
        if isinstance(s, nodes.AssignmentStmt):
            if not s.is_alias_def and not isinstance(s.rvalue, nodes.TempNode):
                assign_statement(frame, s)
        elif isinstance(s, nodes.ExpressionStmt):
            frame.evaluate(s.expr)
            if not frame.calls:
                check_discarded(frame, s.expr)
            never = get_proper_type(frame.source.types.get(s.expr))
            if isinstance(never, UninhabitedType) and not never.ambiguous:
                return None
        elif isinstance(s, nodes.ReturnStmt):
            self._return(s)
            return None
        elif isinstance(s, nodes.OperatorAssignmentStmt):
            augment(frame, s)
        elif isinstance(s, nodes.ForStmt):
            return self._for(s)
        elif isinstance(s, nodes.WhileStmt):
            return self._while(s)
        elif isinstance(s, nodes.AssertStmt):
            return split(frame, s.expr, is_guess=False)[0]
        elif isinstance(s, nodes.BreakStmt | nodes.ContinueStmt):
            exits = self._loops[-1]
            (exits.breaks if isinstance(s, nodes.BreakStmt) else exits.continues).append(state)
            return None
        elif isinstance(s, nodes.RaiseStmt):
            if s.expr is not None:
                frame.evaluate(s.expr)
            # A caller may catch it.
            for states in frame.target.raising:
                states.append(frame.state.copy())
            return None
        elif isinstance(s, nodes.WithStmt):
            return self._with(s)
        elif isinstance(s, nodes.TryStmt):
            return self._try(s, state)
        elif isinstance(s, nodes.MatchStmt):
            return self._match(s)
        elif isinstance(s, nodes.DelStmt):
            delete(frame, s.expr)
        elif isinstance(s, nodes.FuncBase | nodes.Decorator | nodes.ClassDef):
            self._define(frame, s)
        return frame.state

    def _return(self, s: nodes.ReturnStmt) -> None:
        frame = self._frame
        value = None if s.expr is None else frame.evaluate(s.expr)
        with frame.at(s):
            frame.check_result(frame, frame.state.snapshot(value))
        # To mypy, `x / d ** 0.5` is `Any`.
        if isinstance(value, Array) and not (value.lost or value.host or frame.calls):
            frame.findings.false_positives.add((s.line, "no-any-return"))
        frame.state.values[frame.serial, RESULT] = value
        frame.returns.append(frame.state)

    def _forget(self, statement: Statement, state: State, *, objects: bool = False) -> State:
        """Return a copy of `state` in which what `statement` assigns, or can reach, is unknown."""
        frame = self._frame
        frame.state = state = state.copy()
        slots = map(frame.slot_of, names_in(statement)) if objects else ()
        forget_contents(frame, [state.values[slot] for slot in slots if slot is not None])
        for variable in assignments([statement]):
            state.values[frame.serial, variable] = UNKNOWN
            forget_facts(state, variable)
        return state

    def _branches(self, s: nodes.IfStmt) -> list[State]:
        ends: list[State | None] = []
        rest: State | None = self._frame.state
        bodies = [*s.body, *([s.else_body] if s.else_body else [])]
        # A test that only guards against bad input is no reason to doubt that the rest is reached.
        is_guard = any(b.body and isinstance(b.body[-1], nodes.RaiseStmt) for b in bodies)
        for test, body in zip(s.expr, s.body, strict=True):
            if rest is not None:
                self._frame.state = rest
                taken, rest = split(self._frame, test, is_guess=not is_guard)
                ends.append(self.block(body, taken))
        return [end for end in (*ends, self.block(s.else_body, rest)) if end is not None]

    def _match(self, s: nodes.MatchStmt) -> State | None:
        frame = self._frame
        subject, rest = frame.evaluate(s.subject), frame.state
        ends: list[State | None] = []
        for pattern, guard, body in zip(s.patterns, s.guards, s.bodies, strict=True):
            frame.state = rest.copy()
            taken, missed = self._case(pattern, guard, subject)
            ends.append(self.block(body, taken))
            if missed is None:
                return merge(*ends)
            rest = missed
        return merge(*ends, rest)

    def _case(self, pattern: patterns.Pattern, guard: Expression | None, value: Value) -> Outcomes:
        frame = self._frame
        taken, missed = split_by(frame, None, match_pattern(frame, pattern, value))
        if guard is None or taken is None:
            return taken, missed
        frame.state = taken
        taken, refused = split(frame, guard)
        return taken, merge(missed, refused)

    def _catching(
        self, body: Block, state: State, classes: Sequence[Expression | None]
    ) -> tuple[State | None, State]:
        """Return the state after `body`, and the one in which it may have raised an exception."""
        raising, names, guesses = [state.copy()], state.names, state.guesses
        self._raising.append(raising)
        self._frame.target.raising.append(raising)
        may_catch = any(map(_may_catch_ours, classes))
        self._frame.handlers += may_catch
        try:
            after = self.block(body, state)
        finally:
            self._frame.handlers -= may_catch
            self._raising.pop()
            self._frame.target.raising.pop()
        caught = merge(*raising, after and after.copy()) or raising[0]
        caught.names, caught.guesses = names, guesses
        return after, caught

    def _try(self, s: nodes.TryStmt, before: State) -> State | None:
        frame = self._frame
        count = len(frame.returns)
        after, caught = self._catching(s.body, before, s.types)
        ends = [self.block(handler, caught.copy()) for handler in s.handlers]
        end = merge(self.block(s.else_body, after), *ends)
        if s.finally_body is not None:
            left = [self.block(s.finally_body, state) for state in _take(frame.returns, count)]
            frame.returns += [state for state in left if state is not None]
            for states in (
                (self._loops[-1].breaks, self._loops[-1].continues) if self._loops else ()
            ):
                states[:] = [merge(x, self.block(s.finally_body, x.copy())) or x for x in states]
            self._may_raise(self.block(s.finally_body, caught) if self._raising else None)
        return self.block(s.finally_body, end)

    def _with(self, s: nodes.WithStmt) -> State | None:
        frame, managers = self._frame, []
        for expression, name in zip(s.expr, s.target, strict=True):
            manager = frame.evaluate(expression)
            entered: Value = UNKNOWN
            if isinstance(manager, Record) and not frame.target.program.is_library(
                manager.info.fullname
            ):
                managers.append(manager)
                entered = invoke(frame, member(frame, manager, "__enter__"))
            if name is not None:
                assign(frame, name, entered)
        if any(_may_suppress(frame, expression) for expression in s.expr):
            classes = [x for e in s.expr for x in getattr(e, "args", None) or [None]]
            end = merge(*self._catching(s.body, frame.state, classes))
        else:
            end = self.block(s.body, frame.state)
        if end is not None:
            frame.state = end
            for manager in reversed(managers):
                invoke(frame, member(frame, manager, "__exit__"), UNKNOWN, UNKNOWN, UNKNOWN)
        return end and frame.state

    def _iteration(self, body: Block, state: State | None, breaks: list[State]) -> State | None:
        self._loops.append(exits := _Exits(breaks))
        self._frame.loops += 1
        try:
            return merge(self.block(body, state), *exits.continues)
        finally:
            self._frame.loops -= 1
            self._loops.pop()

    def _for(self, s: nodes.ForStmt) -> State | None:
        frame = self._frame
        iterable = frame.evaluate(s.expr)
        with frame.at(s.expr):
            note_pass(frame, iterable)
        sequence = iterate(frame, iterable)
        length, resized = length_of(sequence), []

        def iteration(state: State, index: Dim, exits: list[State]) -> State | None:
            frame.state, items = state, sequence
            if isinstance(iterable, Seq) and iterable.mutable:
                # The body may have changed the list that it loops over.
                items = iterate(frame, iterable)
            assign(frame, s.index, item_at(items, index))
            after = self._iteration(s.body, frame.state, exits)
            latest = after and after.latest(iterable)
            if isinstance(latest, Seq) and latest.mutable and length_of(latest) != length:
                resized.append(index)
            return after

        is_fixed = isinstance(sequence, FixedSeq)
        is_indexed = isinstance(sequence, FixedSeq) or sequence.indexed
        breaks: list[State] = []
        loop = Loop(
            frame,
            iteration,
            lambda state: self._forget(s, state, objects=True),
            length,
            is_indexed,
            is_fixed,
        )
        end = loop.run(frame.state, breaks)
        if resized and end is not None:
            frame.doubt(
                "the loop is right, since it changes the length of the list that it is over"
            )
            end = self._forget(s, end, objects=True)
        return merge(self.block(s.else_body, end), *breaks)

    def _while(self, s: nodes.WhileStmt) -> State | None:
        frame = self._frame
        breaks: list[State] = []

        def iteration(state: State, index: Dim, exits: list[State]) -> State | None:
            frame.state = state
            entered, left = split(frame, s.expr, is_guess=False)
            exits += [left] if left is not None else []
            return self._iteration(s.body, entered, breaks)

        ends: list[State] = []
        Loop(frame, iteration, lambda state: self._forget(s, state, objects=True)).run(
            frame.state, ends
        )
        return merge(self.block(s.else_body, merge(*ends)), *breaks)


def _take(states: list[State], start: int) -> list[State]:
    taken = states[start:]
    del states[start:]
    return taken


def _may_suppress(frame: Frame, manager: Expression) -> bool:
    """Whether a context manager may swallow an exception, which its `__exit__` tells by `bool`."""
    typ = get_proper_type(frame.source.types.get(manager))
    symbol = typ.type.get("__exit__") if isinstance(typ, Instance) else None
    result = get_proper_type(getattr(symbol and symbol.type, "ret_type", None))
    if symbol is None:
        name = getattr(getattr(manager, "callee", None), "name", None)
        return name in ("suppress", "raises", "assertRaises")
    return isinstance(result, Instance) and result.type.fullname == "builtins.bool"


def _may_catch_ours(classes: Expression | None) -> bool:
    """Whether a handler of these exceptions may catch one that the plugin reports."""
    if isinstance(classes, nodes.TupleExpr):
        return any(map(_may_catch_ours, classes.items))
    info = getattr(classes, "node", None)
    return not isinstance(info, nodes.TypeInfo) or info.name in _OUR_EXCEPTIONS
