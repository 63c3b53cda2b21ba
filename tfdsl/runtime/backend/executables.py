"""An executable is a graph compiled by `tf.function`, for some fixed shapes, sizes and scalars."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tfdsl.core.dtypes import AnyDType, String
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.nodes import user_line
from tfdsl.ops.lowering.xla import xla_error_message
from tfdsl.runtime.backend.background import give_way
from tfdsl.runtime.backend.collector import gc_paused
from tfdsl.runtime.backend.corrections.rounding import hide_from_xla
from tfdsl.runtime.backend.internals import (
    UNORDERED,
    direct_call,
    dismantle,
    exact_calls,
    serialized_config,
)
from tfdsl.runtime.backend.loader import has_gpu, tensorflow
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
from tfdsl.runtime.backend.passes import optimize_signature, optimize_tf_op, prefers_parallel_ops
from tfdsl.runtime.backend.passes.packing import Packing
from tfdsl.runtime.backend.passes.state import OpPassState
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
    # Whether an axis that stays dynamic is long, for a pass that pays only on long ones.
    has_long_axes: bool = False


def device_scalar(value: Any, dtype: AnyDType) -> Any:
    return tensorflow().constant(np.array(value, dtype.type), dtype.name)


class Executable:
    @gc_paused()
    def __init__(
        self,
        graph: Graph,
        specialization: Specialization,
        *,
        xla: bool,
        save_residuals: bool = False,
        mode: LoweringMode | None = None,
    ) -> None:
        self._tf, self.is_xla = tensorflow(), xla
        if xla and String in graph.arguments:
            raise RunError(f"{user_line()}: {xla_error_message('it has no String tensors')}")
        self._graph, self._specialization = graph, specialization
        self._save_residuals, self._mode = save_residuals, mode
        # The indices of the graph's arguments and sizes that each call must pass.
        self.arguments = [i for i, c in enumerate(specialization.constants) if c is None]
        self.sizes = [i for i, size in enumerate(specialization.sizes) if size is None]
        self.arity, self.constants = len(self.arguments) + len(self.sizes), specialization.constants
        steps = list(graph.all_steps())
        # An unbounded loop can be interrupted only if the call is cancellable.
        self.may_wait = graph.blocks or (not xla and any(s.op.unbounded for s in steps))
        is_repeatable = self._is_repeatable = (
            mode is None and not graph.has_effects and not any(s.op.calls_python for s in steps)
        )
        self._is_replicated = isinstance(mode, Replicas)
        is_placed = has_gpu() or any(step.site.device is not None for step in steps)
        may_pack = is_repeatable and not (self.may_wait or is_placed)
        packing = optimize_signature(self._tf, graph, self._specs(), xla=xla) if may_pack else None
        self._function = function = self._trace(packing)
        self._packing = packing if packing is not None and packing.has_stacks else None
        # The positions of the inputs that may be NumPy arrays. Results may be too.
        self.on_host = frozenset() if packing is None else packing.on_host
        is_serial = is_repeatable and not xla and not prefers_parallel_ops(function)
        if self._is_replicated:
            # A strategy supplies fresh inputs to its collective ops on each call.
            call = exact_calls()(function)
            self._execute: Callable[[Sequence[Any]], list[Any]] = lambda inputs: list(call(*inputs))
        else:
            self._execute = self._caller(function, "" if is_serial else "DEFAULT")
        # The executor that TensorFlow picks for small graphs does not say which node failed.
        self._rerun = self._caller(function, "DEFAULT") if is_serial else None
        if is_repeatable and not self.may_wait and dismantle(function, give_way):
            self._function = None
            # A candidate is made beside calls, which would all wait while its C++ graph is freed.
            self._emptied_graph = function.graph if xla else None

    def _caller(self, function: Any, executor: str) -> Callable[[Sequence[Any]], list[Any]]:
        call = direct_call(function, self.is_xla, executor)
        return call if self._packing is None else self._packing.around(call)

    def _specs(self) -> list[Any]:
        tf, shapes, dtypes = self._tf, self._specialization.shapes, self._graph.arguments
        copied = self._mode.copied if isinstance(self._mode, Replicas) else ()
        specs = [tf.TensorSpec(shapes[i], dtypes[i].name) for i in self.arguments]
        specs += [tf.TensorSpec((), tf.int32)] * len(self.sizes)
        return specs + [tf.TensorSpec(shapes[i], dtypes[i].name) for i in copied]

    @exact_calls()
    def _trace(self, packing: Packing | None = None) -> Any:
        tf, xla, mode = self._tf, self.is_xla, self._mode
        graph, specialization = self._graph, self._specialization
        state = OpPassState(tf, xla)
        target = Target(
            tf,
            xla,
            save_residuals=self._save_residuals,
            has_long_axes=specialization.has_long_axes,
            rewrite=None if has_gpu() else partial(optimize_tf_op, state),
        )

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

        # Ordering visits each op without a rest, and so stalls calls. XLA drops assertions, so
        # a pure graph leaves it nothing to order.
        attributes = UNORDERED if xla and self._is_repeatable else None
        traced = body if packing is None else lambda *inputs: packing.trace(body, *inputs)
        specs = self._specs() if packing is None else packing.specs
        try:
            function = tf.function(
                traced, autograph=False, jit_compile=xla, experimental_attributes=attributes
            )
            concrete = function.get_concrete_function(*specs)
        except LoweringError as error:
            raise run_error(graph, error.path, error.message) from error.__cause__
        self._checks, self.devices, self.is_slow = target.checks, target.devices, state.is_slow
        return concrete

    @cached_property
    @exact_calls()
    def function(self) -> Any:
        """The concrete function, for a call that is not a direct one. It may be traced again."""
        inner = self._trace() if self._function is None or self._packing else self._function
        if not self.is_xla:
            return inner
        # XLA is requested by the op that calls a function, so wrap that call in a graph.
        outer = self._tf.function(lambda *inputs: inner(*inputs), autograph=False)
        return outer.get_concrete_function(*self._specs())

    def launch(self, inputs: Sequence[Any], executor: str = "") -> list[Any]:
        """Call the function on the `arguments`, then the `sizes`.

        With an `executor`, the call can be added to a graph being built. Otherwise it runs at once.
        """
        if not executor:
            return self._execute(inputs)
        return self._tf.raw_ops.StatefulPartitionedCall(  # type: ignore[no-any-return]
            args=[*inputs, *self.function.captured_inputs],
            Tout=[output.dtype for output in self.function.outputs],
            f=self.function,
            executor_type=executor,
            config_proto=serialized_config(),
        )

    def locate_error(self, error: Any, inputs: Sequence[Any]) -> Any:
        """Rerun a pure graph on the default executor, whose error says which node failed."""
        if parse_path(error.message) is None and self._rerun is not None:
            try:
                self._rerun(inputs)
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
        if self.is_xla and not isinstance(error, self._tf.errors.ResourceExhaustedError):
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
