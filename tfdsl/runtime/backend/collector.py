"""Keeps Python's garbage collector from pausing calls to scan objects that are not garbage.

Once TensorFlow is imported, a full collection takes longer than most calls.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tfdsl.core.forks import after_fork, fork_safe_lock

# This many new objects would soon set off a full collection.
_MANY_OBJECTS = 20_000

_lock = fork_safe_lock()
# How many pauses each thread is inside, and whether the collector was on before the first.
_pauses: dict[int, int] = {}
_was_on = False


def pause_gc() -> None:
    """Stop automatic collections until each call of this is matched by `resume_gc`."""
    global _was_on
    with _lock:
        if not _pauses:
            _was_on = gc.isenabled()
            gc.disable()
        thread = threading.get_ident()
        _pauses[thread] = _pauses.get(thread, 0) + 1


def resume_gc() -> None:
    """It makes no object after the collector is on, so it starts no collection itself."""
    _lock.acquire()
    thread = threading.get_ident()
    _pauses[thread] -= 1
    if not _pauses[thread]:
        del _pauses[thread]
    if not _pauses and _was_on:
        gc.enable()
    _lock.release()


@contextmanager
def gc_paused(*, collects: bool = False) -> Iterator[None]:
    """A block that makes many long-lived objects.

    With `collects`, the full collection that they are due happens now, and not in a later call.
    """
    pause_gc()
    try:
        yield
        if collects and _was_on and gc.get_count()[0] > _MANY_OBJECTS:
            gc.collect()
    finally:
        resume_gc()


@after_fork
def _end_other_pauses() -> None:
    """Only the forking thread lives on in a child."""
    others = _pauses.keys() - {threading.get_ident()}
    for thread in others:
        del _pauses[thread]
    if others and not _pauses and _was_on:
        gc.enable()
