"""The TensorFlow loop behind `scan`, and behind a `vmap` that runs one example at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from tfdsl.core.ir.ops import LoweringContext
from tfdsl.ops.declared import static_sizes
from tfdsl.transforms.backward import loop_invariants, lower_body


def with_shapes(tensors: Sequence[Any], shapes: Sequence[Any]) -> list[Any]:
    """Give TensorFlow the static shapes that the shape rules inferred."""
    for x, shape in zip(tensors, shapes, strict=True):
        x.set_shape(static_sizes(shape))
    return list(tensors)


def failure_vector(cx: LoweringContext, failure: Any) -> Any:
    return cx.no_failure() if failure is None else failure


def stacking_loop(
    tf: Any,
    cx: LoweringContext,
    step: Callable[[Sequence[Any]], tuple[list[Any], Any]],
    inputs: tuple[Sequence[Any], Sequence[Any], Sequence[Any]],
    length: Any,
    specs: Sequence[Any],
    *,
    reverse: bool = False,
    slices_in_place: bool = False,
    rewrite_step: Callable[..., list[Any]] | None = None,
) -> tuple[list[Any], Any]:
    """Loop over `inputs`: a carry, tensors to slice, and loop invariants.

    `step` takes those as one list, and returns `([*carry, *results], failure)`. The loop returns
    `([*last_carry, *stacked_results], first_failure)`. `length` must not be 0, and `specs` has
    the dtype and shape of each result of one step. `rewrite_step(outputs, xs, index, slices)`
    replaces the outputs of a step.
    """
    init, xs, shared = inputs
    shapes, closure = [x.shape for x in init], loop_invariants(tf, shared)
    results = [tf.TensorArray(y.dtype, length, element_shape=y.shape) for y in specs]
    can_fail = False
    # A slice's gradient is as large as the whole tensor, but a `TensorArray` item's is not.
    readers = [
        x.__getitem__
        if slices_in_place
        else tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]).unstack(x).read
        for x in xs
    ]

    def body(count: Any, failure: Any, carry: Any, results: Any) -> tuple[Any, ...]:
        nonlocal can_fail
        index = length - 1 - count if reverse else count
        slices = [read(index) for read in readers]
        outputs, failed = lower_body(tf, cx, step, [*carry, *slices, *closure()])
        if rewrite_step is not None:
            outputs = rewrite_step(outputs, xs, index, slices)
        can_fail = failed is not None
        pairs = zip(results, outputs[len(init) :], strict=True)
        return (
            count + 1,
            failure if failed is None else cx.first_failure(failure, failed),
            with_shapes(outputs[: len(init)], shapes),
            [result.write(index, y) for result, y in pairs],
        )

    _, failure, carry, results = tf.while_loop(
        lambda count, *rest: count < length,
        body,
        (tf.constant(0), cx.no_failure(), list(init), results),
        maximum_iterations=length,
    )
    stacked = [result.stack() for result in results]
    stacked = with_shapes(stacked, [(length, *y.shape[1:]) for y in stacked])
    return [*carry, *stacked], failure if can_fail else None


def run_unless_empty(
    tf: Any,
    cx: LoweringContext,
    length: Any,
    compute: Callable[[], tuple[list[Any], Any]],
    empty: Callable[[], list[Any]],
) -> list[Any]:
    """Call `compute`, whose loops and reshapes need an item, or `empty` if `length` is 0."""
    if isinstance(length, int):
        outputs, failure = compute() if length else (empty(), None)
    else:

        def some() -> list[Any]:
            outputs, failure = compute()
            return [*outputs, failure_vector(cx, failure)]

        *outputs, failure = tf.cond(length > 0, some, lambda: [*empty(), cx.no_failure()])
    cx.propagate(failure)
    return outputs
