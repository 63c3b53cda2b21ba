"""`cond`: runs one of two functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, TypeVarTuple, overload

from tfdsl.core.dtypes import Bool, D
from tfdsl.core.ir.axis_rules import AxisRule
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.nodes import ScopeKind
from tfdsl.core.ir.ops import Batch, LoweringContext, Op
from tfdsl.core.ir.tracing import tracing
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import AnyTensor, Of, Operand
from tfdsl.shapes.errors import DTypeError
from tfdsl.sharding.collectives import agree_on, has_collectives
from tfdsl.transforms.backward import lower_body
from tfdsl.transforms.bodies import FlatTree, apply_with_subgraphs, capture_subgraph, check_callable
from tfdsl.transforms.rules import branch_result, check_predicate
from tfdsl.transforms.stepping import failure_vector, with_shapes
from tfdsl.transforms.unrolled import should_unroll

R = TypeVar("R")
Ts = TypeVarTuple("Ts")


def _lower(
    tf: Any,
    pred: Any,
    *closures: Any,
    if_true: Graph,
    if_false: Graph,
    sizes: tuple[Any, Any],
    shapes: Any,
    cx: LoweringContext,
    batch: Batch | None = None,
) -> list[Any] | None:
    if batch is not None and batch.mapped[0]:
        # Running both branches for all examples could fail, or give NaN gradients, where not taken.
        return None

    def branch(graph: Graph, part: slice, sizes: Sequence[Any]) -> list[Any]:
        def lower(arguments: Sequence[Any]) -> tuple[list[Any], Any]:
            if batch is None:
                return cx.inline(graph, arguments, sizes)
            return cx.vectorize(graph, arguments, sizes, Batch(batch.size, batch.mapped[1:][part]))

        outputs, failure = lower_body(tf, cx, lower, closures[part])
        return [*outputs, failure_vector(cx, failure)]

    if has_collectives(if_true, if_false):
        pred, _ = agree_on(tf, pred, cx.no_failure())
    middle = len(if_true.arguments)
    *outputs, failure = tf.cond(
        pred,
        lambda: branch(if_true, slice(middle), sizes[0]),
        lambda: branch(if_false, slice(middle, None), sizes[1]),
    )
    cx.propagate(failure)
    return with_shapes(outputs, shapes if batch is None else [(batch.size, *s) for s in shapes])


_AXES = AxisRule(
    lambda c: False, shapes=("sizes", "shapes"), creates_shards=True, runs_collectives=True
)
_cond = Op("cond", _lower, axes=_AXES, xla=True, contextual=True, vectorizes=False, batched=_lower)


def as_predicate(caller: str, value: Any) -> AnyTensor:
    pred = tensor(caller, value)
    if pred._dtype is not Bool:
        raise DTypeError(
            f"The condition of {caller} must be Bool (got {pred._dtype})",
            "Compare it with something, as in x != 0.",
        )
    check_predicate(caller, pred._shape)
    return pred


@overload
def cond(
    pred: Operand[Bool],
    if_true: Callable[[*Ts], Of[D]],
    if_false: Callable[[*Ts], Of[D]],
    /,
    *operands: *Ts,
) -> Of[D]: ...
@overload
def cond(
    pred: Operand[Bool],
    if_true: Callable[[*Ts], R],
    if_false: Callable[[*Ts], R],
    /,
    *operands: *Ts,
) -> R: ...
def cond(pred: Any, if_true: Any, if_false: Any, /, *operands: *Ts) -> Any:
    """Compute `if_true(*operands)` if the scalar `pred` is true, else `if_false(*operands)`.

    Both branches are traced, and must return trees of the same structure. Only the chosen one runs.

    >>> n, d = td.asarray(7), td.asarray(0)
    >>> int(td.cond(d != 0, lambda: n // d, lambda: n))
    7
    """
    pred = as_predicate("td.cond", pred)
    check_callable("td.cond", "if_true", if_true)
    check_callable("td.cond", "if_false", if_false)
    args = FlatTree("td.cond", "operands", operands)
    if should_unroll([pred]):
        return (if_true if pred else if_false)(*args.tree(args.tensors))
    with tracing("td.cond", ScopeKind.CONTROL_FLOW) as scope:
        result = FlatTree("td.cond", "result", if_true(*args.tree(args.tensors)))
    first = capture_subgraph(scope, (), result.tensors)
    with tracing("td.cond", ScopeKind.CONTROL_FLOW) as scope:
        others = result.match_tensors(if_false(*args.tree(args.tensors)), "The branches of td.cond")
    second = capture_subgraph(scope, (), others)
    specs = [
        (branch_result(path, a._shape, b._shape), a._dtype)
        for path, a, b in zip(result.paths, result.tensors, others, strict=True)
    ]
    outputs = apply_with_subgraphs(
        _cond,
        (pred, *first.closure, *second.closure),
        specs,
        if_true=first.graph,
        if_false=second.graph,
        sizes=(first.sizes, second.sizes),
        shapes=tuple(shape for shape, _ in specs),
    )
    return result.tree(outputs)
