"""Backward passes over TensorFlow's tensors, for the transforms' lowerings."""

from collections.abc import Callable, Sequence
from typing import Any

from tfdsl.core.ir.ops import LoweringContext
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.trees.flatten import replace_at


def is_float(x: Any) -> bool:
    return bool(x.dtype.is_floating or x.dtype.is_complex)


def dense_gradient(tf: Any, x: Any, gradient: Any) -> Any:
    """Densify a gradient: TensorFlow uses None for zero, and `IndexedSlices` for sparse rows."""
    if gradient is None:
        return tf.zeros_like(x)
    if isinstance(gradient, tf.IndexedSlices):
        gradient = tf.math.unsorted_segment_sum(gradient.values, gradient.indices, tf.shape(x)[0])
    gradient.set_shape(x.shape)
    return gradient


def _stop_points(ys: list[Any], xs: list[Any]) -> list[Any]:
    """Return the tensors where the backward pass can stop, as their gradients never reach `xs`.

    Otherwise TensorFlow differentiates everything after a `stop_gradient`, which can fail.
    """

    def consumers(op: Any) -> list[Any]:
        return [c for y in op.outputs for c in y.consumers() if c.type != "StopGradient"]

    live = set(toposort([x.op for x in xs if x.op.type != "StopGradient"], consumers))
    return [x for x in (*ys, *(x for op in live for x in op.inputs)) if x.op not in live]


def gradients_for(tf: Any, ys: list[Any], xs: list[Any], seeds: list[Any] | None) -> list[Any]:
    found = [None] * len(xs)
    if ys and xs:
        found = tf.gradients(ys, xs, grad_ys=seeds, stop_gradients=_stop_points(ys, xs))
    return [dense_gradient(tf, x, gradient) for x, gradient in zip(xs, found, strict=True)]


def loop_invariants(tf: Any, tensors: Sequence[Any]) -> Callable[[], list[Any]]:
    """Return a function to call inside a loop body, which gives back the loop-invariant `tensors`.

    A loop accumulates their gradients in their own dtype. This makes it use float32 for 16 bits.
    """
    pairs = [
        (tf.stop_gradient(x), tf.cast(x, tf.float32))
        if x.dtype.is_floating and x.dtype.size == 2
        else (x, None)
        for x in tensors
    ]

    def with_wide_gradient(x: Any, wide: Any) -> Any:
        def backward(gradient: Any) -> Any:
            return tf.cast(dense_gradient(tf, x, gradient), tf.float32)

        return tf.custom_gradient(lambda wide: (tf.identity(x), backward))(wide)

    return lambda: [x if wide is None else with_wide_gradient(x, wide) for x, wide in pairs]


def lower_body(
    tf: Any,
    cx: LoweringContext,
    lower: Callable[[Sequence[Any]], tuple[list[Any], Any]],
    inputs: Sequence[Any],
) -> tuple[list[Any], Any]:
    """Lower a loop body or a branch with `lower`, which returns its outputs and its failure.

    TensorFlow passes a body's intermediate values to its gradient as data, but XLA needs some of
    them, such as axes, at compile time. So under XLA the gradient recomputes the body.
    """
    if not cx.recomputes:
        return lower(inputs)
    failures = []

    def outputs_of(values: Sequence[Any]) -> list[Any]:
        outputs, failure = lower(values)
        failures.append(failure)
        return outputs

    return _rematerialize(tf, outputs_of, inputs), failures[0]


def _rematerialize(
    tf: Any, function: Callable[[Sequence[Any]], list[Any]], inputs: Sequence[Any]
) -> list[Any]:
    # A second-order gradient can only reach tensors of the graph that it differentiates.
    inputs = [tf.identity(x) for x in inputs]
    floats = [i for i, x in enumerate(inputs) if is_float(x)]
    outputs = function(inputs)
    results = [i for i, y in enumerate(outputs) if is_float(y)]
    if not floats or not results:
        return outputs

    def pullback(values: Sequence[Any]) -> list[Any]:
        given, seeds = values[: len(inputs)], values[len(inputs) :]
        xs = [tf.identity(given[i]) for i in floats]
        ys = function(replace_at(given, floats, xs))
        return gradients_for(tf, [tf.identity(ys[i]) for i in results], xs, list(seeds))

    def backward(*given: Any) -> list[Any]:
        seeds = [dense_gradient(tf, outputs[i], g) for i, g in zip(results, given, strict=True)]
        return _rematerialize(tf, pullback, [*inputs, *seeds])

    def forward(*_: Any) -> tuple[list[Any], Any]:
        return [tf.stop_gradient(outputs[i]) for i in results], backward

    return replace_at(outputs, results, tf.custom_gradient(forward)(*(inputs[i] for i in floats)))
