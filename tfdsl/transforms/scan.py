"""`scan`: a loop along axis 0 that carries one tree and stacks another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from tfdsl.core.dtypes import D, DType
from tfdsl.core.ir.axis_rules import AxisRule
from tfdsl.core.ir.build import parameter
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.nodes import ScopeKind
from tfdsl.core.ir.ops import Batch, LoweringContext, Op
from tfdsl.core.ir.tracing import tracing
from tfdsl.core.tensor import AnyTensor, Of
from tfdsl.core.trees.flatten import replace_at
from tfdsl.ops.declared import static_sizes
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import more_specific, same
from tfdsl.shapes.sizes import Dim
from tfdsl.shapes.symbolic import as_size
from tfdsl.transforms.bodies import (
    FlatTree,
    apply_with_subgraphs,
    capture_subgraph,
    check_callable,
    mapped_axis_size,
)
from tfdsl.transforms.rules import Mapped
from tfdsl.transforms.stepping import run_unless_empty, stacking_loop, with_shapes
from tfdsl.transforms.unrolled import should_unroll, stack_results
from tfdsl.transforms.while_loop import next_carry

C = TypeVar("C")
X = TypeVar("X")
Y = TypeVar("Y")
E = TypeVar("E", bound=DType)
F = TypeVar("F", bound=DType)


def _swap_leading(tf: Any, x: Any) -> Any:
    return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])


def _lower(
    tf: Any,
    *inputs: Any,
    body: Graph,
    sizes: Any,
    counts: tuple[int, int],
    length: Any,
    results: Any,
    reverse: bool,
    cx: LoweringContext,
    unused: tuple[int, ...] = (),
    batch: Batch | None = None,
) -> list[Any]:
    first, last = counts[0], sum(counts)
    init, xs, closure = list(inputs[:first]), inputs[first:last], inputs[last:]
    leading: tuple[Any, ...] = (length,)
    if batch is not None:
        init, leading = batch.broadcast(tf, init), (length, batch.size)
        pairs = zip(xs, batch.mapped[first:last], strict=True)
        xs = tuple(_swap_leading(tf, x) if mapped else x for x, mapped in pairs)

    dummies = [tf.zeros(0, dtype.name) for _, dtype in results]
    wanted = [i for i in range(len(results)) if first + i not in unused]
    results = [results[i] for i in wanted]

    def step(arguments: Sequence[Any]) -> tuple[list[Any], Any]:
        if batch is None:
            outputs, failure = cx.inline(body, arguments, sizes)
        else:
            inner = Batch(batch.size, [*[True] * first, *batch.mapped[first:]])
            outputs, failure = cx.vectorize(body, arguments, sizes, inner)
        return [*outputs[:first], *(outputs[first + i] for i in wanted)], failure

    specs = [tf.TensorSpec(static_sizes((*leading[1:], *s)), dtype.name) for s, dtype in results]
    outputs = run_unless_empty(
        tf,
        cx,
        length,
        lambda: stacking_loop(tf, cx, step, (init, xs, closure), length, specs, reverse=reverse),
        lambda: [*init, *(tf.zeros([*leading, *shape], dtype.name) for shape, dtype in results)],
    )
    ys = with_shapes(outputs[first:], [(*leading, *shape) for shape, _ in results])
    ys = [y if batch is None else _swap_leading(tf, y) for y in ys]
    return [*outputs[:first], *replace_at(dummies, wanted, ys)]


_AXES = AxisRule(
    lambda c: c.sharding.mentions(c.params["length"]),
    shapes=("sizes", "results"),
    creates_shards=True,
    runs_collectives=True,
)
SCAN = Op("scan", _lower, axes=_AXES, xla=True, contextual=True, vectorizes=False, batched=_lower)


def _length(xs: FlatTree, length: int | None) -> Dim:
    given = None if length is None else as_size(length, "The length of td.scan")
    if not xs.tensors:
        if given is None:
            raise TypeError(
                "td.scan needs length= when xs holds no tensor.\n"
                "To scan Python numbers, make a tensor of them with td.asarray."
            )
        return given
    leaves = [Mapped(path, x._shape) for path, x in zip(xs.paths, xs.tensors, strict=True)]
    found = mapped_axis_size("td.scan", leaves)
    if given is not None and not same(given, found):
        raise ShapeError(f"The length of td.scan must be that of xs, {found} (got {given})")
    return found if given is None else more_specific(found, given)


def _step(
    f: Callable[[Any, Any], Any], carry: FlatTree, before: Sequence[AnyTensor], x: Any
) -> tuple[list[AnyTensor], Any]:
    result = f(carry.tree(before), x)
    if not (isinstance(result, tuple) and len(result) == 2):
        found = f"{len(result)} items" if isinstance(result, tuple) else type(result).__name__
        raise TypeError(
            f"The function given to td.scan must return (carry, y) (got {found}).\n"
            "If there is nothing to collect, return (carry, None)."
        )
    return next_carry("td.scan", carry, result[0]), result[1]


# The first three widen a carry of `Value` or `Build` tensors to `Kind`.
@overload
def scan(
    f: Callable[[Of[D], X], tuple[Of[D], Y]],
    init: Of[D],
    xs: X,
    /,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Of[D], Y]: ...
@overload
def scan(
    f: Callable[[tuple[Of[D], Of[E]], X], tuple[tuple[Of[D], Of[E]], Y]],
    init: tuple[Of[D], Of[E]],
    xs: X,
    /,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[tuple[Of[D], Of[E]], Y]: ...
@overload
def scan(
    f: Callable[[tuple[Of[D], Of[E], Of[F]], X], tuple[tuple[Of[D], Of[E], Of[F]], Y]],
    init: tuple[Of[D], Of[E], Of[F]],
    xs: X,
    /,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[tuple[Of[D], Of[E], Of[F]], Y]: ...
@overload
def scan(
    f: Callable[[C, X], tuple[C, Y]],
    init: C,
    xs: X,
    /,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[C, Y]: ...
def scan(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any,
    /,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Compute `carry, y = f(carry, x)` along axis 0 of `xs`. Return the last carry and stacked `y`.

    `init` is the first carry. The carry, `xs` and `y` are trees. `length` is the number of steps,
    required if `xs` is None. With `reverse`, the scan starts from the end of `xs`.

    >>> total, sums = td.scan(lambda c, x: (c + x, c + x), td.asarray(0), td.arange(4))
    >>> int(total), sums.numpy()
    (6, array([0, 1, 3, 6], dtype=int32))
    """
    caller = "td.scan"
    check_callable(caller, "f", f)
    carry, sliced = FlatTree(caller, "carry", init), FlatTree(caller, "xs", xs)
    size = _length(sliced, length)
    if should_unroll([*carry.tensors, *sliced.tensors]) and isinstance(size, int) and size:
        after, collected = carry.tensors, []
        for i in reversed(range(size)) if reverse else range(size):
            after, y = _step(f, carry, after, sliced.tree(x[i] for x in sliced.tensors))
            collected.append(y)
        collected = collected[::-1] if reverse else collected
        return carry.tree(after), stack_results(caller, "y", collected)
    with tracing(caller, ScopeKind.CONTROL_FLOW) as scope:
        given = [parameter(scope, x._shape, x._dtype) for x in carry.tensors]
        slices = [parameter(scope, x._shape[1:], x._dtype) for x in sliced.tensors]
        after, y = _step(f, carry, given, sliced.tree(slices))
        ys = FlatTree(caller, "y", y)
    body = capture_subgraph(scope, given + slices, after + ys.tensors)
    results = tuple((y._shape, y._dtype) for y in ys.tensors)
    outputs = apply_with_subgraphs(
        SCAN,
        (*carry.tensors, *sliced.tensors, *body.closure),
        [(x._shape, x._dtype) for x in given] + [((size, *s), dtype) for s, dtype in results],
        body=body.graph,
        sizes=body.sizes,
        counts=(len(given), len(slices)),
        length=size,
        results=results,
        reverse=bool(reverse),
    )
    return carry.tree(outputs[: len(given)]), ys.tree(outputs[len(given) :])
