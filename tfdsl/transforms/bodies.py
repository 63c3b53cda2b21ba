"""Shared by the transforms: flattening trees of tensors, and capturing functions as subgraphs."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from attrs import evolve

from tfdsl.context import context
from tfdsl.core.dtypes import AnyDType, Inexact
from tfdsl.core.ir.build import apply_many
from tfdsl.core.ir.effects import (
    GROUP,
    Effect,
    apply_control,
    apply_rendered,
    control_node,
    unwrap_token,
)
from tfdsl.core.ir.graph import Graph, subgraphs_in
from tfdsl.core.ir.nodes import Scope
from tfdsl.core.ir.ops import Op
from tfdsl.core.ir.tracing import capture_trace
from tfdsl.core.operands import from_host, is_host_leaf
from tfdsl.core.records import check_field_kinds
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import flatten, flatten_like, paths, replace_at, unflatten
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.relations import same
from tfdsl.shapes.sizes import Dim, Expr, Shape, symbols_of
from tfdsl.shapes.symbolic import as_dim, is_integer
from tfdsl.shapes.text import show
from tfdsl.transforms.rules import Mapped, check_cotangent, mapped_size


def _as_tensors(leaves: Iterable[Any]) -> list[Any]:
    return [from_host(leaf) if is_host_leaf(leaf) else unwrap_token(leaf) for leaf in leaves]


def _wrap_token(x: AnyTensor) -> Any:
    if x._dtype is not Effect:
        return x
    return apply_control(GROUP, (x,)) if x._shape else control_node(x)


def _is_unchanged(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if is_integer(a) and is_integer(b):
        return same(as_dim(a, "A size"), as_dim(b, "A size"))
    return not isinstance(a, Tensor) and not isinstance(b, Tensor) and bool(a == b)


class FlatTree:
    """A flattened tree, whose tensors can be replaced. `name` is the root of paths in messages."""

    def __init__(self, caller: str, name: str, tree: Any) -> None:
        leaves, self._structure = flatten(tree)
        check_field_kinds(caller, self._structure)
        self._leaves = _as_tensors(leaves)
        self._paths = paths(self._structure, name)
        self._name = name
        self._positions = [i for i, leaf in enumerate(self._leaves) if isinstance(leaf, Tensor)]
        self.tensors: list[AnyTensor] = [self._leaves[i] for i in self._positions]
        self.paths = [self._paths[i] for i in self._positions]

    def tree(self, tensors: Iterable[AnyTensor]) -> Any:
        leaves = replace_at(self._leaves, self._positions, map(_wrap_token, tensors))
        return unflatten(self._structure, leaves)

    def leaves_of(self, tree: Any, what: str) -> list[Any]:
        """Return the leaves of another tree of this structure, at the positions of the tensors."""
        leaves = flatten_like(self._structure, tree, what, self._name)
        return _as_tensors(leaves[i] for i in self._positions)

    def match_tensors(self, tree: Any, what: str) -> list[AnyTensor]:
        """Return the tensors of `tree`, which must match in structure, dtypes and static leaves."""
        leaves = _as_tensors(flatten_like(self._structure, tree, what, self._name))
        for path, a, b in zip(self._paths, self._leaves, leaves, strict=True):
            if isinstance(a, Tensor) and isinstance(b, Tensor):
                if a._dtype is not b._dtype:
                    raise DTypeError(
                        f'{what} must give "{path}" one dtype (got {a._dtype} and {b._dtype})',
                        "Dtypes are never promoted. Convert one of them with td.astype.",
                    )
            elif not _is_unchanged(a, b):
                found = " and ".join(
                    "a tensor" if isinstance(x, Tensor) else repr(x) for x in (a, b)
                )
                raise TypeError(
                    f'{what} must agree on "{path}" (got {found}).\n'
                    "Only tensors can differ in a run. Make it one with td.asarray."
                )
        return [leaves[i] for i in self._positions]


def derivatives_in(
    caller: str, values: FlatTree, tree: Any, what: str, noun: str = "gradient"
) -> list[AnyTensor]:
    """Check and return the cotangent or tangent in `tree` for each float leaf of `values`."""
    found = []
    gradients = values.leaves_of(tree, what)
    for path, value, gradient in zip(values.paths, values.tensors, gradients, strict=True):
        if issubclass(value._dtype, Inexact):
            subject = f'The {noun} for "{path}" in {caller}'
            if not isinstance(gradient, Tensor):
                raise TypeError(f"{subject} must be a tensor (got {type(gradient).__name__})")
            if gradient._dtype is not value._dtype:
                raise DTypeError(f"{subject} must be {value._dtype} (got {gradient._dtype})")
            check_cotangent(caller, path, value._shape, gradient._shape, noun=noun)
            found.append(gradient)
    return found


def mapped_axis_size(caller: str, mapped: Sequence[Mapped]) -> Dim:
    """Return the size of the axis that `caller` maps over."""
    try:
        return mapped_size(caller, mapped)
    except ShapeError as error:
        if not any("[" in x.path and not x.shape for x in mapped):
            raise
        raise ShapeError(
            error.message,
            "A list or a tuple is a tree, and each member is sliced. To step through the members, "
            "stack them: td.tree.map(lambda *xs: td.stack(xs), *items).",
        ) from None


class Subgraph(NamedTuple):
    """A traced function. Its graph takes the function's parameters, and then `closure`."""

    graph: Graph
    closure: list[AnyTensor]
    sizes: tuple[Expr, ...]


