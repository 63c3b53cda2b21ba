"""Lowers a `Graph` into whichever TensorFlow graph is being traced."""

from __future__ import annotations

import copy
import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, Protocol

from attrs import define, field

from tfdsl.core.ir.build import map_sizes
from tfdsl.core.ir.graph import ARGUMENT, Graph, Port, Step
from tfdsl.core.ir.nodes import NOWHERE, SourceLine
from tfdsl.core.ir.ops import Batch
from tfdsl.ops.lowering.xla import xla_error_message
from tfdsl.runtime.backend.batching import Batcher, is_vectorizing
from tfdsl.runtime.backend.corrections import op_corrector
from tfdsl.runtime.backend.internals import intercept_tf_ops
from tfdsl.runtime.backend.passes import optimize_graph, optimize_rows
from tfdsl.shapes.sizes import MAX_AXIS, Expr, Symbol, bound_of, evaluate, floors_of
from tfdsl.transforms.grad import GRADIENT

# Locates a step, through nested subgraphs: each step index but the last is followed by the name of
# the parameter that holds the next subgraph. Equal graphs share an executable, so an executable
# stores only paths, and the caller's own graph supplies the source line.
Path = tuple[Any, ...]

# Each TensorFlow op has a name scope for its step's path, inside those of the enclosing steps.
_SCOPES = re.compile(r"tfdsl\.([\w.]+?)\.step")
# A failure that must stop an effect is raised inside the graph, with this prefix.
_FAILURE_PREFIX = "tfdsl failure"
_FAILURE_PATTERN = re.compile(rf"\[{_FAILURE_PREFIX}\] \[(-?\d+) (-?\d+) (-?\d+)\]")


class LoweringError(Exception):
    def __init__(self, path: Path, message: str) -> None:
        self.path = path
        self.message = message


def _scope_name(path: Path) -> str:
    return f"tfdsl.{'.'.join(map(str, path))}.step"


def parse_path(message: str) -> Path | None:
    """The path of the step that a TensorFlow error message names, if any."""
    for word in message.split():
        if "/" in word and (scopes := _SCOPES.findall(word)):
            return tuple(int(part) if part.isdigit() else part for part in scopes[-1].split("."))
    return None


def halt(tf: Any, failure: Any) -> Any:
    """An op that raises `failure` inside the graph, unless its code is 0."""
    return tf.raw_ops.Assert(condition=tf.equal(failure[0], 0), data=[_FAILURE_PREFIX, failure])


def parse_failure(message: str) -> list[int] | None:
    found = _FAILURE_PATTERN.search(message)
    return None if found is None else list(map(int, found.groups()))


def locate(graph: Graph, path: Path) -> tuple[Step, SourceLine | None]:
    index, *rest = path
    if not rest:
        return graph.steps[index], graph.where[index]
    return locate(dict(graph.steps[index].params)[rest[0]], tuple(rest[1:]))


@define
class Target:
    """The state that is shared while one graph and its subgraphs are lowered."""

    tf: Any
    xla: bool
    # Whether the graph is for export. It then has no paths, which would mislead after an import.
    exported: bool = False
    # Whether to save intermediate values even under XLA, which may then refuse to compile.
    save_residuals: bool = False
    # Whether other processes, whose shapes may differ, must give each failure the same code.
    shared: bool = False
    # Whether each op runs as it is made, with no TensorFlow graph.
    eager: bool = False
    # See `Specialization`.
    has_long_axes: bool = False
    # Returns a faster replacement for the output of a TensorFlow op, or None.
    rewrite: Callable[[Any], Any] | None = None
    # The step and message for each failure code. Unless `shared`, the codes count from 1.
    checks: dict[int, tuple[Path, str]] = field(factory=dict)
    # The steps being lowered, outermost first.
    active_steps: list[StepContext] = field(factory=list)
    # Each requested device, and the first step that requested it.
    devices: dict[str, Path] = field(factory=dict)

    def gradient_depth(self) -> int:
        """At most how many times over the step that is being lowered will be differentiated."""
        return sum(cx.gradient_depth() for cx in self.active_steps)

    @cached_property
    def correct_op(self) -> Callable[[Any], Any]:
        return op_corrector(self.tf, xla=self.xla, exported=self.exported, rewrite=self.rewrite)


