"""An executable is a graph compiled by `tf.function`, for some fixed shapes, sizes and scalars."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfdsl.core.dtypes import AnyDType, String
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.nodes import user_line
from tfdsl.ops.lowering.xla import xla_error_message
from tfdsl.runtime.backend.corrections.rounding import hide_from_xla
from tfdsl.runtime.backend.internals import direct_call, exact_calls, serialized_config
from tfdsl.runtime.backend.loader import gc_paused, has_gpu, tensorflow
from tfdsl.runtime.backend.lowering import (
    Lowering,
    LoweringError,
    LoweringMode,
    Path,
    Target,
    locate,
    parse_failure,
    parse_path,
)
from tfdsl.runtime.backend.passes import optimize_xla_op
from tfdsl.runtime.backend.passes.xla_ops import XlaState
from tfdsl.runtime.backend.replicas import Replicas
from tfdsl.runtime.errors import RunError

_NODE_NAMES = re.compile(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*", re.DOTALL)
# The stack trace that TensorFlow prints before the cause. It shows only tfdsl's own lines.
_PYTHON_STACKS = re.compile(
    r"^(Graph execution error:|Detected at node .*|  File .*|<stack traces unavailable>"
    r"|\d+ root error.*)$",
    re.MULTILINE,
)
# The status codes of gRPC and TensorFlow, indexed by number.
_CODES = (
    *("OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND"),
    *("ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"),
    *("ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"),
    "UNAUTHENTICATED",
)
_LOST_WORKER_CODES = ("UNAVAILABLE", "ABORTED", "CANCELLED", "DEADLINE_EXCEEDED")


class Constant:
    """A Python scalar that is compiled into an executable."""

    __slots__ = ("_text", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self._text = repr(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


class Specialization(NamedTuple):
    """The values that an executable is specialized to. None marks a value that stays dynamic."""

    shapes: tuple[tuple[int | None, ...], ...]
    sizes: tuple[int | None, ...]
    constants: tuple[Constant | None, ...]


def device_scalar(value: Any, dtype: AnyDType) -> Any:
    return tensorflow().constant(np.array(value, dtype.type), dtype.name)


class Executable:
    @gc_paused()
    @exact_calls()
    def __init__(
        self,
        graph: Graph,
        specialization: Specialization,
        *,
        xla: bool,
        save_residuals: bool = False,
        mode: LoweringMode | None = None,
    ) -> None:
        tf = self._tf = tensorflow()
        self._xla = xla
        if xla and String in graph.arguments:
            raise RunError(f"{user_line()}: {xla_error_message('it has no String tensors')}")
        xla_state = XlaState(tf)
        rewrite = partial(optimize_xla_op, xla_state) if xla and not has_gpu() else None
        target = Target(tf, xla, save_residuals=save_residuals, rewrite=rewrite)
        self._checks = target.checks
        # The indices of the graph's arguments and sizes that each call must pass.
        self.arguments = [i for i, c in enumerate(specialization.constants) if c is None]
        self.sizes = [i for i, size in enumerate(specialization.sizes) if size is None]
        self.arity, self.constants = len(self.arguments) + len(self.sizes), specialization.constants

        def body(*inputs: Any) -> list[Any]:
            given = iter(inputs)
            pairs = zip(specialization.constants, graph.arguments, strict=True)
            inlined = [device_scalar(c.value, dtype) for c, dtype in pairs if c is not None]
            constants = iter(hide_from_xla(inlined) if xla else inlined)
            arguments = [next(given if c is None else constants) for c in specialization.constants]
            sizes = [next(given) if size is None else size for size in specialization.sizes]
            lower = partial(mode.lower, target, graph) if mode else Lowering(target, graph).lower
            outputs, failure = lower([*arguments, *given], sizes)
            self._can_fail = failure is not None
            return [*outputs, failure] if self._can_fail else outputs

        shapes = specialization.shapes
        specs = [tf.TensorSpec(shapes[i], graph.arguments[i].name) for i in self.arguments]
        specs += [tf.TensorSpec((), tf.int32)] * len(self.sizes)
        if isinstance(mode, Replicas):
            specs += [tf.TensorSpec(shapes[i], graph.arguments[i].name) for i in mode.copied]
        try:
            function = tf.function(body, autograph=False, jit_compile=xla)
            if xla:
                # XLA is requested by the op that calls a function, so wrap that call in a graph.
                inner = function.get_concrete_function(*specs)
                function = tf.function(lambda *inputs: inner(*inputs), autograph=False)
            self.function = function.get_concrete_function(*specs)
        except LoweringError as error:
            raise run_error(graph, error.path, error.message) from error.__cause__
        self._dtypes = [output.dtype for output in self.function.outputs]
        self.devices, self.is_slow = target.devices, xla_state.is_slow
        steps = list(graph.all_steps())
        # An unbounded loop can be interrupted only if the call is cancellable.
        self.may_wait = graph.blocks or (not xla and any(s.op.unbounded for s in steps))
        # The executor that TensorFlow picks for small graphs does not say which node failed.
        is_repeatable = (
            mode is None and not graph.has_effects and not any(s.op.calls_python for s in steps)
        )
        self._reruns_to_locate = is_repeatable and not xla
        self._is_replicated = isinstance(mode, Replicas)
        if self._is_replicated:
            # A strategy supplies fresh inputs to its collective ops on each call.
            call = exact_calls()(self.function)
            self._execute: Callable[[Sequence[Any]], list[Any]] = lambda inputs: list(call(*inputs))
        else:
            executor = "" if is_repeatable else "DEFAULT"
            self._execute = direct_call(inner if xla else self.function, xla, executor)

    def launch(self, inputs: Sequence[Any], executor: str = "") -> list[Any]:
        """Call the function on the `arguments`, then the `sizes`.

        With an `executor`, the call can be added to a graph being built. Otherwise it runs at once.
        """
        if not executor:
            return self._execute(inputs)
        return self._tf.raw_ops.StatefulPartitionedCall(  # type: ignore[no-any-return]
            args=[*inputs, *self.function.captured_inputs],
            Tout=self._dtypes,
            f=self.function,
            executor_type=executor,
            config_proto=serialized_config(),
        )

    def locate_error(self, error: Any, inputs: Sequence[Any]) -> Any:
        """Rerun a pure graph on the default executor, whose error says which node failed."""
        if parse_path(error.message) is None and self._reruns_to_locate:
            try:
                self.launch(inputs, "DEFAULT")
            except self._tf.errors.OpError as again:
                return again
        return error

    def results(self, outputs: list[Any], graph: Graph) -> list[Any]:
        """Return a call's outputs, or raise its failed check with the source line from `graph`."""
        if self._can_fail:
            failure = np.asarray(outputs.pop()).tolist()
            if failure[0]:
                raise self._failure_error(failure, graph)
        return outputs

    def _failure_error(self, failure: Sequence[int], graph: Graph) -> RunError:
        if failure[0] not in self._checks:
            return RunError(
                f"{user_line()}: the step failed on another worker, whose error has the cause"
            )
        path, message = self._checks[failure[0]]
        return run_error(graph, path, message.format(*failure[1:]))

    def translate(self, error: Any, graph: Graph) -> RunError:
        if failure := parse_failure(error.message):
            return self._failure_error(failure, graph)
        cleaned = _NODE_NAMES.sub("", _PYTHON_STACKS.sub("", error.message))
        lines = [line.strip() for line in cleaned.splitlines()]
        message = next((line for line in lines if line), type(error).__name__)
        if self._xla and not isinstance(error, self._tf.errors.ResourceExhaustedError):
            message = xla_error_message(message)
        path, code = parse_path(error.message), _CODES[error.error_code]
        if self._is_replicated and code in _LOST_WORKER_CODES:
            return RunError(
                f"{user_line()}: another worker has failed or cannot be reached: {message}\n"
                "Start all workers again. td.train.fit resumes from its checkpoint.",
                code,
            )
        if path is None:
            return RunError(f"{user_line()}: {message}", code)
        return run_error(graph, path, message, code)


def run_error(graph: Graph, path: Path, message: str, code: str = "INVALID_ARGUMENT") -> RunError:
    step, where = locate(graph, path)
    return RunError(f"{where}: {step.op.name} failed: {message}", code)
