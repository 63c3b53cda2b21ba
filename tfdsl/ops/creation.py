"""Tensors made from a shape: constants, ranges and triangles."""

from __future__ import annotations

import math
from typing import Any, overload

import numpy as np

from tfdsl.core.build import apply, operands, scalar, tensor
from tfdsl.core.dtypes import (
    AnyDType,
    Bool,
    Complex,
    Complex128,
    D,
    Float32,
    Float64,
    Floating,
    Inexact,
    InexactT,
    Int32,
    Int64,
    Numeric,
    Real,
    RealT,
    as_dtype,
    need_dtype,
)
from tfdsl.core.host import fit_scalar
from tfdsl.core.nodes import Op, lowering
from tfdsl.core.tensor import AnyTensor, Built, Host, Of, Operand, Tensor
from tfdsl.ops.kernels import shape_vector, size_of, to_dtype
from tfdsl.shapes.axes import need_rank
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.relations import at_most, has_value, peek
from tfdsl.shapes.sizes import Dim, Shape
from tfdsl.shapes.symbolic import ShapeLike, as_dim, as_shape, as_size, is_integer
from tfdsl.shapes.text import show

_COUNTABLE = (Numeric, Bool)


@lowering("full")
def _full(tf: Any, value: Any, *, shape: Any) -> Any:
    return tf.fill(shape_vector(tf, shape), value)


def _one_value(op: str, name: str, value: Any, dtype: AnyDType | None) -> AnyTensor:
    """A scalar argument as a tensor, of `dtype` if that is given."""
    if dtype is not None and not isinstance(value, Tensor | np.ndarray | list | tuple):
        return scalar(value, dtype)
    x = tensor(op, value)
    if x._shape:
        raise ShapeError(
            f"The {name} of {op} must be a scalar (got {show(x._shape)})",
            "To repeat a tensor along new axes, use td.broadcast_to.",
        )
    if dtype not in (None, x._dtype):
        raise DTypeError(
            f"The {name} of {op} must be {dtype} (got {x._dtype})",
            f"Dtypes are never promoted. Convert it with td.astype(x, td.{dtype}).",
        )
    return x


def _filled(op: str, shape: Shape, value: Any, dtype: AnyDType | None) -> Built[Any]:
    fill = _one_value(op, "fill value", value, dtype)
    return apply(_full, (fill,), shape, fill._dtype, shape=shape)


def _constant(op: str, shape: Shape, value: int, dtype: AnyDType) -> Built[Any]:
    need_dtype(op, as_dtype(dtype), _COUNTABLE)
    return _filled(op, shape, bool(value) if dtype is Bool else value, dtype)


@overload
def zeros(shape: ShapeLike) -> Built[Float32]: ...
@overload
def zeros(shape: ShapeLike, dtype: type[D]) -> Built[D]: ...
def zeros(shape: ShapeLike, dtype: AnyDType = Float32) -> Built[Any]:
    """A tensor of zeros.

    >>> td.zeros((2, 3))
    <Tensor[Build, Float32] "2 3" from full>
    """
    return _constant("zeros", as_shape(shape), 0, dtype)


@overload
def ones(shape: ShapeLike) -> Built[Float32]: ...
@overload
def ones(shape: ShapeLike, dtype: type[D]) -> Built[D]: ...
def ones(shape: ShapeLike, dtype: AnyDType = Float32) -> Built[Any]:
    """A tensor of ones."""
    return _constant("ones", as_shape(shape), 1, dtype)


@overload
def full(shape: ShapeLike, fill_value: Operand[D] | str | bytes, dtype: type[D]) -> Built[D]: ...
@overload
def full(shape: ShapeLike, fill_value: Of[D]) -> Built[D]: ...
@overload
def full(shape: ShapeLike, fill_value: bool) -> Built[Bool]: ...  # type: ignore[overload-overlap]
@overload
def full(shape: ShapeLike, fill_value: int) -> Built[Int32]: ...
@overload
def full(shape: ShapeLike, fill_value: float) -> Built[Float32]: ...
@overload
def full(shape: ShapeLike, fill_value: Host | str | bytes) -> Built[Any]: ...
def full(shape: ShapeLike, fill_value: Any, dtype: AnyDType | None = None) -> Built[Any]:
    """A tensor that holds one value everywhere, which may be a scalar tensor.

    >>> td.full(3, 7).numpy()
    array([7, 7, 7], dtype=int32)
    """
    return _filled("full", as_shape(shape), fill_value, None if dtype is None else as_dtype(dtype))


