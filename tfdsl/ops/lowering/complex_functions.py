"""Complex functions for which the kernel of either backend is inaccurate.

Those kernels overflow by squaring the parts, cancel near zero, or ignore a signed zero on a cut.
At an infinity they often give NaN, where C99 and the array API standard name a value.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdsl.ops.lowering.conditioning import divide_by_real
from tfdsl.ops.lowering.dtypes import constant_like, float_bits

# If one part is infinite, a result depends only on the class of the other: its sign, the signs of
# its sine and cosine, and whether it is special. This has one number of each class, in the order
# of `_classify`.
_CLASSES = (1.0, 2.0, 5.0, 4.0, -5.0, -4.0, -1.0, -2.0, 0.0, -0.0, math.inf, -math.inf, math.nan)


def _parts(tf: Any, z: Any) -> tuple[Any, Any]:
    return tf.math.real(z), tf.math.imag(z)


def _with_swapped_parts(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Derive `sin` from `sinh`, and so on. Unlike multiplying by `i`, this keeps signed zeros."""

    def swap(tf: Any, z: Any) -> Any:
        return tf.complex(*reversed(_parts(tf, z)))

    return lambda tf, z: swap(tf, function(tf, swap(tf, z)))


def _log(tf: Any, z: Any) -> Any:
    x, y = _parts(tf, z)
    return tf.complex(tf.math.log(tf.abs(z)), tf.atan2(y, x))


def _sinh(tf: Any, z: Any) -> Any:
    x, y = _parts(tf, z)
    accurate = tf.complex(tf.sinh(x) * tf.cos(y), tf.cosh(x) * tf.sin(y))
    return tf.where(tf.abs(x) < 1, accurate, tf.sinh(z))


def _by_odd_symmetry(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Evaluate an odd function in the right half-plane only, so -0.0 is left of its branch cut."""

    def mirrored(tf: Any, z: Any) -> Any:
        is_left = float_bits(tf, tf.math.real(z)) < 0
        y = function(tf, tf.where(is_left, -z, z))
        return tf.where(is_left, -y, y)

    return mirrored


def _atanh(tf: Any, z: Any) -> Any:
    x, y = _parts(tf, z)
    twice = _log(tf, tf.complex(1 + x, y)) - _log(tf, tf.complex(1 - x, -y))
    accurate = divide_by_real(tf, twice, 2)
    return tf.where(tf.abs(tf.abs(z) - 1) < 0.5, accurate, tf.atanh(z))


def _log1p(tf: Any, z: Any) -> Any:
    x, y = _parts(tf, z)
    return tf.where(tf.abs(z) < 0.5, tf.math.log1p(z), _log(tf, tf.complex(1 + x, y)))


_COMPLEX_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "log": _log,
    "log1p": _log1p,
    "sinh": _sinh,
    "sin": _with_swapped_parts(_sinh),
    "atanh": _atanh,
    "atan": _by_odd_symmetry(_with_swapped_parts(_atanh)),
    "asinh": _by_odd_symmetry(lambda tf, z: tf.asinh(z)),
}


def _classify(tf: Any, t: Any) -> Any:
    """The index in `_CLASSES` of the class of each element."""

    def is_negative(x: Any) -> Any:
        return tf.cast(x < 0, tf.int32)

    index = 4 * is_negative(t) + 2 * is_negative(tf.sin(t)) + is_negative(tf.cos(t))
    index = tf.where(tf.equal(t, 0), 8 + is_negative(1 / t), index)
    return tf.where(tf.math.is_nan(t), 12, tf.where(tf.math.is_inf(t), 10 + is_negative(t), index))


@cache
def _values_at_infinity(name: str) -> NDArray[Any]:
    """The C library's result for each class, beside a real and then an imaginary inf and -inf."""
    infinities = math.inf, -math.inf
    points = [complex(x, t) for x in infinities for t in _CLASSES]
    points += [complex(t, y) for y in infinities for t in _CLASSES]
    with np.errstate(all="ignore"):
        # NumPy's own `expm1` and `log1p` have the fault that this corrects.
        values = getattr(np, {"expm1": "exp", "log1p": "log"}.get(name, name))(points)
    return np.asarray(values - 1 if name == "expm1" else values)


def _correct_infinities(tf: Any, name: str, z: Any, result: Any) -> Any:
    x, y = _parts(tf, tf.stop_gradient(z))
    is_real = tf.math.is_inf(x)
    infinity, other = tf.where(is_real, x, y), tf.where(is_real, y, x)
    row = 2 * tf.cast(~is_real, tf.int32) + tf.cast(infinity < 0, tf.int32)
    table = constant_like(tf, z, _values_at_infinity(name))
    values = tf.gather(table, row * len(_CLASSES) + _classify(tf, other))
    return tf.where(tf.math.is_inf(infinity), values, result)


def call_math(tf: Any, x: Any, *, name: str) -> Any:
    """Call the `tf.math` function `name`, or its replacement for complex input."""
    if not x.dtype.is_complex:
        return getattr(tf.math, name)(x)
    if name == "rsqrt":
        return tf.math.reciprocal(tf.sqrt(x))
    replacement = _COMPLEX_FUNCTIONS.get(name)
    result = replacement(tf, x) if replacement else getattr(tf.math, name)(x)
    return _correct_infinities(tf, name, x, result)
