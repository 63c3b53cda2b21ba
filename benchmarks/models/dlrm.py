"""DLRM, a recommender with embedding tables and pairwise interactions, on data from NumPy."""

from __future__ import annotations

import itertools
from typing import Annotated, Any

import numpy as np
from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32
from tfdsl.nn import Dense, Embedding, Sequential, relu
from tfdsl.random import Key, split

TABLES = (50, 21, 34)
DENSE, WIDTH = 13, 8


@frozen
class Batch:
    dense: Annotated[F32, "n 13"]
    sparse: Annotated[I32, "n 3"]
    clicked: Annotated[F32, "n"]


def mlp(key: Key, sizes: list[int]) -> Sequential:
    layers: list[Any] = []
    for sub, (inputs, outputs) in zip(
        split(key, len(sizes) - 1), itertools.pairwise(sizes), strict=True
    ):
        layers += [Dense.init(sub, inputs, outputs), relu]
    return Sequential(*layers[:-1])


@frozen
class Recommender:
    tables: tuple[Embedding, ...]
    bottom: Sequential
    top: Sequential

    @staticmethod
    def init(key: Key) -> Recommender:
        low, high, *rest = split(key, 2 + len(TABLES))
        tables = tuple(Embedding.init(k, rows, WIDTH) for k, rows in zip(rest, TABLES, strict=True))
        fields = len(TABLES) + 1
        top = mlp(high, [fields * fields + WIDTH, 19, 1])
        return Recommender(tables, mlp(low, [DENSE, 27, WIDTH]), top)

    def __call__(
        self, dense: Annotated[F32, "n d"], sparse: Annotated[I32, "n k"]
    ) -> Annotated[F32, "n"]:
        x = self.bottom(dense)
        vectors = [table(sparse[:, i]) for i, table in enumerate(self.tables)]
        stacked = td.stack([x, *vectors], axis=1)
        pairs = td.reshape(td.tril(stacked @ stacked.mT), (dense.shape[0], -1))
        return self.top(td.concat([x, pairs], axis=1))[:, 0]


def loss(model: Recommender, batch: Batch, key: Key) -> Annotated[F32, ""]:
    logits = model(batch.dense, batch.sparse)
    return td.mean(td.nn.sigmoid_cross_entropy(logits, batch.clicked))


def make_data(rows: int) -> Batch:
    rng = np.random.default_rng(0)
    dense = np.log1p(rng.random((rows, DENSE))).astype(np.float32)
    dense = (dense - dense.mean(axis=0)) / dense.std(axis=0)
    sparse = np.stack([rng.integers(0, size, rows) for size in TABLES], axis=1)
    clicked = (dense[:, 0] > 0).astype(np.float32)
    return Batch(td.asarray(dense), td.asarray(sparse, td.Int32), td.asarray(clicked))


def main() -> None:
    first, second = split(td.random.key(0))
    model, optimizer = Recommender.init(first), td.optim.adam(0.01)
    step = td.train.descent(loss, optimizer)
    print(step((model, optimizer.init(model)), make_data(23), second)[1])
