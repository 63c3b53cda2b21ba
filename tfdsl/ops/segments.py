"""Reductions over the rows that share an id. The ids need not be sorted."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tfdsl.core.dtypes import (
    Family,
    Float32,
    Inexact,
    InexactT,
    Int32,
    IntegerT,
    Numeric,
    NumericT,
    Real,
    RealT,
)
from tfdsl.core.ir.axis_rules import AxisRule, ShardedCall, sum_replicas
from tfdsl.core.ir.build import OpCall, apply, build_node
from tfdsl.core.ir.ops import LoweringContext, Op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import ones_like
from tfdsl.ops.gathering import HostIndices, integer_tensor, take
from tfdsl.ops.lowering.dtypes import constant_like, in_float32, to_dtype
from tfdsl.ops.lowering.indices import safe_indices
from tfdsl.ops.lowering.products import safe_product
from tfdsl.ops.lowering.shapes import at_least, merge_axes, shape_vector, sizes_of
from tfdsl.ops.manipulation import with_shape
from tfdsl.ops.reductions import MAX, MIN, combine_extrema, widen
from tfdsl.ops.selection import maximum
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import same_shape
from tfdsl.shapes.symbolic import as_size, public_size
from tfdsl.shapes.text import show


def _sum(tf: Any, rows: Any, ids: Any, *, count: Any) -> Any:
    return tf.math.unsorted_segment_sum(rows, ids, count)


def _product(tf: Any, rows: Any, ids: Any, *, count: Any) -> Any:
    multiply, add = (
        partial(reduce, segment_ids=ids, num_segments=count)
        for reduce in (tf.math.unsorted_segment_prod, tf.math.unsorted_segment_sum)
    )
    return safe_product(tf, rows, multiply, add)


def _mean(tf: Any, rows: Any, ids: Any, *, count: Any) -> Any:
    counts = tf.maximum(_sum(tf, tf.ones_like(ids), ids, count=count), 1)
    return _sum(tf, rows, ids, count=count) / to_dtype(tf, counts, rows.dtype)[:, None]


def _extremum_lowering(name: str, empty: float) -> Callable[..., Any]:
    def lower(tf: Any, rows: Any, ids: Any, *, count: Any) -> Any:
        result = getattr(tf.math, f"unsorted_segment_{name}")(rows, ids, count)
        if not rows.dtype.is_floating:
            return result
        # TensorFlow starts from the dtype's finite limit, and may ignore NaN, so restore both.
        start, nan = constant_like(tf, rows, empty), constant_like(tf, rows, math.nan)
        codes = tf.where(tf.math.is_nan(rows), 2, tf.cast(tf.not_equal(rows, start), tf.int32))
        code = tf.math.unsorted_segment_max(codes, ids, count)
        return tf.where(code > 1, nan, tf.where(code > 0, result, start))

    return lower


# Each takes a matrix, an in-range id for each row, and the number of segments as `count`.
REDUCERS = {
    "sum": in_float32(_sum),
    "product": in_float32(_product),
    "mean": in_float32(_mean),
    "max": in_float32(_extremum_lowering("max", -math.inf)),
    "min": in_float32(_extremum_lowering("min", math.inf)),
}


def _segment_op(name: str, combine: Callable[[ShardedCall, AnyTensor], AnyTensor]) -> Op:
    def lower(tf: Any, data: Any, ids: Any, *, count: Any, cx: LoweringContext) -> Any:
        id_rank, rank = ids.shape.rank, data.shape.rank
        rows = merge_axes(tf, data, range(id_rank), range(id_rank, rank))
        safe = safe_indices(tf, cx, tf.reshape(ids, [-1]), count, ids=("segment", "segments"))
        # With no segments, even a clamped id would be out of range.
        safe_count = at_least(tf, count, 1)
        result = REDUCERS[name](tf, rows, safe, count=safe_count)[:count]
        return tf.reshape(result, shape_vector(tf, [count, *sizes_of(tf, data)[id_rank:]]))

    axes = AxisRule(lambda c: c.axes[1] is not None, combine)
    return Op(f"segment_{name}", lower, contextual=True, axes=axes, xla=True)


def _combine_means(c: ShardedCall, local: AnyTensor) -> AnyTensor:
    x, ids, count = widen(c.inputs[0]), c.inputs[1], public_size(c.params["count"])
    counts = maximum(segment_sum(astype(ones_like(ids), Int32), ids, count), 1)
    column = (local._shape[0], *[1] * (len(local._shape) - 1))
    counts = with_shape(astype(counts, x._dtype), column)
    return astype(segment_sum(x, ids, count) / counts, local._dtype)


def _combine_extrema(reduce: Op, c: ShardedCall, local: AnyTensor) -> AnyTensor:
    def count_ties(best: AnyTensor) -> AnyTensor:
        x, ids = c.inputs
        is_best = astype(x == take(best, ids, axis=0), Float32)
        results = [(best._shape, Float32)]
        return build_node(OpCall(_segment_sum, (is_best, ids), results, c.params))[0]

    return combine_extrema(c, local, reduce, count_ties)


_segment_sum = _segment_op("sum", sum_replicas)
_segment_mean = _segment_op("mean", _combine_means)
_segment_max = _segment_op("max", partial(_combine_extrema, MAX))
_segment_min = _segment_op("min", partial(_combine_extrema, MIN))


def _reduce_segments(op: Op, family: Family, data: Any, ids: Any, num_segments: int) -> Built[Any]:
    data, ids = tensor(op.name, data, family), integer_tensor(op.name, ids, "ids")
    count, id_rank = as_size(num_segments, "The number of segments"), len(ids._shape)
    if not same_shape(data._shape[:id_rank], ids._shape):
        raise ShapeError(
            f"Cannot apply {op.name} to {show(data._shape)} and the ids {show(ids._shape)}: "
            "the data's shape must start with that of the ids",
            "Give one id for each row.",
        )
    return apply(op, (data, ids), (count, *data._shape[id_rank:]), data._dtype, count=count)


def segment_sum(
    data: Of[NumericT], ids: Of[IntegerT] | HostIndices, /, num_segments: int
) -> Built[NumericT]:
    """Row `i` is the sum of the rows of `data` whose id is `i`. An id out of range fails the run.

    >>> td.segment_sum(td.asarray([1, 2, 4]), td.asarray([2, 0, 2]), 3).numpy()
    array([2, 0, 5], dtype=int32)
    """
    return _reduce_segments(_segment_sum, Numeric, data, ids, num_segments)


def segment_mean(
    data: Of[InexactT], ids: Of[IntegerT] | HostIndices, /, num_segments: int
) -> Built[InexactT]:
    """Like `segment_sum`, for the mean. An empty segment gives 0."""
    return _reduce_segments(_segment_mean, Inexact, data, ids, num_segments)


def segment_max(
    data: Of[RealT], ids: Of[IntegerT] | HostIndices, /, num_segments: int
) -> Built[RealT]:
    """Like `segment_sum`, for the maximum. An empty segment gives -inf, or the lowest integer."""
    return _reduce_segments(_segment_max, Real, data, ids, num_segments)


def segment_min(
    data: Of[RealT], ids: Of[IntegerT] | HostIndices, /, num_segments: int
) -> Built[RealT]:
    """Like `segment_sum`, for the minimum. An empty segment gives inf, or the highest integer."""
    return _reduce_segments(_segment_min, Real, data, ids, num_segments)
