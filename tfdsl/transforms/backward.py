"""Backward passes over TensorFlow's tensors, for the transforms' lowerings."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from attrs import define, field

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


@define
class BackwardPass:
    """What the custom gradients in one call of `tf.gradients` share."""

    # The TensorFlow graph that is being differentiated, and its ops that depend on the targets.
    graph: Any = None
    live: set[Any] = field(factory=set)
    # For each graph, the gradients from the `remat` that was lowered last.
    recomputed: dict[Any, list[Any]] = field(factory=dict)

    def needs(self, x: Any) -> bool:
        """Whether the gradient for `x` may reach a target. Inside a loop or a branch, any may."""
        return x.graph is not self.graph or x.op in self.live


_current: ContextVar[BackwardPass | None] = ContextVar("backward_pass", default=None)


def backward_pass() -> BackwardPass:
    """The innermost backward pass that is being lowered."""
    return _current.get() or BackwardPass()


def _live_ops(xs: list[Any]) -> set[Any]:
    def consumers(op: Any) -> list[Any]:
        return [c for y in op.outputs for c in y.consumers() if c.type != "StopGradient"]

    return set(toposort([x.op for x in xs if x.op.type != "StopGradient"], consumers))


def gradients_for(tf: Any, ys: list[Any], xs: list[Any], seeds: list[Any] | None) -> list[Any]:
    found = [None] * len(xs)
    if ys and xs:
        live = _live_ops(xs)
        # Stop where gradients cannot reach `xs`. Otherwise TensorFlow differentiates everything
        # after a `stop_gradient`, which can fail.
        stops = [x for x in (*ys, *(x for op in live for x in op.inputs)) if x.op not in live]
        token = _current.set(BackwardPass(xs[0].graph, live))
        try:
            found = tf.gradients(ys, xs, grad_ys=seeds, stop_gradients=stops)
        finally:
            _current.reset(token)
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
