"""Random keys, and deriving new keys from them."""

import operator
from typing import Any

import numpy as np
from attrs import frozen

from tfdsl.context import context
from tfdsl.core.dtypes import Int64, Integer
from tfdsl.core.ir.ops import DATA
from tfdsl.core.operands import from_host, scalar, tensor
from tfdsl.core.tensor import I64, AnyTensor, Of, Tensor, host_copy
from tfdsl.ops.conversion import astype
from tfdsl.ops.joining import unstack
from tfdsl.random._philox import FOLD_IN, SPLIT, bits, host_block
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.symbolic import SymbolicSize, is_integer
from tfdsl.shapes.text import show


@frozen
class Key:
    """A random key. Use each key only once: for one sample, one `split` or `fold_in`.

    >>> td.random.key(7)
    Key(bits=<Tensor[Value, Int64] "" 7>)
    """

    __module__ = "tfdsl.random"

    # A scalar, or a batch of keys to be passed to `vmap` or `scan`.
    bits: I64


def key_bits(op: str, key: Key) -> AnyTensor:
    if not isinstance(key, Key):
        raise TypeError(
            f"The first argument of {op} must be a Key (got {type(key).__name__}).\n"
            "Make one with td.random.key(seed)."
        )
    x = tensor(op, key.bits, Int64)
    if x._shape:
        raise ShapeError(
            f"Cannot apply {op} to a batch of keys of shape {show(x._shape)}: it takes one key",
            "Map over them with td.vmap.",
        )
    return x


def _as_int64(op: str, name: str, value: Any) -> AnyTensor:
    if isinstance(value, SymbolicSize):
        return scalar(value, Int64)
    if is_integer(value):
        return from_host(operator.index(value), Int64)
    if not isinstance(value, Tensor | np.ndarray):
        raise TypeError(f"The {name} of {op} must be an integer (got {value!r})")
    x = tensor(op, value, Integer)
    if x._shape:
        raise ShapeError(
            f"The {name} of {op} must be a scalar (got {show(x._shape)})",
            "For a batch of keys, use td.vmap.",
        )
    return x if x._dtype is Int64 else astype(x, Int64)


def _host_value(x: AnyTensor) -> int | None:
    """The value of `x` if it is concrete data, and otherwise None.

    Concrete keys are derived eagerly. Otherwise a key that is split in each iteration of a Python
    loop would be an ever longer expression, recompiled each time.
    """
    if x._node.op is not DATA or context.static:
        return None
    return int(host_copy(x))


def key(seed: int | Of[Any], /) -> Key:
    """Create a key from `seed`, which is any 64-bit signed integer."""
    return Key(_as_int64("random.key", "seed", seed))


def split(key: Key, /, num: int = 2) -> tuple[Key, ...]:
    """Derive `num` independent keys. The key at each index does not depend on `num`.

    >>> key, subkey = td.random.split(td.random.key(0))
    >>> float(td.random.uniform(key)) == float(td.random.uniform(subkey))
    False
    """
    source = key_bits("random.split", key)
    if not is_integer(num):
        raise TypeError(f"num of random.split must be an integer (got {num!r})")
    count = operator.index(num)
    if count < 0:
        raise ValueError(f"num of random.split must not be negative (got {count})")
    if (known := _host_value(source)) is not None:
        return tuple(
            Key(from_host(host_block(known, SPLIT, i // 2)[i % 2], Int64)) for i in range(count)
        )
    return tuple(map(Key, unstack(bits(source, (count,), Int64, SPLIT))))


def fold_in(key: Key, data: int | Of[Any], /) -> Key:
    """Derive a different key for each integer `data`, such as a step number.

    >>> keys = td.vmap(lambda i: td.random.fold_in(td.random.key(0), i))(td.arange(3))
    >>> td.vmap(td.random.normal)(keys).shape
    (3,)
    """
    source, number = key_bits("random.fold_in", key), _as_int64("random.fold_in", "data", data)
    if (known := _host_value(source)) is not None and (block := _host_value(number)) is not None:
        return Key(from_host(host_block(known, FOLD_IN, block)[0], Int64))
    return Key(bits(source, (), Int64, FOLD_IN, number))
