"""Lowers a graph with a NaN check on each step, forward and backward, for `td.debug.nans`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.resources import READ
from tfdsl.runtime.backend.lowering import Lowering, Path, StepContext, Target, halt
from tfdsl.transforms.backward import is_float
from tfdsl.transforms.grad import GRADIENT

_MADE = "it made a NaN from inputs that had none"
_GIVEN = "it was given a NaN, which was in the data or the state before this run"
_BACKWARD = (
    "its gradient made a NaN.\n"
    "A derivative of 0 here may have met an infinite one after it, as of sqrt at 0. Add a small "
    "number first, or leave those elements out, as in td.where(d > 0, td.sqrt(d), 0)."
)


def _is_clean(tf: Any, tensors: Sequence[Any]) -> Any:
    values = [x.values if isinstance(x, tf.IndexedSlices) else x for x in tensors if x is not None]
    floats = [tf.stop_gradient(x) for x in values if is_float(x)]
    return tf.reduce_all([True, *(tf.reduce_all(tf.equal(x, x)) for x in floats)])


def _tapped(tf: Any, x: Any, backward: Callable[[Any], Any]) -> Any:
    if not tf.is_tensor(x) or not is_float(x):
        return x
    return tf.custom_gradient(lambda x: (tf.identity(x), backward))(x)


class _Hunt(Lowering):
    def inner(self, graph: Graph, path: Path) -> Lowering:
        return _Hunt(self.target, graph, path)

    def call(self, cx: StepContext, lower: Callable[..., Any], inputs: list[Any]) -> Any:
        tf = self.tf
        # The cotangents of the step's outputs, which are lowered before those of its inputs.
        arriving: dict[int, Any] = {}

        def arrive(number: int, gradient: Any) -> Any:
            arriving[number] = gradient
            return gradient

        def leave(gradient: Any) -> Any:
            here = tf.compat.v1.get_default_graph()
            before = [g for g in arriving.values() if g is not None and g.graph is here]
            ok = _is_clean(tf, [gradient]) | ~_is_clean(tf, before) | ~forward_ok
            failure = cx.failure_unless(ok, _BACKWARD)
            if gradient is None or cx.propagate_backward(failure):
                return gradient
            with tf.control_dependencies([halt(tf, failure)]):
                return tf.identity(gradient)

        # A gradient op identifies its inputs by identity, so they must not be wrapped.
        is_gradient = cx.step.op is GRADIENT
        result = lower(*(inputs if is_gradient else [_tapped(tf, x, leave) for x in inputs]))
        if result is None or isinstance(result, tf.Operation):
            return result
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        given, made = _is_clean(tf, inputs), _is_clean(tf, outputs)
        forward_ok = given & made
        cx.require(made | ~given, _GIVEN if cx.step.op is READ else _MADE)
        cx.require(made, _GIVEN)
        return [_tapped(tf, y, partial(arrive, i)) for i, y in enumerate(outputs)]


class _Hunting:
    def lower(
        self, target: Target, graph: Graph, arguments: Sequence[Any], sizes: Sequence[Any]
    ) -> tuple[list[Any], Any]:
        return _Hunt(target, graph).lower(arguments, sizes)


NAN_CHECKS = _Hunting()
