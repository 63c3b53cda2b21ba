"""Lowers a graph with a NaN check on each step, forward and backward, for `td.debug.nans`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.resources import READ
from tfdsl.runtime.backend.lowering import Lowering, Path, StepContext, Target, halt
from tfdsl.transforms.backward import is_float
from tfdsl.transforms.grad import GRADIENT

_PRODUCED_NAN = "it made a NaN from inputs that had none"
_RECEIVED_NAN = "it was given a NaN, which was in the data or the state before this run"
_GRADIENT_NAN = (
    "its gradient made a NaN.\n"
    "A zero derivative here may have multiplied a later infinite one, such as that of sqrt at 0. "
    "Add an epsilon first, or mask those elements, as in td.where(d > 0, td.sqrt(d), 0)."
)


def _is_nan_free(tf: Any, tensors: Sequence[Any]) -> Any:
    values = [x.values if isinstance(x, tf.IndexedSlices) else x for x in tensors if x is not None]
    floats = [tf.stop_gradient(x) for x in values if is_float(x)]
    return tf.reduce_all([True, *(tf.reduce_all(tf.equal(x, x)) for x in floats)])


def _hook_gradient(tf: Any, x: Any, backward: Callable[[Any], Any]) -> Any:
    if not tf.is_tensor(x) or not is_float(x):
        return x
    return tf.custom_gradient(lambda x: (tf.identity(x), backward))(x)


class _NanCheckLowering(Lowering):
    def for_subgraph(self, graph: Graph, path: Path) -> Lowering:
        return _NanCheckLowering(self.target, graph, path)

    def call(self, cx: StepContext, lower: Callable[..., Any], inputs: list[Any]) -> Any:
        tf = self.tf
        # The cotangents of the step's outputs, which are lowered before those of its inputs.
        cotangents: dict[int, Any] = {}

        def record_cotangent(number: int, gradient: Any) -> Any:
            cotangents[number] = gradient
            return gradient

        def check_gradient(gradient: Any) -> Any:
            here = tf.compat.v1.get_default_graph()
            before = [g for g in cotangents.values() if g is not None and g.graph is here]
            ok = _is_nan_free(tf, [gradient]) | ~_is_nan_free(tf, before) | ~forward_ok
            failure = cx.failure_unless(ok, _GRADIENT_NAN)
            if gradient is None or cx.propagate_backward(failure):
                return gradient
            with tf.control_dependencies([halt(tf, failure)]):
                return tf.identity(gradient)

        # A gradient op identifies its inputs by identity, so they must not be wrapped.
        is_gradient = cx.step.op is GRADIENT
        hooked = inputs if is_gradient else [_hook_gradient(tf, x, check_gradient) for x in inputs]
        result = lower(*hooked)
        if result is None or isinstance(result, tf.Operation):
            return result
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        inputs_ok, outputs_ok = _is_nan_free(tf, inputs), _is_nan_free(tf, outputs)
        forward_ok = inputs_ok & outputs_ok
        cx.require(outputs_ok | ~inputs_ok, _RECEIVED_NAN if cx.step.op is READ else _PRODUCED_NAN)
        cx.require(outputs_ok, _RECEIVED_NAN)
        return [_hook_gradient(tf, y, partial(record_cotangent, i)) for i, y in enumerate(outputs)]


class _NanCheckMode:
    def lower(
        self, target: Target, graph: Graph, arguments: Sequence[Any], sizes: Sequence[Any]
    ) -> tuple[list[Any], Any]:
        return _NanCheckLowering(target, graph).lower(arguments, sizes)


NAN_CHECKS = _NanCheckMode()
