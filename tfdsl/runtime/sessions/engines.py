"""An engine runs a session's executables and holds its state, eagerly or in a `tf.Session`."""

import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, Protocol

import numpy as np

from tfdsl.core.forks import leak_in_child
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.resources import Stateful
from tfdsl.runtime.backend.executables import Executable
from tfdsl.runtime.backend.internals import exact_calls, exact_config, private_api
from tfdsl.runtime.backend.loader import tensorflow

LOCAL = "/job:localhost/replica:0/task:0"


class Engine(Protocol):
    def devices(self) -> list[str]: ...

    def create(self, stateful: Stateful) -> Any:
        """Create a variable, queue or table, and return a handle to pass to `call`."""

    def call(self, executable: Executable, inputs: Sequence[Any], graph: Graph) -> list[Any]: ...

    def on_device(self, device: str) -> AbstractContextManager[object]:
        """A block in which this thread's calls run on `device`."""

    def close_queues(self) -> None: ...

    def close(self) -> None:
        """Cancel each blocked call, and free the resources that were created."""


class EagerEngine:
    """TensorFlow's eager runtime. It has the cheapest calls, and leaves results on the device."""

    def __init__(self) -> None:
        self._prefix = f"tfdsl_{uuid.uuid4().hex}"
        self._lock = threading.Lock()
        self._named: list[tuple[Stateful, Any]] = []
        self._waiting: set[Any] = set()
        self._closed = False

    def devices(self) -> list[str]:
        names = [device.name for device in tensorflow().config.list_logical_devices()]
        return [name if name.startswith("/job:") else LOCAL + name for name in names]

    def create(self, stateful: Stateful) -> Any:
        tf = tensorflow()
        with tf.device(stateful.site.device):
            if stateful.is_variable and stateful.shared_name is None:
                return stateful.create(tf, private_api("anonymous_name")())
            name = f"{self._prefix}_{stateful.shared_name or f'.{stateful.serial}'}"
            # The kernels of older ops work only in a graph.
            create = tf.function(lambda: tf.identity(stateful.create(tf, name)), autograph=False)
            handle = create()
        self._named.append((stateful, handle))
        return handle

    def call(self, executable: Executable, inputs: Sequence[Any], graph: Graph) -> list[Any]:
        if executable.may_wait:
            return self._call_cancellable(executable, inputs)
        try:
            return executable.launch(inputs)
        except tensorflow().errors.OpError as error:
            raise executable.locate_error(error, inputs) from None

    def on_device(self, device: str) -> AbstractContextManager[object]:
        return tensorflow().device(device)  # type: ignore[no-any-return]

    def _call_cancellable(self, executable: Executable, inputs: Sequence[Any]) -> list[Any]:
        manager = private_api("CancellationManager")()
        function = exact_calls()(manager.get_cancelable_function(executable.function))
        with self._lock:
            if self._closed:
                manager.start_cancel()
            self._waiting.add(manager)
        try:
            if threading.current_thread() is not threading.main_thread():
                return list(function(*inputs))
            # Python sees Ctrl-C only while the main thread is not inside TensorFlow.
            with ThreadPoolExecutor(1) as helper:
                try:
                    return list(helper.submit(function, *inputs).result())
                except BaseException:
                    manager.start_cancel()
                    raise
        finally:
            with self._lock:
                self._waiting.remove(manager)

    def close_queues(self) -> None:
        tf = tensorflow()
        for stateful, handle in list(self._named):
            if stateful.close is not None:
                with suppress(tf.errors.OpError):
                    stateful.close(tf, handle)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            waiting = list(self._waiting)
        for manager in waiting:
            manager.start_cancel()
        while self._named:
            _, handle = self._named.pop()
            tf = tensorflow()
            if handle.dtype == tf.resource:
                tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)


class SessionEngine:
    """A `tf.compat.v1.Session`, needed for a target or a config. Results are copied to the host."""

    def __init__(self, target: str, config: Any) -> None:
        tf = self._tf = tensorflow()
        if isinstance(config, Mapping):
            config = tf.compat.v1.ConfigProto(**config)
        self._graph = tf.Graph()
        self._connect = partial(tf.compat.v1.Session, target, self._graph, exact_config(config))
        self._session = leak_in_child(self._connect())
        self._is_shared = bool(target)
        self._prefix = f"tfdsl_{uuid.uuid4().hex}"
        self._lock = threading.Condition()
        self._running = 0
        self._calls: dict[Any, tuple[list[Any], list[Any]]] = {}
        self._thread = threading.local()
        self._closers: list[Any] = []
        self._destroyers: list[Any] = []

    def devices(self) -> list[str]:
        return [device.name for device in self._session.list_devices()]

    def create(self, stateful: Stateful) -> Any:
        tf = self._tf
        with self._lock, self._graph.as_default(), tf.device(stateful.site.device):
            name = stateful.shared_name or f"{self._prefix}_{stateful.serial}"
            handle = tf.identity(stateful.create(tf, name))
            if stateful.close is not None:
                self._closers.append(stateful.close(tf, handle))
            # A resource with a shared name must outlive this session, for the target's other ones.
            if stateful.shared_name is None and handle.dtype == tf.resource:
                self._destroyers.append(tf.raw_ops.DestroyResourceOp(resource=handle))
        return handle

    def call(self, executable: Executable, inputs: Sequence[Any], graph: Graph) -> list[Any]:
        tf = self._tf
        handles = [x if tf.is_symbolic_tensor(x) else None for x in inputs]
        device = getattr(self._thread, "device", None)
        key = (executable, device, *(None if x is None else x.name for x in handles))
        with self._lock, self._graph.as_default(), tf.device(device):
            if key not in self._calls:
                given = [
                    tf.compat.v1.placeholder(x.dtype) if handle is None else handle
                    for x, handle in zip(inputs, handles, strict=True)
                ]
                self._calls[key] = given, executable.launch(given, "DEFAULT")
            given, outputs = self._calls[key]
            self._running += 1
        pairs = ((p, x) for p, x in zip(given, inputs, strict=True) if p is not x)
        feeds = {p: x if isinstance(x, np.ndarray) else x.numpy() for p, x in pairs}
        try:
            values = self._session.run(outputs, feeds)
        except tf.errors.OpError as error:
            # The session wraps the error in a stack trace of tfdsl's own lines.
            raise error.__context__ or error from None
        finally:
            with self._lock:
                self._running -= 1
                self._lock.notify_all()
        return [tf.constant(v, y.dtype) for v, y in zip(values, outputs, strict=True)]

    @contextmanager
    def on_device(self, device: str) -> Iterator[None]:
        self._thread.device = device
        try:
            yield
        finally:
            self._thread.device = None

    def close_queues(self) -> None:
        self._run_best_effort(self._session, self._closers)

    def _run_best_effort(self, session: Any, operations: list[Any]) -> None:
        # The target may be gone, and then there is nothing left to free.
        with suppress(self._tf.errors.OpError, RuntimeError):
            session.run(operations, options=self._tf.compat.v1.RunOptions(timeout_in_ms=5000))

    def close(self) -> None:
        self._session.close()
        with self._lock:
            is_idle = self._lock.wait_for(lambda: not self._running, 5)
        # Destroying a queue that a call still waits on would crash TensorFlow.
        if is_idle and self._is_shared:
            with self._connect() as cleaner:
                self._run_best_effort(cleaner, self._destroyers)
        # An in-process session holds its state until it is garbage collected.
        self._session = None
        self._calls.clear()
