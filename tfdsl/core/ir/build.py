"""Builds op calls into nodes, through the stack of interceptors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tfdsl.context import context
from tfdsl.core.dtypes import AnyDType
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.nodes import FED, Node, Scope, escaped_error, user_line
from tfdsl.core.ir.ops import PARAMETER, Op, define_op
from tfdsl.core.kinds import Build, Value
from tfdsl.core.tensor import AnyTensor, Tensor, new_tensor
from tfdsl.shapes.relations import take_conditions
from tfdsl.shapes.sizes import Expr, Shape, Symbol, symbols_of


class OpCall(NamedTuple):
    """An op call that has passed its shape rule and is about to become a node."""

    op: Op
    inputs: tuple[AnyTensor, ...]
    results: Sequence[tuple[Shape, AnyDType]]
    params: dict[str, Any]


Builder: TypeAlias = Callable[[OpCall], Sequence[AnyTensor]]
# Takes the builder below it on the stack and an op call, and returns the call's results.
Interceptor: TypeAlias = Callable[[Builder, OpCall], Sequence[AnyTensor]]


def map_sizes(value: Any, function: Callable[[Expr], Any]) -> Any:
    """Apply `function` to each symbolic size in an op's parameter, which may be a nested tuple."""
    if type(value) is tuple:
        return tuple([map_sizes(item, function) for item in value])
    return function(value) if type(value) is Expr else value


def innermost_scope(inputs: tuple[AnyTensor, ...], params: dict[str, Any] | None) -> Scope | None:
    scope = None
    if params:
        # A size known only at run time makes the node depend on its feed or its source tensor.
        sizes: list[Expr] = []
        map_sizes(tuple(params.values()), sizes.append)
        for symbol in symbols_of(sizes):
            if symbol.source is not None:
                inputs += (symbol.source[0],)
            elif symbol.awaited:
                scope = FED
    for tensor in inputs:
        inner = tensor._node.scope
        if inner is not None:
            if inner.closed:
                raise escaped_error(tensor._node)
            if scope is None or inner.depth > scope.depth:
                scope = inner
    return scope


def _new_node(op: Op, inputs: tuple[AnyTensor, ...], params: dict[str, Any]) -> Node:
    conditions = take_conditions() if context.conditions else ()
    return Node(op, inputs, params, innermost_scope(inputs, params), user_line(), conditions)


def apply(
    op: Op, inputs: Sequence[AnyTensor], shape: Shape, dtype: AnyDType, /, **params: Any
) -> Tensor[Build, Any]:
    """Build a call of `op` whose result has `shape` and `dtype`. `params` must be hashable."""
    if context.interceptors:
        return apply_many(op, inputs, [(shape, dtype)], **params)[0]
    return new_tensor(_new_node(op, tuple(inputs), params), shape, dtype, Build)


def apply_many(
    op: Op, inputs: Sequence[AnyTensor], results: Sequence[tuple[Shape, AnyDType]], /, **params: Any
) -> tuple[Tensor[Build, Any], ...]:
    """Like `apply`, for an op whose lowering returns a list."""
    return tuple(dispatch(OpCall(op, tuple(inputs), results, params), build_node))


def build_node(call: OpCall) -> list[Tensor[Build, Any]]:
    """Make the node for `call`, with no interceptor."""
    node = _new_node(call.op, call.inputs, call.params)
    return [new_tensor(node, *result, Build, i) for i, result in enumerate(call.results)]


def dispatch(call: OpCall, build: Builder) -> Sequence[Any]:
    """Pass `call` down the stack of interceptors to `build`."""
    for interceptor in context.interceptors:
        build = partial(interceptor, build)
    return build(call)


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Push an interceptor for a block. Ops that it builds itself pass through the whole stack."""
    outer = context.interceptors
    context.interceptors = (*outer, interceptor)
    try:
        yield
    finally:
        context.interceptors = outer


@define_op("identity", axes=INDEPENDENT, xla=True)
def identity(tf: Any, x: Any) -> Any:
    return x


def dependencies(node: Node) -> Sequence[AnyTensor]:
    """Return a node's inputs, then the tensors whose data determine the sizes that it uses."""
    if not node.params and not node.conditions:
        return node.inputs
    sizes = [condition.claim.size for condition in node.conditions]
    map_sizes(tuple((node.params or {}).values()), sizes.append)
    sources = [s.source[0] for size in sizes for s in size.symbols if s.source is not None]
    return (*node.inputs, *sources)


def data_dependent_size() -> Symbol:
    """Make a size known only at run time. Set its `source` to the (tensor, axis) that has it."""
    return Symbol("_", loose=True, awaited=not context.static)


def parameter(scope: Scope, shape: Shape, dtype: AnyDType) -> Tensor[Value, Any]:
    """Make a tracer, which a traced function receives in place of an argument."""
    return new_tensor(Node(PARAMETER, scope=scope, where=scope.where), shape, dtype, Value)
