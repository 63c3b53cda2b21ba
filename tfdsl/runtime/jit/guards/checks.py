"""Guards: cheap tests that a piece of Python state is still what a trace saw."""

import pickle
from collections.abc import Callable, Iterable
from itertools import count
from operator import call, is_
from typing import Any

import numpy as np

MISSING = object()
SCALARS = frozenset((int, float, complex, str, bytes, bool, type(None)))
# Comparing this many items, or this many bytes, adds about a millisecond to each call.
_COSTLY_ITEMS, _COSTLY_BYTES = 2**15, 2**24


def _is_same(a: Any, b: Any) -> bool:
    # Compare by `repr`, since 0.0 equals -0.0 and NaN equals nothing.
    return a is b or (type(a) is type(b) and type(a) in SCALARS and repr(a) == repr(b))


class Guards:
    """All the guards of one trace."""

    def __init__(self) -> None:
        # Why the trace cannot be used again, as in "it calls time.time". None if it can.
        self.unguarded: str | None = None
        # The name of an outside value that is slow to compare.
        self.costly: str | None = None
        self._labels: list[str] = []
        self._reads: list[Callable[[], Any]] = []
        self._values: list[Any] = []

    def changed(self) -> str | None:
        """Describe what has changed, as a clause to follow "because". None if nothing has."""
        if self.unguarded is None and all(map(is_, map(call, self._reads), self._values)):
            return None
        for i, read in enumerate(self._reads if self.unguarded is None else ()):
            if not _is_same(now := read(), self._values[i]):
                return f'"{self._labels[i]}", from outside, changes; pass it as an argument'
            self._values[i] = now
        return self.unguarded

    def mark_unguarded(self, reason: str) -> None:
        self.unguarded = self.unguarded or reason

    def value(self, label: str, read: Callable[[], Any]) -> Any:
        """Guard that `read()` stays the same object or an equal scalar, and return its value."""
        self._values.append(value := read())
        self._labels.append(label)
        self._reads.append(read)
        return value

    def items(self, label: str, iterate: Callable[[], Iterable[Any]]) -> list[Any]:
        """Guard that `iterate()` yields the same objects in the same order, and return them."""
        before = list(iterate())

        def is_unchanged() -> bool:
            now = list(iterate())
            return len(now) == len(before) and (
                all(map(is_, now, before)) or all(map(_is_same, now, before))
            )

        self.costly = label if len(before) > _COSTLY_ITEMS else self.costly
        self.value(label, is_unchanged)
        return before

    def buffer(self, label: str, source: Any) -> None:
        """Guard the bytes of an array, or of anything else that has a buffer."""
        before = bytearray(_contiguous(source))
        self.costly = label if len(before) > _COSTLY_BYTES else self.costly
        # Unlike `==` of arrays or of memory views, this is one `memcmp`.
        self.value(label, lambda: before.__eq__(_contiguous(source)))

    def state(self, label: str, source: Any) -> None:
        """Guard an object of a native type by comparing its pickled bytes. Nothing is unpickled."""
        if (before := try_pickle(source)) is None:
            kind = type(source).__name__
            self.mark_unguarded(f'it uses "{label}", a {kind} whose state is hidden')
        else:
            self.costly = label if len(before) > _COSTLY_BYTES // 8 else self.costly
            self.value(label, lambda: try_pickle(source) == before)

    def drop(self, is_needless: Callable[[Any, Any], bool]) -> None:
        """Remove each guard for which `is_needless(the value before, the value now)`."""
        for i in reversed(range(len(self._reads))):
            if self._values[i] is not True and is_needless(self._values[i], self._reads[i]()):
                del self._labels[i], self._reads[i], self._values[i]


def _contiguous(source: Any) -> Any:
    if isinstance(source, np.ndarray):
        return np.asarray(source).ravel("K").view(np.uint8).data
    return source if memoryview(source).c_contiguous else bytes(source)


def try_pickle(source: Any) -> bytes | None:
    if type(source).__module__ == "itertools":
        # These cannot be pickled from Python 3.14 on, and warn of that before.
        return repr(source).encode() if type(source) is count else None
    try:
        return pickle.dumps(source)
    except Exception:
        # Unpicklable types raise many different exceptions.
        return None
