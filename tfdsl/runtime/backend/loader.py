"""Imports TensorFlow when it is first needed, without its start-up chatter."""

import gc
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from tfdsl.core import forks

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
# Notices and warnings, and the "error" of finding no CUDA driver on a machine with no GPU.
_CHATTER = re.compile(
    r"^(WARNING: All log messages before .*|[IW]\d{4} .*|To enable the following instructions.*"
    r"|E\d{4} .*oneDNN supports .* Falling back to .*"
    r"|E\d{4} .*failed call to cuInit.*(\(303\)|NO_DEVICE).*(\n=== Source Location.*(\n.+)*)?)$\n*",
    re.MULTILINE,
)
import_lock = threading.Lock()
saved_stderr: list[int] = []


@cache
def tensorflow() -> Any:
    forks.check_not_forked()
    with _uninterrupted(), import_lock, _quietly(), gc_paused():
        import tensorflow as tf

        # These log once: looking for devices, and the first 16-bit op on a processor without them.
        with tf.device("CPU:0"):
            for half in (tf.float16, tf.bfloat16):
                tf.matmul(tf.constant([[0]], half), tf.constant([[0]], half))
    return tf


@contextmanager
def gc_paused() -> Iterator[None]:
    """For work that makes very many lasting objects, which the collector would keep walking."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@cache
def has_gpu() -> bool:
    return bool(tensorflow().config.get_visible_devices("GPU"))


def device_array(array: Any, dtype: str) -> Any:
    """A constant starts on the host, and would be copied to a GPU by each call that uses it."""
    constant = tensorflow().constant(array, dtype)
    return tensorflow().identity(constant) if has_gpu() else constant


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C. TensorFlow cannot be imported again once it has been imported by half."""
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
def _quietly() -> Iterator[None]:
    """TensorFlow's C++ writes to the file descriptor, and in part before it reads its log level."""
    if _LOG_LEVEL in os.environ and os.environ[_LOG_LEVEL] in ("0", "1"):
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
            sys.stderr.write(_CHATTER.sub("", log.read().decode(errors="replace")))
