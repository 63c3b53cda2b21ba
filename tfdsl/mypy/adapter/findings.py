"""What the plugin has to say about one function, and how that joins mypy's own messages."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from mypy.errorcodes import ErrorCode
from mypy.nodes import (
    AssignmentStmt,
    CallExpr,
    ComparisonExpr,
    Context,
    IndexExpr,
    OperatorAssignmentStmt,
    OpExpr,
    ReturnStmt,
)

from tfdsl.mypy.adapter.fullnames import LIST_OF
from tfdsl.mypy.adapter.internals import Checked
from tfdsl.shapes.errors import DTypeError, RuleError, SuspectError

SHAPE = ErrorCode("shape", "Check the shapes of tensors", "tfdsl")
DTYPE = ErrorCode("dtype", "Check dtypes and literals in tensor operations", "tfdsl")
UNUSED_EFFECT = ErrorCode("unused-effect", "Check that no effect is discarded", "tfdsl")
UNKNOWN_SHAPE = ErrorCode(
    "unknown-shape", "Report where a shape becomes unknown", "tfdsl", default_enabled=False
)

# What mypy calls an argument of the wrong type.
_WRONG_TYPE = {"arg-type", "call-arg", "call-overload", "list-item", "misc", "operator", "type-var"}
_WRONG_TYPE |= {"assignment", "index", "return-value", "typeddict-item"}
_FOLLOW_ON = {"no-any-return", "var-annotated"}

_NAMESAKES = re.compile(r"sizes (\w+) and \1 differ|both named (\w+)")


class Finding(NamedTuple):
    code: ErrorCode
    message: str
    notes: tuple[str, ...] = ()


class Findings:
    """One place gets one error, however often the code there is followed."""

    def __init__(self) -> None:
        self.errors: dict[Context, Finding] = {}
        # What is suspect once in a loop, as a softmax over the first token is, may be fine later.
        self._suspects: dict[Context, Finding] = {}
        self._cleared: set[Context] = set()
        self._lost: dict[Context, str] = {}
        self._ensured: set[Context] = set()
        # Errors of mypy's, by line and code, that come only of its not seeing shapes.
        self.mistaken: set[tuple[int, str]] = set()

    def fail(self, place: Context, error: RuleError) -> None:
        code = DTYPE if isinstance(error, DTypeError) else SHAPE
        hint = error.hint
        if match := _NAMESAKES.search(error.message):
            hint = (
                "One name has two sizes here. An int is the size in a shape string only if it is "
                f'an Annotated[Size, "{match[1] or match[2]}"], and a name that only a result has '
                "is a new size at each call."
            )
        finding = Finding(code, error.message, (hint,) if hint else ())
        found = self._suspects if isinstance(error, SuspectError) else self.errors
        found.setdefault(place, finding)

    def clear(self, place: Context) -> None:
        self._cleared.add(place)

    def lose(self, place: Context, message: str) -> None:
        self._lost.setdefault(place, message)

    def ensure(self, place: Context) -> None:
        """The shape that was lost at `place` is declared later, by `ensure_shape` or the like."""
        self._ensured.add(place)

    def merge(self, other: Findings, *, errors: bool = True) -> None:
        if errors:
            self.errors = other.errors | self.errors
        self._suspects = other._suspects | self._suspects
        self._lost = other._lost | self._lost
        self._cleared |= other._cleared
        self._ensured |= other._ensured
        self.mistaken |= other.mistaken

    def report(self, module: Checked) -> None:
        for line, code in self.mistaken:
            module.withdraw(line, [code])
        suspects = {at: found for at, found in self._suspects.items() if at not in self._cleared}
        for place, finding in (suspects | self.errors).items():
            if _takes_over(module, place, finding):
                module.report(place, *finding)
        # After an error, shapes are unknown because of it.
        for place, message in {} if self.errors else self._lost.items():
            if place not in self._ensured and not any(
                m.is_error for m in module.messages(place.line)
            ):
                hint = "Annotate where it comes from, or declare its shape with td.ensure_shape."
                module.report(place, UNKNOWN_SHAPE, message, [hint])


def _items(argument: Context) -> Iterable[object]:
    if isinstance(argument, CallExpr) and getattr(argument.callee, "fullname", None) == LIST_OF:
        return argument.args
    return getattr(argument, "items", ())


def _parts(place: Context) -> list[Context]:
    """The places at which mypy would report a wrong argument of `place`."""
    if isinstance(place, CallExpr):
        items = [item for argument in place.args for item in _items(argument)]
        return [place, *place.args, *(item for item in items if isinstance(item, Context))]
    if isinstance(place, OpExpr):
        return [place, place.right]
    if isinstance(place, ComparisonExpr):
        return [place, *place.operands]
    if isinstance(place, IndexExpr):
        return [place, place.index]
    if isinstance(place, AssignmentStmt | OperatorAssignmentStmt):
        return [place, *_parts(place.rvalue)]
    if isinstance(place, ReturnStmt) and place.expr:
        return [place, *_parts(place.expr)]
    return [place]


def _takes_over(module: Checked, place: Context, finding: Finding) -> bool:
    """Whether to report a finding. One mistake gives one error, so mypy's or ours must go."""
    spots = {(part.line, part.column) for part in _parts(place)}
    lines = {line for line, _ in spots}
    if finding.code is DTYPE and any(module.is_excused(line, _WRONG_TYPE) for line in lines):
        return False
    rivals = [
        message
        for line in lines
        for message in module.messages(line)
        if message.is_error and message.code in _WRONG_TYPE and (line, message.column) in spots
    ]
    if finding.code is not DTYPE:
        return not rivals
    # A rule names the dtypes and the fix. mypy would name type variables and overloads.
    for message in rivals:
        module.withdraw(message.line, _WRONG_TYPE | _FOLLOW_ON)
    return True
