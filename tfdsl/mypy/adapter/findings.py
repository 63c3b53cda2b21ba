"""Collects the plugin's errors for one function, and merges them with mypy's own messages."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from mypy import nodes
from mypy.errorcodes import ErrorCode
from mypy.nodes import CallExpr, Context

from tfdsl.mypy.adapter.fullnames import LIST_OF
from tfdsl.mypy.adapter.internals import CheckedModule
from tfdsl.shapes.errors import DTypeError, RuleError, SuspectError

SHAPE = ErrorCode("shape", "Check the shapes of tensors", "tfdsl")
DTYPE = ErrorCode("dtype", "Check dtypes and literals in tensor operations", "tfdsl")
UNUSED_EFFECT = ErrorCode("unused-effect", "Check that no effect is discarded", "tfdsl")
UNKNOWN_SHAPE = ErrorCode(
    "unknown-shape", "Report where a shape becomes unknown", "tfdsl", default_enabled=False
)

# The error codes that mypy uses for an argument of the wrong type.
_WRONG_TYPE = {"arg-type", "call-arg", "call-overload", "list-item", "misc", "operator", "type-var"}
_WRONG_TYPE |= {"assignment", "index", "return-value", "typeddict-item"}
_CASCADING = {"no-any-return", "var-annotated"}

_SAME_NAME = re.compile(r"sizes (\w+) and \1 differ|both named (\w+)")


class Finding(NamedTuple):
    code: ErrorCode
    message: str
    notes: tuple[str, ...] = ()


class Findings:
    """At most one error for each node, however often the node is interpreted."""

    def __init__(self) -> None:
        self.errors: dict[Context, Finding] = {}
        # A suspect op in a loop, such as a softmax over one token, may pass in a later iteration.
        self._suspects: dict[Context, Finding] = {}
        self._cleared: set[Context] = set()
        self._losses: dict[Context, str] = {}
        self._ensured: set[Context] = set()
        # The line and code of each mypy error that arises only because mypy cannot see shapes.
        self.false_positives: set[tuple[int, str]] = set()

    def fail(self, context: Context, error: RuleError) -> None:
        code = DTYPE if isinstance(error, DTypeError) else SHAPE
        hint = error.hint
        if match := _SAME_NAME.search(error.message):
            hint = (
                "One name has two sizes here. An int is the size in a shape string only if it is "
                f'an Annotated[Size, "{match[1] or match[2]}"], and a name that only a result has '
                "is a new size at each call."
            )
        finding = Finding(code, error.message, (hint,) if hint else ())
        found = self._suspects if isinstance(error, SuspectError) else self.errors
        found.setdefault(context, finding)

    def clear(self, context: Context) -> None:
        self._cleared.add(context)

    def record_loss(self, context: Context, message: str) -> None:
        self._losses.setdefault(context, message)

    def ensure(self, context: Context) -> None:
        """Record that the shape lost at `context` is declared later, as by `ensure_shape`."""
        self._ensured.add(context)

    def merge(self, other: Findings, *, errors: bool = True) -> None:
        if errors:
            self.errors = other.errors | self.errors
        self._suspects = other._suspects | self._suspects
        self._losses = other._losses | self._losses
        self._cleared |= other._cleared
        self._ensured |= other._ensured
        self.false_positives |= other.false_positives

    def report(self, module: CheckedModule) -> None:
        for line, code in self.false_positives:
            module.remove_errors(line, [code])
        suspects = {at: found for at, found in self._suspects.items() if at not in self._cleared}
        for context, finding in (suspects | self.errors).items():
            if _resolve_overlap(module, context, finding):
                module.report(context, *finding)
        # Unknown shapes after an error are its consequence, so they are not reported.
        for context, message in {} if self.errors else self._losses.items():
            has_error = any(message.is_error for message in module.messages(context.line))
            if context not in self._ensured and not has_error:
                hint = "Annotate where it comes from, or declare its shape with td.ensure_shape."
                module.report(context, UNKNOWN_SHAPE, message, [hint])


def _items(argument: Context) -> Iterable[object]:
    if isinstance(argument, CallExpr) and getattr(argument.callee, "fullname", None) == LIST_OF:
        return argument.args
    return getattr(argument, "items", ())


def _argument_contexts(context: Context) -> list[Context]:
    """Return the nodes at which mypy would report a wrong argument of `context`."""
    if isinstance(context, CallExpr):
        items = [item for argument in context.args for item in _items(argument)]
        return [context, *context.args, *(item for item in items if isinstance(item, Context))]
    if isinstance(context, nodes.OpExpr):
        return [context, context.right]
    if isinstance(context, nodes.ComparisonExpr):
        return [context, *context.operands]
    if isinstance(context, nodes.IndexExpr):
        return [context, context.index]
    if isinstance(context, nodes.AssignmentStmt | nodes.OperatorAssignmentStmt):
        return [context, *_argument_contexts(context.rvalue)]
    if isinstance(context, nodes.ReturnStmt) and context.expr:
        return [context, *_argument_contexts(context.expr)]
    return [context]


def _resolve_overlap(module: CheckedModule, context: Context, finding: Finding) -> bool:
    """Whether to report a finding. If mypy reports the same mistake, only one error is kept."""
    positions = {(part.line, part.column) for part in _argument_contexts(context)}
    lines = {line for line, _ in positions}
    if finding.code is DTYPE and any(module.is_ignored(line, _WRONG_TYPE) for line in lines):
        return False
    errors = (message for line in lines for message in module.messages(line) if message.is_error)
    overlapping = [e for e in errors if e.code in _WRONG_TYPE and (e.line, e.column) in positions]
    if finding.code is not DTYPE:
        return not overlapping
    # Prefer the rule's error, which names dtypes and a fix, to one on type variables and overloads.
    for message in overlapping:
        module.remove_errors(message.line, _WRONG_TYPE | _CASCADING)
    return True
