"""Imports TensorFlow when it is first needed, and filters out its start-up logs."""

import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from tfdsl.core import forks
from tfdsl.runtime.backend.collector import gc_paused

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
# Notices and warnings, and the "error" of finding no CUDA driver on a machine with no GPU.
_STARTUP_LOGS = re.compile(
    r"^(WARNING: All log messages before .*|[IW]\d{4} .*|To enable the following instructions.*"
    r"|E\d{4} .*oneDNN supports .* Falling back to .*"
    r"|E\d{4} .*failed call to cuInit.*(\(303\)|NO_DEVICE).*(\n=== Source Location.*(\n.+)*)?)$\n*",
    re.MULTILINE,
)
# TensorFlow imports these if it can, which takes a third of its time. `tf.keras` loads when used.
_OPTIONAL = ("keras", "jax")
import_lock = threading.Lock()
saved_stderr: list[int] = []


@cache
def tensorflow() -> Any:
    forks.check_not_forked()
    with _defer_interrupts(), import_lock, _filter_stderr(), gc_paused(collects=True):
        with _skip_optional_imports():
            import tensorflow as tf

        # Trigger the one-time logs of device discovery, and of 16-bit ops on a CPU that lacks them.
        with tf.device("CPU:0"):
            for half in (tf.float16, tf.bfloat16):
                tf.matmul(tf.constant([[0]], half), tf.constant([[0]], half))
    return tf


class _OptionalImports(MetaPathFinder, Loader):
    """Makes `_OPTIONAL` fail to import in one thread. TensorFlow can still find their folders."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_skipped = name in _OPTIONAL and threading.get_ident() == self._thread
        if spec := PathFinder.find_spec(name) if is_skipped else None:
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        raise ImportError(f"{module.__name__} is imported when it is first used")


@contextmanager
def _skip_optional_imports() -> Iterator[None]:
    sys.meta_path.insert(0, finder := _OptionalImports())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


@cache
def has_gpu() -> bool:
    return bool(tensorflow().config.get_visible_devices("GPU"))


def outside_graphs() -> AbstractContextManager[object]:
    """A block whose ops run at once, even while the user's `tf.function` is being traced."""
    tf = tensorflow()
    return nullcontext() if tf.executing_eagerly() else tf.init_scope()


def device_array(array: Any, dtype: str) -> Any:
    """Copy an array to the device once. Each call would copy a constant, which is on the host."""
    with outside_graphs():
        constant = tensorflow().constant(array, dtype)
        return tensorflow().identity(constant) if has_gpu() else constant


@contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Defer Ctrl-C, because a partly imported TensorFlow cannot be imported again."""
    if threading.current_thread() is not threading.main_thread() or not callable(
        handler := signal.getsignal(signal.SIGINT)
    ):
        yield
        return
    received: list[Any] = []
    signal.signal(signal.SIGINT, lambda *details: received.append(details))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if received:
        handler(*received[0])


@contextmanager
def _filter_stderr() -> Iterator[None]:
    """Filter file descriptor 2, since TensorFlow's C++ logs before it reads its log level."""
    if "jax" in sys.modules and os.environ.get(_LOG_LEVEL) == "1":
        # Importing JAX sets that level.
        del os.environ[_LOG_LEVEL]
    if os.environ.get(_LOG_LEVEL) in ("0", "1"):
        yield
        return
    os.environ.setdefault(_LOG_LEVEL, "2")
    sys.stderr.flush()
    saved_stderr.append(original := os.dup(2))
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            saved_stderr.clear()
            os.close(original)
            log.seek(0)
            sys.stderr.write(_STARTUP_LOGS.sub("", log.read().decode(errors="replace")))
