"""`td.function`: traces a Python function once, and runs its graph on each call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from tfdsl.core.annotations.namespaces import mentioned_locals
from tfdsl.core.boundary import caller_frame
from tfdsl.runtime.jit.dispatch import Dispatcher
from tfdsl.runtime.options import Backend, Distribution, check_backend, check_strategy

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Compiled(Generic[P, R_co]):
    """The result of `td.function`. It runs at once on data, and is inlined inside another trace."""

    __wrapped__: Callable[P, R_co]
    __name__: str

    def __init__(self, dispatcher: Dispatcher, bound: tuple[Any, ...] = ()) -> None:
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
        """How many times its graphs have been lowered to TensorFlow and compiled."""
        return self._dispatcher.executables.compile_count

    def __reduce__(self) -> Any:
        """As for a function, a pickle holds only its name, and a copy is the same object."""
        if self._bound:
            return getattr, (*self._bound, self.__name__)
        return getattr(self, "__qualname__", repr(self))

    def __repr__(self) -> str:
        return f"<td.function {getattr(self, '__qualname__', self.__wrapped__)}>"


def assigns_variables(f: Compiled[..., Any]) -> bool:
    """Whether the graph that `f` traced last assigns to a variable."""
    trace = f._dispatcher.latest_trace
    return trace is not None and any(step.op.assigns for step in trace.capture.graph.all_steps())


def will_retrace(f: Compiled[..., Any]) -> bool:
    """Whether `f` has no trace yet, or something that its last trace read has changed."""
    trace = f._dispatcher.latest_trace
    return trace is None or trace.guards.changed() is not None


class _Decorator:
    def __init__(self, backend: Backend, distribution: Distribution | None) -> None:
        self._options = backend, distribution

    def __call__(self, f: Callable[P, R], /) -> Compiled[P, R]:
        return Compiled(Dispatcher(f, *self._options, mentioned_locals(f, caller_frame())))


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

    - `backend` is "graph" for TensorFlow's graph executor, or "xla" to compile with XLA for each
      new shape. "auto" starts with "graph", and moves a hot function to XLA if that is faster.
    - `strategy` is a `MirroredStrategy` or a `MultiWorkerMirroredStrategy`. Each replica takes a
      shard of the axis that the annotations name `split`. Arguments and results are not sharded.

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
    return Compiled(Dispatcher(f, backend, distribution, mentioned_locals(f, caller_frame())))
