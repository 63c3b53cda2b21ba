"""Keeps one message where mypy and the plugin both report the same mistake."""

from collections.abc import Iterable

from mypy import nodes
from mypy.nodes import CallExpr, Context

from tfdsl.mypy.adapter.findings import DTYPE, Finding
from tfdsl.mypy.adapter.fullnames import LIST_OF
from tfdsl.mypy.adapter.internals import CheckedModule

# The error codes that mypy uses for an argument of the wrong type.
_WRONG_TYPE = {"arg-type", "call-arg", "call-overload", "list-item", "misc", "operator", "type-var"}
_WRONG_TYPE |= {"assignment", "index", "return-value", "typeddict-item"}
_CASCADING = {"no-any-return", "var-annotated"}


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


def resolve_overlap(module: CheckedModule, finding: Finding) -> bool:
    """Whether to report a finding. If mypy reports the same mistake, only one error is kept."""
    positions = {(part.line, part.column) for part in _argument_contexts(finding.site.context)}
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
