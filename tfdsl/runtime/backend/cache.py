"""Chooses an executable for each run of a graph, and bounds the number of compilations."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

from tfdsl.context import context
from tfdsl.core.forks import fork_safe_lock
from tfdsl.core.ir.graph import Graph
from tfdsl.runtime.backend.executables import Executable, Specialization
from tfdsl.runtime.backend.lowering import LoweringMode
from tfdsl.runtime.backend.nans import NAN_CHECKS
from tfdsl.runtime.backend.passes import length_tests
from tfdsl.runtime.options import Backend

MAX_GRAPHS = 128
# A full batch and a short last batch get exact shapes. Further shapes share a general executable.
EXACT_EXECUTABLES = 2
MAX_XLA_EXECUTABLES = 64
# How many times "auto" may try XLA for one function.
MAX_XLA_CANDIDATES = 8

# Running a small graph op by op this many times takes about as long as compiling it.
EAGER_RUNS = 16

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class LruCache(Generic[K, V]):
    """A mapping that evicts the least recently used entry."""

    def __init__(self, limit: int) -> None:
        self.items: OrderedDict[K, V] = OrderedDict()
        self._limit = limit

    def get(self, key: K) -> V | None:
        value = self.items.get(key)
        if value is not None:
            self.items.move_to_end(key)
        return value

    def put(self, key: K, value: V) -> V:
        self.items[key] = value
        if len(self.items) > self._limit:
            self.items.popitem(last=False)
        return value


def _common(a: Sequence[Any], b: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


class _Specializations:
    """The executables of one graph, and the shapes, sizes and constants common to all its runs."""

    def __init__(self, graph: Graph, first: Specialization) -> None:
        self._length_tests = length_tests(graph)
        self.executables: LruCache[Specialization, Executable] = LruCache(MAX_XLA_EXECUTABLES)
        self._common = first
        self._exact: set[Any] = set()

    def choose(self, run: Specialization, *, xla: bool) -> Specialization:
        common = self._common = Specialization(
            tuple(map(_common, self._common.shapes, run.shapes)),
            _common(self._common.sizes, run.sizes),
            _common(self._common.constants, run.constants),
        )
        if len(self._exact) < EXACT_EXECUTABLES:
            self._exact.add((run.shapes, run.sizes))
        if xla or (run.shapes, run.sizes) in self._exact:
            return run._replace(constants=common.constants)
        if not self._length_tests:
            return common
        shapes = zip(run.shapes, common.shapes, strict=True)
        open_sizes = [n or 0 for pair in shapes for n, m in zip(*pair, strict=True) if m is None]
        open_sizes += [n or 0 for n, m in zip(run.sizes, common.sizes, strict=True) if m is None]
        longest = max(open_sizes, default=0)
        return common._replace(has_long_axes=any(test(longest) for test in self._length_tests))


class ExecutableCache:
    def __init__(self) -> None:
        self.compile_count = self._xla_candidates = 0
        self._graphs: LruCache[tuple[Graph, bool, LoweringMode | None], _Specializations] = (
            LruCache(MAX_GRAPHS)
        )
        self._eager_runs: LruCache[Graph, int] = LruCache(MAX_GRAPHS)
        self._lock = fork_safe_lock()

    def is_new(self, graph: Graph) -> bool:
        """Count a run of `graph`, and say whether it is still too rare to be worth compiling."""
        with self._lock:
            if (graph, False, None) in self._graphs.items:
                return False
            return self._eager_runs.put(graph, (self._eager_runs.get(graph) or 0) + 1) <= EAGER_RUNS

    def executable(
        self, graph: Graph, run: Specialization, backend: Backend, mode: LoweringMode | None = None
    ) -> Executable:
        if "nans" in context.debugging:
            mode = NAN_CHECKS
        key = graph, (xla := backend == "xla" and mode is None), mode
        with self._lock:
            entry = self._graphs.get(key) or self._graphs.put(key, _Specializations(graph, run))
            specialization = entry.choose(run, xla=xla)
            executable = entry.executables.get(specialization)
            if executable is None:
                executable = Executable(graph, specialization, xla=xla, mode=mode)
                entry.executables.put(specialization, executable)
                self.compile_count += 1
            return executable

    def xla_candidate(
        self, graph: Graph, run: Specialization, executable: Executable, save_residuals: bool
    ) -> Executable | None:
        """An XLA executable with the same arguments as `executable`. None past the limit."""
        with self._lock:
            if self._xla_candidates == MAX_XLA_CANDIDATES:
                return None
            self._xla_candidates += 1
            self.compile_count += 1
        specialization = run._replace(constants=executable.constants)
        return Executable(graph, specialization, xla=True, save_residuals=save_residuals)
