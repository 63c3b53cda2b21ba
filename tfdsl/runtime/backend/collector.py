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
# The thread and the owner of each pause, and the collector's threshold before the first.
_pauses: set[tuple[int, object]] = set()
_threshold = 0


def pause_gc(owner: object) -> None:
    """Stop automatic collections until this thread calls `resume_gc(owner)`.

    A threshold of 0 does that, and leaves `gc.disable` and `gc.enable` to the user.
    """
    global _threshold
    with _lock:
        if not _pauses:
            _threshold = gc.get_threshold()[0]
        _pauses.add((threading.get_ident(), owner))
        gc.set_threshold(0)


def resume_gc(owner: object) -> None:
    """It makes no object after the collector is on, so it starts no collection itself."""
    _lock.acquire()
    try:
        if _pauses == {pause := (threading.get_ident(), owner)}:
            gc.set_threshold(_threshold)
        _pauses.discard(pause)
    finally:
        _lock.release()


@contextmanager
def gc_paused(*, collects: bool = False) -> Iterator[None]:
    """A block that makes many long-lived objects.

    With `collects`, the full collection that they are due happens now, and not in a later call.
    """
    owner = object()
    try:
        pause_gc(owner)
        yield
        if collects and _threshold and gc.isenabled() and gc.get_count()[0] > _MANY_OBJECTS:
            gc.collect()
    finally:
        resume_gc(owner)


@after_fork
def _end_other_pauses() -> None:
    """Only the forking thread lives on in a child."""
    others = {pause for pause in _pauses if pause[0] != threading.get_ident()}
    if others and others == _pauses:
        gc.set_threshold(_threshold)
    _pauses.difference_update(others)
