"""Traces a Python function into a graph: open a scope, call it on tracers, capture the results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tfdsl.context import context
from tfdsl.core.ir.graph import Capture, capture
from tfdsl.core.ir.nodes import Node, Scope, ScopeKind, escaped_error, next_serial, user_line
from tfdsl.core.ir.rendering import ROOT_PLACEMENT
from tfdsl.core.tensor import AnyTensor


@contextmanager
def tracing(
    name: str, kind: ScopeKind, watched: Sequence[AnyTensor] = (), anchors: Sequence[AnyTensor] = ()
) -> Iterator[Scope]:
    """Open a scope for a block. A `FUNCTION` inherits no `with` block and no interceptor."""
    if not context.scopes:
        context.effects.clear()
    depth, where = len(context.scopes) + 1, user_line()
    scope = Scope(name, kind, depth, next_serial(), where, watched, (*watched, *anchors))
    conditions, outer = context.conditions, (context.placement, context.interceptors)
    context.scopes.append(scope)
    context.conditions = ()
    if kind is ScopeKind.FUNCTION:
        context.placement, context.interceptors = ROOT_PLACEMENT, ()
    try:
        yield scope
        # Conditions attached to no node in the trace pass to the op that the caller builds.
        conditions += context.conditions
    except BaseException:
        _take_effects(scope)
        raise
    finally:
        context.scopes.pop()
        context.conditions, (context.placement, context.interceptors) = conditions, outer
        scope.closed = True


def _take_effects(scope: Scope) -> list[Node]:
    """Remove and return the effects built in `scope`, except those in its subgraphs."""
    taken = [node for node in context.effects if node.serial > scope.serial]
    del context.effects[len(context.effects) - len(taken) :]
    return taken


def capture_trace(
    scope: Scope, outputs: Sequence[AnyTensor], parameters: Sequence[AnyTensor] = ()
) -> Capture:
    """Capture the graph built in `scope`. Its arguments are `parameters`, then its closure.

    Nodes built earlier belong to the closure, and so are computed outside. But a `FUNCTION` has
    no enclosing graph, so it includes each earlier node whose value may differ between calls.
    """
    for node in (x._node for x in outputs):
        if node.scope is not None and node.scope.closed and node.scope is not scope:
            raise escaped_error(node)
    is_subgraph = scope.kind is not ScopeKind.FUNCTION

    def is_outside(node: Node) -> bool:
        return node.serial < scope.serial and (is_subgraph or node.scope is None)

    captured = capture(outputs, parameters, is_outside, also=scope.prints)
    for node in _take_effects(scope):
        if node not in captured.effects:
            raise RuntimeError(
                f"{node.where}: the effect {node.op.name} would never happen, since no result of "
                f"{scope.name} depends on it.\n"
                "Return it, or render a result under td.control_dependencies on it."
            )
    return captured
