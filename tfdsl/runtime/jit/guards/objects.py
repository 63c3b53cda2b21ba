"""Where an object keeps its state: in attributes, in native code, or nowhere that can change."""

import random
import types
from typing import Any

import numpy as np

from tfdsl.runtime.jit.guards.packages import MUTED, SHARED, STATELESS, package_of

_IMMUTABLE_TYPE = 1 << 8


def _is_native(cls: type) -> bool:
    is_builtin = isinstance(vars(cls).get("__new__"), types.BuiltinMethodType)
    return is_builtin or bool(cls.__flags__ & _IMMUTABLE_TYPE)


def native_base(cls: type) -> type | None:
    """The base class, written in C, that gives an instance state besides its attributes."""
    native = (base for base in cls.__mro__ if _is_native(base))
    return next((base for base in native if base.__basicsize__ > object.__basicsize__), None)


def is_extension(cls: type) -> bool:
    return _is_native(cls) and package_of(cls.__module__) not in SHARED | STATELESS | MUTED


def own_classes(cls: type) -> list[type]:
    in_python = (base for base in cls.__mro__ if not _is_native(base))
    return [base for base in in_python if package_of(base.__module__) not in STATELESS | MUTED]


def is_random(value: Any) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    return str(type(value).__module__).startswith("numpy.random")


def is_read_only(x: Any) -> bool:
    while isinstance(x, np.ndarray) and not x.flags.writeable:
        x = x.base
    return x is None or isinstance(x, bytes)
