"""Dense and embedding layers, and dropout."""

from __future__ import annotations

from typing import Annotated, Generic

from attrs import frozen

from tfdsl import random
from tfdsl.core.dtypes import FloatingT, IntegerT
from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import Of
from tfdsl.nn._dtypes import FLOAT32, Compute, Initializer, Stored, Weight, cast
from tfdsl.ops.creation import zeros
from tfdsl.ops.embedding import embedding_lookup
from tfdsl.ops.selection import where
from tfdsl.random import Key
from tfdsl.random._initializers import glorot_uniform
from tfdsl.shapes.symbolic import Size


@dims("i o")
@frozen
class Dense(Generic[Weight]):
    """`x @ kernel + bias` over the last axis, from `i` input features to `o` output features.

    `init` calls `initializer(key, shape)` for the kernel. The bias starts at zero, or is omitted.
    Here and in every layer, `dtype` is that of the weights, and the result has the input's dtype.

    >>> td.nn.Dense.init(td.random.key(0), 784, 10)(td.ones((32, 784))).shape
    (32, 10)
    >>> td.nn.Dense.init(td.random.key(0), 4, 2, dtype=td.BFloat16).kernel.dtype
    tfdsl.BFloat16
    """

    kernel: Annotated[Of[Weight], "i o"]
    bias: Annotated[Of[Weight], "o"] | None = None

    @staticmethod
    def init(
        key: Key,
        i: Annotated[Size, "i"],
        o: Annotated[Size, "o"],
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[Dense[Stored], "i o"]:
        return Dense(cast(initializer(key, (i, o)), dtype), zeros(o, dtype) if bias else None)

    @checked
    def __call__(self, x: Annotated[Of[Compute], "*batch i"]) -> Annotated[Of[Compute], "*batch o"]:
        y = x @ cast(self.kernel, x.dtype)
        return y if self.bias is None else y + cast(self.bias, x.dtype)


@dims("v d")
@frozen
class Embedding(Generic[Weight]):
    """A table of `v` vectors of size `d`, indexed by id. An id out of range is a `RunError`.

    `init` draws the table from a normal distribution with standard deviation `deviation`.
    The result has the table's dtype.

    >>> td.nn.Embedding.init(td.random.key(0), 1000, 16)(td.asarray([[5, 7, 5]])).shape
    (1, 3, 16)
    """

    table: Annotated[Of[Weight], "v d"]

    @staticmethod
    def init(
        key: Key,
        v: Annotated[Size, "v"],
        d: Annotated[Size, "d"],
        *,
        deviation: float = 0.02,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[Embedding[Stored], "v d"]:
        return Embedding(cast(deviation * random.normal(key, (v, d)), dtype))

    @checked
    def __call__(self, ids: Annotated[Of[IntegerT], "*batch"]) -> Annotated[Of[Weight], "*batch d"]:
        return embedding_lookup(self.table, ids)


def dropout(
    key: Key | None, x: Annotated[Of[FloatingT], "*shape"], rate: float
) -> Annotated[Of[FloatingT], "*shape"]:
    """Zero each element with probability `rate` and rescale the rest. `key=None` disables it.

    >>> td.nn.dropout(td.random.key(0), td.ones(6), 0.5).numpy()
    array([2., 0., 0., 0., 0., 2.], dtype=float32)
    """
    if not 0 <= rate < 1:
        raise ValueError(f"The rate of dropout must be at least 0 and less than 1 (got {rate})")
    if key is None or rate == 0:
        return x
    return where(random.uniform(key, x.shape) < 1 - rate, x * (1 / (1 - rate)), 0)
