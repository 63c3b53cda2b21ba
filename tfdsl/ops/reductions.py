"""Reductions over axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from tfdsl.core.build import apply, operands, tensor
from tfdsl.core.dtypes import (
    AnyDType,
    Bool,
    Family,
    Floating,
    FloatingT,
    Inexact,
    InexactT,
    Int32,
    Numeric,
    NumericT,
    Real,
    RealT,
)
from tfdsl.core.nodes import Context, Op
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops.conditioning import root_of_squares
from tfdsl.ops.conversion import astype
from tfdsl.ops.kernels import in_float32, kernel, reduce_extreme, size_of
from tfdsl.shapes.axes import Axes, many_axes
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.text import show


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


def need_elements(op: str, shape: Shape, axes: Sequence[int]) -> None:
    """Refuse an empty axis, for an op that has no answer over one."""
    for axis in axes:
        if not at_most(1, shape[axis]):
            raise ShapeError(f"Cannot apply {op} on axis {axis} of {show(shape)}: it is empty")


def _reduce(
    op: Op, family: Family, x: Any, axis: Axes, keepdims: bool, *settings: AnyTensor
) -> Built[Any]:
    x = tensor(op.name, x, family)
    axes = many_axes(op.name, x._shape, axis)
    if op in (_max, _min):
        need_elements(op.name, x._shape, axes)
    shape = reduced_shape(x._shape, axes, keepdims)
    return apply(op, (x, *settings), shape, x._dtype, axis=axes, keepdims=bool(keepdims))


def _accumulator(name: str) -> Op:
    return Op(name, in_float32(lambda tf, x, **how: getattr(tf, f"reduce_{name}")(x, **how)))


def _extreme(name: str) -> Op:
    def lower(tf: Any, x: Any, *, cx: Context, **how: Any) -> Any:
        # Where an export runs, Grappler would move this inside a `sqrt`, and lose its NaN.
        return reduce_extreme(tf, name, x, xla=cx.xla or cx.exported, **how)

    return Op(name, lower, contextual=True)


SUM = _accumulator("sum")
_prod = _accumulator("prod")
_mean = _accumulator("mean")
_logsumexp = _accumulator("logsumexp")
_max = _extreme("max")
_min = _extreme("min")


@overload
def sum(x: Of[NumericT], /, *, axis: Axes = None, keepdims: bool = False) -> Built[NumericT]: ...
@overload
def sum(
    x: Of[Any], /, *, axis: Axes = None, dtype: type[NumericT], keepdims: bool = False
) -> Built[NumericT]: ...
def sum(
    x: Of[Any], /, *, axis: Axes = None, dtype: AnyDType | None = None, keepdims: bool = False
) -> Built[Any]:
    """The sum over `axis`, or over all axes. Small integers wrap unless `dtype` widens them first.

    >>> td.sum(td.ones((2, 3)), axis=1).numpy()
    array([3., 3.], dtype=float32)
    """
    return _reduce(SUM, Numeric, x if dtype is None else astype(x, dtype), axis, keepdims)


@overload
def prod(x: Of[NumericT], /, *, axis: Axes = None, keepdims: bool = False) -> Built[NumericT]: ...
@overload
def prod(
    x: Of[Any], /, *, axis: Axes = None, dtype: type[NumericT], keepdims: bool = False
) -> Built[NumericT]: ...
def prod(
    x: Of[Any], /, *, axis: Axes = None, dtype: AnyDType | None = None, keepdims: bool = False
) -> Built[Any]:
    """The product over `axis`, or over all axes. With `dtype`, `x` is converted first."""
    return _reduce(_prod, Numeric, x if dtype is None else astype(x, dtype), axis, keepdims)


def mean(x: Of[InexactT], /, *, axis: Axes = None, keepdims: bool = False) -> Built[InexactT]:
    """The mean over `axis`, or over all axes. It refuses integers."""
    return _reduce(_mean, Inexact, x, axis, keepdims)


def _variance(tf: Any, x: Any, correction: Any, *, axis: Sequence[int], keepdims: bool) -> Any:
    count = tf.ones((), x.dtype)
    for i in axis:
        count *= tf.cast(size_of(tf, x, i), x.dtype)
    squares = tf.square(x - tf.reduce_mean(x, axis, keepdims=True))
    return tf.reduce_sum(squares, axis, keepdims) / tf.maximum(count - correction, 0)


def _deviation(tf: Any, *inputs: Any, **how: Any) -> Any:
    return root_of_squares(tf, _variance(tf, *inputs, **how))


_var = Op("var", in_float32(_variance))
_std = Op("std", in_float32(_deviation))


def _spread(op: Op, x: Any, axis: Axes, correction: float, keepdims: bool) -> Built[Any]:
    x, lost = operands(op.name, (x, correction), Floating)
    if lost._shape:
        raise ShapeError(f"The correction of {op.name} must be a scalar (got {show(lost._shape)})")
    return _reduce(op, Floating, x, axis, keepdims, lost)


def var(
    x: Of[FloatingT], /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False
) -> Built[FloatingT]:
    """The variance: the sum of squared deviations, divided by the count less `correction`.

    >>> float(td.var(td.asarray([1.0, 3.0]), correction=1))
    2.0
    """
    return _spread(_var, x, axis, correction, keepdims)


def std(
    x: Of[FloatingT], /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False
) -> Built[FloatingT]:
    """The standard deviation: the square root of `var`. Where it is 0, so is its gradient."""
    return _spread(_std, x, axis, correction, keepdims)


def max(x: Of[RealT], /, *, axis: Axes = None, keepdims: bool = False) -> Built[RealT]:
    """The greatest element over `axis`, which must not be empty. Ties share the gradient."""
    return _reduce(_max, Real, x, axis, keepdims)


def min(x: Of[RealT], /, *, axis: Axes = None, keepdims: bool = False) -> Built[RealT]:
    """The least element over `axis`, which must not be empty. Ties share the gradient."""
    return _reduce(_min, Real, x, axis, keepdims)


def logsumexp(
    x: Of[FloatingT], /, *, axis: Axes = None, keepdims: bool = False
) -> Built[FloatingT]:
    """`log(sum(exp(x)))`, without overflow.

    >>> float(td.logsumexp(td.asarray([1000.0, 0.0])))
    1000.0
    """
    return _reduce(_logsumexp, Floating, x, axis, keepdims)


def _truth(op: str, x: Any) -> AnyTensor:
    x = tensor(op, x, (Numeric, Bool))
    return x if x._dtype is Bool else astype(x, Bool)


def all(x: Of[Any], /, *, axis: Axes = None, keepdims: bool = False) -> Built[Bool]:
    """Whether every element over `axis` is true, or not zero."""
    return _reduce(kernel("all", "reduce_all"), Bool, _truth("all", x), axis, keepdims)


def any(x: Of[Any], /, *, axis: Axes = None, keepdims: bool = False) -> Built[Bool]:
    """Whether some element over `axis` is true, or not zero."""
    return _reduce(kernel("any", "reduce_any"), Bool, _truth("any", x), axis, keepdims)


def count_nonzero(x: Of[Any], /, *, axis: Axes = None, keepdims: bool = False) -> Built[Int32]:
    """How many elements over `axis` are true, or not zero.

    >>> int(td.count_nonzero(td.asarray([0.0, 2.0, 3.0])))
    2
    """
    ones = astype(_truth("count_nonzero", x), Int32)
    return _reduce(kernel("count_nonzero", "reduce_sum"), Int32, ones, axis, keepdims)
