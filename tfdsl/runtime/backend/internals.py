"""Every use of TensorFlow's private API."""

import ctypes
import importlib
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from tfdsl.core import forks
from tfdsl.core.ir.traversal import toposort
from tfdsl.runtime.backend.loader import import_lock, saved_stderr, tensorflow

_PRIVATE = {
    # The name for a variable that is freed with its last handle.
    "anonymous_name": "python.eager.context.anonymous_name",
    "context": "python.eager.context.context",
    "CancellationManager": "python.eager.cancellation.CancellationManager",
    "EagerTensor": "python.framework.ops.EagerTensor",
    "execute": "python.pywrap_tfe.TFE_Py_Execute",
    "NotOk": "python.eager.core._NotOkStatusException",
    "to_exception": "python.eager.core._status_to_exception",
    "add_callback": "python.framework.op_callbacks.add_op_callback",
    "remove_callback": "python.framework.op_callbacks.remove_op_callback",
    "is_under_xla": "python.ops.control_flow_util.GraphOrParentsInXlaContext",
    "barrier": "compiler.tf2xla.ops.gen_xla_ops.xla_optimization_barrier",
    "AtomicFunction": "python.eager.polymorphic_function.atomic_function.AtomicFunction",
    "dismantle": "python.framework.func_graph.dismantle_func_graph",
    "ControlFlowGraph": "python.ops.control_flow_v2_func_graphs.ControlFlowFuncGraph",
    "pfor": "python.ops.parallel_for.control_flow_ops._pfor_impl",
    "update_slice": "compiler.tf2xla.ops.gen_xla_ops.xla_dynamic_update_slice",
    "load_library": "python.saved_model.function_deserialization.load_function_def_library",
    # Protocol buffers of public formats, whose classes have no public name.
    "CheckpointState": "python.training.checkpoint_state_pb2.CheckpointState",
    "FunctionDefLibrary": "core.framework.function_pb2.FunctionDefLibrary",
    "VariableDef": "core.framework.variable_pb2.VariableDef",
}
# The attributes of a `tf.function` whose stateful ops TensorFlow need not put in order.
UNORDERED = {"_disable_acd": True}
# TensorFlow copies an array that does not start at a multiple of this many bytes.
_ALIGNMENT = 64
_eager_lock = forks.fork_safe_lock()
_key_bases = itertools.count(1000, 1000)


@cache
def private_api(name: str) -> Any:
    """Import the TensorFlow object that `_PRIVATE` lists under `name`."""
    tensorflow()
    module, _, attribute = _PRIVATE[name].rpartition(".")
    return getattr(importlib.import_module(f"tensorflow.{module}"), attribute)


@contextmanager
def intercept_tf_ops(replace: Callable[[Any], Any]) -> Iterator[None]:
    """Call `replace(op)` on each graph op of this thread. A returned tensor replaces the output."""

    def callback(*results: Any, graph: Any = None, op_name: Any = None) -> Any:
        # Returning the outputs unchanged would turn a list of them into a tuple.
        outputs: Sequence[Any] = results[-1] or ()
        if graph is None or len(outputs) != 1 or not tensorflow().is_symbolic_tensor(outputs[0]):
            return None
        return None if (other := replace(outputs[0].op)) is None else [other]

    private_api("add_callback")(callback)
    try:
        yield
    finally:
        private_api("remove_callback")(callback)


@contextmanager
def observe_eager_ops(observe: Callable[[str, Sequence[Any]], None]) -> Iterator[None]:
    """Call `observe(op_type, inputs)` after each op that this thread runs eagerly."""

    def callback(op_type: Any, inputs: Any, *results: Any, **names: Any) -> None:
        observe(tensorflow().compat.as_str(op_type), inputs)

    # The callbacks belong to a thread, but TensorFlow switches them on and off for all at once.
    with _eager_lock:
        private_api("add_callback")(callback)
        try:
            yield
        finally:
            private_api("remove_callback")(callback)


def set_gradient(op: Any, function: Callable[..., Any]) -> None:
    """Override one op's gradient. The override is not serialized, so the graph stays portable."""
    op._gradient_function = function


def recompute_in_loop_gradient(x: Any, compute: Callable[[], Any]) -> None:
    """Make the loop gradient that is being built use `compute()`, so that `x` is not saved."""
    graph = tensorflow().compat.v1.get_default_graph()
    if getattr(graph, "_forward_graph", None) is x.graph and x._id not in graph._indirect_captures:
        graph._indirect_captures[x._id] = compute()


def exact_config(config: Any = None) -> Any:
    """Copy a `ConfigProto`, and add the settings that every tfdsl graph needs.

    Grappler's arithmetic rewrites and constant folding reassociate sums and simplify `x * 0` to 0,
    which loses an epsilon or a NaN. Soft placement lets the CPU run ops that a GPU cannot.
    """
    result = tensorflow().compat.v1.ConfigProto()
    result.CopyFrom(private_api("context")().config if config is None else config)
    rewrites, result.allow_soft_placement = result.graph_options.rewrite_options, True
    rewrites.arithmetic_optimization = rewrites.constant_folding = rewrites.OFF
    return result


@cache
def _call_options() -> Any:
    return type(private_api("context")().function_call_options)(None, exact_config())


def serialized_config() -> bytes:
    return _call_options().config_proto_serialized  # type: ignore[no-any-return]


