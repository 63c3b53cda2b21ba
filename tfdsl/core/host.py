"""Converts Python and NumPy values for tensors, with no dtype promotion and no wraparound."""

import math
from collections import UserList, deque
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdsl.core.dtypes import (
    HOST_DTYPES,
    AnyDType,
    Bool,
    Complex,
    Complex64,
    Complex128,
    Float32,
    Float64,
    Inexact,
    Int32,
    Int64,
    Integer,
    Numeric,
    String,
    float_info,
    from_numpy,
)
from tfdsl.shapes.errors import DTypeError, ShapeError

# For each Python type: its default dtype, and the family of dtypes that it can be converted to.
_PYTHON_TYPES: tuple[tuple[Any, AnyDType, AnyDType], ...] = (
    (bool, Bool, Bool),
    (int, Int32, Numeric),
    (float, Float32, Inexact),
    (complex, Complex64, Complex),
    (bytes | str, String, String),
)

_PYTHON_SCALARS = (bool, int, float, complex, bytes, str)
_WIDE: dict[AnyDType, AnyDType] = {Int32: Int64, Float32: Float64, Complex64: Complex128}


def default_dtype(value: object) -> AnyDType:
    """Return the dtype of a Python scalar when no tensor operand determines it."""
    return _default_and_family(value)[0]


def _default_and_family(value: object) -> tuple[AnyDType, AnyDType]:
    for python_type, default, family in _PYTHON_TYPES:
        if isinstance(value, python_type):
            return default, family
    raise TypeError(
        f"A value must be a tensor, a NumPy array or a Python scalar (got {type(value).__name__})"
    )


@cache
def limits(dtype: AnyDType) -> tuple[Any, Any]:
    """Return the smallest and largest numbers that convert to `dtype` without overflow."""
    if issubclass(dtype, Integer):
        return int(np.iinfo(dtype.type).min), int(np.iinfo(dtype.type).max)
    info = float_info(dtype)
    # Anything less than half an ulp above the largest float still rounds to it.
    limit = int(info.max) + 2 ** (int(info.maxexp) - int(info.nmant) - 2) - 1
    return -limit, limit


def _overflow_error(value: Any, dtype: AnyDType) -> DTypeError:
    if issubclass(dtype, Integer):
        bounds = "{} to {}".format(*limits(dtype))
    else:
        bounds = f"at most {float(float_info(dtype).max):g} either side of zero"
    shown = "A number of over 40 digits" if isinstance(value, int) and abs(value) > 1e40 else None
    return DTypeError(
        f"{shown or f'The value {value}'} does not fit {dtype}, which holds {bounds}",
        "Use a value in that range or a wider dtype.",
    )


def fit_scalar(value: Any, dtype: AnyDType) -> Any:
    """Check that a Python scalar fits `dtype`, and return it in the form that is stored."""
    default, family = _default_and_family(value)
    if not issubclass(dtype, family):
        raise DTypeError(
            f"The {type(value).__name__} {value!r} does not fit {dtype}",
            f"Dtypes are never promoted. Convert the tensor with td.astype(x, td.{default}).",
        )
    if family is String:
        return value.encode() if isinstance(value, str) else value
    if family is not Bool:
        least, greatest = limits(dtype)
        for part in (value.real, value.imag):
            if (part < least or part > greatest) and abs(part) != math.inf:
                raise _overflow_error(value, dtype)
    return value