@overload
def zeros_like(x: Of[D], /) -> Built[D]: ...
@overload
def zeros_like(x: Of[Any], /, dtype: type[D]) -> Built[D]: ...
def zeros_like(x: Of[Any], /, dtype: AnyDType | None = None) -> Built[Any]:
    """Zeros in the shape of `x`, and by default its dtype."""
    x = tensor("zeros_like", x)
    return _constant("zeros_like", x._shape, 0, dtype or x._dtype)


@overload
def ones_like(x: Of[D], /) -> Built[D]: ...
@overload
def ones_like(x: Of[Any], /, dtype: type[D]) -> Built[D]: ...
def ones_like(x: Of[Any], /, dtype: AnyDType | None = None) -> Built[Any]:
    """Ones in the shape of `x`, and by default its dtype."""
    x = tensor("ones_like", x)
    return _constant("ones_like", x._shape, 1, dtype or x._dtype)


@overload
def full_like(x: Of[D], /, fill_value: Operand[D] | str | bytes) -> Built[D]: ...
@overload
def full_like(x: Of[Any], /, fill_value: Operand[D] | str | bytes, dtype: type[D]) -> Built[D]: ...
def full_like(x: Of[Any], /, fill_value: Any, dtype: AnyDType | None = None) -> Built[Any]:
    """One value in the shape of `x`, and by default its dtype."""
    x = tensor("full_like", x)
    return _filled("full_like", x._shape, fill_value, as_dtype(dtype or x._dtype))


@lowering("arange")
def _arange(tf: Any, *start_and_step: Any, count: Any, dtype: AnyDType) -> Any:
    values = tf.range(count)
    if start_and_step:
        start, step = start_and_step
        values = start + step * tf.cast(values, step.dtype)
    return tf.cast(values, dtype.name)


def _integer_count(start: Dim, stop: Dim, step: Dim) -> Dim:
    backwards = isinstance(step, int) and step < 0
    span, stride = (start - stop, -step) if backwards else (stop - start, step)
    if isinstance(span, int) and span <= 0:
        return 0
    count = (span - 1) // stride + 1
    if not (at_most(1, stride) and at_most(0, count)):
        raise ShapeError(
            f"Cannot count from {start} to {stop} in steps of {step}: the size would be {count}",
            "With symbolic sizes, the step must lead towards the end.",
        )
    return count


@overload
def arange(start: int, /, stop: int | None = None, step: int = 1) -> Built[Int32]: ...
@overload
def arange(start: float, /, stop: float | None = None, step: float = 1) -> Built[Float32]: ...
@overload
def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: type[RealT]
) -> Built[RealT]: ...
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: AnyDType | None = None
) -> Built[Any]:
    """Evenly spaced numbers up to but not including `stop`. `arange(n)` has size `n`.

    >>> td.arange(2, 9, 3).numpy()
    array([2, 5, 8], dtype=int32)
    """
    given = (0, start, step) if stop is None else (start, stop, step)
    for value in given:
        if not is_integer(value) and not isinstance(value, float | np.floating):
            raise TypeError(
                f"The bounds and step of arange must be numbers or sizes (got {value!r}).\n"
                "To start at a tensor, write start + td.arange(n)."
            )
    integers = all(map(is_integer, given))
    dtype = as_dtype(dtype or (Int32 if integers else Float32))
    need_dtype("arange", dtype, Real if integers else Floating, "these bounds need")
    start, stop, step = (as_dim(v, "A bound") if integers else float(v) for v in given)
    if step == 0:
        raise ValueError("The step of arange must not be zero")
    if integers:
        count = _integer_count(start, stop, step)
    else:
        count = max(0, math.ceil((stop - start) / step))
    for end in (start, start + (count - 1) * step) if count != 0 else ():
        if isinstance(end, int | float):
            fit_scalar(end, dtype)
        elif has_value(end) and has_value(count) and peek(count):
            fit_scalar(peek(end), dtype)
    wide = Int64 if integers else Float64
    inputs = () if (start, step) == (0, 1) else (scalar(start, wide), scalar(step, wide))
    return apply(_arange, inputs, (count,), dtype, count=count, dtype=dtype)


