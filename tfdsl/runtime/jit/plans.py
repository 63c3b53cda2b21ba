"""The hot path: a plan is a trace that is prepared for calls with one exact set of shapes."""

import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from tfdsl.context import context
from tfdsl.core.dtypes import Int32
from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.host import fit_scalar
from tfdsl.core.ir.effects import DONE
from tfdsl.core.ir.ops import DATA
from tfdsl.core.ir.resources import Stateful, is_handle
from tfdsl.core.operands import data, literal_value
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.codegen import flattener, unflattener
from tfdsl.runtime.backend.cache import ExecutableCache
from tfdsl.runtime.backend.collector import pause_gc, resume_gc
from tfdsl.runtime.backend.executables import Constant, Executable, Specialization, device_scalar
from tfdsl.runtime.jit.autotune import Autotuner, can_autotune
from tfdsl.runtime.jit.calls import Call, leaf_key
from tfdsl.runtime.jit.traces import Sizes, Trace
from tfdsl.runtime.options import Backend
from tfdsl.runtime.run import compute, device_tensor
from tfdsl.runtime.sessions.engines import EagerEngine
from tfdsl.runtime.sessions.stores import Store, current_store
from tfdsl.shapes.sizes import symbols_of
from tfdsl.shapes.symbolic import SymbolicSize
from tfdsl.shapes.unranked import UNRANKED

_MANY_OUTPUTS = 64


