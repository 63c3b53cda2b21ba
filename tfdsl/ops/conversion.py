"""Dtype conversion, which is always explicit."""

from typing import Any

from tfdsl.core.dtypes import AnyDType, Bool, Complex, D, Numeric, Real, as_dtype
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.lowering.dtypes import constant_like, to_dtype
from tfdsl.shapes.errors import DTypeError


def _saturate(tf: Any, x: Any, dtype: Any) -> Any:
    """Clamp explicitly. An out-of-range cast saturates under XLA, but is CPU-specific otherwise."""
    x = tf.cast(x, tf.float32) if x.dtype.size == 2 else x
    above = x >= constant_like(tf, x, float(dtype.max + 1))
    x = tf.maximum(x, constant_like(tf, x, float(dtype.min)))
    # TFLite cannot select between small unsigned integers.
    wide = tf.int32 if dtype.size < 4 else dtype
    inside = tf.cast(tf.where(above | tf.math.is_nan(x), tf.zeros_like(x), x), wide)
    return tf.cast(tf.where(above, tf.constant(dtype.max, wide), inside), dtype)


@define_op("astype", axes=INDEPENDENT, xla=True)
def _astype(tf: Any, x: Any, *, dtype: AnyDType) -> Any:
    target = tf.as_dtype(dtype.name)
    if target == x.dtype:
        return tf.identity(x)
    if target.is_bool:
        return tf.not_equal(x, tf.zeros((), x.dtype))
    if target.is_integer and x.dtype.is_floating:
        return _saturate(tf, x, target)
    return to_dtype(tf, x, target)


def astype(x: Of[Any], dtype: type[D], /) -> Built[D]:
    """Convert `x` to `dtype`.

    Float to integer rounds towards zero, saturates at the dtype's limits and maps NaN to 0.
    Integer to integer wraps around.

    >>> td.astype(td.asarray([-1.7, 2.7, 300.0]), td.Int8).numpy()
    array([ -1,   2, 127], dtype=int8)
    """
    x, target = tensor("astype", x), as_dtype(dtype)
    prefix = f"Cannot convert {x._dtype} to {target}"
    if issubclass(x._dtype, Complex) and issubclass(target, Real):
        raise DTypeError(
            f"{prefix}: that would drop the imaginary part", "Take td.real(x) or td.abs(x) first."
        )
    if x._dtype is not target and not all(
        issubclass(d, Numeric | Bool) for d in (x._dtype, target)
    ):
        raise DTypeError(f"{prefix}: astype converts only numbers and booleans")
    return apply(_astype, (x,), x._shape, target, dtype=target)