class Lowering:
    def __init__(self, target: Target, graph: Graph, path: Path = ()) -> None:
        self.target = target
        self.tf = target.tf
        self.graph = optimize_graph(target, graph)
        self.path = path
        # The outputs of each step that has been lowered.
        self.values: dict[Port, Any] = {}
        # None while nothing can fail.
        self.failure: Any = None
        # Whether to emit control dependencies. A vectorized graph has no effects to wait for.
        self.waits = True
        self._sizes: dict[int, Any] = {}
        # The ops that the next effect must follow, and the failure that they have already checked.
        self._last_effects: list[Any] = []
        self._checked_failure: Any = None

    @cached_property
    def gradient_depths(self) -> list[int]:
        depths = [0] * len(self.graph.steps)
        for index, step in reversed(list(enumerate(self.graph.steps))):
            depths[index] += step.op is GRADIENT
            for source, _ in step.inputs:
                depths[source] = max(depths[source], depths[index])
        return depths

    def localize(self, x: Any) -> Any:
        """A gradient inside a branch can read only tensors of that branch, or of graphs within."""
        is_tensor = self.tf.is_symbolic_tensor(x) and x.dtype != self.tf.resource
        is_outer = is_tensor and x.graph is not self.tf.compat.v1.get_default_graph()
        return self.tf.identity(x) if is_outer and self.target.gradient_depth() else x

    def start(self, arguments: Sequence[Any], sizes: Sequence[Any]) -> list[int]:
        """Bind the inputs, and return the indices of the steps that remain to be lowered."""
        passed = [number for number, source in enumerate(self.graph.sizes) if source is None]
        self._sizes = dict(zip(passed, map(self.localize, sizes), strict=True))
        arguments = list(map(self.localize, arguments))
        for index, step in enumerate(self.graph.steps):
            if step.op is ARGUMENT:
                self.values[index, 0] = arguments[step.params[0][1]]
        steps = self.graph.steps
        return [i for i in self.graph.order or range(len(steps)) if steps[i].op is not ARGUMENT]

    def lower(self, arguments: Sequence[Any], sizes: Sequence[Any]) -> tuple[list[Any], Any]:
        """The graph's outputs, and its failure, which is None if it cannot fail."""
        for index in self.start(arguments, sizes):
            self.step(index)
        if self.path and self.graph.has_effects:
            # A loop keeps running after a failure, so its effects must be stopped here.
            self.halt_on_failure()
        return [self.values[port] for port in self.graph.outputs], self.failure

    def halt_on_failure(self) -> list[Any]:
        """Return ops that complete only if all earlier effects are done and nothing has failed."""
        if self.failure is not self._checked_failure and not self.target.xla:
            tf, self._checked_failure = self.tf, self.failure
            with tf.control_dependencies(self._last_effects):
                self._last_effects = [halt(tf, self.failure)]
        return self._last_effects

    def for_subgraph(self, graph: Graph, path: Path) -> Lowering:
        return Lowering(self.target, graph, path)

    def fork(self) -> Lowering:
        """A copy for lowering steps inside a loop body, whose tensors must not escape from it."""
        forked = copy.copy(self)
        forked.values, forked.failure = dict(self.values), None
        return forked

    def step(self, index: int, lower: Callable[..., Any] | None = None, **extra: Any) -> bool:
        """Lower one step, by default with its op's own lowering. False if `lower` declines."""
        step, cx = self.graph.steps[index], StepContext(self, index)
        lower = lower or step.op.lower
        assert lower is not None
        self.target.active_steps.append(cx)
        try:
            with ExitStack() as stack:
                if len(self.target.active_steps) == 1 and not self.target.eager:
                    stack.enter_context(intercept_tf_ops(self.target.correct_op))
                if step.site is not NOWHERE:
                    self._enter_site(stack, step, index)
                if not (self.target.exported or self.target.eager):
                    stack.enter_context(self.tf.name_scope(_scope_name((*self.path, index))))
                for claim, message in step.conditions:
                    escaped = message.replace("{", "{{").replace("}", "}}")
                    cx.require(claim.holds(self._wide_size), escaped)
                params = step.params
                if self.graph.sizes:
                    params = map_sizes(params, self._evaluate)
                if step.op.contextual:
                    extra["cx"] = cx
                inputs = [self.values[port] for port in step.inputs]
                if step.op.effect:
                    # XLA drops assertions, so the only safe effect is one that can be undone.
                    if self.target.xla and not step.op.assigns:
                        raise cx.error(xla_error_message("its only effects are plain assignments"))
                    stack.enter_context(self.tf.control_dependencies(self.halt_on_failure()))
                result = self.call(cx, partial(lower, self.tf, **dict(params), **extra), inputs)
                if isinstance(result, self.tf.Operation):
                    with self.tf.control_dependencies([result]):
                        result = self.tf.identity(True)
        except LoweringError:
            raise
        except Exception as error:
            raise cx.error(f"TensorFlow rejected the op: {str(error) or repr(error)}") from error
        finally:
            self.target.active_steps.pop()
        if result is not None:
            outputs = result if isinstance(result, list | tuple) else (result,)
            self.values.update(((index, i), output) for i, output in enumerate(outputs))
            if step.op.effect:
                self._last_effects = list(outputs)
        return result is not None

    def call(self, cx: StepContext, lower: Callable[..., Any], inputs: list[Any]) -> Any:
        return lower(*inputs)

    def _enter_site(self, stack: ExitStack, step: Step, index: int) -> None:
        tf, site = self.tf, step.site
        if name := (site.scope + (site.name or "")).rstrip("/"):
            stack.enter_context(tf.name_scope(name))
        if site.device is not None:
            self.target.devices.setdefault(site.device, (*self.path, index))
            stack.enter_context(tf.device(site.device))
        if self.waits:
            # A read is lowered before any of its control inputs that do not write its variable.
            done = [self.values[port] for port in step.waits if port in self.values]
            stack.enter_context(tf.control_dependencies(done))

    def context(self, index: int) -> StepContext:
        return StepContext(self, index)

    def _evaluate(self, size: Expr) -> Any:
        """Evaluate a size. It fits 32 bits, but a numerator inside it may need 64."""
        if not any(bound_of(floor.numerator) > MAX_AXIS**1.5 for floor in floors_of([size])):
            return evaluate(size, self._size)
        wide = evaluate(size, self._wide_size)
        return wide if isinstance(wide, int) else self.tf.cast(wide, self.tf.int32)

    def _wide_size(self, symbol: Symbol) -> Any:
        size = self._size(symbol)
        return size if isinstance(size, int) else self.tf.cast(size, self.tf.int64)

    def _size(self, symbol: Symbol) -> Any:
        number = int(symbol.name)
        source = self.graph.sizes[number]
        if source is None:
            return self._sizes[number]
        port, axis = source
        return self.tf.shape(self.values[port])[axis]


