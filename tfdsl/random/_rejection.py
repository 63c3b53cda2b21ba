"""Gamma, beta and Poisson draws, which try candidates until one is accepted.

Each element takes a 64-bit seed from the key, and expands it by SplitMix64 (Steele et al., 2014).
So its value does not depend on how many tries the others need, on a batch, or on a shard. The tests
are in float64, where the backends' rounding almost never decides one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, overload

from tfdsl.core.dtypes import Float32, Float64, Floating, FloatingT, Int32, UInt64
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import Batch, Op
from tfdsl.core.operands import literal_value, operands
from tfdsl.core.tensor import AnyTensor, Built, Operand
from tfdsl.ops.activations import sigmoid
from tfdsl.ops.conversion import astype
from tfdsl.ops.lowering.conditioning import unknown_derivative
from tfdsl.ops.lowering.dtypes import constant_like
from tfdsl.ops.manipulation import broadcast_to
from tfdsl.ops.selection import check
from tfdsl.ops.transcendental import exp
from tfdsl.random._continuous import as_parameter
from tfdsl.random._keys import Key, key_bits, split
from tfdsl.random._philox import bits
from tfdsl.shapes.broadcasting import broadcast
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.symbolic import ShapeLike, as_shape, public_shape

# At least half of all candidates are accepted, so only a parameter that is invalid gets this far.
_MAX_TRIES = 100
# Counts then fit Int32.
_MAX_RATE = 1e9


def _uniform(tf: Any, seeds: Any, index: Any) -> Any:
    """Item `index` of each seed's stream, as a float64 between 0 and 1."""

    def shifted(z: Any, count: int) -> Any:
        return tf.bitwise.right_shift(z, constant_like(tf, z, count))

    z = seeds + tf.cast(index + 1, tf.uint64) * constant_like(tf, seeds, 0x9E3779B97F4A7C15)
    for count, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = tf.bitwise.bitwise_xor(z, shifted(z, count)) * constant_like(tf, z, factor)
    z = tf.bitwise.bitwise_xor(z, shifted(z, 31))
    return (tf.cast(shifted(z, 12), tf.float64) + 0.5) * 2.0**-52


def _first_accepted(tf: Any, seeds: Any, propose: Callable[[Any, Any], tuple[Any, Any]]) -> Any:
    """`propose(u, v)` makes candidates from two uniforms, and says which to accept."""

    def attempt(i: Any, found: Any, is_done: Any) -> tuple[Any, Any, Any]:
        candidate, ok = propose(_uniform(tf, seeds, 2 * i + 1), _uniform(tf, seeds, 2 * i + 2))
        found, is_done = tf.where(is_done, found, candidate), is_done | ok
        return i + 1, tf.ensure_shape(found, seeds.shape), tf.ensure_shape(is_done, seeds.shape)

    start = tf.constant(0), tf.zeros_like(seeds, tf.float64), tf.zeros_like(seeds, tf.bool)
    _, found, _ = tf.while_loop(
        lambda i, found, is_done: ~tf.reduce_all(is_done),
        attempt,
        start,
        maximum_iterations=_MAX_TRIES,
    )
    return tf.stop_gradient(found)


def _log_gamma(tf: Any, seeds: Any, a: Any) -> Any:
    """Marsaglia and Tsang (2000) for `a + 1`, times `u ** (1 / a)`. Its log cannot underflow."""
    fixed = tf.stop_gradient(a) + 1
    d = fixed - 1 / 3

    def propose(u: Any, v: Any) -> tuple[Any, Any]:
        normal = tf.math.ndtri(u)
        step = normal / tf.sqrt(9 * d)
        growth = step * (3 + step * (3 + step))
        bound = normal * normal / 2 + d * (3 * tf.math.log1p(step) - growth)
        return d * (1 + growth), (step > -1) & (tf.math.log(v) < bound)

    x = _first_accepted(tf, seeds, propose)

    def backward(g: Any) -> Any:
        # Implicit reparameterization (Figurnov et al., 2018). Its series is too slow for large `a`.
        is_large, one = fixed > 1e4, tf.ones_like(x)
        alpha, sample = tf.where(is_large, one, fixed), tf.where(is_large, one, x)
        exact = tf.raw_ops.RandomGammaGrad(alpha=alpha, sample=sample)
        slope = tf.stop_gradient(tf.where(is_large, (1 + x / fixed) / 2, exact) / x)
        return g * (slope + unknown_derivative(tf, a))

    logarithm = tf.custom_gradient(lambda a: (tf.math.log(x), backward))(a)
    return logarithm + tf.math.log(_uniform(tf, seeds, 0)) / a


def _count_events(tf: Any, u: Any, rate: Any) -> Any:
    """Invert the Poisson CDF at `u`, for a rate of at most 10."""

    def step(k: Any, mass: Any, rest: Any, count: Any) -> tuple[Any, ...]:
        mass = mass * rate / k
        results = mass, rest - mass, count + tf.cast(rest > 0, tf.float64)
        return k + 1, *(tf.ensure_shape(x, u.shape) for x in results)

    mass = tf.ensure_shape(tf.exp(-rate), u.shape)
    start = constant_like(tf, u, 1), mass, u - mass, tf.zeros_like(u)
    return tf.while_loop(
        lambda k, mass, rest, count: tf.reduce_any(rest > 0), step, start, maximum_iterations=50
    )[3]


