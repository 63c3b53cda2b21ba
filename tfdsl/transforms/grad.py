"""Reverse-mode derivatives. TensorFlow's registry supplies them when the graph is lowered."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, overload

from tfdsl.context import context
from tfdsl.core.dtypes import Floating, FloatingT, Inexact
from tfdsl.core.ir.axis_rules import AxisRule, ShardedCall
from tfdsl.core.ir.build import apply, apply_many, dependencies
from tfdsl.core.ir.nodes import Node, ScopeKind
from tfdsl.core.ir.ops import Batch, Op, unmerged_identity
from tfdsl.core.ir.rewriting import replace_tensors
from tfdsl.core.ir.tracing import tracing
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.kinds import Kind
from tfdsl.core.operands import from_host, is_host_leaf
from tfdsl.core.records import check_field_kinds
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import (
    TREES_HINT,
    flatten,
    reject_hidden_weights,
    replace_at,
    unflatten,
)
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.text import show
from tfdsl.sharding.collectives import DIVIDE_COTANGENT, enclosing_bodies
from tfdsl.transforms.backward import gradients_for
from tfdsl.transforms.bodies import check_callable

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A")

# Never merged: if `x` were also used through a closure, that use would get a gradient too.
_watch = unmerged_identity("watch")


def _gradient_batch(tf: Any, *inputs: Any, batch: Batch, **params: Any) -> list[Any]:
    # Each example has its own copy of the watched tensors, so one backward pass covers them all.
    return _lower_gradient(tf, *batch.broadcast(tf, inputs), **params)


def _lower_gradient(tf: Any, *inputs: Any, outputs: int, seeded: bool) -> list[Any]:
    ys, rest = list(inputs[:outputs]), list(inputs[outputs:])
    seeds, xs = (rest[:outputs], rest[outputs:]) if seeded else (None, rest)
    return gradients_for(tf, ys, xs, seeds)


def _crosses_shards(c: ShardedCall, xs: Sequence[AnyTensor]) -> bool:
    """Whether a sharded tensor may lie between `xs` and the outputs being differentiated."""
    start = min((x._node.serial for x in xs), default=0)
    between = toposort(c.inputs, lambda x: x._node.inputs if x._node.serial > start else ())
    return any(c.sharding.axis(x) is not None for x in between)


def _shard(c: ShardedCall) -> Sequence[AnyTensor]:
    """Each replica computes a partial gradient of a replicated tensor, and those are summed."""
    call, sharding, count = c.call, c.sharding, c.params["outputs"]
    xs = c.inputs[len(c.inputs) - len(call.results) :]
    replicated = [i for i, x in enumerate(xs) if sharding.is_replicated_float(x)]
    if enclosing_bodies():
        if replicated and _crosses_shards(c, xs):
            sharding.check_outermost(call._replace(inputs=xs[:1]))
        return c.build(call)
    ys = sharding.apply_to_replicated(DIVIDE_COTANGENT, c.inputs[:count])
    shares = c.build(call._replace(inputs=(*ys, *c.inputs[count:])))
    return replace_at(shares, replicated, sharding.sum_all([shares[i] for i in replicated]))


_AXES = AxisRule(lambda c: False, rewrite=_shard)
GRADIENT = Op("gradient", _lower_gradient, batched=_gradient_batch, axes=_AXES, xla=True)


def gradient_targets(node: Node) -> Sequence[AnyTensor]:
    """The tensors that a `GRADIENT` node differentiates with respect to."""
    assert node.params is not None
    return node.inputs[node.params["outputs"] * (2 if node.params["seeded"] else 1) :]


class Watched:
    """Marks a tree's float leaves for differentiation. Pass `self.tree` to the function."""

    def __init__(self, caller: str, tree: Any) -> None:
        leaves, self._structure = flatten(tree)
        check_field_kinds(caller, self._structure)
        reject_hidden_weights(caller, leaves, self._structure)
        leaves = [from_host(leaf) if is_host_leaf(leaf) else leaf for leaf in leaves]
        if not any(isinstance(a, Tensor) for a in leaves) and any(a is not None for a in leaves):
            raise TypeError(
                f"The argument that {caller} differentiates must be a tensor or a tree of them "
                f"(got {type(tree).__name__}{' with no tensor' if self._structure else ''}).\n"
                f"Make a tensor with td.asarray. {TREES_HINT}"
            )
        self._positions = [i for i, leaf in enumerate(leaves) if is_differentiable(leaf)]
        floats = [leaves[i] for i in self._positions]
        if context.placement.waits:
            # Rendering inside the function stops at the watched tensors, so render these now.
            floats = context.placement.render(floats)
        self.tensors = [apply(_watch, (x,), x._shape, x._dtype) for x in floats]
        self._leaves = replace_at(leaves, self._positions, self.tensors)
        self.tree = unflatten(self._structure, self._leaves)

    def replace(self, tensors: Sequence[AnyTensor]) -> Any:
        """The tree with `tensors` in place of the watched ones. Other leaves pass through."""
        return unflatten(self._structure, replace_at(self._leaves, self._positions, tensors))

    def gradients(
        self, ys: Sequence[AnyTensor], seeds: Sequence[AnyTensor] = ()
    ) -> Sequence[AnyTensor]:
        """Differentiate `ys` by each watched tensor, with cotangents `seeds` or else ones."""
        return _build_gradients(ys, seeds, self.tensors)

    def gradients_again(
        self, ys: Sequence[AnyTensor], seeds: Sequence[AnyTensor]
    ) -> Sequence[AnyTensor]:
        """`gradients` with its own forward pass: a subgraph cannot differentiate outer nodes."""
        old = [*self.tensors, *_independent_targets(ys, self.tensors)]
        new = [apply(_watch, x._node.inputs[:1], x._shape, x._dtype) for x in old]
        return _build_gradients(replace_tensors(ys, old, new), seeds, new[: len(self.tensors)])


