"""Rendering: gives an expression a fixed identity, a name, a device and control dependencies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfdsl.context import context
from tfdsl.core.dtypes import D
from tfdsl.core.ir.effects import (
    GROUP,
    ControlNode,
    apply_control,
    apply_rendered,
    collect_runnables,
)
from tfdsl.core.ir.ops import unmerged_identity
from tfdsl.core.ir.rendering import ROOT_PLACEMENT, Placement, check_name, placed_in
from tfdsl.core.kinds import Build, Ref, Value
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import AnyTensor, Built, Of, Tensor, new_tensor

_render = unmerged_identity("render")


def render(x: Of[D], /, *, name: str | None = None) -> Tensor[Value, D]:
    """Give `x` a fixed identity, so that it can be fed, or differentiated in `td.gradients`.

    The current name scope, device and control dependencies apply to `x` and to every part of it
    that is not rendered yet. `name` names the result, by default after its op.

    >>> hidden = td.render(td.asarray(3.0) * 2)
    >>> float(td.run(hidden + 1, feeds=[td.feed(hidden, 10.0)]))
    11.0
    """
    x = tensor("render", x)
    is_leaf_value = x._kind is Value and x._node.op.lower is None
    if is_leaf_value and name is None and context.placement is ROOT_PLACEMENT:
        return _with_kind(x, Value)
    default = (x._node.params or {}).get("name")
    name = name if name is not None else default if isinstance(default, str) else x._node.op.name
    return apply_rendered(_render, (x,), [(x._shape, x._dtype)], name)[0]


def _with_kind(x: AnyTensor, kind: Any) -> Tensor[Any, Any]:
    return x if x._kind is kind else new_tensor(x._node, x._shape, x._dtype, kind, x._index)


def expr(x: Of[D], /) -> Built[D]:
    """Return the same tensor, with the kind `Build`.

    >>> td.expr(td.asarray(1)).kind.__name__
    'Build'
    """
    return _with_kind(tensor("expr", x), Build)


def value(x: Tensor[Ref, D], /) -> Tensor[Value, D]:
    """Return a read-only view of a variable. It is not a snapshot: each run reads the variable.

    >>> td.value(td.variable(td.asarray(1))).kind.__name__
    'Value'
    """
    if not isinstance(x, Tensor) or x._kind is not Ref:
        raise TypeError(f"td.value takes a variable (got {x!r}).\nOtherwise, use td.render.")
    return _with_kind(x, Value)


def group(*effects: object, name: str | None = None) -> ControlNode:
    """Combine effects, tensors or trees of them into one effect that runs them all.

    >>> a, b = td.variable(td.asarray(0)), td.variable(td.asarray(1))
    >>> td.run(td.group(td.assign(a, b), td.assign(b, a)))
    >>> int(a), int(b)
    (1, 0)
    """
    parts = [x for tree in effects for x in collect_runnables("td.group", tree)]
    return apply_control(GROUP, parts, name)


def no_op(*, name: str | None = None) -> ControlNode:
    """An effect that does nothing.

    >>> td.run(td.no_op())
    """
    return group(name=name)


@contextmanager
def _block(**changes: Any) -> Iterator[Placement]:
    outer = context.placement
    inherited: dict[str, Any] = {"scope": outer.scope, "device": outer.device, "waits": outer.waits}
    with placed_in(Placement(**inherited | changes, outer=outer)) as placement:
        yield placement


@contextmanager
def name_scope(name: str, /) -> Iterator[None]:
    """Prefix `name/` to the name of everything rendered in the block.

    >>> with td.name_scope("encoder"), td.name_scope("layer1"):
    ...     td.variable(td.zeros(3), name="bias").name
    'encoder/layer1/bias'
    """
    with _block(scope=f"{context.placement.scope}{check_name(name or '')}/"):
        yield


@contextmanager
def device(name: str | None, /) -> Iterator[None]:
    """Place everything rendered or run in the block on the device `name`. None means automatic.

    >>> with td.device("/CPU:0"):
    ...     td.render(td.ones(2) + 1).device
    '/CPU:0'
    """
    if name is not None and not isinstance(name, str):
        raise TypeError(f'A device must be a string, such as "/CPU:0", or None (got {name!r})')
    with _block(device=name or None):
        yield


@contextmanager
def colocate_with(x: Tensor[Value | Ref, Any], /) -> Iterator[None]:
    """Like `td.device`, with the device that `x` was placed on.

    >>> with td.device("/CPU:0"):
    ...     table = td.variable(td.ones(2))
    >>> with td.colocate_with(table):
    ...     td.render(table + 1).device
    '/CPU:0'
    """
    check_rendered("td.colocate_with", x)
    with device(x.device):
        yield


def check_rendered(caller: str, x: object) -> None:
    if not isinstance(x, Tensor) or x._kind is Build:
        raise TypeError(
            f"{caller} takes a Value tensor or a variable (got {x!r}).\n"
            "A Build tensor is a recipe, which has no fixed identity. td.render gives it one."
        )


@contextmanager
def control_dependencies(*effects: object) -> Iterator[None]:
    """Make everything rendered or run in the block wait for these effects, tensors or trees.

    >>> v = td.variable(td.asarray(0))
    >>> with td.control_dependencies(td.assign(v, 24)):
    ...     after = td.render(v + 18)
    >>> int(after)
    42
    """
    caller, outer = "td.control_dependencies", context.placement
    waits = outer.render([x for tree in effects for x in collect_runnables(caller, tree)])
    with _block(waits=(*outer.waits, *waits)) as placement:
        yield
    if not placement.used:
        raise RuntimeError(
            f"Nothing was rendered in this {caller} block, so nothing waits for its effects.\n"
            "Writing an expression there is not enough. Pass it to td.render."
        )
