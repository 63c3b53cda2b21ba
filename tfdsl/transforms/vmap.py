"""`vmap`: turns a function of one example into a function of a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from tfdsl.core.annotations.namespaces import signature_of
from tfdsl.core.ir.axis_rules import AxisRule, ShardedCall
from tfdsl.core.ir.build import apply_many, dependencies, parameter
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.nodes import Node, Scope, ScopeKind
from tfdsl.core.ir.ops import Batch, LoweringContext, define_op
from tfdsl.core.ir.rewriting import replace_tensors
from tfdsl.core.ir.tracing import tracing
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.tensor import AnyTensor
from tfdsl.ops.manipulation import moveaxis
from tfdsl.sharding.collectives import ALL_REDUCE, REDUCED, has_collectives, is_sharded, row_scopes
from tfdsl.transforms.bodies import (
    FlatTree,
    capture_subgraph,
    check_callable,
    check_pure,
    mapped_axis_size,
)
from tfdsl.transforms.rules import Mapped
from tfdsl.transforms.stepping import run_unless_empty, with_shapes
from tfdsl.transforms.unrolled import should_unroll, stack_results

P = ParamSpec("P")
R = TypeVar("R")


def _mixes(c: ShardedCall) -> bool:
    """When mapping over the sharded size, the function must not use the other rows."""
    mentions, shared = c.sharding.mentions, c.axes[c.params["mapped"] :]
    is_given_rows = any(axis is not None for axis in shared) or mentions(c.params["sizes"])
    return mentions(c.params["size"]) and (is_given_rows or has_collectives(c.params["body"]))


_AXES = AxisRule(
    _mixes, shapes=("sizes", "size", "results"), creates_shards=True, runs_collectives=True
)


def _shared_reductions(scope: Scope, outputs: Sequence[AnyTensor]) -> list[AnyTensor]:
    """The reductions across replicas in `scope` that are the same for every example."""

    def sources(node: Node) -> list[Node]:
        return [x._node for x in dependencies(node) if x._node.serial > scope.serial]

    nodes = toposort([y._node for y in outputs if y._node.serial > scope.serial], sources)
    # An op that is never merged, such as the mark on a gradient's target, belongs to one example.
    varying: set[Node] = set()
    for node in nodes:
        is_own = node.scope is scope or node.op.effect or not node.op.merges
        if is_own or not varying.isdisjoint(sources(node)):
            varying.add(node)
    used = (*outputs, *(x for node in nodes for x in node.inputs))
    found = {x._node: x for x in used if x._node.op in (REDUCED, ALL_REDUCE)}
    return [found[node] for node in nodes if node in found and node not in varying]


@define_op("vmap", axes=_AXES, xla=True, contextual=True)
def _vmap(
    tf: Any,
    *inputs: Any,
    body: Graph,
    sizes: Any,
    mapped: int,
    size: Any,
    results: Any,
    cx: LoweringContext,
) -> list[Any]:
    batch = Batch(size, [i < mapped for i in range(len(inputs))])
    outputs = run_unless_empty(
        tf,
        cx,
        size,
        lambda: cx.vectorize(body, inputs, sizes, batch),
        lambda: [tf.zeros(list(shape), dtype.name) for shape, dtype in results],
    )
    return with_shapes(outputs, [shape for shape, _ in results])


def _argument_names(f: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(signature_of(f).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]


def _map(f: Callable[..., Any], axes: tuple[Any, ...], args: Any, kwargs: dict[str, Any]) -> Any:
    caller, names = "td.vmap", _argument_names(f, len(args))
    trees = [FlatTree(caller, name, arg) for name, arg in zip(names, args, strict=True)]
    found = [
        (x, Mapped(path, x._shape, axis))
        for tree, axis in zip(trees, axes, strict=True)
        if axis is not None
        for path, x in zip(tree.paths, tree.tensors, strict=True)
    ]
    if not found:
        raise TypeError(f"{caller} needs a tensor to map over, among the positional arguments")
    size = mapped_axis_size(caller, [leaf for _, leaf in found])
    inputs = [moveaxis(x, leaf.axis, 0) if leaf.axis else x for x, leaf in found]

    def call(given: Iterable[AnyTensor]) -> Any:
        remaining = iter(given)
        example = [
            tree.tree([x if axis is None else next(remaining) for x in tree.tensors])
            for tree, axis in zip(trees, axes, strict=True)
        ]
        return f(*example, **kwargs)

    if should_unroll(inputs) and isinstance(size, int) and size:
        return stack_results(caller, "result", [call([x[i] for x in inputs]) for i in range(size)])
    with tracing(caller, ScopeKind.VECTORIZED) as scope:
        given = [parameter(scope, x._shape[1:], x._dtype) for x in inputs]
        if is_sharded(size):
            row_scopes.add(scope)
        result = FlatTree(caller, "result", call(given))
        # Replicas have different numbers of rows, so they can exchange values only outside.
        hoisted = _shared_reductions(scope, result.tensors) if is_sharded(size) else []
        shared = [parameter(scope, x._shape, x._dtype) for x in hoisted]
        ys = replace_tensors(result.tensors, hoisted, shared)
    body = capture_subgraph(scope, given + shared, ys)
    check_pure(f"a function given to {caller}", body, "For effects in order, use td.scan.")
    results = tuple(((size, *y._shape), y._dtype) for y in result.tensors)
    outputs = apply_many(
        _vmap,
        (*inputs, *hoisted, *body.closure),
        results,
        body=body.graph,
        sizes=body.sizes,
        mapped=len(inputs),
        size=size,
        results=results,
    )
    return result.tree(outputs)


def vmap(f: Callable[P, R], /, in_axes: int | tuple[int | None, ...] | None = 0) -> Callable[P, R]:
    """Apply `f` to each slice of its arguments, and stack the results on axis 0.

    `in_axes` is the axis to slice, or a tuple with one for each positional argument. An argument
    whose axis is None, and any keyword argument, is shared by all the slices.

    >>> td.vmap(td.matmul, in_axes=(None, 0))(td.ones((2, 3)), td.ones((5, 3))).shape
    (5, 2)
    """
    check_callable("td.vmap", "f", f)
    for axis in in_axes if isinstance(in_axes, tuple) else (in_axes,):
        if axis is not None and type(axis) is not int:
            raise TypeError(
                f"in_axes of td.vmap must be an int, None or a tuple of those (got {in_axes!r})"
            )

    def mapped(*args: P.args, **kwargs: P.kwargs) -> R:
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        if len(axes) != len(args):
            raise TypeError(
                "in_axes of td.vmap must have one item for each positional argument "
                f"(got {len(axes)} for {len(args)})"
            )
        result: R = _map(f, axes, args, kwargs)
        return result

    return mapped
