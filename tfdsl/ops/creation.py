"""Constant tensors, identity matrices and triangular parts."""

from __future__ import annotations

from typing import Any, overload

import numpy as np

from tfdsl.core.dtypes import AnyDType, Bool, D, Float32, Int32, Numeric, as_dtype, check_dtype
from tfdsl.core.ir.axis_rules import BROADCASTING, UNBATCHED, on_last
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import Op, define_op
from tfdsl.core.operands import scalar, tensor
from tfdsl.core.tensor import AnyTensor, Built, Host, Of, Operand, Tensor
from tfdsl.ops.lowering.dtypes import to_dtype
from tfdsl.ops.lowering.shapes import shape_vector, size_of
from tfdsl.shapes.axes import check_min_rank
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.symbolic import ShapeLike, as_dim, as_shape
from tfdsl.shapes.text import show

_NUMERIC_OR_BOOL = (Numeric, Bool)


@define_op("full", axes=BROADCASTING, xla=True)
def _full(tf: Any, value: Any, *, shape: Any) -> Any:
    return tf.fill(shape_vector(tf, shape), value)


def as_scalar(op: str, name: str, value: Any, dtype: AnyDType | None) -> AnyTensor:
    """Convert a scalar argument to a tensor, which must have `dtype` unless that is None."""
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


def _fill(op: str, shape: Shape, value: Any, dtype: AnyDType | None) -> Built[Any]:
    fill = as_scalar(op, "fill value", value, dtype)
    return apply(_full, (fill,), shape, fill._dtype, shape=shape)


def _fill_constant(op: str, shape: Shape, value: int, dtype: AnyDType | None) -> Built[Any]:
    dtype = Float32 if dtype is None else as_dtype(dtype)
    check_dtype(op, dtype, _NUMERIC_OR_BOOL)
    return _fill(op, shape, bool(value) if dtype is Bool else value, dtype)


@overload
def zeros(shape: ShapeLike, dtype: None = None) -> Built[Float32]: ...
@overload
def zeros(shape: ShapeLike, dtype: type[D]) -> Built[D]: ...
def zeros(shape: ShapeLike, dtype: AnyDType | None = None) -> Built[Any]:
    """A tensor of zeros, by default of `Float32`.

    >>> td.zeros((2, 3))
    <Tensor[Build, Float32] "2 3" from full>
    """
    return _fill_constant("zeros", as_shape(shape), 0, dtype)


@overload
def ones(shape: ShapeLike, dtype: None = None) -> Built[Float32]: ...
@overload
def ones(shape: ShapeLike, dtype: type[D]) -> Built[D]: ...
def ones(shape: ShapeLike, dtype: AnyDType | None = None) -> Built[Any]:
    """A tensor of ones, by default of `Float32`."""
    return _fill_constant("ones", as_shape(shape), 1, dtype)


@overload
def full(shape: ShapeLike, fill_value: Operand[D] | str | bytes, dtype: type[D]) -> Built[D]: ...
@overload
def full(shape: ShapeLike, fill_value: Of[D], dtype: None = None) -> Built[D]: ...
@overload
def full(shape: ShapeLike, fill_value: bool, dtype: None = None) -> Built[Bool]: ...  # type: ignore[overload-overlap]
@overload
def full(shape: ShapeLike, fill_value: int, dtype: None = None) -> Built[Int32]: ...
@overload
def full(shape: ShapeLike, fill_value: float, dtype: None = None) -> Built[Float32]: ...
@overload
def full(shape: ShapeLike, fill_value: Host | str | bytes, dtype: None = None) -> Built[Any]: ...
def full(shape: ShapeLike, fill_value: Any, dtype: AnyDType | None = None) -> Built[Any]:
    """A tensor filled with `fill_value`, which may be a scalar tensor.

    >>> td.full(3, 7).numpy()
    array([7, 7, 7], dtype=int32)
    """
    return _fill("full", as_shape(shape), fill_value, None if dtype is None else as_dtype(dtype))


@overload
def zeros_like(x: Of[D], /, dtype: None = None) -> Built[D]: ...
@overload
def zeros_like(x: Of[Any], /, dtype: type[D]) -> Built[D]: ...
def zeros_like(x: Of[Any], /, dtype: AnyDType | None = None) -> Built[Any]:
    """Zeros with the shape of `x` and, by default, its dtype."""
    x = tensor("zeros_like", x)
    return _fill_constant("zeros_like", x._shape, 0, dtype or x._dtype)


