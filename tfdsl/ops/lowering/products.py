"""Cumulative and segment products, with gradients that are correct at zeros."""

from collections.abc import Callable
from typing import Any


def safe_product(tf: Any, x: Any, multiply: Callable[[Any], Any], add: Callable[[Any], Any]) -> Any:
    """`multiply(x)`, with correct first and second derivatives. `add` sums over the same groups.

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
    # The product of one or two zero factors, written with sums. It is 0, but has their derivatives.
    vanishing = tf.where(zero, x, 0 * one)
    single = add(vanishing)
    pair = (single * single - add(vanishing * vanishing)) / 2
    term = tf.where(zeros > 1, pair, single) * tf.where((zeros < 3) & finite, others, 0 * one)
    return tf.where(zeros > 0, value + term, others)
