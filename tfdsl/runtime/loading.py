"""Imports TensorFlow when it is first needed, without its start-up chatter.

Every use of its private API is here too.
"""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
# Notices and warnings, and the "error" of finding no CUDA driver on a machine with no GPU.
_CHATTER = re.compile(
    r"^(WARNING: All log messages before .*|[IW]\d{4} .*|To enable the following instructions.*"
    r"|E\d{4} .*oneDNN supports .* Falling back to .*"
    r"|E\d{4} .*failed call to cuInit.*(\(303\)|NO_DEVICE).*(\n=== Source Location.*(\n.+)*)?)$\n*",
    re.MULTILINE,
)
_lock = threading.Lock()


@cache
def tensorflow() -> Any:
    with _lock, _quietly():
        import tensorflow as tf

        # These log once: looking for devices, and the first 16-bit op on a processor without them.
        for half in (tf.float16, tf.bfloat16):
            tf.matmul(tf.constant([[0]], half), tf.constant([[0]], half))
    return tf


def anonymous_name() -> str:
    """The name for a variable that is freed with its last handle. The API is private."""
    tensorflow()
    from tensorflow.python.eager import context

    return context.anonymous_name()  # type: ignore[no-any-return]


def cancellation_manager() -> Any:
    """Has `get_cancelable_function(f)` and `start_cancel()`. The API is private."""
    tensorflow()
    from tensorflow.python.eager import cancellation

    return cancellation.CancellationManager()


@contextmanager
def _quietly() -> Iterator[None]:
    """TensorFlow's C++ writes to the file descriptor, and in part before it reads its log level."""
    if _LOG_LEVEL in os.environ and os.environ[_LOG_LEVEL] in ("0", "1"):
        yield
        return
    os.environ.setdefault(_LOG_LEVEL, "2")
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
            log.seek(0)
            sys.stderr.write(_CHATTER.sub("", log.read().decode(errors="replace")))
