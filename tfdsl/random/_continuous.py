"""Continuous distributions."""

from __future__ import annotations

import math
from typing import Any, overload

import numpy as np

from tfdsl.core.dtypes import (
    AnyDType,
    Float32,
    Float64,
    Floating,
    FloatingT,
    UInt32,
    UInt64,
    as_dtype,
    check_dtype,
    float_info,
)
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import literal_value, scalar, tensor
from tfdsl.core.tensor import AnyTensor, Built, Operand, Tensor
from tfdsl.ops.conversion import astype
from tfdsl.ops.lowering.dtypes import constant_like
from tfdsl.ops.lowering.special_functions import normal_cdf, normal_quantile
from tfdsl.ops.manipulation import broadcast_to
from tfdsl.ops.selection import check, clip, where
from tfdsl.ops.transcendental import log
from tfdsl.random._keys import Key, key_bits
from tfdsl.random._philox import bits
from tfdsl.shapes.broadcasting import check_broadcasts_to
from tfdsl.shapes.errors import DTypeError
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.symbolic import ShapeLike, as_shape
from tfdsl.shapes.text import show


@define_op("uniform", axes=INDEPENDENT, xla=True)
def _bits_to_unit(tf: Any, words: Any, *, dtype: AnyDType, without_zero: bool) -> Any:
    """Convert to [0, 1) from only as many top bits as the dtype holds, so nothing rounds to 1."""
    digits = int(float_info(dtype).nmant) + 1
    top = tf.bitwise.right_shift(words, constant_like(tf, words, 8 * words.dtype.size - digits))
    if without_zero:
        top = tf.bitwise.bitwise_or(top, constant_like(tf, words, 1))
    wide = tf.cast(top, tf.float64 if dtype is Float64 else tf.float32)
    return tf.cast(wide * 2.0**-digits, dtype.name)


def draw_unit(
    op: str, key: Key, shape: Shape, dtype: AnyDType, *, without_zero: bool
) -> Built[Any]:
    words = bits(key_bits(op, key), shape, UInt64 if dtype is Float64 else UInt32)
    return apply(_bits_to_unit, (words,), shape, dtype, dtype=dtype, without_zero=without_zero)


def _float_dtype(op: str, dtype: AnyDType) -> AnyDType:
    check_dtype(op, as_dtype(dtype), Floating, "its dtype= must be one of the")
    return dtype


def as_parameter(op: str, name: str, value: Any, shape: Shape, dtype: AnyDType) -> AnyTensor:
    """Convert a distribution's parameter to a tensor of `dtype` that broadcasts to `shape`."""
    x = tensor(op, value) if isinstance(value, Tensor | np.ndarray) else scalar(value, dtype)
    if x._dtype is not dtype:
        raise DTypeError(
            f"{name} of {op} must be {dtype} (got {x._dtype})",
            f"Dtypes are never promoted. Convert it with td.astype(x, td.{dtype}).",
        )
    check_broadcasts_to(f"draw {show(shape)} with {name} {show(x._shape)}", x._shape, shape)
    return x


def _check_ordered(op: str, names: tuple[str, str], low: AnyTensor, high: AnyTensor) -> AnyTensor:
    """Return `low`, after checking `low < high`: now for literals, and otherwise at run time."""
    message = f"{names[0]} of {op} must be less than {names[1]}"
    low_value, high_value = literal_value(low), literal_value(high)
    if low_value is None or high_value is None:
        return check(low, low < high, message)
    if not low_value < high_value:
        raise ValueError(f"{message} (got {low_value} and {high_value})")
    return low


def _to_rank(x: AnyTensor, shape: Shape) -> AnyTensor:
    """Give a non-scalar parameter the result's rank, so that two parameters broadcast together."""
    return x if len(x._shape) in (0, len(shape)) else broadcast_to(x, shape)  # type: ignore[arg-type]


def as_bounds(
    op: str, given: dict[str, Any], shape: Shape, dtype: AnyDType
) -> tuple[AnyTensor, AnyTensor]:
    low, high = (_to_rank(as_parameter(op, *item, shape, dtype), shape) for item in given.items())
    first, second = given
    return _check_ordered(op, (first, second), low, high), high


@overload
def uniform(
    key: Key,
    /,
    shape: ShapeLike = (),
    *,
    minval: Operand[Float32] = 0.0,
    maxval: Operand[Float32] = 1.0,
) -> Built[Float32]: ...
@overload
def uniform(
    key: Key,
    /,
    shape: ShapeLike = (),
    *,
    minval: Operand[FloatingT] = 0.0,
    maxval: Operand[FloatingT] = 1.0,
    dtype: type[FloatingT],
) -> Built[FloatingT]: ...
def uniform(
    key: Key,
    /,
    shape: ShapeLike = (),
    *,
    minval: Any = 0.0,
    maxval: Any = 1.0,
    dtype: AnyDType = Float32,
) -> Built[Any]:
    """Sample uniformly from `[minval, maxval)`. The bounds broadcast to `shape`.

    >>> td.random.uniform(td.random.key(0), 3).numpy().round(3)
    array([0.399, 0.881, 0.736], dtype=float32)
    """
    op, sizes = "random.uniform", as_shape(shape)
    uniforms = draw_unit(op, key, sizes, _float_dtype(op, dtype), without_zero=False)
    if any(isinstance(bound, float) and abs(bound) == math.inf for bound in (minval, maxval)):
        raise ValueError(f"The bounds of {op} must be finite (got {minval} and {maxval})")
    low, high = as_bounds(op, {"minval": minval, "maxval": maxval}, sizes, dtype)
    if (literal_value(low), literal_value(high)) == (0, 1):
        return uniforms
    # `high - low` might overflow, and rounding might reach either end.
    samples = low * (1 - uniforms) + high * uniforms
    return where((samples >= low) & (samples < high), samples, low)


