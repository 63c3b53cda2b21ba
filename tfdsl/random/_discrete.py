"""Discrete distributions and permutations."""

from __future__ import annotations

from typing import Any, overload

from tfdsl.core import dtypes
from tfdsl.core.dtypes import AnyDType, Bool, D, FloatingT, Int32, IntegerT, as_dtype, check_dtype
from tfdsl.core.host import fit_scalar
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import literal_value, tensor
from tfdsl.core.tensor import Built, Of, Operand
from tfdsl.ops.conversion import astype
from tfdsl.ops.gathering import GATHERS_ALONG_AXIS
from tfdsl.ops.reductions import widen
from tfdsl.ops.selection import check
from tfdsl.ops.sorting import argmax, argsort
from tfdsl.ops.transcendental import log
from tfdsl.random._continuous import as_bounds, as_parameter, draw_unit
from tfdsl.random._keys import Key, key_bits
from tfdsl.random._philox import bits
from tfdsl.shapes.axes import normalize_axis
from tfdsl.shapes.symbolic import ShapeLike, SymbolicSize, as_shape, as_size, is_integer


def bernoulli(
    key: Key, /, p: Operand[FloatingT] = 0.5, shape: ShapeLike | None = None
) -> Built[Bool]:
    """Sample booleans that are true with probability `p`. `shape` defaults to that of `p`.

    >>> td.random.bernoulli(td.random.key(0), 0.5, (4,)).numpy()
    array([ True, False, False, False])
    """
    op = "random.bernoulli"
    probability = tensor(op, float(p) if type(p) is int else p, dtypes.Floating)
    sizes = probability._shape if shape is None else as_shape(shape)
    message, number = f"p of {op} must be from 0 to 1", literal_value(probability)
    if number is None:
        probability = check(probability, (probability >= 0) & (probability <= 1), message)
    elif not 0 <= number <= 1:
        raise ValueError(f"{message} (got {number})")
    probability = widen(as_parameter(op, "p", probability, sizes, probability._dtype))
    return draw_unit(op, key, sizes, probability._dtype, without_zero=False) < probability


@define_op("randint", axes=INDEPENDENT, xla=True)
def _randint(tf: Any, words: Any, low: Any, high: Any, *, dtype: AnyDType) -> Any:
    low, high = tf.bitcast(low, tf.int64), tf.bitcast(high, tf.int64)
    # An empty range has already failed the run, but must still not divide by zero.
    span = tf.where(tf.equal(low, high), tf.constant(1, tf.int64), high - low)
    offsets = tf.math.floormod(words, tf.bitcast(span, tf.uint64))
    return tf.cast(low + tf.bitcast(offsets, tf.int64), dtype.name)


@overload
def randint(
    key: Key, /, shape: ShapeLike, minval: Operand[Int32], maxval: Operand[Int32]
) -> Built[Int32]: ...
@overload
def randint(
    key: Key,
    /,
    shape: ShapeLike,
    minval: Operand[IntegerT],
    maxval: Operand[IntegerT],
    *,
    dtype: type[IntegerT],
) -> Built[IntegerT]: ...
def randint(
    key: Key, /, shape: ShapeLike, minval: Any, maxval: Any, *, dtype: AnyDType = Int32
) -> Built[Any]:
    """Sample integers uniformly from `[minval, maxval)`. The bounds broadcast to `shape`.

    >>> td.random.randint(td.random.key(0), (5,), 1, 7).shape
    (5,)
    """
    op, sizes = "random.randint", as_shape(shape)
    check_dtype(op, as_dtype(dtype), dtypes.Integer, "its dtype= must be one of the")
    wide = dtypes.UInt64 if dtype is dtypes.UInt64 else dtypes.Int64
    given = {"minval": minval, "maxval": maxval}
    for (name, bound), excess in zip(given.items(), (0, 1), strict=True):
        if is_integer(bound) and type(bound) is not SymbolicSize:
            # `maxval` is exclusive, so 256 is valid for UInt8.
            fit_scalar(int(bound) - excess * (int(bound) > 0), dtype)
        else:
            given[name] = astype(as_parameter(op, name, bound, sizes, dtype), wide)
    inputs = (bits(key_bits(op, key), sizes, dtypes.UInt64), *as_bounds(op, given, sizes, wide))
    return apply(_randint, inputs, sizes, dtype, dtype=dtype)


def categorical(key: Key, logits: Of[FloatingT], /, *, axis: int = -1) -> Built[Int32]:
    """Sample an index along `axis`, with the probabilities `softmax(logits)`.

    >>> td.random.categorical(td.random.key(0), td.asarray([[0.0, 50.0], [50.0, 0.0]])).numpy()
    array([1, 0], dtype=int32)
    """
    op = "random.categorical"
    scores = widen(tensor(op, logits, dtypes.Floating))
    axis = normalize_axis(op, scores._shape, axis)
    uniforms = draw_unit(op, key, scores._shape, scores._dtype, without_zero=True)
    return argmax(scores - log(-log(uniforms)), axis=axis)


@define_op("permutation", axes=GATHERS_ALONG_AXIS, xla=True)
def _permute(tf: Any, x: Any, order: Any, *, axis: int) -> Any:
    return tf.gather(x, order, axis=axis)


@overload
def permutation(key: Key, x: int, /) -> Built[Int32]: ...
@overload
def permutation(key: Key, x: Of[D], /, *, axis: int = 0) -> Built[D]: ...
def permutation(key: Key, x: Any, /, *, axis: int = 0) -> Built[Any]:
    """Shuffle `x` along `axis`. For an integer `x`, shuffle `arange(x)`.

    >>> sorted(td.random.permutation(td.random.key(0), 4).numpy().tolist())
    [0, 1, 2, 3]
    """
    op = "random.permutation"
    if is_integer(x):
        return argsort(bits(key_bits(op, key), (as_size(x, f"The size of {op}"),), dtypes.Int64))
    items = tensor(op, x)
    axis = normalize_axis(op, items._shape, axis)
    order = argsort(bits(key_bits(op, key), (items._shape[axis],), dtypes.Int64))
    return apply(_permute, (items, order), items._shape, items._dtype, axis=axis)