@overload
def ones_like(x: Of[D], /, dtype: None = None) -> Built[D]: ...
@overload
def ones_like(x: Of[Any], /, dtype: type[D]) -> Built[D]: ...
def ones_like(x: Of[Any], /, dtype: AnyDType | None = None) -> Built[Any]:
    """Ones with the shape of `x` and, by default, its dtype."""
    x = tensor("ones_like", x)
    return _fill_constant("ones_like", x._shape, 1, dtype or x._dtype)


@overload
def full_like(
    x: Of[D], /, fill_value: Operand[D] | str | bytes, dtype: None = None
) -> Built[D]: ...
@overload
def full_like(x: Of[Any], /, fill_value: Operand[D] | str | bytes, dtype: type[D]) -> Built[D]: ...
def full_like(x: Of[Any], /, fill_value: Any, dtype: AnyDType | None = None) -> Built[Any]:
    """A tensor filled with `fill_value`, with the shape of `x` and, by default, its dtype."""
    x = tensor("full_like", x)
    return _fill("full_like", x._shape, fill_value, as_dtype(dtype or x._dtype))


def _diagonal_offsets(tf: Any, rows: Any, columns: Any) -> Any:
    return tf.range(columns) - tf.range(rows)[:, None]


@define_op("eye", axes=UNBATCHED, xla=True)
def _eye(tf: Any, *, shape: Any, k: Any, dtype: AnyDType) -> Any:
    return to_dtype(tf, tf.equal(_diagonal_offsets(tf, *shape), k), dtype.name)


@overload
def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: None = None
) -> Built[Float32]: ...
@overload
def eye(n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: type[D]) -> Built[D]: ...
def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: AnyDType | None = None
) -> Built[Any]:
    """Ones on diagonal `k` and zeros elsewhere. `k > 0` is above the main diagonal."""
    dtype = Float32 if dtype is None else as_dtype(dtype)
    check_dtype("eye", dtype, _NUMERIC_OR_BOOL)
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    return apply(_eye, (), shape, dtype, shape=shape, k=as_dim(k, "The k of eye"), dtype=dtype)


def _triangle_op(name: str, comparison: str) -> Op:
    def lower(tf: Any, x: Any, *, k: Any) -> Any:
        offsets = _diagonal_offsets(tf, size_of(tf, x, -2), size_of(tf, x, -1))
        return tf.where(getattr(tf, comparison)(offsets, k), x, tf.zeros((), x.dtype))

    return Op(name, lower, axes=on_last(2), xla=True)


_tril = _triangle_op("tril", "less_equal")
_triu = _triangle_op("triu", "greater_equal")


def _apply_triangle(op: Op, x: Any, k: int) -> Built[Any]:
    x = tensor(op.name, x, _NUMERIC_OR_BOOL)
    check_min_rank(op.name, x._shape, 2)
    return apply(op, (x,), x._shape, x._dtype, k=as_dim(k, f"The k of {op.name}"))


def tril(x: Of[D], /, *, k: int = 0) -> Built[D]:
    """Zero the elements of each matrix above diagonal `k`. `k > 0` is above the main diagonal.

    >>> td.tril(td.ones((2, 2), td.Bool)).numpy()
    array([[ True, False],
           [ True,  True]])
    """
    return _apply_triangle(_tril, x, k)


def triu(x: Of[D], /, *, k: int = 0) -> Built[D]:
    """Zero the elements of each matrix below diagonal `k`. `k > 0` is above the main diagonal."""
    return _apply_triangle(_triu, x, k)


@overload
def empty(shape: ShapeLike, dtype: None = None) -> Built[Float32]: ...
@overload
def empty(shape: ShapeLike, dtype: type[D]) -> Built[D]: ...
def empty(shape: ShapeLike, dtype: AnyDType | None = None) -> Built[Any]:
    """The same as `zeros`, since a result never depends on what memory held."""
    return _fill_constant("empty", as_shape(shape), 0, dtype)


@overload
def empty_like(x: Of[D], /, dtype: None = None) -> Built[D]: ...
@overload
def empty_like(x: Of[Any], /, dtype: type[D]) -> Built[D]: ...
def empty_like(x: Of[Any], /, dtype: AnyDType | None = None) -> Built[Any]:
    """The same as `zeros_like`."""
    x = tensor("empty_like", x)
    return _fill_constant("empty_like", x._shape, 0, dtype or x._dtype)
