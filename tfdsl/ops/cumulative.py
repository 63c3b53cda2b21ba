"""Cumulative sums and products along an axis, and finite differences."""

from __future__ import annotations

from typing import Any, overload

from tfdsl.core.dtypes import AnyDType, Numeric, NumericT
from tfdsl.core.ir.axis_rules import along
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import Op, define_op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.conversion import astype
from tfdsl.ops.extending import pad
from tfdsl.ops.gathering import resolve_axis
from tfdsl.ops.joining import concat
from tfdsl.ops.lowering.dtypes import in_float32, in_signed
from tfdsl.ops.lowering.products import safe_product
from tfdsl.shapes.axes import normalize_axis, replace_axis
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, value_of
from tfdsl.shapes.symbolic import as_size
from tfdsl.shapes.text import show


@define_op("cumulative_sum", axes=along(), xla=True)
@in_float32
@in_signed
def _cumulative_sum(tf: Any, x: Any, *, axis: int) -> Any:
    return tf.cumsum(x, axis)


@define_op("cumulative_prod", axes=along(), xla=True)
@in_float32
@in_signed
def _cumulative_prod(tf: Any, x: Any, *, axis: int) -> Any:
    return safe_product(tf, x, lambda y: tf.math.cumprod(y, axis), lambda y: tf.cumsum(y, axis))


def _accumulate(
    op: Op, x: Any, axis: int | None, dtype: AnyDType | None, initial: int | None
) -> Built[Any]:
    x = tensor(op.name, x if dtype is None else astype(x, dtype), Numeric)
    axis = resolve_axis(op.name, x, axis)
    if initial is not None:
        x = pad(x, [(int(i == axis), 0) for i in range(len(x._shape))], constant_values=initial)
    return apply(op, (x,), x._shape, x._dtype, axis=axis)


@overload
def cumulative_sum(
    x: Of[NumericT], /, *, axis: int | None = None, include_initial: bool = False
) -> Built[NumericT]: ...
@overload
def cumulative_sum(
    x: Of[Any], /, *, axis: int | None = None, dtype: type[NumericT], include_initial: bool = False
) -> Built[NumericT]: ...
def cumulative_sum(
    x: Of[Any],
    /,
    *,
    axis: int | None = None,
    dtype: AnyDType | None = None,
    include_initial: bool = False,
) -> Built[Any]:
    """The cumulative sum along `axis`, which may be omitted only for a vector.

    `include_initial` prepends a 0. With `dtype`, `x` is converted first.

    >>> td.cumulative_sum(td.asarray([1, 2, 3]), include_initial=True).numpy()
    array([0, 1, 3, 6], dtype=int32)
    """
    return _accumulate(_cumulative_sum, x, axis, dtype, 0 if include_initial else None)


@overload
def cumulative_prod(
    x: Of[NumericT], /, *, axis: int | None = None, include_initial: bool = False
) -> Built[NumericT]: ...
@overload
def cumulative_prod(
    x: Of[Any], /, *, axis: int | None = None, dtype: type[NumericT], include_initial: bool = False
) -> Built[NumericT]: ...
def cumulative_prod(
    x: Of[Any],
    /,
    *,
    axis: int | None = None,
    dtype: AnyDType | None = None,
    include_initial: bool = False,
) -> Built[Any]:
    """Like `cumulative_sum`, for the product. `include_initial` prepends a 1."""
    return _accumulate(_cumulative_prod, x, axis, dtype, 1 if include_initial else None)


@define_op("diff", axes=along(), xla=True)
def _diff(tf: Any, x: Any, *, axis: int, n: int) -> Any:
    before = (slice(None),) * axis
    for _ in range(n):
        x = x[(*before, slice(1, None))] - x[(*before, slice(None, -1))]
    return tf.identity(x)


def diff(
    x: Of[NumericT],
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Of[NumericT] | None = None,
    append: Of[NumericT] | None = None,
) -> Built[NumericT]:
    """The difference `x[i + 1] - x[i]` along `axis`, applied `n` times.

    `prepend` and `append` are first concatenated to `x` along that axis.

    >>> td.diff(td.asarray([1, 3, 6])).numpy()
    array([2, 3], dtype=int32)
    """
    x = tensor("diff", x, Numeric)
    axis, order = normalize_axis("diff", x._shape, axis), value_of(as_size(n, "The n of diff"))
    if prepend is not None or append is not None:
        x = concat([part for part in (prepend, x, append) if part is not None], axis=axis)
    size = x._shape[axis]
    if isinstance(size, int):
        order = min(order, size)
    elif not at_most(order, size):
        raise ShapeError(
            f"Cannot apply diff on axis {axis} of {show(x._shape)}: its size is less than {order}"
        )
    shape = replace_axis(x._shape, axis, (size - order,))
    return apply(_diff, (x,), shape, x._dtype, axis=axis, n=order)