def capture_subgraph(
    scope: Scope, parameters: Sequence[AnyTensor], outputs: Sequence[AnyTensor]
) -> Subgraph:
    """Capture the nodes built in `scope`. Nodes built before it are computed outside, once."""
    for x in outputs:
        for symbol in symbols_of(x._shape):
            if symbol.source is not None and symbol.source[0]._node.serial > scope.serial:
                raise ShapeError(
                    f"A function given to {scope.name} cannot return a tensor whose size depends "
                    f"on data inside it (got {show(x._shape)})",
                    "Keep the shape fixed, as with td.where(mask, x, 0) for x[mask].",
                )
    graph, arguments, symbols, conditions, _ = capture_trace(scope, outputs, parameters)
    awaited = {x._node for x in context.placement.waits}
    for x in arguments[len(parameters) :]:
        if x._dtype is Effect and x._node.scope is not None and x._node not in awaited:
            raise RuntimeError(
                f"{x._node.where}: this effect was built outside the function given to "
                f"{scope.name}, so it would happen once, whether or not that function runs.\n"
                "Build it inside the function. To wait for it, put td.control_dependencies "
                f"around {scope.name}."
            )
    # The op that the caller builds for this subgraph checks these.
    context.conditions += tuple(condition for condition, _ in conditions)
    return Subgraph(graph, arguments[len(parameters) :], tuple(symbol.size for symbol in symbols))


@cache
def _as_effect(op: Op, blocks: bool) -> Op:
    return evolve(op, effect=True, blocks=blocks)


def apply_with_subgraphs(
    op: Op, inputs: Sequence[AnyTensor], results: Sequence[tuple[Shape, AnyDType]], /, **params: Any
) -> Sequence[AnyTensor]:
    """Like `apply_many`, for an op with subgraphs. The op becomes an effect if they have any."""
    graphs = subgraphs_in(params.values())
    if not any(graph.has_effects for graph in graphs):
        return apply_many(op, inputs, results, **params)
    return apply_rendered(_as_effect(op, any(g.blocks for g in graphs)), inputs, results, **params)


def check_pure(caller: str, body: Subgraph, advice: str) -> None:
    for step, where in zip(body.graph.steps, body.graph.where, strict=True):
        if step.op.effect:
            raise TypeError(
                f"{where}: {caller} must be pure (got the effect {step.op.name}).\n{advice}"
            )


def check_callable(caller: str, name: str, f: object) -> None:
    if not callable(f):
        found = "a tensor" if isinstance(f, Tensor) else type(f).__name__
        raise TypeError(f'Argument "{name}" of {caller} must be a function (got {found})')
