"""One thread that compiles while calls go on, and that the end of the program does not wait for."""

import atexit
import ctypes
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from tfdsl.core.forks import after_fork
from tfdsl.runtime.backend.internals import leak_context
from tfdsl.runtime.backend.loader import has_gpu

T = TypeVar("T")

_WORK_SECONDS, _REST_SECONDS = 0.01, 0.005


class _Exiting(BaseException):
    """Unwinds a job once the interpreter has begun to exit."""


class _Worker:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self.thread: threading.Thread | None = None
        self.is_exiting = self.is_in_tensorflow = False
        self.rested = 0.0

    def run(self) -> None:
        while True:
            with self.changed:
                if self.is_exiting or not self.jobs:
                    self.thread = None
                    self.changed.notify_all()
                    return
                future, job = self.jobs.popleft()
            _complete(future, job)


_worker = _Worker()
after_fork(_worker.__init__)  # type: ignore[misc]


def _complete(future: Future[T], job: Callable[[], T]) -> None:
    try:
        future.set_result(job())
    except _Exiting:
        pass
    except Exception as error:
        future.set_exception(error)


def _has_room() -> bool:
    """Whether a second run of the same size surely fits in memory beside the first."""
    if sys.platform != "linux" or has_gpu() or not hasattr(ctypes.CDLL(None), "on_exit"):
        return False
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return 2 * peak < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def submit(job: Callable[[], T]) -> Future[T]:
    """Run `job` after the earlier ones. Where that is not safe, run it now in this thread."""
    future: Future[T] = Future()
    if not _has_room():
        _complete(future, job)
        return future
    with _worker.changed:
        _worker.jobs.append((future, job))
        if _worker.thread is None and not _worker.is_exiting:
            _worker.thread = threading.Thread(target=_worker.run, name="tfdsl", daemon=True)
            _worker.thread.start()
    return future


def give_way() -> None:
    """A job calls this often while it runs Python, which both the exit and other threads wait for.

    A call frees the interpreter's lock for each of its tensors, so it needs the job to rest.
    """
    if _worker.thread is None or threading.current_thread() is not _worker.thread:
        return
    if _worker.is_exiting:
        raise _Exiting
    if time.perf_counter() > _worker.rested + _WORK_SECONDS:
        time.sleep(_REST_SECONDS)
        _worker.rested = time.perf_counter()


@contextmanager
def uninterruptible() -> Iterator[None]:
    """Marks a long call of TensorFlow in a job. The exit does not wait for it."""
    is_job = threading.current_thread() is _worker.thread
    with _worker.changed:
        if is_job and _worker.is_exiting:
            raise _Exiting
        _worker.is_in_tensorflow |= is_job
    try:
        yield
    finally:
        with _worker.changed:
            _worker.is_in_tensorflow &= not is_job
            # The exit has not waited, so this thread must not call TensorFlow again.
            while is_job and _worker.is_exiting:
                _worker.changed.wait()


def _skip_exit_handlers() -> None:
    """Once Python has finished, end the process with its status, and run no exit handler of C.

    The latest handler runs first, and XLA adds one whenever it first uses a static object. So
    `on_exit(_exit)` is called only as `exit` begins, when it runs this thread's destructors.
    """
    libc = ctypes.CDLL(None)
    # The last argument names the library that must stay loaded.
    libc.__cxa_thread_atexit_impl(libc.on_exit, libc._exit, libc._exit)


@atexit.register
def _abandon_job() -> None:
    with _worker.changed:
        _worker.is_exiting = True
        _worker.changed.wait_for(lambda: _worker.thread is None or _worker.is_in_tensorflow)
        if _worker.thread is not None:
            # XLA cannot be cancelled, and would crash once its static objects are destroyed.
            leak_context()
            _skip_exit_handlers()
