"""`gradients`: differentiates an existing expression with respect to tensors inside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar, overload

from tfdsl.context import context
from tfdsl.core.dtypes import D, Floating, FloatingT, Inexact
from tfdsl.core.ir.build import apply_many
from tfdsl.core.ir.nodes import Node, ScopeKind
from tfdsl.core.ir.resources import READ
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.kinds import Ref, Value
from tfdsl.core.operands import tensor
from tfdsl.core.records import check_field_kinds
from tfdsl.core.tensor import AnyTensor, Of, Tensor, new_tensor
from tfdsl.core.trees.flatten import LEAF_TYPES, flatten, reject_hidden_weights, unflatten
from tfdsl.effects.building import check_rendered, render
from tfdsl.effects.variables import State, handle_of
from tfdsl.ops.arithmetic import add
from tfdsl.transforms.grad import GRADIENT, is_differentiable

T = TypeVar("T")
K = TypeVar("K")


def _backward_nodes(y: AnyTensor) -> list[Node]:
    return toposort(
        [y._node], lambda node: [x._node for x in _operands(node) if issubclass(x._dtype, Inexact)]
    )


def _operands(node: Node) -> tuple[AnyTensor, ...]:
    return node.inputs[: len(node.inputs) - (node.site.waits if node.site else 0)]


def _uses(xs: Sequence[AnyTensor], nodes: Sequence[Node]) -> list[list[AnyTensor]]:
    """For each of `xs`, list every read of it if it is a variable, or else just the tensor."""
    reads: dict[Node, dict[Node, None]] = {
        handle_of(x)._node: {x._node: None} for x in xs if x._node.op is READ
    }
    for node in nodes:
        for handle in (x._node for x in _operands(node) if x._node in reads):
            if node.op is not READ:
                raise TypeError(
                    f"{node.where}: td.gradients cannot follow a variable into {node.op.name}, "
                    "which takes the variable itself and not its value.\n"
                    "Read it outside, and use that value."
                )
            reads[handle][node] = None
    return [
        [new_tensor(node, x._shape, x._dtype, Value) for node in reads[handle_of(x)._node]]
        if x._node.op is READ
        else [x]
        for x in xs
    ]


def _check_built_in_trace(xs: Sequence[AnyTensor], nodes: Sequence[Node]) -> None:
    """A traced function sees only the values of earlier nodes, so cannot differentiate them."""
    scope = next((s for s in reversed(context.scopes) if s.kind is not ScopeKind.INLINE), None)
    targets = {x._node for x in xs}
    for node in nodes if scope else ():
        if scope and node.serial < scope.serial and targets & {x._node for x in node.inputs}:
            raise TypeError(
                f"td.gradients cannot follow the {node.op.name} at {node.where}, which was built "
                f"before {scope.name} was traced.\nBuild the expression inside the function."
            )


@overload
def gradients(y: Of[FloatingT], xs: Tensor[Value | Ref, D], /) -> Tensor[Value, D]: ...
@overload
def gradients(y: Of[FloatingT], xs: State[T], /) -> T: ...
@overload
def gradients(
    y: Of[FloatingT], xs: Sequence[Tensor[Value | Ref, D]], /
) -> Sequence[Tensor[Value, D]]: ...
@overload
def gradients(
    y: Of[FloatingT], xs: Mapping[K, Tensor[Value | Ref, D]], /
) -> Mapping[K, Tensor[Value, D]]: ...
def gradients(y: Any, xs: Any, /) -> Any:
    """Differentiate the sum of `y` with respect to `xs`, a tree of variables or rendered tensors.

    The gradient is zero where `y` does not depend on a leaf. Non-float leaves are returned as is.

    >>> x, b = td.render(td.asarray(3.0)), td.variable(td.asarray(4.0))
    >>> [float(gradient) for gradient in td.gradients(x * x + b, [x, b])]
    [6.0, 1.0]
    """
    caller = "td.gradients"
    (y,) = context.placement.render([tensor(caller, y, Floating)])
    leaves, structure = flatten(xs.read() if isinstance(xs, State) else xs)
    check_field_kinds(caller, structure)
    for leaf in leaves:
        if structure is None or isinstance(leaf, (*LEAF_TYPES, State)):
            check_rendered(caller, leaf)
    reject_hidden_weights(caller, leaves, structure, "xs")
    positions = [i for i, leaf in enumerate(leaves) if is_differentiable(leaf)]
    nodes = _backward_nodes(y)
    uses = _uses([leaves[i] for i in positions], nodes)
    targets = [x for each in uses for x in each]
    _check_built_in_trace(targets, nodes)
    specs = [(x._shape, x._dtype) for x in targets]
    outputs = apply_many(GRADIENT, (y, *targets), specs, outputs=1, seeded=False)
    for output in outputs[:1]:
        # Not `apply_rendered`: under control dependencies it would replace the targets' reads.
        output._node.site = context.placement.site()._replace(waits=0)
    found = (new_tensor(g._node, g._shape, g._dtype, Value, g._index) for g in outputs)
    for i, each in zip(positions, uses, strict=True):
        parts: list[Any] = [next(found) for _ in each]
        leaves[i] = parts[0] if len(parts) == 1 else render(reduce(add, parts))
    return unflatten(structure, leaves)