def _build_gradients(
    ys: Sequence[AnyTensor], seeds: Sequence[AnyTensor], xs: Sequence[AnyTensor]
) -> Sequence[AnyTensor]:
    specs = [(x._shape, x._dtype) for x in xs]
    return apply_many(GRADIENT, (*ys, *seeds, *xs), specs, outputs=len(ys), seeded=bool(seeds))


def _independent_targets(ys: Sequence[AnyTensor], xs: Sequence[AnyTensor]) -> list[AnyTensor]:
    """The tensors that gradients inside `ys` watch, and that depend on no other watched tensor.

    A copy of such a gradient needs a copy of all its forward pass, even where that ignores `xs`.
    """
    start = min((x._node.serial for x in xs), default=math.inf)

    def sources(node: Node) -> list[Node]:
        return [x._node for x in dependencies(node) if x._node.serial >= start]

    nodes = toposort([y._node for y in ys], sources)
    targets = {x._node: x for node in nodes if node.op is GRADIENT for x in gradient_targets(node)}
    copied, found = {x._node for x in xs}, []
    for node in nodes:
        if not copied.isdisjoint(sources(node)):
            copied.add(node)
        elif node in targets and node.op is _watch and node not in copied:
            copied.add(node)
            found.append(targets[node])
    return found


def is_differentiable(leaf: object) -> bool:
    return isinstance(leaf, Tensor) and issubclass(leaf._dtype, Inexact)


def check_scalar_result(caller: str, shape: Shape) -> None:
    if shape:
        raise ShapeError(
            f"Cannot apply {caller} to a function that returns {show(shape)}: it needs a scalar",
            "Reduce the result first, as with td.mean or td.sum.",
        )


def differentiate(
    caller: str, f: Callable[..., Any], has_aux: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Any]:
    if not args:
        raise TypeError(f"{caller} differentiates the first positional argument, but got none")
    watched = Watched(caller, args[0])
    with tracing(caller, ScopeKind.INLINE, watched.tensors):
        result = f(watched.tree, *args[1:], **kwargs)
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(
            f"With has_aux=True, the function given to {caller} must return (value, aux) "
            f"(got {type(result).__name__})"
        )
    value = result[0] if has_aux else result
    if not isinstance(value, Tensor):
        takes_aux = isinstance(value, tuple) and caller != "td.hessian"
        hint = ".\nPass has_aux=True to return (value, aux)." if takes_aux else ""
        raise TypeError(
            f"The function given to {caller} must return a tensor "
            f"(got {type(value).__name__}){hint}"
        )
    if not issubclass(value._dtype, Floating):
        raise DTypeError(
            f"Cannot apply {caller} to a function that returns {value._dtype}: it needs a float"
        )
    check_scalar_result(caller, value._shape)
    return result, watched.replace(watched.gradients([value]))


@overload
def grad(
    f: Callable[Concatenate[T, P], Tensor[Kind, FloatingT]], /, *, has_aux: Literal[False] = False
) -> Callable[Concatenate[T, P], T]: ...
@overload
def grad(
    f: Callable[Concatenate[T, P], tuple[Tensor[Kind, FloatingT], A]], /, *, has_aux: Literal[True]
) -> Callable[Concatenate[T, P], tuple[T, A]]: ...
def grad(f: Callable[..., Any], /, *, has_aux: bool = False) -> Callable[..., Any]:
    """Make a function for the gradient of the scalar `f` with respect to its first argument.

    That argument may be any tree. Leaves that are not floats are returned unchanged.
    With `has_aux=True`, `f` returns `(value, aux)` and the result is `(gradient, aux)`.

    >>> td.grad(lambda x: td.sum(x * x))(td.asarray([1.0, 2.0])).numpy()
    array([2., 4.], dtype=float32)
    """
    check_callable("td.grad", "f", f)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, gradients = differentiate("td.grad", f, has_aux, args, kwargs)
        return (gradients, result[1]) if has_aux else gradients

    return gradient


@overload
def value_and_grad(
    f: Callable[Concatenate[T, P], Tensor[Kind, FloatingT]], /, *, has_aux: Literal[False] = False
) -> Callable[Concatenate[T, P], tuple[Tensor[Kind, FloatingT], T]]: ...
@overload
def value_and_grad(
    f: Callable[Concatenate[T, P], tuple[Tensor[Kind, FloatingT], A]], /, *, has_aux: Literal[True]
) -> Callable[Concatenate[T, P], tuple[tuple[Tensor[Kind, FloatingT], A], T]]: ...
def value_and_grad(f: Callable[..., Any], /, *, has_aux: bool = False) -> Callable[..., Any]:
    """Like `grad`, but return `(value, gradient)` from one forward pass.

    With `has_aux=True`, `f` returns `(value, aux)` and the result is `((value, aux), gradient)`.

    >>> value, gradient = td.value_and_grad(lambda x: x * x)(td.asarray(3.0))
    >>> float(value), float(gradient)
    (9.0, 6.0)
    """
    check_callable("td.value_and_grad", "f", f)

    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        return differentiate("td.value_and_grad", f, has_aux, args, kwargs)

    return value_and_gradient
