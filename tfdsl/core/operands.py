"""Converts an op's arguments to tensors: host data, Python scalars and sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfdsl.context import context
from tfdsl.core.dtypes import (
    AnyDType,
    DType,
    Family,
    Float16,
    Float64,
    Inexact,
    Int32,
    Int64,
    Numeric,
    check_dtype,
)
from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.host import default_dtype, fit_scalar, limits, to_array
from tfdsl.core.ir.axis_rules import INDEPENDENT, UNBATCHED
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.nodes import Node
from tfdsl.core.ir.ops import DATA, LITERAL, define_op
from tfdsl.core.kinds import Build, Value
from tfdsl.core.tensor import AnyTensor, Tensor, new_tensor
from tfdsl.shapes.errors import DTypeError
from tfdsl.shapes.relations import at_most, sign_of, value_of
from tfdsl.shapes.sizes import Dim, Expr, Shape, bound_of, evaluate, magnitude
from tfdsl.shapes.symbolic import FreeFloat, SymbolicSize
from tfdsl.shapes.text import join_with_and

OPERAND_TYPES = (Tensor, int, float, complex, SymbolicSize, np.ndarray, np.generic, bytes, str)


def data(payload: Any, shape: Shape, dtype: AnyDType) -> Tensor[Value, Any]:
    """Wrap a NumPy array or a TensorFlow tensor as a tensor. `payload` must never be mutated."""
    # A call may return thousands of these, and a keyword argument would make each a fifth slower.
    return new_tensor(Node(DATA, (), None, None, None, (), payload), shape, dtype, Value)


def is_host_leaf(leaf: object) -> bool:
    """Whether a leaf is an array, or a NumPy scalar that has no equivalent Python scalar."""
    if isinstance(leaf, np.generic):
        return not isinstance(leaf, np.float64 | np.integer | np.bool_ | np.str_)
    return isinstance(leaf, np.ndarray)


def from_host(value: Any, dtype: AnyDType | None = None) -> Tensor[Value, Any]:
    if type(value) is FreeFloat:
        return scalar(value, dtype or scalar_dtype(value))  # type: ignore[return-value]
    array, dtype = to_array(value, dtype)
    return data(array, array.shape, dtype)


@define_op("size", axes=UNBATCHED, xla=True)
def _size(tf: Any, *, size: Any, dtype: AnyDType) -> Any:
    return tf.cast(tf.convert_to_tensor(size), dtype.name)


@define_op("astype", axes=INDEPENDENT, xla=True)
def _cast(tf: Any, x: Any, *, dtype: AnyDType) -> Any:
    return tf.cast(x, dtype.name)


@define_op("size_arithmetic", axes=INDEPENDENT, xla=True)
def _size_arithmetic(tf: Any, *operands: Any, function: Callable[..., Any]) -> Any:
    return function(*operands)


def _free_float_tensor(number: FreeFloat, dtype: AnyDType) -> Tensor[Build, Any]:
    """Compute in Float64 and round once, as Python does with a size that has a value."""
    if not issubclass(dtype, Inexact):
        raise DTypeError(
            f"The float {number!r} does not fit {dtype}",
            "Dtypes are never promoted. Convert the tensor with td.astype(x, td.Float32).",
        )
    inputs = tuple(scalar(x, Float64) for x in number.operands)
    wide = apply(_size_arithmetic, inputs, (), Float64, function=number.function)
    return wide if dtype is Float64 else apply(_cast, (wide,), (), dtype, dtype=dtype)


def size_tensor(size: Dim, dtype: AnyDType = Int32) -> Tensor[Build, Any]:
    """Convert a size to a scalar tensor. It stays symbolic unless it could overflow."""
    if isinstance(size, int):
        return scalar(size, dtype)
    if not issubclass(dtype, Numeric):
        raise DTypeError(f"The size {size} does not fit {dtype}")
    least, greatest = limits(dtype)
    fits = size.symbol is not None or _stays_within(magnitude(size), 0, 2**63 - 1)
    if not (fits and _stays_within(size, least, greatest)):
        return scalar(value_of(size), dtype)
    if size.symbol is not None or context.static:
        return apply(_size, (), (), dtype, size=size, dtype=dtype)
    # Symbols are int32 in a graph, so compute the arithmetic on them explicitly in int64.
    wide = evaluate(size, lambda symbol: size_tensor(symbol.size, Int64))
    return apply(_cast, (wide,), (), dtype, dtype=dtype)


def _stays_within(size: Dim, least: int, greatest: int) -> bool:
    """Whether `size` is in range. Each call checks this, unless it holds for every shape."""
    if bound_of(size) <= greatest and (least < 0 or sign_of(size) == 1):
        return True
    return at_most(least, size) and at_most(size, greatest)


def scalar(value: Any, dtype: AnyDType) -> Tensor[Build, Any]:
    """Convert a Python scalar or a size to a tensor of `dtype`. Raise if it does not fit."""
    if type(value) is FreeFloat:
        return _free_float_tensor(value, dtype)
    if type(value) is SymbolicFloat:
        fit_scalar(value.value, dtype)
    elif isinstance(value, SymbolicSize | Expr):
        return size_tensor(value if isinstance(value, Expr) else value.dim, dtype)
    else:
        value = fit_scalar(value.item() if isinstance(value, np.generic) else value, dtype)
    return new_tensor(Node(LITERAL, payload=value), (), dtype, Build)


def scalar_dtype(value: Any) -> AnyDType:
    if isinstance(value, SymbolicSize | Expr):
        return Int32
    return default_dtype(value.item() if isinstance(value, np.generic) else value)


def literal_value(x: AnyTensor) -> Any:
    """Return the Python scalar that `x` was made from, or None if `x` may differ between runs."""
    node = x._node
    return node.payload if node.op is LITERAL and type(node.payload) is not SymbolicFloat else None


def tensor(op: str, x: Any, family: Family = DType) -> AnyTensor:
    """Convert one argument of `op` to a tensor, and check that its dtype is in `family`."""
    if type(x) is Tensor and issubclass(x._dtype, family):
        return x
    return operands(op, (x,), family)[0]


def operands(
    op: str, values: Sequence[Any], family: Family = DType, *, offsets: bool = False
) -> list[AnyTensor]:
    """Convert arguments to tensors of one dtype. Python scalars and sizes adopt the others' dtype.

    With `offsets`, a Python float may be an epsilon, and so must not round to zero.
    """
    dtype = None
    items, scalars = list(values), []
    for i, item in enumerate(items):
        if type(item) is not Tensor:
            if not isinstance(item, np.ndarray):
                _check_scalar(op, item)
                scalars.append(i)
                continue
            item = items[i] = from_host(item)
        if dtype is None:
            dtype = item._dtype
        elif item._dtype is not dtype:
            # Converting floats to integers would truncate them.
            wider = (
                dtype
                if issubclass(dtype, Inexact) or not issubclass(item._dtype, Inexact)
                else item._dtype
            )
            raise DTypeError(
                f"Cannot apply {op} to {join_with_and((dtype, item._dtype))}: "
                "dtypes are never promoted",
                f"Convert one of them, as in td.astype(x, td.{wider}).",
            )
    if dtype is None:
        defaults = [scalar_dtype(item) for item in items]
        dtype = max(defaults, key=lambda d: ("int32", "float32", "complex64", d.name).index(d.name))
    check_dtype(op, dtype, family)
    if offsets and dtype is Float16:
        _reject_underflow(items)
    for i in scalars:
        items[i] = scalar(items[i], dtype)
    return items


def _reject_underflow(items: Sequence[Any]) -> None:
    for item in items:
        if type(item) is float and 0 < abs(item) <= 2**-25:
            raise DTypeError(
                f"The value {item} does not fit Float16, in which it would be 0",
                "Use an epsilon of 1e-7 or more, or compute this in Float32.",
            )


def _check_scalar(op: str, value: object) -> None:
    if not isinstance(value, OPERAND_TYPES) and not isinstance(value, Expr):
        hint = "td.stack or td.asarray" if isinstance(value, list | tuple) else "td.asarray"
        raise TypeError(
            f"An argument of {op} must be a tensor (got {type(value).__name__}).\n"
            f"Make one with {hint}."
        )
