"""Pullbacks: `vjp` returns one, and `custom_gradient` takes one from the user."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

from tfdsl.context import context
from tfdsl.core.dtypes import D, DType
from tfdsl.core.ir.axis_rules import AxisRule, ShardedCall
from tfdsl.core.ir.build import apply_many, parameter
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.nodes import ScopeKind
from tfdsl.core.ir.ops import Batch, LoweringContext, define_op
from tfdsl.core.ir.rewriting import replace_tensors
from tfdsl.core.ir.tracing import tracing
from tfdsl.core.tensor import AnyTensor, Of
from tfdsl.core.trees.flatten import replace_at
from tfdsl.ops.lowering.dtypes import constant_like
from tfdsl.ops.selection import stop_gradient
from tfdsl.sharding.collectives import DIVIDE_COTANGENT, SUM_COTANGENT, enclosing_bodies
from tfdsl.transforms.backward import dense_gradient
from tfdsl.transforms.bodies import (
    FlatTree,
    capture_subgraph,
    check_callable,
    check_pure,
    derivatives_in,
)
from tfdsl.transforms.grad import Watched, is_differentiable

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
E = TypeVar("E", bound=DType)


# The first three widen a `Value` or `Build` tensor to `Kind`.
@overload
def vjp(f: Callable[[Of[D]], Of[E]], x: Of[D], /) -> tuple[Of[E], Callable[[Of[E]], Of[D]]]: ...  # type: ignore[overload-overlap]
@overload
def vjp(f: Callable[[Of[D]], R], x: Of[D], /) -> tuple[R, Callable[[R], Of[D]]]: ...  # type: ignore[overload-overlap]
@overload
def vjp(f: Callable[[T], Of[E]], x: T, /) -> tuple[Of[E], Callable[[Of[E]], T]]: ...  # type: ignore[overload-overlap]
@overload
def vjp(f: Callable[[T], R], x: T, /) -> tuple[R, Callable[[R], T]]: ...
def vjp(f: Callable[[Any], Any], x: Any, /) -> tuple[Any, Callable[[Any], Any]]:
    """Return `f(x)` and its pullback, which maps a cotangent of `f(x)` to the gradient for `x`.

    >>> y, pullback = td.vjp(lambda x: x * x, td.asarray([1.0, 2.0]))
    >>> pullback(td.asarray([1.0, 10.0])).numpy()
    array([ 2., 40.], dtype=float32)
    """
    caller = "td.vjp"
    check_callable(caller, "f", f)
    watched, scopes = Watched(caller, x), list(context.scopes)
    with tracing(caller, ScopeKind.INLINE, watched.tensors):
        result = FlatTree(caller, "y", f(watched.tree))
    ys = [y for y in result.tensors if is_differentiable(y)]

    def pullback(gradient: Any, /) -> Any:
        seeds = derivatives_in(caller, result, gradient, f"The result of {caller} and its gradient")
        find = watched.gradients if context.scopes == scopes else watched.gradients_again
        return watched.replace(find(ys, seeds))

    return result.tree(result.tensors), pullback


def _lower(
    tf: Any,
    *inputs: Any,
    pullback: Graph,
    sizes: Any,
    results: int,
    cx: LoweringContext,
    batch: Batch | None = None,
) -> list[Any]:
    """The identity on the results. Cotangents go to them, and via `pullback` to the argument."""
    end = results + len(pullback.outputs)
    primals = inputs[:end] if batch is None else batch.broadcast(tf, inputs[:end])
    closure = inputs[end:]

    def backward(*gradients: Any) -> list[Any]:
        seeds = [dense_gradient(tf, y, g) for y, g in zip(primals, gradients, strict=False)]
        # A second-order gradient can only reach tensors of the graph that it differentiates.
        arguments = [*seeds, *map(tf.identity, closure)]
        if batch is None:
            outputs, failure = cx.inline(pullback, arguments, sizes)
        else:
            inner = Batch(batch.size, [*[True] * results, *batch.mapped[end:]])
            outputs, failure = cx.vectorize(pullback, arguments, sizes, inner)
        if failure is not None and not cx.propagate_backward(failure):
            # The failure cannot be raised here, so return NaN instead of a plausible gradient.
            outputs = [tf.where(failure[0] > 0, constant_like(tf, g, math.nan), g) for g in outputs]
        return [*seeds, *outputs]

    def forward(*values: Any) -> tuple[Sequence[Any], Any]:
        return [tf.identity(y) for y in values[:results]], backward

    return list(tf.custom_gradient(forward)(*primals))


def _shard(c: ShardedCall) -> Sequence[AnyTensor]:
    """A pullback takes and returns full gradients, not a replica's partial gradients."""
    call, sharding = c.call, c.sharding
    if bodies := enclosing_bodies():
        is_mapped = any(scope.kind is ScopeKind.VECTORIZED for scope in bodies)
        if not is_mapped and not all(sharding.axes(shape) for shape, _ in call.results):
            sharding.check_outermost(call)
        return c.build(call)
    end = c.params["results"] + len(c.params["pullback"].outputs)
    inputs = (*sharding.apply_to_replicated(DIVIDE_COTANGENT, c.inputs[:end]), *c.inputs[end:])
    return sharding.apply_to_replicated(SUM_COTANGENT, c.build(call._replace(inputs=inputs)))