@define_op("normal", axes=INDEPENDENT, xla=True)
def _normal(tf: Any, uniforms: Any) -> Any:
    return tf.math.ndtri(uniforms)


@overload
def normal(key: Key, /, shape: ShapeLike = ()) -> Built[Float32]: ...
@overload
def normal(key: Key, /, shape: ShapeLike = (), *, dtype: type[FloatingT]) -> Built[FloatingT]: ...
def normal(key: Key, /, shape: ShapeLike = (), *, dtype: AnyDType = Float32) -> Built[Any]:
    """Sample from the standard normal distribution, with mean 0 and variance 1.

    >>> td.random.normal(td.random.key(0), (2, 3))
    <Tensor[Build, Float32] "2 3" from normal>
    """
    op, sizes = "random.normal", as_shape(shape)
    wide = Float64 if _float_dtype(op, dtype) is Float64 else Float32
    samples = apply(_normal, (draw_unit(op, key, sizes, wide, without_zero=True),), sizes, wide)
    return samples if dtype is wide else astype(samples, dtype)


@define_op("truncated_normal", axes=INDEPENDENT, xla=True)
def _truncated_normal(tf: Any, uniforms: Any, lower: Any, upper: Any) -> Any:
    # Probabilities are precise near 0 but not near 1, so sample an upper tail as a negated lower.
    sign = tf.where(lower > 0, constant_like(tf, lower, -1), constant_like(tf, lower, 1))
    start, stop = normal_cdf(tf, sign * lower), normal_cdf(tf, sign * upper)
    return sign * normal_quantile(tf, start + (stop - start) * uniforms)


@overload
def truncated_normal(
    key: Key,
    /,
    shape: ShapeLike = (),
    *,
    lower: Operand[Float32] = -2.0,
    upper: Operand[Float32] = 2.0,
) -> Built[Float32]: ...
@overload
def truncated_normal(
    key: Key,
    /,
    shape: ShapeLike = (),
    *,
    lower: Operand[FloatingT] = -2.0,
    upper: Operand[FloatingT] = 2.0,
    dtype: type[FloatingT],
) -> Built[FloatingT]: ...
def truncated_normal(
    key: Key,
    /,
    shape: ShapeLike = (),
    *,
    lower: Any = -2.0,
    upper: Any = 2.0,
    dtype: AnyDType = Float32,
) -> Built[Any]:
    """Sample from the standard normal distribution truncated to `[lower, upper]`.

    >>> bool(td.all(abs(td.random.truncated_normal(td.random.key(0), 1000)) <= 2))
    True
    """
    op, sizes = "random.truncated_normal", as_shape(shape)
    low, high = as_bounds(op, {"lower": lower, "upper": upper}, sizes, _float_dtype(op, dtype))
    uniforms = draw_unit(op, key, sizes, Float64, without_zero=True)
    inputs = (uniforms, astype(low, Float64), astype(high, Float64))
    return clip(astype(apply(_truncated_normal, inputs, sizes, Float64), dtype), low, high)


def _draw_exponential(op: str, key: Key, shape: ShapeLike, dtype: AnyDType) -> Built[Any]:
    wide = Float64 if _float_dtype(op, dtype) is Float64 else Float32
    return -log(draw_unit(op, key, as_shape(shape), wide, without_zero=True))


@overload
def exponential(key: Key, /, shape: ShapeLike = ()) -> Built[Float32]: ...
@overload
def exponential(
    key: Key, /, shape: ShapeLike = (), *, dtype: type[FloatingT]
) -> Built[FloatingT]: ...
def exponential(key: Key, /, shape: ShapeLike = (), *, dtype: AnyDType = Float32) -> Built[Any]:
    """Sample from the exponential distribution with mean 1. Divide by a rate to get another.

    >>> td.random.exponential(td.random.key(0), (2, 3)).shape
    (2, 3)
    """
    return astype(_draw_exponential("random.exponential", key, shape, dtype), dtype)


@overload
def gumbel(key: Key, /, shape: ShapeLike = ()) -> Built[Float32]: ...
@overload
def gumbel(key: Key, /, shape: ShapeLike = (), *, dtype: type[FloatingT]) -> Built[FloatingT]: ...
def gumbel(key: Key, /, shape: ShapeLike = (), *, dtype: AnyDType = Float32) -> Built[Any]:
    """Sample from the standard Gumbel distribution, whose CDF is `exp(-exp(-x))`.

    >>> td.random.gumbel(td.random.key(0), (2, 3)).shape
    (2, 3)
    """
    return astype(-log(_draw_exponential("random.gumbel", key, shape, dtype)), dtype)
