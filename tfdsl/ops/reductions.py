"""Reductions over axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, overload

from tfdsl.core.dtypes import (
    AnyDType,
    BFloat16,
    Bool,
    DType,
    Family,
    Float16,
    Float32,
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
from tfdsl.core.ir.axis_rules import ShardedCall, along, sum_replicas
from tfdsl.core.ir.build import OpCall, apply, build_node
from tfdsl.core.ir.ops import LoweringContext, Op
from tfdsl.core.operands import operands, size_tensor, tensor
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops.conversion import astype
from tfdsl.ops.elementwise import elementwise_op, unary
from tfdsl.ops.lowering.conditioning import safe_sqrt
from tfdsl.ops.lowering.dtypes import in_float32
from tfdsl.ops.lowering.extrema import reduce_extremum
from tfdsl.ops.lowering.products import safe_product
from tfdsl.ops.lowering.shapes import size_of
from tfdsl.ops.manipulation import with_shape
from tfdsl.ops.selection import maximum, stop_gradient, where
from tfdsl.ops.transcendental import sqrt
from tfdsl.shapes.axes import Axes, normalize_axes
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most
from tfdsl.shapes.sizes import Shape, product
from tfdsl.shapes.text import show


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


def check_nonempty(op: str, shape: Shape, axes: Sequence[int]) -> None:
    """Reject an empty axis, for a reduction that has no identity element."""
    for axis in axes:
        if not at_most(1, shape[axis]):
            raise ShapeError(f"Cannot apply {op} on axis {axis} of {show(shape)}: it is empty")


def _reduce(
    op: Op, family: Family, x: Any, axis: Axes, keepdims: bool, *extra_inputs: AnyTensor
) -> Built[Any]:
    x = tensor(op.name, x, family)
    axes = normalize_axes(op.name, x._shape, axis)
    if op in (MAX, MIN):
        check_nonempty(op.name, x._shape, axes)
    shape = reduced_shape(x._shape, axes, keepdims)
    return apply(op, (x, *extra_inputs), shape, x._dtype, axis=axes, keepdims=bool(keepdims))


def widen(x: AnyTensor) -> AnyTensor:
    return astype(x, Float32) if x._dtype in (Float16, BFloat16) else x


def _reduced_count(c: ShardedCall, like: AnyTensor) -> AnyTensor:
    """The number of elements that are reduced into each result, across all replicas."""
    shape = c.inputs[0]._shape
    return astype(size_tensor(product(shape[axis] for axis in c.params["axis"])), like._dtype)


def _combine_means(c: ShardedCall, partial: AnyTensor) -> AnyTensor:
    x = widen(c.inputs[0])
    return astype(sum(x, **c.params) / _reduced_count(c, x), partial._dtype)


def _reduce_again(c: ShardedCall, partial: AnyTensor) -> AnyTensor:
    return _reduce(c.call.op, DType, c.sharding.stack_replicas(partial), 0, False)


def _reduction_op(name: str, combine: Callable[..., AnyTensor], tf_name: str = "") -> Op:
    find = attrgetter(f"reduce_{tf_name or name}")
    lower = in_float32(lambda tf, x, **params: find(tf)(x, **params))
    return Op(name, lower, axes=along(combine=combine), xla=True)


def _lower_prod(tf: Any, x: Any, **params: Any) -> Any:
    multiply, add = (functools.partial(f, **params) for f in (tf.reduce_prod, tf.reduce_sum))
    # TensorFlow's second derivative of a complex product omits a conjugate.
    return safe_product(tf, x, multiply, add) if x.dtype.is_complex else multiply(x)


@elementwise_op("zero")
def _zero_with_gradient(tf: Any, x: Any) -> Any:
    """Like `x - stop_gradient(x)`, but zero for an infinity too."""
    return tf.custom_gradient(lambda x: (tf.zeros_like(x), tf.identity))(x)


def combine_extrema(
    c: ShardedCall, partial: AnyTensor, reduce: Op, count_ties: Callable[[AnyTensor], AnyTensor]
) -> AnyTensor:
    """The maximum or minimum across replicas. Ties share the gradient, on whichever replicas.

    `count_ties(best)` counts, in Float32, the elements of this replica that equal the result.
    """
    best = _reduce(reduce, Real, c.sharding.stack_replicas(stop_gradient(partial)), 0, False)
    if not issubclass(partial._dtype, Inexact):
        return best
    ties = count_ties(best)
    share = astype(ties / maximum(c.sharding.sum(ties), 1), partial._dtype)
    return best + c.sharding.sum(unary(_zero_with_gradient, Inexact, partial) * share)


def _extremum_op(name: str) -> Op:
    def lower(tf: Any, x: Any, *, cx: LoweringContext, **params: Any) -> Any:
        # In an exported graph, Grappler would move this inside a `sqrt`, which loses a NaN.
        return reduce_extremum(tf, name, x, xla=cx.xla or cx.exported, **params)

    def combine(c: ShardedCall, partial: AnyTensor) -> AnyTensor:
        def count_ties(best: AnyTensor) -> AnyTensor:
            x = c.inputs[0]
            kept = with_shape(best, reduced_shape(x._shape, c.params["axis"], True))
            is_best = astype(x == kept, Float32)
            return build_node(OpCall(_sum, (is_best,), [(best._shape, Float32)], c.params))[0]

        return combine_extrema(c, partial, c.call.op, count_ties)

    return Op(name, lower, contextual=True, axes=along(combine=combine), xla=True)


_sum = _reduction_op("sum", sum_replicas)
_count_nonzero = _reduction_op("count_nonzero", sum_replicas, "sum")
_prod = Op("prod", in_float32(_lower_prod), axes=along(combine=_reduce_again), xla=True)
_mean = _reduction_op("mean", _combine_means)
_logsumexp = _reduction_op("logsumexp", _reduce_again)
_all = _reduction_op("all", _reduce_again)
_any = _reduction_op("any", _reduce_again)
MAX = _extremum_op("max")
MIN = _extremum_op("min")


@overload
def sum(x: Of[NumericT], /, *, axis: Axes = None, keepdims: bool = False) -> Built[NumericT]: ...
@overload
def sum(
    x: Of[Any], /, *, axis: Axes = None, dtype: type[NumericT], keepdims: bool = False
) -> Built[NumericT]: ...
def sum(
    x: Of[Any], /, *, axis: Axes = None, dtype: AnyDType | None = None, keepdims: bool = False
) -> Built[Any]:
    """The sum over `axis`, or all axes. Small integers wrap unless `dtype` converts them first.

    >>> td.sum(td.ones((2, 3)), axis=1).numpy()
    array([3., 3.], dtype=float32)
    """
    return _reduce(_sum, Numeric, x if dtype is None else astype(x, dtype), axis, keepdims)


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
    """The mean over `axis`, or over all axes. Integers are rejected."""
    return _reduce(_mean, Inexact, x, axis, keepdims)


def _variance(tf: Any, x: Any, correction: Any, *, axis: Sequence[int], keepdims: bool) -> Any:
    count = tf.ones((), x.dtype)
    for i in axis:
        count *= tf.cast(size_of(tf, x, i), x.dtype)
    squares = tf.square(x - tf.reduce_mean(x, axis, keepdims=True))
    return tf.reduce_sum(squares, axis, keepdims) / tf.maximum(count - correction, 0)


def _standard_deviation(tf: Any, *inputs: Any, **params: Any) -> Any:
    return safe_sqrt(tf, _variance(tf, *inputs, **params))


def _combine_variances(c: ShardedCall, partial: AnyTensor) -> AnyTensor:
    x, correction = map(widen, c.inputs)
    centred = x - mean(x, axis=c.params["axis"], keepdims=True)
    variance = sum(centred * centred, **c.params) / maximum(_reduced_count(c, x) - correction, 0)
    if c.call.op is _std:
        variance = where(variance == 0, 0, sqrt(variance))
    return astype(variance, partial._dtype)


_var = Op("var", in_float32(_variance), axes=along(combine=_combine_variances), xla=True)
_std = Op("std", in_float32(_standard_deviation), axes=along(combine=_combine_variances), xla=True)


def _apply_variance(op: Op, x: Any, axis: Axes, correction: float, keepdims: bool) -> Built[Any]:
    x, ddof = operands(op.name, (x, correction), Floating)
    if ddof._shape:
        raise ShapeError(f"The correction of {op.name} must be a scalar (got {show(ddof._shape)})")
    return _reduce(op, Floating, x, axis, keepdims, ddof)


def var(
    x: Of[FloatingT], /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False
) -> Built[FloatingT]:
    """The variance: the sum of squared deviations, divided by `count - correction`.

    `correction` is NumPy's `ddof`: 0 gives the population variance, and 1 the sample variance.

    >>> float(td.var(td.asarray([1.0, 3.0]), correction=1))
    2.0
    """
    return _apply_variance(_var, x, axis, correction, keepdims)


def std(
    x: Of[FloatingT], /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False
) -> Built[FloatingT]:
    """The square root of `var`, with the same arguments. Where it is 0, so is its gradient."""
    return _apply_variance(_std, x, axis, correction, keepdims)


def max(x: Of[RealT], /, *, axis: Axes = None, keepdims: bool = False) -> Built[RealT]:
    """The maximum over `axis`, which must not be empty. Ties share the gradient."""
    return _reduce(MAX, Real, x, axis, keepdims)


def min(x: Of[RealT], /, *, axis: Axes = None, keepdims: bool = False) -> Built[RealT]:
    """The minimum over `axis`, which must not be empty. Ties share the gradient."""
    return _reduce(MIN, Real, x, axis, keepdims)


def logsumexp(
    x: Of[FloatingT], /, *, axis: Axes = None, keepdims: bool = False
) -> Built[FloatingT]:
    """`log(sum(exp(x)))`, without overflow.

    >>> float(td.logsumexp(td.asarray([1000.0, 0.0])))
    1000.0
    """
    return _reduce(_logsumexp, Floating, x, axis, keepdims)


def _to_bool(op: str, x: Any) -> AnyTensor:
    x = tensor(op, x, (Numeric, Bool))
    return x if x._dtype is Bool else astype(x, Bool)


def all(x: Of[Any], /, *, axis: Axes = None, keepdims: bool = False) -> Built[Bool]:
    """Whether every element over `axis` is true or nonzero."""
    return _reduce(_all, Bool, _to_bool("all", x), axis, keepdims)


def any(x: Of[Any], /, *, axis: Axes = None, keepdims: bool = False) -> Built[Bool]:
    """Whether any element over `axis` is true or nonzero."""
    return _reduce(_any, Bool, _to_bool("any", x), axis, keepdims)


def count_nonzero(x: Of[Any], /, *, axis: Axes = None, keepdims: bool = False) -> Built[Int32]:
    """The number of elements over `axis` that are true or nonzero.

    >>> int(td.count_nonzero(td.asarray([0.0, 2.0, 3.0])))
    2
    """
    ones = astype(_to_bool("count_nonzero", x), Int32)
    return _reduce(_count_nonzero, Int32, ones, axis, keepdims)