def to_array(data: Any, dtype: AnyDType | None) -> tuple[NDArray[Any], AnyDType]:
    """Copy `data` into a new array, and return that array and its dtype."""
    if dtype is not None and dtype not in HOST_DTYPES:
        raise DTypeError(f"{dtype} tensors cannot be made from data on the host")
    if isinstance(data, np.ndarray) and hasattr(data, "mask"):
        raise TypeError("A masked array would lose its mask in a tensor. Pass data.filled(value).")
    first, typed = _first_item(data), own_dtype(data)
    try:
        # NumPy's own string dtypes would drop trailing zero bytes.
        array = np.asarray(data, object if isinstance(first, bytes | str) else None)
    except ValueError as error:
        raise ShapeError(f"Cannot make a tensor of rows of unequal length: {error}") from None
    if typed is None and isinstance(first, int | float) and _is_inferred_wrongly(array):
        array = np.asarray(data, object)
    if array.dtype.kind in "OSUT":
        return _from_objects(array, dtype, is_typed=typed is not None)
    if dtype is None and typed is None:
        dtype = default_dtype(array.dtype.type().item())
    elif dtype is None:
        # Python numbers mixed with typed data take its dtype, unless they are of a wider kind.
        is_kept = typed is not None and typed.kind == array.dtype.kind and typed != np.dtype(object)
        dtype = from_numpy(typed if is_kept else array.dtype)
    return _convert(array, dtype), dtype


def own_dtype(data: Any) -> np.dtype[Any] | None:
    """Return the dtype of the arrays, data frames, buffers and NumPy scalars in `data`, or None."""
    if type(data) is np.ndarray or isinstance(data, np.generic):
        return data.dtype
    if isinstance(data, (*_PYTHON_SCALARS, range)):
        return None
    if not isinstance(data, list | tuple | deque | UserList):
        # Converting it will reveal the dtype, or fail if the object is not array-like.
        return np.dtype(object)
    if set(map(type, data)).issubset(_PYTHON_SCALARS):
        return None
    found = {dtype for dtype in map(own_dtype, data) if dtype is not None}
    return None if not found else found.pop() if len(found) == 1 else np.dtype(object)


def _first_item(data: Any) -> Any:
    while isinstance(data, list | tuple | range) and data:
        data = data[0]
    return data


def _is_inferred_wrongly(array: NDArray[Any]) -> bool:
    """NumPy infers strings for numbers mixed with strings, and floats for mixed huge integers."""
    if array.dtype.kind == "f":
        return bool(np.any((array >= 2.0**63) & (array <= 2.0**64)))
    return array.dtype.kind in "SU"


def _from_objects(
    array: NDArray[Any], dtype: AnyDType | None, *, is_typed: bool
) -> tuple[NDArray[Any], AnyDType]:
    items = [item.item() if isinstance(item, np.generic) else item for item in array.flat]
    if any(isinstance(item, list | tuple) for item in items):
        raise ShapeError("Cannot make a tensor of rows of unequal length")
    if is_typed and not all(isinstance(item, bool) for item in items) and dtype is not Bool:
        # A data frame may have boolean columns as well as numeric ones.
        items = [int(item) if isinstance(item, bool) else item for item in items]
    if dtype is None:
        dtype = default_dtype(items[0]) if items else String
        if dtype is Int32 and any(isinstance(item, float) for item in items):
            dtype = Float32
        # A data frame of mixed dtypes converts to objects, whose numbers must keep their precision.
        dtype = _WIDE.get(dtype, dtype) if is_typed else dtype
    fitted = [fit_scalar(item, dtype) for item in items]
    return np.array(fitted, dtype.type).reshape(array.shape), dtype


def _convert(array: NDArray[Any], dtype: AnyDType) -> NDArray[Any]:
    source = from_numpy(array.dtype)
    if source is dtype or not array.size:
        return np.array(array, dtype.type, order="C")
    _, family = _default_and_family(0 if source is Bool else np.zeros((), source.type).item())
    if not issubclass(dtype, family):
        raise DTypeError(
            f"{source} data does not fit {dtype}",
            f"To convert it anyway, write td.astype(td.asarray(data), td.{dtype}).",
        )
    for part in (array.real, array.imag) if issubclass(source, Complex) else (array,):
        finite = part[np.isfinite(part)] if issubclass(source, Inexact) else part
        if finite.size and source is not Bool:
            fit_scalar(finite.min().item(), dtype)
            fit_scalar(finite.max().item(), dtype)
    return np.array(array, dtype.type, order="C")
