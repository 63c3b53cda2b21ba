"""Effects: nodes that change state, or whose result differs each time they run.

An effect is rendered when it is built, and is never merged with another. An effect with no value
outputs a token instead, which a `ControlNode` wraps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from tfdsl.context import context
from tfdsl.core.dtypes import AnyDType, Bool, DType
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.build import OpCall, dispatch
from tfdsl.core.ir.nodes import STATEFUL
from tfdsl.core.ir.ops import Op
from tfdsl.core.ir.rendering import build_rendered_node
from tfdsl.core.kinds import Value
from tfdsl.core.operands import scalar
from tfdsl.core.tensor import AnyTensor, Tensor, new_tensor
from tfdsl.core.trees.flatten import flatten
from tfdsl.shapes.sizes import Shape


class Effect(DType, name="bool"):
    """The dtype of a token."""


class ControlNode:
    """An effect with no value. It does nothing until it is run.

    >>> count = td.variable(td.asarray(0))
    >>> step = td.assign_add(count, 1)
    >>> td.run(step)
    >>> int(count)
    1
    """

    __module__ = "tfdsl"
    __slots__ = ("_token",)

    _token: AnyTensor

    def __init__(self, *args: NoReturn) -> None:
        raise TypeError("ControlNode cannot be called; td.assign and td.group make them")

    @property
    def name(self) -> str | None:
        """The name scopes followed by the effect's name."""
        return self._token.name

    def __bool__(self) -> NoReturn:
        raise TypeError("A ControlNode has no value. To combine effects, use td.group.")

    def __repr__(self) -> str:
        return "<ControlNode, done>" if self is DONE else f"<ControlNode {self.name}>"


def control_node(token: AnyTensor) -> ControlNode:
    node = object.__new__(ControlNode)
    node._token = token
    return node


# A run returns this in place of each effect that it has executed.
DONE = control_node(new_tensor(scalar(True, Bool)._node, (), Effect, Value))


def unwrap_token(leaf: Any) -> Any:
    """Return the token of a `ControlNode`, and any other leaf unchanged."""
    return leaf._token if type(leaf) is ControlNode else leaf


def collect_runnables(caller: str, tree: object) -> list[AnyTensor]:
    """Return the tensors and effect tokens in a tree."""
    leaves, structure = flatten(tree)
    found = [x for x in map(unwrap_token, leaves) if isinstance(x, Tensor)]
    if not found and (others := [leaf for leaf in leaves if leaf is not None]):
        what = type(others[0]).__name__ + (f" in a {structure[0].__name__}" if structure else "")
        raise TypeError(f"{caller} takes effects, tensors and trees of them (got {what})")
    return found


def apply_rendered(
    op: Op,
    inputs: Sequence[AnyTensor],
    results: Sequence[tuple[Shape, AnyDType]],
    name: str | None = None,
    /,
    **params: Any,
) -> list[Tensor[Value, Any]]:
    """Like `apply_many`, but renders the op immediately, as every effect requires."""

    def build(call: OpCall) -> list[Tensor[Value, Any]]:
        node = build_rendered_node(call.op, call.inputs, call.params, name)
        if op.effect:
            node.scope = node.scope or STATEFUL
            if context.scopes:
                context.effects.append(node)
        return [
            new_tensor(node, context.placement.rewriter.rename_shape(shape), dtype, Value, i)
            for i, (shape, dtype) in enumerate(call.results)
        ]

    return list(dispatch(OpCall(op, tuple(inputs), results, params), build))


def apply_control(
    op: Op, inputs: Sequence[AnyTensor], name: str | None = None, /, **params: Any
) -> ControlNode:
    """Like `apply_rendered`, for an op with no value, which lowers to a `tf.Operation`."""
    return control_node(apply_rendered(op, inputs, [((), Effect)], name, **params)[0])


GROUP = Op("group", lambda tf, *xs: tf.group(*xs), axes=INDEPENDENT, xla=True, vectorizes=False)