@contextmanager
def exact_calls() -> Iterator[None]:
    """A block in which this thread calls and traces TensorFlow's functions with `exact_config`."""
    context = private_api("context")()
    before, context.function_call_options = context.function_call_options, _call_options()
    try:
        yield
    finally:
        context.function_call_options = before


def assign_collective_keys(strategy: Any) -> None:
    """Each `MirroredStrategy` numbers its collective ops from 1, so two in a process collide."""
    inner = strategy.extended
    if not inner._collective_key_base and not inner._in_multi_worker_mode():
        inner._collective_key_base, shared = next(_key_bases), inner._collective_ops
        inner._collective_ops = inner._make_collective_ops_with_fallbacks()
        if inner._cross_device_ops is shared:
            inner._cross_device_ops = inner._collective_ops


def current_device() -> str:
    return private_api("context")().device_name  # type: ignore[no-any-return]


def host_view(x: Any) -> Any:
    """An array, or a view of an eager tensor. `np.asarray` would fail for a bfloat16 scalar."""
    return np.asarray(x if isinstance(x, np.ndarray) else x._numpy())


def aligned_array(shape: Sequence[int], dtype: Any) -> Any:
    """An array to fill, and then to pass to `adopt_array`."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def adopt_array(array: Any) -> Any:
    """A tensor on the CPU that shares the memory of an `aligned_array`."""
    return private_api("EagerTensor")(array, "")


def leak_context() -> None:
    """Keep the exit from freeing what a running call uses."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(private_api("context")()))


def _called_functions(function: Any) -> list[Any]:
    return toposort([function._inference_function], lambda f: getattr(f, "_children", ()))


def dismantle(function: Any, give_way: Callable[[], None]) -> bool:
    """Free the Python ops of a concrete function, which can then be run only by a `direct_call`.

    They are in cycles, and each full garbage collection would otherwise pause to visit them all.
    Return False, and free nothing, if the function calls back into Python, which its graph owns.
    """
    graphs = toposort([function.graph], _control_flow_graphs)
    called = [getattr(each, "_cached_graph", None) for each in _called_functions(function)]
    if any(hasattr(graph, "_py_funcs_used_in_graph") for graph in called):
        return False
    for graph in graphs:
        # TensorFlow would free them in one call, during which no other thread can run Python.
        for op in graph.get_operations():
            give_way()
            op.outputs.clear()
            op._inputs_val = op._gradient_function = None
        private_api("dismantle")(graph)
    return True


def _control_flow_graphs(graph: Any) -> list[Any]:
    """The bodies of loops and branches. Other functions may be shared with the user's code."""
    called = (getattr(each, "_cached_graph", None) for each in graph._functions.values())
    return [each for each in called if isinstance(each, private_api("ControlFlowGraph"))]


def direct_call(function: Any, xla: bool, executor: str) -> Callable[[Sequence[Any]], list[Any]]:
    """Return a caller of a concrete function that skips TensorFlow's redundant Python checks."""
    context, execute, not_ok = (
        private_api("context")(),
        private_api("execute"),
        private_api("NotOk"),
    )
    captured, count = function.captured_inputs, len(function.outputs)
    op, attributes = function.name, None
    if not xla:
        # Unlike a call by name, this op runs a small graph on a single-threaded executor.
        given, results = (
            [x.dtype.as_datatype_enum for x in xs] for xs in (function.inputs, function.outputs)
        )
        op = b"StatefulPartitionedCall"
        attributes = ("Tin", given, "Tout", results, "f", function.name, "executor_type", executor)
        # Omitting these differs from passing their defaults, and makes an imported gradient fail.
        attributes += ("config", "", "config_proto", serialized_config())

    def call(inputs: Sequence[Any]) -> list[Any]:
        try:
            outputs: list[Any] = execute(
                context._handle, context.device_name, op, [*inputs, *captured], attributes, count
            )
        except not_ok as error:
            raise private_api("to_exception")(error) from None
        return outputs

    # TensorFlow keeps a function registered while any such object has its name.
    call.registrations = [  # type: ignore[attr-defined]
        private_api("AtomicFunction")(each.name, context, None)
        for each in _called_functions(function)
    ]
    return call


def _started_context() -> Any:
    """TensorFlow's eager context if its threads have started, whether or not tfdsl started them."""
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    return context if getattr(context, "_initialized", False) else None


def _has_started() -> bool:
    if import_lock.locked() or _started_context() is not None:
        return True
    if (module := sys.modules.get("tensorflow")) is None:
        return False
    if getattr(module.__spec__, "_initializing", False):
        return True
    sessions = sys.modules["tensorflow.python.client.session"]._python_session_create_counter
    return bool(sessions.get_cell().value())


def _abandon_tensorflow() -> None:
    if (context := _started_context()) is not None:
        # Freeing a function takes a mutex, which another thread may have held at the fork.
        forks.leak_in_child(context).remove_function = lambda name: None
    forks.mark_tensorflow_stale()
    tensorflow.cache_clear()
    private_api.cache_clear()


@forks.after_fork
def _check_fork() -> None:
    if _has_started():
        _abandon_tensorflow()
    # Another thread was importing TensorFlow at the fork, and cannot restore stderr in the child.
    while saved_stderr:
        os.dup2(saved_stderr.pop(), 2)


# If a forked child is the first process to import tfdsl, the fork hook has not run.
if _started_context() is not None and forks.has_only_python_threads():
    _abandon_tensorflow()
