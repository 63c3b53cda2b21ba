"""What lowerings share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfdsl.core.nodes import Batch, Context


def size_of(tf: Any, x: Any, axis: int) -> Any:
    """The size of an axis: an int if the kernel is specialised to it, else an int32 scalar."""
    size = x.shape[axis]
    return tf.shape(x)[axis] if size is None else size


def shape_vector(tf: Any, shape: Any) -> Any:
    """Sizes, each an int or an int32 scalar, as the vector that TensorFlow's ops take."""
    return tf.convert_to_tensor(list(shape), tf.int32)


def sizes_of(tf: Any, x: Any) -> list[Any]:
    return [size_of(tf, x, axis) for axis in range(x.shape.rank)]


def constant_like(tf: Any, x: Any, value: Any) -> Any:
    """A scalar with the dtype of `x`. Casting would round it to float32 on the way."""
    return tf.constant(np.array(value, x.dtype.as_numpy_dtype), x.dtype)


def to_dtype(tf: Any, x: Any, dtype: Any) -> Any:
    """`tf.cast`, but from real to complex too without a warning about the gradient."""
    dtype = tf.as_dtype(dtype)
    if dtype.is_complex and not x.dtype.is_complex:
        real = tf.cast(x, dtype.real_dtype)
        return tf.complex(real, tf.zeros_like(real))
    return tf.cast(x, dtype)


def in_float32(lower: Callable[..., Any]) -> Callable[..., Any]:
    """Make a lowering work on 16-bit floats in float32, and round only its results."""

    def widened(tf: Any, *inputs: Any, **params: Any) -> Any:
        half = inputs[0].dtype
        if half not in (tf.float16, tf.bfloat16):
            return lower(tf, *inputs, **params)
        wide = [tf.cast(x, tf.float32) if x.dtype == half else x for x in inputs]
        return tf.nest.map_structure(
            lambda y: tf.cast(y, half) if y.dtype == tf.float32 else y, lower(tf, *wide, **params)
        )

    return widened


def in_signed(lower: Callable[..., Any]) -> Callable[..., Any]:
    """Make a lowering work on small and unsigned integers in int32 or int64.

    Sums and products wrap to the same bits either way, so for those it is exact.
    """

    def widened(tf: Any, *inputs: Any, **params: Any) -> Any:
        dtype = inputs[0].dtype
        if not dtype.is_integer or dtype in (tf.int32, tf.int64):
            return lower(tf, *inputs, **params)
        wide = tf.int64 if dtype.size == 8 else tf.int32
        return tf.cast(lower(tf, *[tf.cast(x, wide) for x in inputs], **params), dtype)

    return widened


def float_bits(tf: Any, x: Any) -> Any:
    """The bits of floats, as signed integers of the same width."""
    return tf.bitcast(tf.stop_gradient(x), f"int{8 * x.dtype.size}")


def least_of(tf: Any, x: Any, **how: Any) -> Any:
    """`reduce_min` of integers. For int64, a GPU has a kernel only for the maximum."""
    if x.dtype != tf.int64:
        return tf.reduce_min(x, **how)
    return tf.bitwise.invert(tf.reduce_max(tf.bitwise.invert(x), **how))


def safe_indices(
    tf: Any, cx: Context, indices: Any, size: Any, *, ids: tuple[str, str] | None = None
) -> Any:
    """`indices` as int64 from 0 to `size - 1`. Any that is out of range fails the run.

    A negative index counts from the end. Not so an id, for which `ids` names one thing and many.
    """
    wraps = ids is None and not indices.dtype.is_unsigned
    indices, size = tf.cast(indices, tf.int64), tf.cast(size, tf.int64)
    least, greatest = least_of(tf, indices), tf.reduce_max(indices)
    low = least < (-size if wraps else 0)
    message = "the index {} is out of range for size {}"
    if ids is not None:
        message = f"the {ids[0]} id {{}} is out of range for {{}} {ids[1]}"
    cx.require(~low & (greatest < size), message, tf.where(low, least, greatest), size)
    if wraps:
        indices = tf.where(indices < 0, indices + size, indices)
    return tf.maximum(tf.minimum(indices, size - 1), 0)


def gather(tf: Any, x: Any, indices: Any, axis: int = 0) -> Any:
    """`tf.gather`, which also survives an empty axis so that `safe_indices` can report it."""
    return tf.gather(filled(tf, x, [axis]) if x.shape[axis] == 0 else x, indices, axis=axis)