@lowering("linspace")
def _linspace(tf: Any, start: Any, stop: Any, *, num: Any, endpoint: bool, dtype: AnyDType) -> Any:
    wide = tf.complex128 if start.dtype.is_complex else tf.float64
    start, stop = tf.cast(start, wide), tf.cast(stop, wide)
    index, steps = tf.range(num), tf.maximum(num - int(endpoint), 1)
    values = start + to_dtype(tf, index, wide) * ((stop - start) / to_dtype(tf, steps, wide))
    return tf.cast(tf.where(tf.equal(index, steps), stop, values), dtype.name)


@overload
def linspace(
    start: float, stop: float, /, num: int, *, endpoint: bool = True
) -> Built[Float32]: ...
@overload
def linspace(
    start: Operand[InexactT],
    stop: Operand[InexactT],
    /,
    num: int,
    *,
    dtype: type[InexactT] | None = None,
    endpoint: bool = True,
) -> Built[InexactT]: ...
def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: AnyDType | None = None, endpoint: bool = True
) -> Built[Any]:
    """`num` evenly spaced numbers from `start` to `stop`.

    >>> td.linspace(0, 1, 5).numpy()
    array([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """
    size = as_size(num, "The num of linspace")
    # The 0.0 makes integer bounds floats.
    dtype = as_dtype(dtype or operands("linspace", (start, stop, 0.0), Inexact)[0]._dtype)
    need_dtype("linspace", dtype, Inexact, "it makes")
    exact = Complex128 if issubclass(dtype, Complex) else Float64
    held = dtype if any(isinstance(end, Tensor | np.ndarray) for end in (start, stop)) else exact
    for end in (start, stop):
        _one_value("linspace", "bound", end, dtype)
    ends = [_one_value("linspace", "bound", end, held) for end in (start, stop)]
    return apply(_linspace, ends, (size,), dtype, num=size, endpoint=bool(endpoint), dtype=dtype)


def _diagonal_numbers(tf: Any, rows: Any, columns: Any) -> Any:
    return tf.range(columns) - tf.range(rows)[:, None]


@lowering("eye")
def _eye(tf: Any, *, shape: Any, k: Any, dtype: AnyDType) -> Any:
    return to_dtype(tf, tf.equal(_diagonal_numbers(tf, *shape), k), dtype.name)


@overload
def eye(n_rows: int, n_cols: int | None = None, /, *, k: int = 0) -> Built[Float32]: ...
@overload
def eye(n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: type[D]) -> Built[D]: ...
def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: AnyDType = Float32
) -> Built[Any]:
    """Ones on diagonal `k`, counted upwards from the main one, and zeros elsewhere."""
    need_dtype("eye", as_dtype(dtype), _COUNTABLE)
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    return apply(_eye, (), shape, dtype, shape=shape, k=as_dim(k, "The k of eye"), dtype=dtype)


def _triangle_op(name: str, keeps: str) -> Op:
    def lower(tf: Any, x: Any, *, k: Any) -> Any:
        numbers = _diagonal_numbers(tf, size_of(tf, x, -2), size_of(tf, x, -1))
        return tf.where(getattr(tf, keeps)(numbers, k), x, tf.zeros((), x.dtype))

    return Op(name, lower)


_tril = _triangle_op("tril", "less_equal")
_triu = _triangle_op("triu", "greater_equal")


def _triangle(op: Op, x: Any, k: int) -> Built[Any]:
    x = tensor(op.name, x, _COUNTABLE)
    need_rank(op.name, x._shape, 2)
    return apply(op, (x,), x._shape, x._dtype, k=as_dim(k, f"The k of {op.name}"))


def tril(x: Of[D], /, *, k: int = 0) -> Built[D]:
    """Each matrix, with zeros above diagonal `k`.

    >>> td.tril(td.ones((2, 2), td.Bool)).numpy()
    array([[ True, False],
           [ True,  True]])
    """
    return _triangle(_tril, x, k)


def triu(x: Of[D], /, *, k: int = 0) -> Built[D]:
    """Each matrix, with zeros below diagonal `k`."""
    return _triangle(_triu, x, k)
