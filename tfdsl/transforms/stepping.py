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


class Rows:
    """How one loop reads a slice of each input, and stacks its results. A pass may replace it."""

    def __init__(self, tf: Any, length: Any, reverse: bool) -> None:
        self.tf, self.length, self.reverse = tf, length, reverse
        self._arrays: dict[Any, Any] = {}

    def open(self, x: Any) -> Any:
        """Prepare to read `x`, and return what the loop must carry for that."""
        # A slice's gradient is as large as the whole tensor, but a `TensorArray` item's is not.
        array = self.tf.TensorArray(x.dtype, self.length, element_shape=x.shape[1:])
        self._arrays[x.ref()] = array.unstack(x)
        return ()

    def read(self, x: Any, state: Any, index: Any) -> tuple[Any, Any]:
        """What to carry on, and the slice."""
        return state, self._arrays[x.ref()].read(index)

    def end_step(self, outputs: list[Any], index: Any, slices: Sequence[Any]) -> list[Any]:
        return outputs

    def reserve(self, spec: Any) -> Any:
        return self.tf.TensorArray(spec.dtype, self.length, element_shape=spec.shape)

    def write(self, rows: Any, index: Any, y: Any) -> Any:
        return rows.write(index, y)

    def stack(self, rows: Any, spec: Any) -> Any:
        return rows.stack()


def stacking_loop(
    tf: Any,
    cx: LoweringContext,
    step: Callable[[Sequence[Any]], tuple[list[Any], Any]],
    inputs: tuple[Sequence[Any], Sequence[Any], Sequence[Any]],
    length: Any,
    specs: Sequence[Any],
    *,
    reverse: bool = False,
) -> tuple[list[Any], Any]:
    """Loop over `inputs`: a carry, tensors to slice, and loop invariants.

    `step` takes those as one list, and returns `([*carry, *results], failure)`. The loop returns
    `([*last_carry, *stacked_results], first_failure)`. `length` must not be 0, and `specs` has
    the dtype and shape of each result of one step.
    """
    init, xs, shared = inputs
    shapes, closure = [x.shape for x in init], loop_invariants(tf, shared)
    rows, can_fail = (cx.faster_rows() or Rows)(tf, length, reverse), False

    def body(count: Any, failure: Any, carry: Any, states: Any, results: Any) -> tuple[Any, ...]:
        nonlocal can_fail
        index = length - 1 - count if reverse else count
        read = [rows.read(x, state, index) for x, state in zip(xs, states, strict=True)]
        slices = [row for _, row in read]
        outputs, failed = lower_body(tf, cx, step, [*carry, *slices, *closure()])
        outputs, can_fail = rows.end_step(outputs, index, slices), failed is not None
        pairs = zip(results, outputs[len(init) :], strict=True)
        return (
            count + 1,
            failure if failed is None else cx.first_failure(failure, failed),
            with_shapes(outputs[: len(init)], shapes),
            [state for state, _ in read],
            [rows.write(result, index, y) for result, y in pairs],
        )

    states, results = list(map(rows.open, xs)), list(map(rows.reserve, specs))
    _, failure, carry, _, results = tf.while_loop(
        lambda count, *rest: count < length,
        body,
        (tf.constant(0), cx.no_failure(), list(init), states, results),
        maximum_iterations=length,
    )
    stacked = list(map(rows.stack, results, specs))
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
