"""Dense and embedding layers, dropout, and the types that all layers share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, TypeAlias, TypeVar

from attrs import frozen

from tfdsl import random
from tfdsl.core.dtypes import BFloat16, Float16, Float32, FloatingT, IntegerT
from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import F32, Of
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import zeros
from tfdsl.ops.embedding import embedding_lookup
from tfdsl.ops.selection import where
from tfdsl.random import Key
from tfdsl.random._initializers import glorot_uniform
from tfdsl.shapes.symbolic import Size

Compute = TypeVar("Compute", bound=Float32 | BFloat16 | Float16)
"""A layer keeps its parameters in `Float32`, and computes in the dtype of its input."""

Initializer: TypeAlias = Callable[[Key, Sequence[int]], F32]


def cast_like(w: Annotated[F32, "*w"], x: Of[Compute]) -> Annotated[Of[Compute], "*w"]:
    return w if x.dtype is w.dtype else astype(w, x.dtype)  # type: ignore[return-value]


@dims("i o")
@frozen
class Dense:
    """`x @ kernel + bias` over the last axis, from `i` input features to `o` output features.

    `init` calls `initializer(key, shape)` for the kernel. The bias starts at zero, or is omitted.

    >>> td.nn.Dense.init(td.random.key(0), 784, 10)(td.ones((32, 784))).shape
    (32, 10)
    """

    kernel: Annotated[F32, "i o"]
    bias: Annotated[F32, "o"] | None = None

    @staticmethod
    def init(
        key: Key,
        i: Annotated[Size, "i"],
        o: Annotated[Size, "o"],
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
    ) -> Annotated[Dense, "i o"]:
        return Dense(initializer(key, (i, o)), zeros(o) if bias else None)

    @checked
    def __call__(self, x: Annotated[Of[Compute], "*batch i"]) -> Annotated[Of[Compute], "*batch o"]:
        y = x @ cast_like(self.kernel, x)
        return y if self.bias is None else y + cast_like(self.bias, x)


@dims("v d")
@frozen
class Embedding:
    """A table of `v` vectors of size `d`, indexed by id. An id out of range is a `RunError`.

    `init` draws the table from a normal distribution with standard deviation `deviation`.

    >>> td.nn.Embedding.init(td.random.key(0), 1000, 16)(td.asarray([[5, 7, 5]])).shape
    (1, 3, 16)
    """

    table: Annotated[F32, "v d"]

    @staticmethod
    def init(
        key: Key, v: Annotated[Size, "v"], d: Annotated[Size, "d"], *, deviation: float = 0.02
    ) -> Annotated[Embedding, "v d"]:
        return Embedding(deviation * random.normal(key, (v, d)))

    @checked
    def __call__(self, ids: Annotated[Of[IntegerT], "*batch"]) -> Annotated[F32, "*batch d"]:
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
