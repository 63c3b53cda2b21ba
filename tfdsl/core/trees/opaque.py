"""Finds tensors inside objects that are not trees, where flattening would miss them."""

import enum
import functools
import io
import logging
import types
from collections import deque
from collections.abc import Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from typing import Any

import numpy as np

from tfdsl.core.dtypes import Inexact
from tfdsl.core.tensor import Tensor
from tfdsl.shapes.symbolic import SymbolicSize

_SCALARS = (int, float, complex, str, bytes, types.NoneType, np.generic, enum.Enum, SymbolicSize)
# These are global rather than owned by one value, and reach nearly everything in the process.
_SHARED = (type, types.ModuleType, logging.Logger, io.IOBase)


def is_array(value: object) -> bool:
    """Whether `value` is a tensor or any library's array, such as a Keras weight or a Series."""
    return hasattr(type(value), "__array__") and not isinstance(value, _SCALARS)


def attributes(value: object) -> dict[str, Any]:
    """Return the attributes in an instance's `__dict__` and slots, without running properties."""
    found = dict(vars(value)) if type(value).__dictoffset__ else {}
    for cls in type(value).__mro__:
        for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with suppress(AttributeError):
                    found[name] = slot.__get__(value)
    if "__wrapped__" in found:
        # A decorator's private attributes are its caches, such as the traces of `td.function`.
        return {n: x for n, x in found.items() if n == "__wrapped__" or not n.startswith("_")}
    return found


def _members(value: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield (path template, key, member) for each object that `value` refers to."""
    if isinstance(value, types.FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):
                yield ".<closure>.{}", name, cell.cell_contents
        names: tuple[str, ...] = ("__defaults__", "__kwdefaults__")
    elif isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
        names = ("__self__", "__func__")
    else:
        names = ("func", "args", "keywords") if isinstance(value, functools.partial) else ()
    yield from ((".{}", name, getattr(value, name, None)) for name in names)
    yield from ((".{}", name, item) for name, item in attributes(value).items())
    if isinstance(value, Mapping):
        yield from (("[{!r}]", key, item) for key, item in value.items())
    elif isinstance(value, list | tuple | deque | Set | ValuesView):
        yield from (("[{}]", index, item) for index, item in enumerate(value))


def hidden_arrays(value: object) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each array reachable from `value`, except through globals."""
    seen, pending = {id(value): value}, deque([("", value)])
    while pending:
        path, value = pending.popleft()
        if is_array(value):
            yield path, value
        elif not isinstance(value, (*_SCALARS, *_SHARED)):
            for template, key, item in _members(value):
                if not isinstance(item, _SCALARS) and id(item) not in seen:
                    seen[id(item)] = item
                    pending.append((path + template.format(key), item))


def is_trainable(array: Any) -> bool:
    """Whether `array` may have a gradient. Another library's array is assumed to."""
    if isinstance(array, Tensor):
        return issubclass(array.dtype, Inexact)
    return not isinstance(array, np.ndarray) or array.dtype.kind not in "biuSUT"
