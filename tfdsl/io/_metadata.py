"""Checkpoint metadata: the format version and static values, stored as JSON with the tensors."""

import enum
import functools
import inspect
import json
import os
import reprlib
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from tfdsl.core.dtypes import ALL_DTYPES
from tfdsl.core.trees.flatten import TREES_HINT, flatten
from tfdsl.core.trees.opaque import attributes

VERSION = 2
# The name of the string tensor that stores the metadata, or its key in a safetensors header.
METADATA_KEY = "_tfdsl"
# Each V1 shard stores one element of this tensor: an id that all shards of one save share.
STAMPS = "_tfdsl_stamps"

_SCALARS = (bool, int, float, str)
_DTYPES = {dtype.name: dtype for dtype in ALL_DTYPES}


class Metadata(NamedTuple):
    # 0 for a file that has no metadata.
    version: int
    # Each static value by name, as `encode` returns it.
    static: dict[str, Any]
    # What `td.train.fit` needs to know about its data in order to resume.
    training: dict[str, Any] | None = None

    def dumps(self) -> str:
        return json.dumps({name: x for name, x in self._asdict().items() if x is not None})

    def must_have(self, value: Any) -> bool:
        """Whether this format version would have stored `value`, so its absence is an error."""
        if self.version == 0 or not is_static(value) or _is_code(value):
            return False
        # Version 1 stored no None, enum, path or dtype, so those keep the tree's values.
        return self.version > 1 or is_scalar(value)


def parse_metadata(text: str | None) -> Metadata:
    """Raise `ValueError`, `LookupError` or `TypeError` if the JSON is corrupt."""
    if text is None:
        return Metadata(0, {})
    metadata = json.loads(text)
    if (version := int(metadata["version"])) > VERSION:
        return Metadata(version, {})
    return Metadata(version, dict(metadata["static"]), metadata.get("training"))


def _to_python(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def is_scalar(value: Any) -> bool:
    return type(_to_python(value)) in _SCALARS


def _dtype_name(value: Any) -> str | None:
    if isinstance(value, np.dtype):
        return value.name if value.kind in "biufc" else None
    return value.name if isinstance(value, type) and value in ALL_DTYPES else None


def _is_named(value: Any) -> bool:
    return isinstance(value, enum.Enum | PurePath) or _dtype_name(value) is not None


def _is_code(value: Any) -> bool:
    """Whether `value` is code, which is not stored and is taken from `like` on loading."""
    return not _is_named(value) and (callable(value) or isinstance(value, os.PathLike))


def is_static(value: Any) -> bool:
    """Whether `encode` accepts `value`."""
    # Their `.item()` can be a bare number, which would lose the unit.
    if isinstance(value, np.datetime64 | np.timedelta64):
        return False
    return value is None or _is_named(value) or is_scalar(value) or _is_code(value)


def _get_settings(code: Any) -> dict[str, list[Any]]:
    """The static values in each attribute of a callable. Loading can only compare them."""
    # From Python 3.14, a partial counts as a routine.
    is_partial = isinstance(code, functools.partial)
    if not is_partial and (inspect.isroutine(code) or isinstance(code, type)):
        return {}
    found = {"args": code.args, **code.keywords} if is_partial else attributes(code)
    settings = {}
    for name, attribute in found.items():
        # An attribute may look like a tree and not be one.
        with suppress(TypeError, ValueError):
            leaves = [x for x in flatten(attribute)[0] if is_static(x) and not _is_code(x)]
            if not name.startswith("__"):
                # Skip paths, which differ between machines.
                settings[name] = [encode(name, x) for x in leaves if not isinstance(x, PurePath)]
    return settings


def encode(name: str, value: Any) -> Any:
    if not is_static(value):
        raise TypeError(f'Cannot save "{name}", which is a {type(value).__name__}.\n{TREES_HINT}')
    if isinstance(value, enum.Enum):
        # A combination of flags has no name of its own.
        return {"enum": value.name if value.name in type(value).__members__ else value.value}
    if isinstance(value, PurePath):
        return {"path": value.as_posix()}
    if dtype := _dtype_name(value):
        return {"dtype": dtype}
    return {"code": _get_settings(value)} if _is_code(value) else _to_python(value)


def describe(stored: Any) -> str:
    match stored:
        case {"enum": member}:
            return f"the enum member {member}"
        case {"path": path}:
            return f"the path {path}"
        case {"dtype": dtype}:
            return f"the dtype {dtype}"
        case {"code": _}:
            return "a function"
    return repr(stored)


def decode(stored: Any, like: Any) -> Any:
    """Invert `encode`, taking the class from `like`. Raise `ValueError` on a mismatch."""
    match stored:
        case None:
            return None
        case {"enum": str(name)} if isinstance(like, enum.Enum) and name in type(like).__members__:
            return type(like)[name]
        case {"enum": int(flags)} if isinstance(like, enum.Flag):
            return type(like)(flags)
        case {"path": str(path)} if isinstance(like, PurePath):
            return type(like)(path)
        case {"dtype": str(name)} if name in _DTYPES and (like is None or _dtype_name(like)):
            return np.dtype(_DTYPES[name].type) if isinstance(like, np.dtype) else _DTYPES[name]
        case {"code": dict(settings)} if _is_code(like):
            _compare_settings(settings, like)
            return like
        case bool() | int() | float() | str() if like is None or is_scalar(like):
            return _as_numpy(stored, like) if isinstance(like, np.generic) else stored
    raise ValueError(f"stored as {describe(stored)}, but the tree has {like!r}")


def _compare_settings(stored: dict[str, list[Any]], like: Any) -> None:
    for name, scalars in _get_settings(like).items():
        if repr(stored.get(name, scalars)) != repr(scalars) and stored[name] != scalars:
            raise ValueError(
                f'the stored callable has {reprlib.repr(stored[name])} in "{name}", but the tree '
                f"has {reprlib.repr(scalars)}. {type(like).__name__} is not a record, "
                "so its attributes cannot be loaded"
            )


def _as_numpy(stored: Any, like: np.generic) -> Any:
    """Cast `stored` to the NumPy type of `like` if exact, since `td.function` keys on the type."""
    with suppress(ValueError, OverflowError, TypeError), np.errstate(all="ignore"):
        scalar = np.str_(stored) if isinstance(like, str) else np.array(stored, like.dtype)[()]
        if repr(scalar.item()) == repr(stored):
            return scalar
    return stored
