"""Complex functions for which the kernel of either backend is inaccurate.

Those kernels overflow by squaring the parts, cancel near zero, or ignore a signed zero on a cut.
"""

from collections.abc import Callable
from typing import Any

from tfdsl.ops.lowering.dtypes import float_bits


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
    accurate = (_log(tf, tf.complex(1 + x, y)) - _log(tf, tf.complex(1 - x, -y))) / 2
    return tf.where(tf.abs(tf.abs(z) - 1) < 0.5, accurate, tf.atanh(z))


def _log1p(tf: Any, z: Any) -> Any:
    x, y = _parts(tf, z)
    return tf.where(tf.abs(z) < 0.5, tf.math.log1p(z), _log(tf, tf.complex(1 + x, y)))


_COMPLEX_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "log": _log,
    "log1p": _log1p,
    "rsqrt": lambda tf, z: tf.math.reciprocal(tf.sqrt(z)),
    "sinh": _sinh,
    "sin": _with_swapped_parts(_sinh),
    "atanh": _atanh,
    "atan": _by_odd_symmetry(_with_swapped_parts(_atanh)),
    "asinh": _by_odd_symmetry(lambda tf, z: tf.asinh(z)),
}


def call_math(tf: Any, x: Any, *, name: str) -> Any:
    """Call the `tf.math` function `name`, or its replacement for complex input."""
    if x.dtype.is_complex and name in _COMPLEX_FUNCTIONS:
        return _COMPLEX_FUNCTIONS[name](tf, x)
    return getattr(tf.math, name)(x)
