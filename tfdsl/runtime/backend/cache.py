"""Chooses a kernel for each run of a graph, so that compiling stays bounded."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

from tfdsl.context import context
from tfdsl.core.forks import fork_safe_lock
from tfdsl.core.ir.graph import Graph
from tfdsl.runtime.backend.executables import Kernel, Variant
from tfdsl.runtime.backend.lowering import Way
from tfdsl.runtime.backend.nans import HUNTING
from tfdsl.runtime.options import Backend

MAX_GRAPHS = 128
# A full batch and a short last one get their own kernels. Any more share a general one.
EXACT_KERNELS = 2
MAX_XLA_KERNELS = 64
# How many times "auto" may try XLA for one function.
MAX_RIVALS = 8

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(Generic[K, V]):
    """A mapping that forgets what was used least recently."""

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


class _Kernels:
    """The kernels of one graph, and what all of its runs have had in common."""

    def __init__(self, first: Variant) -> None:
        self.kernels: Recent[Variant, Kernel] = Recent(MAX_XLA_KERNELS)
        self._common = first
        self._exact: set[Any] = set()

    def choose(self, run: Variant, *, xla: bool) -> Variant:
        common = self._common = Variant(
            tuple(map(_common, self._common.shapes, run.shapes)),
            _common(self._common.sizes, run.sizes),
            _common(self._common.constants, run.constants),
        )
        if len(self._exact) < EXACT_KERNELS:
            self._exact.add((run.shapes, run.sizes))
        if xla or (run.shapes, run.sizes) in self._exact:
            return run._replace(constants=common.constants)
        return common


class KernelCache:
    def __init__(self) -> None:
        self.compile_count = self._rivals = 0
        self._graphs: Recent[tuple[Graph, bool, Way | None], _Kernels] = Recent(MAX_GRAPHS)
        self._lock = fork_safe_lock()

    def kernel(
        self, graph: Graph, run: Variant, backend: Backend, way: Way | None = None
    ) -> Kernel:
        if "nans" in context.debugging:
            way = HUNTING
        key = graph, (xla := backend == "xla" and way is None), way
        with self._lock:
            entry = self._graphs.get(key) or self._graphs.put(key, _Kernels(run))
            variant = entry.choose(run, xla=xla)
            kernel = entry.kernels.get(variant)
            if kernel is None:
                kernel = entry.kernels.put(variant, Kernel(graph, variant, xla=xla, way=way))
                self.compile_count += 1
            return kernel

    def rival(self, graph: Graph, run: Variant, kernel: Kernel, hopeful: bool) -> Kernel | None:
        """A kernel of XLA's that takes the same arguments as `kernel`."""
        with self._lock:
            if self._rivals == MAX_RIVALS:
                return None
            self._rivals += 1
            self.compile_count += 1
        return Kernel(graph, run._replace(constants=kernel.constants), xla=True, hopeful=hopeful)
