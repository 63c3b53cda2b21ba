"""Lowers a `Graph` into whichever TensorFlow graph is being traced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfdsl.core.graph import ARGUMENT, Graph, Step, map_sizes
from tfdsl.core.nodes import Where
from tfdsl.shapes.sizes import Symbol, evaluate

# The steps to follow, through the graphs that steps hold, to reach one step. Graphs that are
# equal share a kernel, so a kernel knows only this, and the caller's own graph supplies the line.
# Each step but the last is followed by the name of the parameter that holds the next graph.
Path = tuple[Any, ...]

SCOPE_PREFIX = "tfdsl_step_"


class LoweringError(Exception):
    def __init__(self, path: Path) -> None:
        self.path = path


def locate(graph: Graph, path: Path) -> tuple[Step, Where | None]:
    index, *rest = path
    if not rest:
        return graph.steps[index], graph.where[index]
    return locate(dict(graph.steps[index].params)[rest[0]], tuple(rest[1:]))


class Lowering:
    """One lowering of one graph, and the `Context` that its ops are given."""

    def __init__(
        self, tf: Any, graph: Graph, xla: bool, checks: list[tuple[Path, str]], path: Path = ()
    ) -> None:
        self.xla = xla
        self._tf = tf
        self._graph = graph
        # A failure's code is its place in this list, counted from 1.
        self._checks = checks
        self._outer_path = path
        self._values: list[Sequence[Any]] = []
        self._sizes: dict[int, Any] = {}
        self._failure: Any = None

    @property
    def _path(self) -> Path:
        return (*self._outer_path, len(self._values))

    def lower(self, arguments: Sequence[Any], sizes: Sequence[Any]) -> tuple[list[Any], Any]:
        """The graph's outputs, and its failure, which is None if it cannot fail."""
        passed = [number for number, source in enumerate(self._graph.sizes) if source is None]
        self._sizes = dict(zip(passed, sizes, strict=True))
        for step in self._graph.steps:
            if step.op is ARGUMENT:
                self._values.append((arguments[step.params[0][1]],))
                continue
            try:
                with self._tf.name_scope(f"{SCOPE_PREFIX}{len(self._values)}"):
                    result = self._step(step)
            except LoweringError:
                raise
            except Exception as error:
                raise LoweringError(self._path) from error
            self._values.append(result if isinstance(result, list | tuple) else (result,))
        return [self._values[step][index] for step, index in self._graph.outputs], self._failure

    def _step(self, step: Step) -> Any:
        for claim, message in step.conditions:
            self.require(claim.holds(self._size), message.replace("{", "{{").replace("}", "}}"))
        params = dict(step.params)
        if self._graph.sizes:
            params = dict(map_sizes(step.params, lambda size: evaluate(size, self._size)))
        if step.op.contextual:
            params["cx"] = self
        assert step.op.lower is not None
        return step.op.lower(self._tf, *[self._values[s][i] for s, i in step.inputs], **params)

    def _size(self, symbol: Symbol) -> Any:
        number = int(symbol.name)
        source = self._graph.sizes[number]
        if source is None:
            return self._sizes[number]
        (step, index), axis = source
        return self._tf.shape(self._values[step][index])[axis]

    def require(self, ok: Any, message: str, *values: Any) -> None:
        tf = self._tf
        self._checks.append((self._path, message))
        parts = [len(self._checks), *values, 0, 0][:3]
        failure = tf.stack([tf.cast(part, tf.int64) for part in parts])
        self.propagate(tf.where(ok, self.no_failure(), failure))

    def inline(self, graph: Any, arguments: Sequence[Any], sizes: Sequence[Any]) -> tuple[Any, Any]:
        params = self._graph.steps[len(self._values)].params
        name = next(name for name, value in params if value is graph)
        inner = Lowering(self._tf, graph, self.xla, self._checks, (*self._path, name))
        return inner.lower(arguments, sizes)

    def propagate(self, failure: Any) -> None:
        if failure is not None:
            earlier = self._failure
            self._failure = failure if earlier is None else self.first_failure(earlier, failure)

    def no_failure(self) -> Any:
        return self._tf.constant([0, 0, 0], self._tf.int64)

    def first_failure(self, earlier: Any, later: Any) -> Any:
        return self._tf.where(earlier[0] > 0, earlier, later)
