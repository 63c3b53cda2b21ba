"""Follows a trace's reads through the objects that existed before it, and guards each read.

A value is guarded on entry to code that can read it, before that code can change it. If the
bytecode does not show which object an attribute is loaded from, that attribute is guarded on every
object found. An unnecessary guard costs at most an extra trace.
"""

import array
import contextvars
import ctypes
import functools
import gc
import io
import mmap
import operator
import re
import sys
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tfdsl.core.tensor import Tensor
from tfdsl.runtime.jit.guards.bytecode import ANY_ATTRIBUTE, SHAPE_ATTRIBUTES, Use
from tfdsl.runtime.jit.guards.checks import MISSING, SCALARS, Guards, try_pickle
from tfdsl.runtime.jit.guards.objects import (
    is_extension,
    is_random,
    is_read_only,
    native_base,
    own_classes,
)
from tfdsl.runtime.jit.guards.packages import MUTED, STATELESS, package_of

# A trace that reaches more objects than this is not worth guarding.
MAX_OBJECTS = 100_000
# The limit for a trace that may read any attribute of any object, which soon reaches everything.
MAX_OPEN_OBJECTS = 2_000

_CONTAINERS = (OrderedDict, dict, list, set, deque)
_BUFFERS = (bytearray, memoryview, array.array, mmap.mmap, ctypes.Array, ctypes._SimpleCData)
# These hold nothing but references that never change, or that are guarded as attributes.
_WRAPPERS = (
    *(tuple, frozenset, types.MappingProxyType, types.MethodType, types.BuiltinMethodType),
    *(types.MethodWrapperType, property, staticmethod, classmethod, partial),
    *map(type, ({}.keys(), {}.values(), {}.items())),
)
_NAMESPACES = (types.SimpleNamespace, threading.local, BaseException)
# No value that a trace uses comes from inside these. The recorder notices a read of a file.
_INERT = (io.IOBase, type(threading.Lock()), type(threading.RLock()))
# Reading one of these exposes all the attributes of the object.
_EXPOSES_ALL = (ANY_ATTRIBUTE, "__dict__", "__getstate__", "__reduce__", "__reduce_ex__")
_BOOKKEEPING = re.compile(r"__.*__|_abc_.*")
# A native Python or NumPy type with any other hash is an immutable value.
_MUTABLE_HASHES: tuple[Any, ...] = (None, object.__hash__)


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """`code`, and that of the functions inside it, at any depth."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


class Heap:
    """The outside objects that one trace has reached so far."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._found: dict[int, Any] = {id(sys.modules): sys.modules}
        self._pending: list[tuple[str, Any]] = []
        # What is already guarded. The values keep alive the objects whose ids are in the keys.
        self._guarded: dict[Any, Any] = {}
        # The objects that have attributes, and the attribute names that may be read on any of them.
        self._attribute_owners: list[tuple[str, Any]] = []
        self._names: dict[str, Use] = {"__call__": Use.READ}
        # For each namespace, the names that must stay undefined.
        self._absent: dict[int, set[str]] = {}
        # Maps the id of a code object to the functions that contain it, directly or nested.
        self._functions: dict[int, list[types.FunctionType]] = defaultdict(list)
        self._generators: list[tuple[str, Any, bytes | None]] = []
        self._caches: list[tuple[str, Any]] = []

    def has(self, value: Any) -> bool:
        return id(value) in self._found

    def has_code(self, code: types.CodeType) -> bool:
        return id(code) in self._functions

    def _is_new(self, kind: Any, owner: Any) -> bool:
        key = (kind, id(owner))
        is_new, self._guarded[key] = key not in self._guarded, owner
        return is_new

    def _guard_slot(self, label: str, owner: Any, key: Any, read: Any, use: Use) -> Any:
        """Guard one reference to a value, and as much of the value's contents as `use` needs."""
        value = read()
        if use is Use.WRITE and isinstance(value, _CONTAINERS):
            return MISSING
        if self._is_new(("slot", key), owner):
            self._guards.value(label, read)
        if use is Use.SHAPE and type(value) in _CONTAINERS:
            if self._is_new("length", value):
                self._guards.value(f"len({label})", value.__len__)
        elif use is Use.SHAPE and isinstance(value, np.ndarray):
            self._guard_array_shape(label, value)
        elif isinstance(value, types.ModuleType):
            return value
        else:
            self._pending.append((label, value))
            return value
        return MISSING

    def entry(self, label: str, owner: Any, namespace: Any, name: str, use: Use) -> Any:
        """Guard a name in the namespace of `owner`. Return its value if reads must follow it.

        A module is not visited, so the caller can follow just the attributes that are named.
        """
        if name in namespace:
            return self._guard_slot(label, owner, name, partial(namespace.get, name, MISSING), use)
        if self._is_new("absent", owner):
            names = self._absent[id(owner)] = set()
            self._guards.value(label, partial(namespace.keys().isdisjoint, names))
        self._absent[id(owner)].add(name)
        return MISSING

    def cells(self, code: types.CodeType, name: str, use: Use) -> list[Any]:
        """Guard a free variable of `code` in each closure found, and return its values."""
        return [
            self._guard_slot(name, cell, "", partial(_cell_contents, cell), use)
            for function in self._functions.get(id(code), ())
            for free, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            )
            if free == name
        ]

    def guard_function(self, code: types.CodeType) -> None:
        """Guard the code and the defaults of each function that has `code`."""
        for function in self._functions.get(id(code), ()):
            if function.__code__ is code and self._is_new("running", function):
                label, has_parameters = code.co_name, code.co_argcount + code.co_kwonlyargcount
                self._guards.value(label, partial(getattr, function, "__code__"))
                for name in ("__defaults__", "__kwdefaults__") if has_parameters else ():
                    if (value := getattr(function, name)) is not None:
                        self._guards.value(label, partial(getattr, function, name))
                        self._pending.append((f"a default of {label}", value))

    def attribute(self, label: str, owner: Any, name: str, use: Use) -> Any:
        """Guard `owner.name`. Return its value only if it is a module, which is left unvisited."""
        if not self._is_new((name, use), owner) and not isinstance(owner, types.ModuleType):
            return MISSING
        if name in _EXPOSES_ALL:
            self._guard_all_attributes(label, owner)
            return MISSING
        path, values = f"{label}.{name}", []
        if isinstance(owner, types.ModuleType):
            values.append(self.entry(path, vars(owner), vars(owner), name, use))
        elif isinstance(owner, type):
            values += [self._guard_inherited(path, cls, name, use) for cls in (owner, type(owner))]
        else:
            values.append(self._guard_inherited(path, type(owner), name, use))
            if self.has(owner):
                values.append(self._guard_own(path, owner, name, use))
        if name == "__match_args__":
            for field in getattr(type(owner), name, ()):
                self.attribute(label, owner, field, Use.READ)
        return next((value for value in values if isinstance(value, types.ModuleType)), MISSING)

    def _guard_inherited(self, label: str, cls: type, name: str, use: Use) -> Any:
        self._pending.append((cls.__name__, cls))
        for base in own_classes(cls):
            value = self.entry(label, base, vars(base), name, use)
            if name in vars(base):
                return value
        return MISSING

    def _guard_own(self, label: str, owner: Any, name: str, use: Use) -> Any:
        cls = type(owner)
        slot = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
        if isinstance(slot, types.MemberDescriptorType):
            return self._guard_slot(label, owner, name, partial(getattr, owner, name, MISSING), use)
        if is_extension(type(slot)) and hasattr(slot, "__get__") and not callable(slot):
            # A property in native code, as pandas has, may read any attribute.
            self.attribute(label, owner, "__dict__", Use.READ)
        namespace = self._guard_namespace(label, owner)
        return MISSING if namespace is None else self.entry(label, owner, namespace, name, use)

    def _guard_namespace(self, label: str, owner: Any) -> Any:
        cls = type(owner)
        if not (cls.__dictoffset__ or isinstance(owner, threading.local)):
            return None
        if self._is_new("namespace", owner):
            self._guards.value(label, partial(getattr, owner, "__dict__"))
        return owner.__dict__

    def _guard_all_attributes(self, label: str, owner: Any) -> None:
        names: Iterable[str] = ()
        if isinstance(owner, types.ModuleType):
            if package_of(owner.__name__) in STATELESS:
                self._visit_all(label, filter(callable, vars(owner).values()))
                return
            names = vars(owner)
        else:
            classes = own_classes(owner if isinstance(owner, type) else type(owner))
            names = [name for cls in classes for name in vars(cls)]
            if not isinstance(owner, type) and self.has(owner):
                names += self._guard_namespace(label, owner) or ()
        if hasattr(owner, "__dict__") and self.has(owner):
            self._guards.value(label, vars(owner).__len__)
        for name in [name for name in names if not _BOOKKEEPING.fullmatch(str(name))]:
            self._pending.append((label, self.attribute(label, owner, name, Use.READ)))

    def guard_any_attribute(self, name: str, use: Use) -> None:
        """Guard this attribute on every object, including objects found later."""
        if self._names.get(name, -1) < use and self._guards.unguarded is None:
            self._names[name] = use
            for label, owner in list(self._attribute_owners):
                self._pending.append((label, self.attribute(label, owner, name, use)))

    def visit(self, label: str, value: Any) -> None:
        """Queue a value that the trace may use in any way. `process_pending` then guards it."""
        self._pending.append((label, value))

    def process_pending(self) -> None:
        while self._pending and self._guards.unguarded is None:
            label, value = self._pending.pop()
            is_constant = value is MISSING or type(value) in SCALARS or type(value) is Tensor
            if not is_constant and id(value) not in self._found:
                self._found[id(value)] = value
                self._explore(label, value)
                limit = MAX_OPEN_OBJECTS if ANY_ATTRIBUTE in self._names else MAX_OBJECTS
                if len(self._found) > limit:
                    self._guards.mark_unguarded(f"it can reach over {limit:,} outside objects")

    def _add_owner(self, label: str, value: Any) -> None:
        self._attribute_owners.append((label, value))
        for name, use in list(self._names.items()):
            self._pending.append((label, self.attribute(label, value, name, use)))

    def _visit_all(self, label: str, values: Iterable[Any]) -> None:
        self._pending += [(label, value) for value in values if type(value) not in SCALARS]

    def _explore(self, label: str, value: Any) -> None:
        cls = type(value)
        if cls is types.FunctionType:
            self._visit_function(label, value)
        elif issubclass(cls, types.ModuleType):
            if package_of(value.__name__) not in MUTED:
                self._add_owner(value.__name__, value)
        elif issubclass(cls, type):
            self._visit_class(value)
        elif is_random(value):
            self._generators.append((label, value, try_pickle(value)))
        elif package_of(cls.__module__) == "tfdsl" and not issubclass(cls, tuple):
            # tfdsl's objects are immutable, but may hold the user's arrays, functions and objects.
            names = [field.name for field in getattr(cls, "__attrs_attrs__", ())]
            self._visit_all(label, (getattr(value, name, None) for name in (*names, "__wrapped__")))
        elif package_of(cls.__module__) not in MUTED:
            if (base := native_base(cls)) is not None:
                self._visit_native(label, value, base)
            if own_classes(cls):
                self._guards.value(label, partial(type, value))
                self._pending.append((cls.__name__, cls))
            if own_classes(cls) or isinstance(value, _NAMESPACES):
                self._add_owner(label, value)
            if isinstance(value, np.ma.MaskedArray | np.poly1d):
                # NumPy's code is not followed, and these keep their state in attributes.
                self._guard_container(label, vars(value))
        elif hasattr(cls, "SerializeToString"):
            # One of TensorFlow's protocol buffers.
            self._guards.state(label, value)

    def _visit_function(self, label: str, function: types.FunctionType) -> None:
        package = package_of(function.__globals__.get("__name__"))
        if package == "tfdsl":
            self._visit_all(label, map(_cell_contents, function.__closure__ or ()))
        elif package not in STATELESS | MUTED:
            for code in nested_code(function.__code__):
                self._functions[id(code)].append(function)
            if vars(function).keys() - {"__wrapped__"}:
                self._add_owner(label, function)
        self.visit(label, vars(function).get("__wrapped__"))

    def _visit_class(self, cls: type) -> None:
        if cls in own_classes(cls):
            self._add_owner(cls.__name__, cls)
            # Operators and builtins reach these methods without naming them.
            special = [x for name, x in vars(cls).items() if name.startswith("__") and callable(x)]
            self._visit_all(cls.__name__, (*special, *cls.__bases__, type(cls)))

    def _visit_native(self, label: str, value: Any, base: type) -> None:
        if isinstance(value, _CONTAINERS):
            self._guard_container(label, value)
        elif isinstance(value, np.ndarray):
            self._guard_array(label, value)
        elif isinstance(value, _BUFFERS):
            self._guards.buffer(label, value)
        elif isinstance(value, weakref.ref | contextvars.ContextVar):
            read = value if isinstance(value, weakref.ref) else partial(value.get, MISSING)
            self._guard_slot(label, value, "", read, Use.READ)
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self.guard_any_attribute(ANY_ATTRIBUTE, Use.READ)
        elif isinstance(value, functools._lru_cache_wrapper):
            self._caches.append((label, value))
            self._visit_cache(label, value)
        elif isinstance(value, _WRAPPERS) or (hasattr(base, "__get__") and not callable(value)):
            referent = gc.get_referents(value)
            self._visit_all(label, (x for x in referent if not isinstance(x, types.ModuleType)))
        elif callable(value) and not own_classes(type(value)):
            self._visit_all(label, (getattr(value, x, None) for x in ("__self__", "__wrapped__")))
        elif not isinstance(value, _INERT + _NAMESPACES) and (
            base.__hash__ in _MUTABLE_HASHES or is_extension(base)
        ):
            self._guards.state(label, value)

    def _guard_container(self, label: str, value: Any) -> None:
        base: Any = next(cls for cls in _CONTAINERS if isinstance(value, cls))
        if issubclass(base, dict):
            keys, values = base.keys(value), base.values(value)
            items = self._guards.items(label, partial(chain, keys, values))
            if isinstance(value, defaultdict):
                self._guard_own(label, value, "default_factory", Use.READ)
        else:
            items = self._guards.items(label, partial(base.__iter__, value))
        if not SCALARS.issuperset(map(type, items)):
            self._visit_all(f"an item of {label}", items)

    def _guard_array_shape(self, label: str, x: Any) -> None:
        if self._is_new("shape", x):
            describe = operator.attrgetter(*SHAPE_ATTRIBUTES, "strides")
            before = describe(x)
            self._guards.value(label, lambda: describe(x) == before)

    def _guard_array(self, label: str, x: Any) -> None:
        self._guard_array_shape(label, x)
        if x.dtype.kind == "O":
            self._visit_all(label, self._guards.items(label, lambda: x.flat))
        elif x.dtype.hasobject:
            self._guards.state(label, x)
        elif is_read_only(x):
            self._guards.value(label, partial(is_read_only, x))
        else:
            self._guards.buffer(label, x)

    def _visit_cache(self, label: str, function: Any) -> None:
        """An `lru_cache` may gain entries, but must keep those that it has."""
        for referent in gc.get_referents(function):
            if type(referent) is dict:
                entries = (x for x in referent.values() if type(x).__name__ != "_lru_list_elem")
                self._visit_all(label, entries)
            else:
                self.visit(label, referent)

    def finish(self) -> None:
        """Add the guards that can be determined only once the trace has ended."""
        for label, function in self._caches:
            self._visit_cache(label, function)
            for table in gc.get_referents(function):
                if type(table) is dict and table is not vars(function):
                    self._guards.items(label, partial(map, table.get, list(table)))
        self.process_pending()
        for label, generator, before in self._generators:
            if try_pickle(generator) != before:
                self._guards.mark_unguarded(f'it draws from "{label}"; use td.random')
