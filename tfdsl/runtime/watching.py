"""Finds the variables outside a function that its trace depends on, to notice them change."""

from __future__ import annotations

import functools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tfdsl.core.tensor import Tensor

# A longer list or dict is data, not settings: only its length and its first items are watched.
MAX_ITEMS = 256

_SCALARS = (int, float, complex, str, bytes, bool, types.NoneType)
_MISSING = object()
_LIBRARIES = tuple(
    os.path.join(folder, "")
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        os.path.dirname(os.path.dirname(__file__)),
        *(path for path in site.getsitepackages() if path.endswith("-packages")),
    )
)


class _Watch(NamedTuple):
    name: str
    read: Callable[[], Any]
    value: Any


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _item(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else _MISSING


def _is_library(module: str | None) -> bool:
    if module in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return isinstance(file, str) and file.startswith(_LIBRARIES)


def _names_in(code: types.CodeType) -> set[str]:
    nested = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*map(_names_in, nested))


class Watcher:
    """The globals, closure variables, attributes and items that the user's code can reach.

    It reads names off the bytecode, so it may watch too much, which costs only a needless trace.
    Of a library's functions it follows the closures, where a user's function may be held.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._watches: dict[Any, _Watch] = {}
        self._seen: dict[int, Any] = {}
        self._names: set[str] = set()
        self._holders: list[Any] = []
        self._pending: list[tuple[str, Any]] = [("argument", root) for root in roots]
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            # Which attributes matter is known only once all the code found so far has been read.
            for holder in self._holders:
                self._attributes(holder)
        self._checks = tuple(self._watches.values())
        del self._watches, self._seen, self._holders

    def changed(self) -> str | None:
        """The name of something that is no longer what the trace saw."""
        for name, read, value in self._checks:
            now = read()
            if now is not value and not (
                type(now) is type(value) and type(now) in _SCALARS and repr(now) == repr(value)
            ):
                return name
        return None

    def _watch(self, key: Any, name: str, read: Callable[[], Any]) -> None:
        if key not in self._watches:
            watch = self._watches[key] = _Watch(name, read, read())
            self._pending.append((name, watch.value))

    def _entry(self, mapping: Any, key: Any, name: str) -> None:
        self._watch((id(mapping), key), name, functools.partial(mapping.get, key, _MISSING))

    def _visit(self, name: str, value: Any) -> None:
        if isinstance(value, (*_SCALARS, Tensor)) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.ModuleType):
            if not _is_library(value.__name__):
                self._holders.append(value)
        elif isinstance(value, type):
            self._class(value)
        else:
            self._pending += [(name, part) for part in (type(value), *_parts(value))]
            self._items(name, value)
            if isinstance(value, types.SimpleNamespace) or _holds_settings(type(value)):
                self._holders.append(value)

    def _function(self, function: types.FunctionType) -> None:
        code = function.__code__
        mine = not code.co_filename.startswith((*_LIBRARIES, "<frozen", "<attrs", "<@beartype"))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if mine:
                self._watch(id(cell), name, functools.partial(_cell_contents, cell))
            elif callable(held := _cell_contents(cell)):
                self._pending.append((name, held))
        self._pending.append((function.__name__, getattr(function, "__wrapped__", None)))
        if mine:
            names = _names_in(code)
            self._names |= names
            for name in sorted(names & function.__globals__.keys()):
                self._entry(function.__globals__, name, name)
            defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
            self._pending += [(function.__name__, default) for default in defaults]

    def _class(self, cls: type) -> None:
        if not _is_library(cls.__module__):
            self._holders.append(cls)
            # Operators and calls reach these without naming them.
            special = [(name, item) for name, item in vars(cls).items() if name.startswith("__")]
            self._pending += [pair for pair in special if callable(pair[1])]
            self._pending += [(base.__name__, base) for base in cls.__bases__]

    def _items(self, name: str, value: Any) -> None:
        if type(value) in (list, dict):
            self._watch((id(value), len), f"len({name})", value.__len__)
            for index, key in zip(range(MAX_ITEMS), value, strict=False):
                if isinstance(value, dict):
                    self._entry(value, key, f"{name}[{key!r}]")
                else:
                    read = functools.partial(_item, value, index)
                    self._watch((id(value), index), f"{name}[{index}]", read)

    def _attributes(self, holder: Any) -> None:
        owner = holder if isinstance(holder, type | types.ModuleType) else type(holder)
        stored = getattr(holder, "__dict__", {})
        for name in sorted(self._names):
            label = f"{owner.__name__}.{name}"
            if name in stored:
                read = functools.partial(stored.get, name, _MISSING)
                self._watch((id(holder), name), label, read)
            elif isinstance(getattr(type(holder), name, None), types.MemberDescriptorType):
                read = functools.partial(getattr, holder, name, _MISSING)
                self._watch((id(holder), name), label, read)


def _holds_settings(cls: type) -> bool:
    return cls.__module__ == "argparse" or not _is_library(cls.__module__)


def _parts(value: Any) -> tuple[Any, ...]:
    """What an immutable object holds that may be, or lead to, the user's code."""
    if isinstance(value, tuple):
        return value[:MAX_ITEMS]
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, functools.cached_property):
        return (value.func,)
    if type(value).__module__.startswith("tfdsl."):
        held = [getattr(value, field.name) for field in getattr(value, "__attrs_attrs__", ())]
        return tuple(filter(callable, [*held, getattr(value, "__wrapped__", None)]))
    if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
        return (value.__wrapped__,)
    return ()