def _poisson(tf: Any, seeds: Any, rate: Any) -> Any:
    """Inversion for small rates, and otherwise Hörmann's transformed rejection (1993)."""
    rate = tf.stop_gradient(rate)
    large = tf.maximum(rate, 10)
    b = 0.931 + 2.53 * tf.sqrt(large)
    a = -0.059 + 0.02483 * b

    def propose(u: Any, v: Any) -> tuple[Any, Any]:
        margin = 0.5 - tf.abs(u - 0.5)
        k = tf.floor((2 * a / margin + b) * (u - 0.5) + large + 0.43)
        height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
        log_mass = k * tf.math.log(large) - large - tf.math.lgamma(k + 1)
        return k, (k >= 0) & (tf.math.log(height) <= log_mass)

    few = _count_events(tf, _uniform(tf, seeds, 0), tf.minimum(rate, 10))
    return tf.cast(tf.where(rate < 10, few, _first_accepted(tf, seeds, propose)), tf.int32)


def _sampler(name: str, lower: Callable[[Any, Any, Any], Any]) -> Op:
    def batched(tf: Any, *inputs: Any, batch: Batch) -> Any:
        return lower(tf, *batch.broadcast(tf, inputs))

    return Op(name, lower, axes=INDEPENDENT, xla=True, vectorizes=False, batched=batched)


_LOG_GAMMA = _sampler("gamma", _log_gamma)
_POISSON = _sampler("poisson", _poisson)


def _parameters(
    op: str, given: dict[str, Any], shape: ShapeLike | None, valid: Callable[[Any], Any], rule: str
) -> tuple[list[AnyTensor], Any]:
    """The checked parameters in Float64, with the shape of the result, and their own dtype."""
    xs = operands(op, [float(x) if type(x) is int else x for x in given.values()], Floating)
    shapes = (x._shape for x in xs)
    sizes = broadcast(f"apply {op} to", *shapes) if shape is None else as_shape(shape)
    found: list[AnyTensor] = []
    for name, x in zip(given, xs, strict=True):
        message, number = f"{name} of {op} must be {rule}", literal_value(x)
        if number is not None and not valid(number):
            raise ValueError(f"{message} (got {number})")
        wide = astype(as_parameter(op, name, x, sizes, x._dtype), Float64)
        wide = check(wide, valid(wide), message) if number is None else wide
        found.append(broadcast_to(wide, public_shape(sizes)))
    return found, xs[0]._dtype


def _draw(op: str, sampler: Op, key: Key, parameter: AnyTensor, dtype: Any) -> Built[Any]:
    shape: Shape = parameter._shape
    return apply(sampler, (bits(key_bits(op, key), shape, UInt64), parameter), shape, dtype)


def _is_concentration(a: Any) -> Any:
    return (a > 0) & (a < math.inf)


@overload
def gamma(key: Key, a: float, /, shape: ShapeLike | None = None) -> Built[Float32]: ...
@overload
def gamma(
    key: Key, a: Operand[FloatingT], /, shape: ShapeLike | None = None
) -> Built[FloatingT]: ...
def gamma(key: Key, a: Any, /, shape: ShapeLike | None = None) -> Built[Any]:
    """Sample from the gamma distribution with concentration `a` and scale 1.

    The result has the dtype of `a`, and by default its shape. It has a gradient for `a`.

    >>> round(float(td.mean(td.random.gamma(td.random.key(0), 3.0, 10_000))))
    3
    """
    op = "random.gamma"
    (wide,), dtype = _parameters(op, {"a": a}, shape, _is_concentration, "positive and finite")
    return astype(exp(_draw(op, _LOG_GAMMA, key, wide, Float64)), dtype)


@overload
def beta(key: Key, a: float, b: float, /, shape: ShapeLike | None = None) -> Built[Float32]: ...
@overload
def beta(
    key: Key, a: Operand[FloatingT], b: Operand[FloatingT], /, shape: ShapeLike | None = None
) -> Built[FloatingT]: ...
def beta(key: Key, a: Any, b: Any, /, shape: ShapeLike | None = None) -> Built[Any]:
    """Sample from the beta distribution, whose mean is `a / (a + b)`.

    The result has the dtype of `a` and `b`, and by default their shape. It has gradients for both.

    >>> round(float(td.mean(td.random.beta(td.random.key(0), 1.0, 4.0, 10_000))), 1)
    0.2
    """
    op, given = "random.beta", {"a": a, "b": b}
    key_bits(op, key)
    wide, dtype = _parameters(op, given, shape, _is_concentration, "positive and finite")
    x, y = (
        _draw(op, _LOG_GAMMA, k, each, Float64) for k, each in zip(split(key), wide, strict=True)
    )
    return astype(sigmoid(x - y), dtype)


def poisson(key: Key, lam: Operand[FloatingT], /, shape: ShapeLike | None = None) -> Built[Int32]:
    """Sample counts from the Poisson distribution with mean `lam`, by default in its shape.

    >>> round(float(td.random.poisson(td.random.key(0), 4.0, 10_000).numpy().mean()))
    4
    """
    op = "random.poisson"
    (wide,), _ = _parameters(
        op, {"lam": lam}, shape, lambda x: (x >= 0) & (x <= _MAX_RATE), "from 0 to 1e9"
    )
    return _draw(op, _POISSON, key, wide, Int32)
