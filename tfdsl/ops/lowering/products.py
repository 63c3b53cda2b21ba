"""Cumulative and segment products, with gradients that are correct at zeros."""

from collections.abc import Callable
from typing import Any


def safe_product(tf: Any, x: Any, multiply: Callable[[Any], Any], add: Callable[[Any], Any]) -> Any:
    """`multiply(x)` with a correct gradient. `add` must sum over the same groups as `multiply`.

    TensorFlow's gradients of cumulative and segment products divide by `x`, and omit the conjugate.
    """
    value = tf.stop_gradient(multiply(x))
    if x.dtype.is_integer:
        return value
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
    # This term is 0, but it carries the gradient where exactly one factor is zero.
    term = add(tf.where(zero, x, 0 * one)) * tf.where(tf.equal(zeros, 1) & finite, others, 0 * one)
    return tf.where(zeros > 0, value + term, others)
