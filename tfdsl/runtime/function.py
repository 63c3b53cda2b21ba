"""`td.function`: traces a Python function once, and runs its graph on each call."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from tfdsl.context import context
from tfdsl.core.annotations import mentioned_locals
from tfdsl.core.boundary import caller_frame
from tfdsl.core.forks import fork_safe_lock
from tfdsl.core.kinds import Ref
from tfdsl.core.nodes import DATA, FED, ScopeKind, user_line
from tfdsl.core.rendering import PLAIN, within
from tfdsl.core.signatures import Signature
from tfdsl.core.tensor import Tensor
from tfdsl.core.tracing import tracing
from tfdsl.core.trees import flatten, replace_at, unflatten
from tfdsl.runtime.cache import Backend, KernelCache, Recent, check_backend
from tfdsl.runtime.calls import Call, atom_key, normal_atom
from tfdsl.runtime.plans import Plan
from tfdsl.runtime.replicas import Distribution, check_strategy
from tfdsl.runtime.run import compute, run
from tfdsl.runtime.stores import current_store
from tfdsl.runtime.traces import NeedsValues, Sizes, Trace
from tfdsl.shapes.relations import has_value
from tfdsl.shapes.symbolic import SymbolicSize

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

_STALE_TRACES = 3
MAX_TRACES = 64
MAX_PLANS = 256
# This many traces, or XLA compilations, give a warning.
CHURN = 10


class _Dispatcher:
    """Finds or makes the trace and the plan for each call of one function."""

    def __init__(
        self,
        function: Callable[..., Any],
        backend: Backend,
        distribution: Distribution | None,
        local_names: Mapping[str, Any],
    ) -> None:
        self.function = function
        self.trace_count = 0
        self.kernels = KernelCache()
        self._backend = backend
        self._distribution = distribution
        self._signature = Signature(function, local_names, converts_arrays=True)
        self._traces: Recent[int, Trace] = Recent(MAX_TRACES)
        self._plans: dict[Any, Plan] = {}
        self._lock = fork_safe_lock()
        self._warned, self._is_symbolic = False, True
        # The last call's plan. A call that is just like that one needs no lookup.
        self._last: Plan | None = None

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        last, debugging = self._last, context.debugging
        if last is not None and not (context.scopes or debugging) and context.place is PLAIN:
            same = last.atoms_of((args, kwargs))
            if same is not None and (floats := last.floats_for(same)) is not None:
                return last(same, floats)
        atoms, structure = flatten((args, kwargs))
        inline = bool(context.scopes)
        lazy = []
        for i, atom in enumerate(atoms):
            if type(atom) is not Tensor:
                atoms[i] = normal_atom(atom)
                inline |= isinstance(atom, SymbolicSize) and not has_value(atom.dim)
            elif atom._node.op is not DATA and atom._kind is not Ref:
                lazy.append(i)
                inline |= atom._node.scope is FED
        if inline:
            self._refuse_losing_strategy()
            return self._signature.call(self.function, *unflatten(structure, atoms))
        if "eager" in debugging:
            with tracing(f'"{self._signature.name}"', ScopeKind.INLINE):
                result = self._signature.call(self.function, *unflatten(structure, atoms))
            return run([result])[0]
        if context.place is not PLAIN:
            return self._in_place(*unflatten(structure, atoms))
        if lazy:
            atoms = replace_at(atoms, lazy, compute([atoms[i] for i in lazy]))

        key = (structure, debugging, *map(atom_key, atoms))
        try:
            plan = self._plans.get(key)
        except TypeError:
            Call(self._signature, atoms, structure).refuse_unhashable()
            raise
        if plan is not None and (floats := plan.floats_for(atoms)) is not None:
            self._last = None if debugging else plan
            return plan(atoms, floats)
        with self._lock:
            plan = self._plan(Call(self._signature, atoms, structure))
            self._plans[key] = plan
            if len(self._plans) > MAX_PLANS:
                del self._plans[next(iter(self._plans))]
        return plan(atoms, plan.trace.floats_for(atoms) or {})

    @property
    def latest_plan(self) -> Plan:
        return next(reversed(self._plans.values()))

    def _refuse_losing_strategy(self) -> None:
        if self._distribution and not context.interceptors and not context.debugging:
            raise TypeError(
                f'"{self._signature.name}" has a strategy, so it must be called with data, outside '
                "any transform or other compiled function.\nGive the strategy to the outermost "
                "function, or to td.train.fit."
            )

    def _in_place(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call runs at once, so it runs after the control dependencies, and on the device."""
        place = context.place
        place.use()
        with within(PLAIN):
            compute(place.waits)
            with current_store().on_device(place.device):
                return self(args, kwargs)

    def _plan(self, call: Call) -> Plan:
        trace, sizes = self._trace(call)
        plan = Plan(call, trace, sizes, self.kernels, self._backend)
        if self._backend == "xla" and self.kernels.compile_count >= CHURN:
            cause = 'backend="xla" compiles for each new shape'
            self._warn(f"has been compiled {CHURN} times", cause)
        return plan

    def _trace(self, call: Call) -> tuple[Trace, Sizes]:
        earlier, causes = None, []
        # A hunt for NaN is made on one device.
        distribution = None if context.debugging else self._distribution
        for number, trace in reversed(list(self._traces.items.items())):
            if trace.outline != call.outline or bool(trace.replicas) != bool(distribution):
                continue
            earlier = earlier or trace
            if (changed := trace.guards.changed()) is not None:
                causes.append(changed)
                # A flag such as `model.training` soon changes back.
                if trace.guards.unguarded or trace.guards.costly or len(causes) > _STALE_TRACES:
                    self._forget(number)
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
                "that could change in place; convert it once, with td.asarray",
            )
        elif self.trace_count >= CHURN:
            causes.append("the structure, ranks, dtypes or variables of its arguments change")
            self._warn(f"has been traced {CHURN} times", causes[0])
        return trace, Sizes()

    def _new_trace(
        self, call: Call, earlier: Trace | None, distribution: Distribution | None
    ) -> Trace:
        try:
            return Trace(self.function, call, earlier, distribution, symbolic=self._is_symbolic)
        except NeedsValues:
            self._is_symbolic = False
        return self._new_trace(call, earlier, distribution)

    def _forget(self, number: int) -> None:
        stale, self._last = self._traces.items.pop(number), None
        self._plans = {key: plan for key, plan in self._plans.items() if plan.trace is not stale}

    def _warn(self, what: str, cause: str) -> None:
        if not self._warned:
            self._warned = True
            message = f'"{self._signature.name}" {what}, because {cause}'
            warnings.warn_explicit(message, UserWarning, *user_line())


