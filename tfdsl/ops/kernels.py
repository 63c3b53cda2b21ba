"""What lowerings share."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tfdsl.core.nodes import Op


@cache
def kernel(name: str, path: str) -> Op:
    """An op that is just the TensorFlow function at `path`, such as "math.exp"."""
    find = operator.attrgetter(path)
    return Op(name, lambda tf, *inputs, **params: find(tf)(*inputs, **params))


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