CUSTOM_GRADIENT = define_op(
    "custom_gradient",
    axes=AxisRule(lambda c: False, rewrite=_shard),
    xla=True,
    contextual=True,
    vectorizes=False,
    batched=_lower,
)(_lower)


def _call_with_pullback(f: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    caller = "td.custom_gradient"
    if not args:
        raise TypeError(f"{caller} differentiates the first positional argument, but got none")
    watched = Watched(caller, args[0])
    with tracing(caller, ScopeKind.INLINE, anchors=watched.tensors):
        returned = f(watched.tree, *args[1:], **kwargs)
    if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
        raise TypeError(
            f"A function decorated with {caller} must return (result, pullback) "
            f"(got {type(returned).__name__})"
        )
    result, argument = FlatTree(caller, "y", returned[0]), FlatTree(caller, "x", watched.tree)
    positions = [i for i, y in enumerate(result.tensors) if is_differentiable(y)]
    ys = [result.tensors[i] for i in positions]
    if not ys or not watched.tensors:
        return result.tree(result.tensors)
    # Gradients reach the argument only via the pullback. Closed-over tensors stay differentiable.
    detached = replace_tensors(ys, watched.tensors, [stop_gradient(x) for x in watched.tensors])
    with tracing(caller, ScopeKind.PULLBACK) as scope:
        seeds = [parameter(scope, y._shape, y._dtype) for y in ys]
        gradient = returned[1](result.tree(replace_at(result.tensors, positions, seeds)))
        what = f"The first argument and what the pullback of {caller} returns"
        body = capture_subgraph(scope, seeds, derivatives_in(caller, argument, gradient, what))
    check_pure("a pullback", body, "Move the effect to where the gradient is used.")
    outputs = apply_many(
        CUSTOM_GRADIENT,
        (*detached, *watched.tensors, *body.closure),
        [(y._shape, y._dtype) for y in ys],
        pullback=body.graph,
        sizes=body.sizes,
        results=len(ys),
    )
    return result.tree(replace_at(result.tensors, positions, outputs))


def custom_gradient(
    f: Callable[Concatenate[T, P], tuple[R, Callable[[R], T]]], /
) -> Callable[Concatenate[T, P], R]:
    """Define a custom derivative of `f` with respect to its first argument, which is any tree.

    `f` returns `(result, pullback)`, like `vjp`. Its other arguments keep their usual derivative.

    >>> @td.custom_gradient
    ... def rounded(x):
    ...     return td.round(x), lambda gradient: gradient
    >>> float(rounded(td.asarray(1.7))), float(td.grad(rounded)(td.asarray(1.7)))
    (2.0, 1.0)
    """
    check_callable("td.custom_gradient", "f", f)

    def call(*args: Any, **kwargs: Any) -> Any:
        return _call_with_pullback(f, args, kwargs)

    # Not `wraps`: the return annotation describes the pair, and would be checked on the result.
    for name in set(functools.WRAPPER_ASSIGNMENTS) - {"__annotations__", "__annotate__"}:
        if hasattr(f, name):
            setattr(call, name, getattr(f, name))
    return call
