"""Finds statements that build an effect and discard it."""

from mypy import nodes
from mypy.types import Instance, TupleType, Type, UnionType, get_proper_type

from tfdsl.mypy.adapter.findings import UNUSED_EFFECT, Finding, Site
from tfdsl.mypy.adapter.fullnames import COMPILED, CONTROL_NODE, RUN, SESSION
from tfdsl.mypy.semantics.frame import Frame

_MESSAGE = "This effect is discarded, so it will never happen"
_ADVICE = "Pass it to td.run, return it, or render something under td.control_dependencies on it."


def _has_effect(typ: Type | None) -> bool:
    proper = get_proper_type(typ)
    if isinstance(proper, TupleType | UnionType):
        return any(_has_effect(t) for t in proper.items if isinstance(get_proper_type(t), Instance))
    if not isinstance(proper, Instance):
        return False
    if proper.type.fullname in ("builtins.list", "builtins.tuple"):
        item = get_proper_type(proper.args[0])
        return isinstance(item, Instance) and item.type.fullname == CONTROL_NODE
    return proper.type.fullname == CONTROL_NODE


def _is_forwarded(frame: Frame, callee: nodes.Expression) -> bool:
    """Whether the call returns an effect that has already run, or that was built elsewhere."""
    typ = get_proper_type(frame.source.types.get(callee))
    if isinstance(typ, Instance) and typ.type.fullname == COMPILED:
        return True
    if isinstance(callee, nodes.RefExpr) and callee.fullname == RUN:
        return True
    if not isinstance(callee, nodes.MemberExpr):
        return False
    owner = get_proper_type(frame.source.types.get(callee.expr))
    return isinstance(owner, Instance) and (
        owner.type.has_base(SESSION)
        or owner.type.fullname.startswith(("builtins.", "collections."))
    )


def check_discarded(frame: Frame, expression: nodes.Expression) -> None:
    call = expression
    if isinstance(call, nodes.ListComprehension):
        call = call.generator.left_expr
    if not isinstance(call, nodes.CallExpr) or call.analyzed is not None:
        return
    if _has_effect(frame.source.types.get(expression)) and not _is_forwarded(frame, call.callee):
        site = Site(frame.source.name, expression)
        frame.findings.add(Finding(UNUSED_EFFECT, _MESSAGE, site, (_ADVICE,)))
