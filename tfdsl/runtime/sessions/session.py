"""`Session`: where the contents of variables and queues live."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import repeat
from typing import Any, Self, TypeVar, overload

from tfdsl.core.dtypes import D
from tfdsl.core.ir.effects import ControlNode
from tfdsl.core.kinds import Kind, Value
from tfdsl.core.tensor import Tensor
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.feeds import Feed
from tfdsl.runtime.options import Backend
from tfdsl.runtime.run import run
from tfdsl.runtime.sessions.engines import EagerEngine, SessionEngine
from tfdsl.runtime.sessions.stores import Store, enter_store, thread_state

T = TypeVar("T")

# How long `close` waits, in seconds, for a producer that is busy in the user's own code.
JOIN_TIMEOUT = 5


class Session:
    """Holds its own copy of each variable and queue. In its `with` block, `td.run` uses it.

    `target` is the address of a TensorFlow server, and `config` is a `ConfigProto` or a dict of its
    fields. `tracer` is called with the text of each graph, the first time that the session runs it.

    >>> count = td.variable(td.asarray(0))
    >>> with td.Session() as session:
    ...     session.run(td.assign(count, 5))
    ...     int(count)
    5
    >>> int(count)
    0
    """

    __module__ = "tfdsl"

    def __init__(
        self,
        *,
        target: str | None = None,
        config: Any = None,
        tracer: Callable[[str], object] | None = None,
    ) -> None:
        if tracer is not None and not callable(tracer):
            raise TypeError(f"tracer must be a function of a string (got {tracer!r})")
        is_local = not target and config is None
        engine = EagerEngine() if is_local else SessionEngine(target or "", config)
        self._store = Store(engine, tracer)
        self._blocks: list[AbstractContextManager[None]] = []
        self._producers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        self._store.check_open()
        self._blocks.append(enter_store(self._store))
        self._blocks[-1].__enter__()
        return self

    def __exit__(self, *details: object) -> None:
        self._blocks.pop().__exit__(None, None, None)
        self.close()

    @contextmanager
    def as_current(self) -> Iterator[Self]:
        """A block in which this thread uses this session, which stays open afterwards."""
        self._store.check_open()
        with enter_store(self._store):
            yield self

    @overload
    def run(
        self, tree: ControlNode, /, feeds: Iterable[Feed] = (), *, backend: Backend = "auto"
    ) -> None: ...
    @overload
    def run(
        self, tree: Tensor[Kind, D], /, feeds: Iterable[Feed] = (), *, backend: Backend = "auto"
    ) -> Tensor[Value, D]: ...
    @overload
    def run(self, tree: T, /, feeds: Iterable[Feed] = (), *, backend: Backend = "auto") -> T: ...
    def run(self, tree: Any, /, feeds: Iterable[Feed] = (), *, backend: Backend = "auto") -> Any:
        """Call `td.run` in this session, with the same `feeds` and `backend`."""
        with self.as_current():
            return run(tree, feeds, backend=backend)

    def produce(self, effects: ControlNode | Iterable[ControlNode], /) -> None:
        """In a background thread, run one effect repeatedly, or each of an iterable in turn.

        The thread stops when its queue or this session is closed. If it fails, the session's queues
        are closed, and each call that waits on one raises the cause. If none does, `close` does.
        """
        self._store.check_open()
        source = repeat(effects) if isinstance(effects, ControlNode) else iter(effects)
        thread = threading.Thread(target=self._produce, args=(source,), daemon=True)
        if not self._producers:
            # A thread that is inside TensorFlow when Python ends would abort the process.
            atexit.register(self.close)
        self._producers.append(thread)
        thread.start()

    def _produce(self, effects: Iterator[ControlNode]) -> None:
        store, thread_state.is_producer = self._store, True
        try:
            with enter_store(store):
                for effect in effects:
                    if not isinstance(effect, ControlNode):
                        raise TypeError(f"produce takes ControlNodes (got {type(effect).__name__})")
                    self.run(effect)
        except BaseException as error:
            stopped = isinstance(error, RunError) and error.code in ("CANCELLED", "OUT_OF_RANGE")
            if not stopped and not store.closed and store.failure is None:
                store.failure = error
                store.engine.close_queues()

    def close(self) -> None:
        """Free the session's state, stop its producers, and cancel the calls that wait on it."""
        store = self._store
        if store.closed:
            return
        store.close()
        atexit.unregister(self.close)
        for thread in self._producers:
            if thread is not threading.current_thread():
                thread.join(JOIN_TIMEOUT)
        if store.failure is not None and not store.reported:
            raise store.producer_error() from store.failure

    def __repr__(self) -> str:
        return f"<td.Session, {'closed' if self._store.closed else 'open'}>"
