"""Fork safety. A child process inherits neither TensorFlow's threads nor other threads' locks."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_has_stale_tensorflow = False
_locks: WeakSet[Any] = WeakSet()
_leaked_in_child: WeakSet[Any] = WeakSet()


def after_fork(action: Callable[[], None]) -> None:
    """Run `action` in each child, after the actions that were registered before it."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)


def mark_tensorflow_stale() -> None:
    global _has_stale_tensorflow
    _has_stale_tensorflow = True
    for value in _leaked_in_child:
        # Holding it in a container is not enough: the container would release it at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def leak_in_child(value: T) -> T:
    """Never free `value` in a child, where its destructor would wait for TensorFlow's threads."""
    _leaked_in_child.add(value)
    return value


def is_tensorflow_stale() -> bool:
    """Whether this process was forked from one in which TensorFlow had started."""
    return _has_stale_tensorflow


def check_not_forked() -> None:
    if _has_stale_tensorflow:
        raise RuntimeError(
            "This process cannot use TensorFlow: it was forked after TensorFlow had started, and "
            "TensorFlow's threads do not survive a fork.\n"
            'Use the "spawn" start method, as in multiprocessing.get_context("spawn"), or fork '
            "before anything is run."
        )


def has_only_python_threads() -> bool:
    """Whether every thread is a Python thread. False if the system does not list threads."""
    tasks = "/proc/self/task"
    return os.path.isdir(tasks) and len(os.listdir(tasks)) <= threading.active_count()


def fork_safe_lock() -> threading.RLock:
    """A reentrant lock that is released in a child if another thread held it at the fork."""
    _locks.add(lock := threading.RLock())
    return lock


def _cached_property_locks() -> list[Any]:
    """Python 3.11 gives each `cached_property` one lock, for all the instances of its class."""
    modules = [m for name, m in list(sys.modules.items()) if name.startswith("tfdsl.")]
    classes = {c for module in modules for c in vars(module).values() if type(c) is type}
    members = (member for cls in classes for member in vars(cls).values())
    return [vars(member)["lock"] for member in members if type(member) is functools.cached_property]


def _release_locks() -> None:
    for lock in [*_locks, *(_cached_property_locks() if sys.version_info < (3, 12) else ())]:
        # If the forking thread holds the lock, that thread will release it.
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


after_fork(_release_locks)