class Compiled(Generic[P, R_co]):
    """What `td.function` returns. Given data, it runs at once. Inside a trace it is just a call."""

    __wrapped__: Callable[P, R_co]
    __name__: str

    def __init__(self, dispatcher: _Dispatcher, bound: tuple[Any, ...] = ()) -> None:
        self._dispatcher = dispatcher
        self._bound = bound
        function = dispatcher.function
        functools.update_wrapper(self, function.__get__(*bound) if bound else function, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        return self._dispatcher(self._bound + args, kwargs)  # type: ignore[no-any-return]

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: Compiled[Concatenate[Any, Q], R], instance: object, owner: type | None = None, /
    ) -> Compiled[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self if instance is None else Compiled(self._dispatcher, (instance,))

    @property
    def trace_count(self) -> int:
        """How many times the Python body has been traced."""
        return self._dispatcher.trace_count

    @property
    def compile_count(self) -> int:
        """How many graphs have been lowered to TensorFlow for it."""
        return self._dispatcher.kernels.compile_count

    def __reduce__(self) -> Any:
        """As for a function, a pickle holds only its name, and a copy is the same object."""
        if self._bound:
            return getattr, (*self._bound, self.__name__)
        return getattr(self, "__qualname__", repr(self))

    def __repr__(self) -> str:
        return f"<td.function {getattr(self, '__qualname__', self.__wrapped__)}>"


class _Decorator:
    def __init__(self, backend: Backend, distribution: Distribution | None) -> None:
        self._options = backend, distribution

    def __call__(self, f: Callable[P, R], /) -> Compiled[P, R]:
        return Compiled(_Dispatcher(f, *self._options, mentioned_locals(f, caller_frame())))


@overload
def function(
    f: Callable[P, R],
    /,
    *,
    backend: Backend = "auto",
    strategy: Any = None,
    split: str | None = None,
) -> Compiled[P, R]: ...
@overload
def function(
    *, backend: Backend = "auto", strategy: Any = None, split: str | None = None
) -> _Decorator: ...
def function(
    f: Callable[..., Any] | None = None,
    /,
    *,
    backend: Backend = "auto",
    strategy: Any = None,
    split: str | None = None,
) -> Any:
    """Compile a function of trees. The names in its annotations are symbolic in the trace.

    With a `strategy` from `tf.distribute`, each replica takes a part of the size named `split`.
    The arguments and the results are still those of one device.

    >>> @td.function
    ... def norms(x: Annotated[F32, "n d"]) -> Annotated[F32, "n"]:
    ...     return td.sqrt(td.sum(x * x, axis=1))
    >>> [norms(td.ones((n, 4))).shape for n in (1, 2, 3)], norms.trace_count
    ([(1,), (2,), (3,)], 1)
    """
    check_backend(backend)
    if (strategy is None) != (split is None):
        raise TypeError(
            'strategy= and split= go together, as in td.function(f, strategy=s, split="n")'
        )
    distribution = None if split is None else Distribution(strategy, split)
    if distribution:
        check_strategy(strategy, backend)
    if f is None:
        return _Decorator(backend, distribution)
    if not callable(f):
        raise TypeError(f"td.function must be given a function (got {f!r})")
    return Compiled(_Dispatcher(f, backend, distribution, mentioned_locals(f, caller_frame())))