class Plan:
    def __init__(
        self, call: Call, trace: Trace, sizes: Sizes, cache: ExecutableCache, backend: Backend
    ) -> None:
        self.trace, start = trace, time.perf_counter()
        self._structure = call.structure
        self._expected = [(type(x), leaf_key(x) if type(x) is Tensor else x) for x in call.leaves]
        self._takes_floats = any(type(leaf) is float for leaf in call.leaves)
        graph, arguments, symbols, *_ = trace.capture
        literals = map(literal_value, arguments)
        spec = Specialization(
            tuple(tuple(map(sizes.of, x._shape)) for x in arguments),
            tuple(sizes[symbol] for symbol in symbols),
            tuple(None if value is None else Constant(value) for value in literals),
        )
        self._executable = (
            cache.executable(graph, spec, backend, trace.replicas) if graph.steps else None
        )
        self._autotuner: Autotuner | None = None
        may_autotune = backend == "auto" and trace.replicas is None and not context.debugging
        if may_autotune and self._executable is not None and can_autotune(graph):
            xla = partial(cache.xla_candidate, graph, spec, self._executable)
            seconds = time.perf_counter() - start
            self._autotuner = Autotuner(graph, self._executable, xla, seconds)

        # The executable's inputs, with gaps for the call's tensors and floats.
        self._inputs: list[Any] = []
        self._tensors: list[tuple[int, int]] = []
        self._floats: list[tuple[int, Any]] = []
        self._handles: dict[int, Stateful] = {}
        if self._executable is not None:
            for slot, x in enumerate(arguments[i] for i in self._executable.arguments):
                number, value = x._node.payload, None
                if x in trace.positions:
                    self._tensors.append((slot, trace.positions[x]))
                elif is_handle(x):
                    self._handles[slot] = x._node.payload
                elif type(number) is SymbolicFloat:
                    self._floats.append((slot, x))
                else:
                    value = device_tensor(x)
                self._inputs.append(value)
            self._inputs += [device_scalar(spec.sizes[i], Int32) for i in self._executable.sizes]

        self._results: list[Any] = [
            sizes.of(x.dim) if isinstance(x, SymbolicSize) else x for x in trace.results
        ]
        self._result_floats = [i for i, x in enumerate(trace.results) if type(x) is SymbolicFloat]
        self._outputs = [
            (i, _shape(x, sizes), x._dtype)
            for i, x in enumerate(trace.results)
            if isinstance(x, Tensor)
        ]
        may_wait = self._executable is not None and self._executable.may_wait
        self._pauses_gc = len(self._outputs) > _MANY_OUTPUTS and not may_wait

    @cached_property
    def _flatten(self) -> Callable[[Any], list[Any] | None]:
        return flattener(self._structure)

    @cached_property
    def _unflatten(self) -> Callable[[list[Any]], Any]:
        return unflattener(self.trace.structure)

    def leaves_of(self, arguments: Any) -> list[Any] | None:
        """The leaves of a call that holds only data and matches this plan. Otherwise None."""
        leaves = self._flatten(arguments)
        for leaf, (cls, key) in zip(leaves or (), self._expected):  # noqa: B905
            if type(leaf) is not cls:
                return None
            if cls is Tensor:
                if leaf._node.op is not DATA or (leaf._dtype, leaf._shape) != key:
                    return None
            elif cls is not float and leaf is not key and leaf != key:
                return None
        return leaves

    def floats_for(self, leaves: list[Any]) -> dict[int, Any] | None:
        """The values of a matching call's symbolic floats. None if the trace is out of date."""
        if self.trace.guards.changed() is not None:
            return None
        return self.trace.floats_for(leaves) if self._takes_floats else {}

    def _autotune(self, store: Store, executable: Executable, inputs: list[Any]) -> list[Any]:
        execute, tuner = (
            partial(store.execute, executable, inputs, self.trace.capture.graph),
            self._autotuner,
        )
        # Of several threads that call at once, one is timed.
        is_eager = type(store.engine) is EagerEngine
        if tuner is None or not is_eager or not tuner.lock.acquire(blocking=False):
            return execute()
        try:
            outputs = tuner.run(execute, inputs)
            if tuner.winner is not None:
                self._executable, self._autotuner = tuner.winner, None
            return outputs
        finally:
            tuner.lock.release()

    def __call__(self, leaves: list[Any], floats: dict[int, Any]) -> Any:
        if not self._pauses_gc:
            return self._run(leaves, floats)
        # Results usually replace as many old tensors. If no collection starts until those are
        # freed, none starts at all, and the results never age into a full one.
        try:
            # All plans are one owner, so the next call ends a pause that Ctrl-C has left behind.
            pause_gc(Plan)
            return self._run(leaves, floats)
        finally:
            resume_gc(Plan)

    def _run(self, leaves: list[Any], floats: dict[int, Any]) -> Any:
        results = self._results.copy()
        if (executable := self._executable) is not None:
            # An XLA candidate takes the same arguments, but its sizes are compiled in.
            inputs, on_host = self._inputs[: executable.arity], executable.on_host
            for slot, position in self._tensors:
                x = leaves[position]
                inputs[slot] = x._node.payload if slot in on_host else device_tensor(x)
            for slot, x in self._floats:
                number = x._node.payload
                value = fit_scalar(floats.get(id(number), number.value), x._dtype)
                inputs[slot] = device_scalar(value, x._dtype)
            store = current_store()
            if self._handles:
                handles = store.handles(list(self._handles.values()), compute)
                for slot, handle in zip(self._handles, handles, strict=True):
                    inputs[slot] = handle
            if (replicas := self.trace.replicas) is not None:
                outputs = replicas.execute(store, executable, inputs, self.trace.capture.graph)
            elif self._autotuner is None:
                outputs = store.execute(executable, inputs, self.trace.capture.graph)
            else:
                outputs = self._autotune(store, executable, inputs)
            for (i, shape, dtype), output in zip(self._outputs, outputs, strict=True):
                results[i] = data(output, tuple(output.shape) if shape is None else shape, dtype)
        for i in self.trace.effects:
            results[i] = DONE
        for i in self.trace.measured:
            results[i] = results[i].numpy().item()
        for i in self._result_floats:
            results[i] = floats.get(id(results[i]), results[i].value)
        return self._unflatten(results)


def _shape(x: Any, sizes: Sizes) -> tuple[int, ...] | None:
    """The shape of an output, or None if it is known only after running."""
    if x._shape is UNRANKED or any(symbol.value is None for symbol in symbols_of(x._shape)):
        return None
    return tuple(map(sizes.of, x._shape))
