"""A session's contents: its own copy of each variable and queue, created on first use."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import groupby
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary, WeakSet

from tfdsl.core import forks
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.nodes import user_line
from tfdsl.core.ir.rendering import ROOT_PLACEMENT, placed_in
from tfdsl.core.ir.resources import Initializer, Setup, Stateful
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.tensor import AnyTensor
from tfdsl.effects.variables import initial_assignment
from tfdsl.runtime.backend.executables import Executable, run_error
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.sessions.engines import LOCAL, EagerEngine, Engine

Compute: TypeAlias = Callable[[Sequence[AnyTensor]], object]


class Store:
    def __init__(self, engine: Engine, tracer: Callable[[str], object] | None = None) -> None:
        self.engine = engine
        self.closed = forks.is_tensorflow_stale()
        # The error of a background producer, and whether any run has reported it.
        self.failure: BaseException | None = None
        self.reported = False
        self._tracer = tracer
        self._seen: WeakSet[Executable] = WeakSet()
        self._handles: WeakKeyDictionary[Stateful, Any] = WeakKeyDictionary()
        self._done: WeakSet[Setup] = WeakSet()
        # Each resource's number of dependents when they were last all found to be initialized.
        self._ready: WeakKeyDictionary[Stateful, int] = WeakKeyDictionary()
        self._lock = forks.fork_safe_lock()
        self._setting_up = False
        self._known_devices: set[str] = set()
        _stores.add(self)

    @property
    def is_plain(self) -> bool:
        """Whether a pure graph may be run without an executable, and so bypass the store."""
        return type(self.engine) is EagerEngine and self._tracer is None and not self.closed

    def check_open(self) -> None:
        if self.closed:
            forks.check_not_forked()
            raise RunError(f"{user_line()}: the session is closed", "CANCELLED")

    def handles(self, wanted: Sequence[Stateful], compute: Compute) -> list[Any]:
        self.check_open()
        if any(self._ready.get(stateful) != len(stateful.dependents) for stateful in wanted):
            with self._lock:
                if not self._setting_up:
                    self._setting_up = True
                    try:
                        with placed_in(ROOT_PLACEMENT):
                            self._set_up(wanted, compute)
                    finally:
                        self._setting_up = False
        found = [self._handles.get(stateful) for stateful in wanted]
        self.check_open()
        return found

    def _set_up(self, wanted: Sequence[Stateful], compute: Compute) -> None:
        counts = {stateful: len(stateful.dependents) for stateful in wanted}
        required = set(self._pending_setups(wanted, variables=False))
        # A variable that is initialized from others must read them before this run changes them.
        for together, run in groupby(
            self._pending_setups(wanted, variables=True), lambda s: s in required and not s.needs
        ):
            setups = list(run)
            for batch in [setups] if together else [[setup] for setup in setups]:
                try:
                    self._initialize(batch, compute)
                except RunError:
                    # A run that needs this resource will try again, and raise the error.
                    if batch[0] in required:
                        raise
        self._ready.update(counts)

    def _pending_setups(self, roots: Iterable[Setup], *, variables: bool) -> list[Setup]:
        def related(setup: Setup) -> Iterator[Setup]:
            yield from () if setup in self._done else setup.needs
            dependents = (f() for f in setup.dependents) if isinstance(setup, Stateful) else ()
            yield from (f for f in dependents if f and (variables or isinstance(f, Initializer)))

        found = toposort(roots, related)
        return sorted((s for s in found if s not in self._done), key=lambda setup: setup.serial)

    def _initialize(self, setups: list[Setup], compute: Compute) -> None:
        tokens = []
        for setup in setups:
            if isinstance(setup, Initializer):
                tokens.append(setup.token)
                continue
            if setup not in self._handles:
                self._handles[setup] = self._create(setup)
            if setup.initial is not None:
                tokens.append(initial_assignment(setup))
        if all(need in self._done for setup in setups for need in setup.needs):
            compute(tokens)
            self._done.update(setups)

    def _create(self, stateful: Stateful) -> Any:
        if stateful.site.device and (message := self._device_error(stateful.site.device)):
            raise RunError(f"{stateful.where}: {message}")
        try:
            return self.engine.create(stateful)
        except tensorflow().errors.OpError as error:
            raise RunError(f"{stateful.where}: {error.message.strip()}") from None

    def devices(self) -> list[str]:
        forks.check_not_forked()
        return [name.removeprefix(f"{LOCAL}/device:") for name in self.engine.devices()]

    def _device_error(self, device: str) -> str | None:
        """An error message if `device` does not exist. TensorFlow would silently use another."""
        if device in self._known_devices:
            return None
        parse, names = tensorflow().DeviceSpec.from_string, self.engine.devices()
        try:
            if device and any(
                spec.make_merged_spec(parse(device)) == spec for spec in map(parse, names)
            ):
                self._known_devices.add(device)
                return None
        except ValueError:
            pass
        return f'there is no device "{device}". This session has {", ".join(self.devices())}'

    def on_device(self, device: str | None) -> AbstractContextManager[object]:
        if device is None:
            return nullcontext()
        if message := self._device_error(device):
            raise RunError(f"{user_line()}: {message}")
        return self.engine.on_device(device)

    def execute(self, executable: Executable, inputs: Sequence[Any], graph: Graph) -> list[Any]:
        if self.closed or graph.blocks:
            self._check_producers()
        if (executable.devices or self._tracer) and executable not in self._seen:
            self._register_executable(executable, graph)
        try:
            outputs = self.engine.call(executable, inputs, graph)
        except Exception as error:
            if self.closed or graph.blocks:
                self._check_producers()
            if isinstance(error, tensorflow().errors.OpError):
                raise executable.translate(error, graph) from None
            raise
        return executable.results(outputs, graph)

    def _check_producers(self) -> None:
        self.check_open()
        if self.failure is not None:
            raise self.producer_error() from self.failure

    def producer_error(self) -> RunError:
        self.reported |= not thread_state.is_producer
        return RunError(f"{user_line()}: a producer failed: {self.failure!r}", "ABORTED")

    def _register_executable(self, executable: Executable, graph: Graph) -> None:
        for device, path in executable.devices.items():
            if message := self._device_error(device):
                raise run_error(graph, path, message)
        self._seen.add(executable)
        if self._tracer is not None:
            self._tracer(f"Session.extend\n{executable.function.graph.as_graph_def()}")

    def close(self) -> None:
        self.closed = True
        self.engine.close()
        self._handles.clear()


_stores: WeakSet[Store] = WeakSet()


@forks.after_fork
def _close_stale_stores() -> None:
    """Each run already tests `closed`, so detecting a fork this way adds no cost to a call."""
    if forks.is_tensorflow_stale():
        for store in _stores:
            store.closed = True


class _ThreadState(threading.local):
    is_producer = False

    def __init__(self) -> None:
        self.stores: list[Store] = _main if threading.current_thread() is _MAIN_THREAD else []


_MAIN_THREAD = threading.main_thread()
_main: list[Store] = []
thread_state = _ThreadState()
_default = Store(EagerEngine())


def current_store() -> Store:
    """The store of this thread's innermost session, else the main thread's, else the default."""
    stores = thread_state.stores or _main[-1:]
    return stores[-1] if stores else _default


@contextmanager
def enter_store(store: Store) -> Iterator[None]:
    stores = thread_state.stores
    stores.append(store)
    try:
        yield
    finally:
        stores.pop()
