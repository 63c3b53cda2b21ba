"""`remat`: saves memory by computing a function again for its gradient.

The function is built in the enclosing graph as usual. Its results then pass through an identity op,
whose gradient lowers a second copy of the function and differentiates that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from tfdsl.core.dtypes import Resource
from tfdsl.core.ir.axis_rules import AxisRule
from tfdsl.core.ir.build import apply_many, dependencies
from tfdsl.core.ir.graph import Graph, capture
from tfdsl.core.ir.nodes import Node, Scope, ScopeKind
from tfdsl.core.ir.ops import Batch, LoweringContext, Op
from tfdsl.core.ir.tracing import tracing
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.tensor import AnyTensor
from tfdsl.core.trees.flatten import flatten, replace_at, unflatten
from tfdsl.transforms.backward import backward_pass, dense_gradient, gradients_for, is_float
from tfdsl.transforms.bodies import check_callable
from tfdsl.transforms.grad import GRADIENT, gradient_targets, is_differentiable

P = ParamSpec("P")
R = TypeVar("R")


def _after(tf: Any, earlier: Sequence[Any], tensors: Sequence[Any], *, xla: bool) -> list[Any]:
    """Copies of `tensors` that wait for `earlier`, and that no optimizer merges with them."""
    if not xla:
        with tf.control_dependencies(earlier):
            return [tf.identity(x) for x in tensors]
    # XLA ignores control dependencies, and on a CPU it drops barriers before it schedules. So pick
    # each tensor by a condition that reads `earlier`, and that XLA cannot prove to be always false.
    never = tf.constant(False)
    for x in earlier:
        first = tf.math.real(tf.reshape(tf.stop_gradient(x), [-1])[:1])
        never |= tf.reduce_any((first < 0) & (first > 0))
    # An int32 scalar or vector may be an axis or a shape, which XLA needs at compile time.
    return [
        x if x.dtype == tf.int32 and x.shape.rank < 2 else tf.where(never, tf.zeros((), x.dtype), x)
        for x in tensors
    ]


def _lower(
    tf: Any, *inputs: Any, body: Graph, sizes: Any, cx: LoweringContext, batch: Batch | None = None
) -> list[Any]:
    """The identity on the results. Their cotangents go through `body` to its arguments."""
    count = len(body.outputs)
    results = list(inputs[:count]) if batch is None else batch.broadcast(tf, inputs[:count])
    arguments = inputs[count:]
    floats = [i for i, x in enumerate(arguments) if is_float(x)]
    # An export cannot hold a gradient that is written in Python.
    if cx.exported or not floats:
        return results

    def backward(*gradients: Any) -> list[Any]:
        state, graph = backward_pass(), tf.compat.v1.get_default_graph()
        wanted = [i for i in floats if state.needs(arguments[i])]
        seeds = [dense_gradient(tf, y, g) for y, g in zip(results, gradients, strict=True)]
        # One function's intermediate values are freed before those of the next are computed.
        given = _after(tf, [*seeds, *state.recomputed.get(graph, ())], arguments, xla=cx.xla)
        # Any failure has been reported by the forward pass.
        if batch is None:
            ys, _ = cx.inline(body, given, sizes)
        else:
            ys, _ = cx.vectorize(body, given, sizes, Batch(batch.size, batch.mapped[count:]))
        found = gradients_for(tf, [tf.identity(y) for y in ys], [given[i] for i in wanted], seeds)
        state.recomputed[graph] = found
        by_position = dict(zip(wanted, found, strict=True))
        return [by_position.get(i) for i in floats]

    def forward(*_: Any) -> tuple[list[Any], Any]:
        return [tf.stop_gradient(y) for y in results], backward

    return list(tf.custom_gradient(forward)(*(arguments[i] for i in floats)))


# The ops of the body were sharded as they were built.
_AXES = AxisRule(lambda c: False, rewrite=lambda c: c.build(c.call))
_remat = Op(
    "remat", _lower, axes=_AXES, xla=True, contextual=True, vectorizes=False, batched=_lower
)


def _recomputable(scope: Scope, ys: Sequence[AnyTensor]) -> set[Node]:
    """The nodes behind `ys` that were built in `scope`, and that can be computed a second time."""

    def is_saved(node: Node) -> bool:
        # State may differ the second time, and `td.gradients` looks for rendered nodes.
        uses_state = node.op.effect or any(x._dtype is Resource for x in node.inputs)
        return node.serial < scope.serial or node.site is not None or uses_state

    def sources(node: Node) -> list[Node]:
        return [] if is_saved(node) else [x._node for x in dependencies(node)]

    found, last_saved = set(), scope.serial
    for node in sorted(toposort([y._node for y in ys], sources), key=lambda node: node.serial):
        # A gradient needs every node since its targets, so one saved node there makes it saved too.
        needed = [x._node.serial for x in gradient_targets(node)] if node.op is GRADIENT else []
        if is_saved(node) or any(serial <= last_saved for serial in needed):
            last_saved = max(last_saved, node.serial)
        else:
            found.add(node)
    return found


def _call(f: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    with tracing("td.remat", ScopeKind.INLINE) as scope:
        result = f(*args, **kwargs)
    leaves, structure = flatten(result)
    inside = _recomputable(scope, [y for y in leaves if is_differentiable(y)])
    positions = [
        i
        for i, y in enumerate(leaves)
        if is_differentiable(y) and y._node in inside and y._node.op.lower is not None
    ]
    if not positions:
        return result
    ys = [leaves[i] for i in positions]
    body = capture(ys, is_outside=lambda node: node not in inside)
    outputs = apply_many(
        _remat,
        (*ys, *body.arguments),
        [(y._shape, y._dtype) for y in ys],
        body=body.graph,
        sizes=tuple(symbol.size for symbol in body.sizes),
    )
    return unflatten(structure, replace_at(leaves, positions, outputs))


def remat(f: Callable[P, R], /) -> Callable[P, R]:
    """Make a function like `f`, whose intermediate values are computed again for its gradient.

    Only its arguments and the tensors that it closes over stay in memory until the backward pass.
    Values, gradients and random draws are unchanged. This is also called gradient checkpointing.

    >>> block = td.remat(lambda x: td.sin(td.sin(x)))
    >>> float(td.grad(lambda x: block(block(x)))(td.asarray(0.0)))
    1.0
    """
    check_callable("td.remat", "f", f)

    # A record that is callable, such as a layer, has fields that must not be copied.
    @functools.wraps(f, updated=())
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = _call(f, args, kwargs)
        return result

    return call
