"""Validates op attributes, makes them hashable, and converts them for TensorFlow."""

import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from attrs import field, frozen

from tfdsl.core.dtypes import AnyDType, DType, String, as_dtype
from tfdsl.core.host import to_array
from tfdsl.core.tensor import Tensor
from tfdsl.raw_ops.definitions import Attribute
from tfdsl.raw_ops.quantized import QUANTIZED
from tfdsl.runtime.backend.executables import Constant
from tfdsl.shapes.errors import DTypeError
from tfdsl.shapes.symbolic import is_integer


@frozen
class EmbeddedArray:
    """A hashable array that is embedded in a graph. Call it with `tf` to create the constant."""

    array: Any = field(eq=False)
    dtype: AnyDType
    _contents: Any = field(init=False)

    @_contents.default
    def _read(self) -> Any:
        array = self.array
        return array.shape, tuple(array.flat) if self.dtype is String else array.tobytes()

    def __call__(self, tf: Any) -> Any:
        return tf.constant(self.array, self.dtype.name)


@frozen
class TracedFunction:
    """A function-valued attribute. `key` names the op parameter that holds its subgraph."""

    key: str
    specs: tuple[tuple[AnyDType, tuple[int | None, ...]], ...]
    constants: tuple[EmbeddedArray, ...]
    sizes: tuple[int, ...]


def check_allowed(subject: str, attribute: Attribute, dtype: AnyDType) -> AnyDType:
    if attribute.allowed and dtype not in attribute.allowed:
        raise DTypeError(
            f"{subject} must be one of {', '.join(map(str, attribute.allowed))} (got {dtype})",
            "Convert a tensor with td.astype.",
        )
    return dtype


_TYPE_DESCRIPTIONS = {
    "int": "an int",
    "float": "a float",
    "bool": "a bool",
    "string": "a string",
    "shape": "a tuple of ints and Nones, or None",
    "func": "a function",
}


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Tensor)


def _convert_item(subject: str, attribute: Attribute, kind: str, value: Any) -> Any:
    is_bool = isinstance(value, bool | np.bool_)
    if kind == "type":
        return check_allowed(subject, attribute, value if value in QUANTIZED else as_dtype(value))
    if kind == "int" and is_integer(value) and not is_bool:
        return int(value)
    if kind == "float" and isinstance(value, Real) and not is_bool:
        return Constant(float(value))
    if kind == "bool" and is_bool:
        return bool(value)
    if kind == "string" and isinstance(value, str | bytes | os.PathLike):
        text = os.fspath(value)
        if attribute.allowed and os.fsdecode(text) not in attribute.allowed:
            options = ", ".join(f'"{option}"' for option in attribute.allowed)
            raise ValueError(f"{subject} must be one of {options} (got {value!r})")
        return text
    if kind == "shape" and value is None:
        return None
    if kind == "shape" and _is_list(value) and all(n is None or is_integer(n) for n in value):
        return tuple(None if n is None or n == -1 else int(n) for n in value)
    if kind == "func" and callable(value):
        return value
    raise TypeError(f"{subject} must be {_TYPE_DESCRIPTIONS[kind]} (got {value!r})")


def convert_attribute(op: str, attribute: Attribute, value: Any, dtype: Any = None) -> Any:
    """Validate an attribute and make it hashable. `dtype` is for a tensor; a function is kept."""
    subject, kind = f'"{attribute.name}" of {op}', attribute.type
    if kind == "tensor":
        return EmbeddedArray(*to_array(value, dtype))
    if not kind.startswith("list("):
        return _convert_item(subject, attribute, kind, value)
    if not _is_list(value):
        raise TypeError(f"{subject} must be a list (got {value!r})")
    return tuple(_convert_item(f"Each of {subject}", attribute, kind[5:-1], item) for item in value)


def to_tf_attribute(tf: Any, value: Any, function: Callable[[TracedFunction], Any]) -> Any:
    if type(value) is tuple:
        return [to_tf_attribute(tf, item, function) for item in value]
    if isinstance(value, type) and issubclass(value, DType):
        return tf.as_dtype(value.name)
    if isinstance(value, EmbeddedArray):
        return tf.make_tensor_proto(value.array, value.dtype.name)
    if isinstance(value, TracedFunction):
        return function(value)
    return value.value if isinstance(value, Constant) else value