class LoweringMode(Protocol):
    """A replacement for the default lowering of a graph. Equal modes share executables."""

    def lower(
        self, target: Target, graph: Graph, arguments: Sequence[Any], sizes: Sequence[Any]
    ) -> tuple[list[Any], Any]: ...


class StepContext:
    """The `LoweringContext` of one step. A custom gradient uses it after the step is lowered."""

    def __init__(self, lowering: Lowering, index: int) -> None:
        self.xla = lowering.target.xla
        self.exported = lowering.target.exported
        self.vectorized = is_vectorizing()
        self.recomputes = self.xla and not lowering.target.save_residuals
        self._tf = lowering.tf
        self._tf_graph = lowering.tf.compat.v1.get_default_graph()
        self._lowering = lowering
        self._index = index
        self.step = lowering.graph.steps[index]
        self._path = (*lowering.path, index)

    def gradient_depth(self) -> int:
        """The most gradients of its own graph on any path from this step, itself included."""
        return self._lowering.gradient_depths[self._index]

    def require(self, ok: Any, message: str, *values: Any) -> None:
        self.propagate(self.failure_unless(ok, message, *values))

    def failure_unless(self, ok: Any, message: str, *values: Any) -> Any:
        tf, target, check = self._tf, self._lowering.target, (self._path, message)
        code = len(target.checks) + 1
        if target.shared:
            code = int.from_bytes(hashlib.sha256(repr(check).encode()).digest()[:7]) + 1
        target.checks[code] = check
        failure = tf.stack([tf.cast(part, tf.int64) for part in [code, *values, 0, 0][:3]])
        return tf.where(ok, self.no_failure(), failure)

    def _inner(self, graph: Graph) -> Lowering:
        outer = self._lowering
        params = outer.graph.steps[self._index].params
        name = next(name for name, value in params if value is graph)
        return outer.for_subgraph(graph, (*self._path, name))

    def inline(self, graph: Any, arguments: Sequence[Any], sizes: Sequence[Any]) -> tuple[Any, Any]:
        return self._inner(graph).lower(arguments, sizes)

    def vectorize(
        self, graph: Any, arguments: Sequence[Any], sizes: Sequence[Any], batch: Batch
    ) -> tuple[Any, Any]:
        return Batcher(self._inner(graph), batch).lower(arguments, sizes)

    def error(self, message: str) -> Exception:
        return LoweringError(self._path, message)

    def propagate(self, failure: Any) -> None:
        if failure is not None:
            earlier = self._lowering.failure
            first = failure if earlier is None else self.first_failure(earlier, failure)
            self._lowering.failure = first

    def propagate_backward(self, failure: Any) -> bool:
        gradient = self._lowering.target.active_steps[-1]
        # TensorFlow builds the gradient of a loop or a branch in a graph that no failure can leave.
        reachable = gradient._tf_graph is self._tf.compat.v1.get_default_graph()
        if reachable:
            gradient.propagate(failure)
        return reachable

    def halt_on_failure(self) -> list[Any]:
        return self._lowering.halt_on_failure()

    def success(self) -> Any:
        failure = self._lowering.failure
        return None if failure is None else self._tf.equal(failure[0], 0)

    def function(self, graph: Any, specs: Sequence[Any], constants: Any, sizes: Any) -> Any:
        tf = self._tf

        def body(*arguments: Any) -> list[Any]:
            inner = self._inner(graph)
            outputs, _ = inner.lower([*arguments, *(make(tf) for make in constants)], sizes)
            with tf.control_dependencies(inner.halt_on_failure()):
                return [tf.identity(output) for output in outputs]

        return tf.function(body, autograph=False).get_concrete_function(*specs)

    def faster_rows(self) -> Any:
        return optimize_rows(self._lowering.target)

    def no_failure(self) -> Any:
        return self._tf.constant([0, 0, 0], self._tf.int64)

    def first_failure(self, earlier: Any, later: Any) -> Any:
        return self._tf.where(earlier[0] > 0, earlier, later)