def merge_axes(tf: Any, x: Any, *groups: Sequence[int]) -> Any:
    """`x` with one axis for each group of its axes. Every axis must be in a group."""
    sizes, order = sizes_of(tf, x), [axis for group in groups for axis in group]
    merged = [math.prod(sizes[axis] for axis in group) for group in groups]
    return tf.reshape(permute(tf, x, order), shape_vector(tf, merged))


def permute(tf: Any, x: Any, order: Sequence[int]) -> Any:
    return x if list(order) == sorted(order) else tf.transpose(x, order)


def other_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def extreme(tf: Any, name: str, x: Any, y: Any, *, xla: bool = True) -> Any:
    """The "maximum" or "minimum" of each pair. Left to itself, XLA would drop a NaN."""
    result = getattr(tf, name)(x, y)
    if not (xla and x.dtype.is_floating):
        return result
    # As on the graph: of two zeros it is the second, with the gradient of the first.
    zero = tf.stop_gradient(y) - (tf.stop_gradient(x) - x)
    result = tf.where(tf.equal(x, 0) & tf.equal(y, 0), zero, result)
    # And the gradient of a NaN goes to the second.
    return tf.where(tf.math.is_nan(x) | tf.math.is_nan(y), tf.stop_gradient(x) + y, result)


def reduce_extreme(tf: Any, name: str, x: Any, *, xla: bool = True, **how: Any) -> Any:
    """The same for a reduction, which is "max" or "min"."""
    if name == "min" and x.dtype.is_integer:
        return least_of(tf, x, **how)
    result = getattr(tf, f"reduce_{name}")(x, **how)
    if not (xla and x.dtype.is_floating):
        return result
    return tf.where(tf.reduce_any(tf.math.is_nan(x), **how), constant_like(tf, x, math.nan), result)


def not_for_xla(reason: str) -> str:
    return f'XLA cannot compile this: {reason}\nUse backend="graph" or "auto".'


def refuse_under_xla(cx: Context) -> None:
    """For a size that depends on data. XLA pads it to a bound, which then leaks into gradients."""
    if cx.xla:
        raise cx.refusal(
            "XLA cannot compile this: the size of the result depends on data.\n"
            'Keep the shape with td.where, or use backend="graph" or "auto".'
        )


def product_of(tf: Any, x: Any, multiply: Callable[[Any], Any], add: Callable[[Any], Any]) -> Any:
    """`multiply(x)` with the right gradient. `add` sums the same groups that it multiplies.

    TensorFlow's gradients of running and segment products divide by `x`, and omit the conjugate.
    """
    plain = tf.stop_gradient(multiply(x))
    if x.dtype.is_integer:
        return plain
    zero, one = tf.equal(x, 0), tf.ones((), x.dtype)
    factors = tf.where(zero, one, x)
    others = multiply(factors)
    finite = tf.math.is_finite(tf.abs(others))
    if x.dtype.is_complex:
        factors = tf.where(tf.math.is_finite(tf.abs(x)), factors, one)
        logs = tf.math.log(factors)
        fixed = tf.stop_gradient(others)
        others = tf.where(finite, fixed * tf.exp(add(logs - tf.stop_gradient(logs))), fixed)
    zeros = add(tf.cast(zero, tf.int32))
    # This is zero too, but it has the gradient of a lone zero among the factors.
    slope = add(tf.where(zero, x, 0 * one)) * tf.where(tf.equal(zeros, 1) & finite, others, 0 * one)
    return tf.where(zeros > 0, plain + slope, others)


def filled(tf: Any, x: Any, axes: Sequence[int]) -> Any:
    """`x` with one zero on each of `axes` that is empty."""
    for axis in axes:
        if not x.shape[axis]:
            sizes = sizes_of(tf, x)
            sizes[axis] = tf.maximum(1 - sizes[axis], 0)
            # Not `tf.pad`: oneDNN aborts the process when it fuses that into some convolutions.
            x = tf.concat([x, tf.zeros(sizes, x.dtype)], axis)
    return x


def batched_along_axis(lower: Callable[..., Any]) -> Callable[..., Any]:
    """The lowering for `vmap` of an op of one tensor that works along `axis`."""

    def batched(tf: Any, x: Any, *, batch: Batch, axis: int | None, **params: Any) -> Any:
        return None if axis is None else lower(tf, x, axis=axis + 1, **params)

    return batched
