"""Finds or makes the trace and the plan for each call of a compiled function."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tfdsl.context import context
from tfdsl.core.forks import fork_safe_lock
from tfdsl.core.ir.nodes import FED, ScopeKind, user_line
from tfdsl.core.ir.ops import DATA
from tfdsl.core.ir.rendering import ROOT_PLACEMENT, placed_in
from tfdsl.core.ir.tracing import tracing
from tfdsl.core.kinds import Ref
from tfdsl.core.signatures import Signature
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import flatten, replace_at, unflatten
from tfdsl.runtime.backend.cache import ExecutableCache, LruCache
from tfdsl.runtime.backend.collector import gc_paused
from tfdsl.runtime.jit.calls import Call, leaf_key, normalize_leaf
from tfdsl.runtime.jit.plans import Plan
from tfdsl.runtime.jit.traces import NeedsConcreteValues, Sizes, Trace
from tfdsl.runtime.options import Backend, Distribution
from tfdsl.runtime.run import compute, run
from tfdsl.runtime.sessions.stores import current_store
from tfdsl.shapes.relations import has_value
from tfdsl.shapes.symbolic import SymbolicSize

_MAX_STALE_TRACES = 3
MAX_TRACES = 64
MAX_PLANS = 256
# This many traces, or XLA compilations, give a warning.
RETRACE_WARNING_COUNT = 10


class Dispatcher:
    def __init__(
        self,
        function: Callable[..., Any],
        backend: Backend,
        distribution: Distribution | None,
        local_names: Mapping[str, Any],
    ) -> None:
        self.function = function
        self.trace_count = 0
        self.executables = ExecutableCache()
        self._backend = backend
        self._distribution = distribution
        self._signature = Signature(function, local_names, converts_arrays=True)
        self._traces: LruCache[int, Trace] = LruCache(MAX_TRACES)
        self._plans: dict[Any, Plan] = {}
        self._lock = fork_safe_lock()
        self._warned, self._is_symbolic = False, True
        # The last call's plan. A matching call skips the cache lookup.
        self._last: Plan | None = None

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        last, debugging = self._last, context.debugging
        if (
            last is not None
            and not (context.scopes or debugging)
            and context.placement is ROOT_PLACEMENT
        ):
            same = last.leaves_of((args, kwargs))
            if same is not None and (floats := last.floats_for(same)) is not None:
                return last(same, floats)
        leaves, structure = flatten((args, kwargs))
        inline = bool(context.scopes)
        lazy = []
        for i, leaf in enumerate(leaves):
            if type(leaf) is not Tensor:
                leaves[i] = normalize_leaf(leaf)
                inline |= isinstance(leaf, SymbolicSize) and not has_value(leaf.dim)
            elif leaf._node.op is not DATA and leaf._kind is not Ref:
                lazy.append(i)
                inline |= leaf._node.scope is FED
        if inline:
            self._check_strategy_applies()
            return self._signature.call(self.function, *unflatten(structure, leaves))
        if "eager" in debugging:
            with tracing(f'"{self._signature.name}"', ScopeKind.INLINE):
                result = self._signature.call(self.function, *unflatten(structure, leaves))
            return run([result])[0]
        if context.placement is not ROOT_PLACEMENT:
            return self._call_in_placement(*unflatten(structure, leaves))
        if lazy:
            leaves = replace_at(leaves, lazy, compute([leaves[i] for i in lazy]))

        key = (structure, debugging, *map(leaf_key, leaves))
        try:
            plan = self._plans.get(key)
        except TypeError:
            Call(self._signature, leaves, structure).check_hashable()
            raise
        if plan is not None and (floats := plan.floats_for(leaves)) is not None:
            self._last = None if debugging else plan
            return plan(leaves, floats)
        with self._lock, gc_paused(collects=True):
            plan = self._build_plan(Call(self._signature, leaves, structure))
            self._plans[key] = plan
            if len(self._plans) > MAX_PLANS:
                del self._plans[next(iter(self._plans))]
        return plan(leaves, plan.trace.floats_for(leaves) or {})

    @property
    def latest_trace(self) -> Trace | None:
        return next(reversed(self._traces.items.values()), None)

    def _check_strategy_applies(self) -> None:
        if self._distribution and not context.interceptors and not context.debugging:
            raise TypeError(
                f'"{self._signature.name}" has a strategy, so it must be called with data, outside '
                "any transform or other compiled function.\nGive the strategy to the outermost "
                "function, or to td.train.fit."
            )

    def _call_in_placement(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the enclosing control dependencies, then run the call on the enclosing device."""
        placement = context.placement
        placement.use()
        with placed_in(ROOT_PLACEMENT):
            compute(placement.waits)
            with current_store().on_device(placement.device):
                return self(args, kwargs)

    def _build_plan(self, call: Call) -> Plan:
        trace, sizes = self._find_trace(call)
        plan = Plan(call, trace, sizes, self.executables, self._backend)
        if self._backend == "xla" and self.executables.compile_count >= RETRACE_WARNING_COUNT:
            cause = 'backend="xla" compiles for each new shape'
            self._warn(f"has been compiled {RETRACE_WARNING_COUNT} times", cause)
        return plan

    def _find_trace(self, call: Call) -> tuple[Trace, Sizes]:
        earlier, causes = None, []
        # The debugging modes run on one device.
        distribution = None if context.debugging else self._distribution
        for number, trace in reversed(list(self._traces.items.items())):
            if trace.outline != call.outline or bool(trace.replicas) != bool(distribution):
                continue
            earlier = earlier or trace
            if (changed := trace.guards.changed()) is not None:
                causes.append(changed)
                # Keep a few stale traces, since a flag such as `model.training` soon changes back.
                if trace.guards.unguarded or trace.guards.costly or len(causes) > _MAX_STALE_TRACES:
                    self._evict_trace(number)
            elif isinstance(found := trace.sizes_for(call), str):
                causes.append(found)
            else:
                self._traces.get(number)
                return trace, found

        trace = self._traces.put(self.trace_count, self._new_trace(call, earlier, distribution))
        self.trace_count += 1
        if trace.guards.unguarded is not None:
            self._warn("is traced again on each call, which is slow", trace.guards.unguarded)
        elif trace.guards.costly is not None:
            self._warn(
                f'compares all of "{trace.guards.costly}" on each call, which is slow',
                "it could be changed in place; convert it once with td.asarray",
            )
        elif self.trace_count >= RETRACE_WARNING_COUNT:
            causes.append("the structure, ranks, dtypes or variables of its arguments change")
            self._warn(f"has been traced {RETRACE_WARNING_COUNT} times", causes[0])
        return trace, Sizes()

    def _new_trace(
        self, call: Call, earlier: Trace | None, distribution: Distribution | None
    ) -> Trace:
        try:
            return Trace(self.function, call, earlier, distribution, symbolic=self._is_symbolic)
        except NeedsConcreteValues:
            self._is_symbolic = False
        return self._new_trace(call, earlier, distribution)

    def _evict_trace(self, number: int) -> None:
        stale, self._last = self._traces.items.pop(number), None
        self._plans = {key: plan for key, plan in self._plans.items() if plan.trace is not stale}

    def _warn(self, what: str, cause: str) -> None:
        if not self._warned:
            self._warned = True
            message = f'"{self._signature.name}" {what}, because {cause}'
            warnings.warn_explicit(message, UserWarning, *user_line())
