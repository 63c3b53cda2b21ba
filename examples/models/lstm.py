"""An LSTM language model, unrolled by `scan`."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32, Size
from tfdsl.random import Key

from .layers import Dense

State = tuple[Annotated[F32, "b h"], Annotated[F32, "b h"]]


@td.dims("v e h")
@frozen
class Lstm:
    embedding: Annotated[F32, "v e"]
    gates: Annotated[Dense, "e+h 4*h"]
    head: Annotated[Dense, "h v"]

    def cell(self, state: State, x: Annotated[F32, "b e"]) -> tuple[State, Annotated[F32, "b h"]]:
        hidden, memory = state
        i, f, g, o = td.split(self.gates(td.concat([x, hidden], axis=1)), 4, axis=1)
        memory = td.nn.sigmoid(f + 1) * memory + td.nn.sigmoid(i) * td.tanh(g)
        hidden = td.nn.sigmoid(o) * td.tanh(memory)
        return (hidden, memory), hidden

    def __call__(self, tokens: Annotated[I32, "b t"]) -> Annotated[F32, "b t v"]:
        zeros = td.zeros((tokens.shape[0], self.head.w.shape[0]))
        _, outputs = td.scan(self.cell, (zeros, zeros), self.embedding[tokens.T])
        return self.head(td.permute_dims(outputs, (1, 0, 2)))


def init(
    key: Key, v: Annotated[Size, "v"], e: Annotated[Size, "e"], h: Annotated[Size, "h"]
) -> Annotated[Lstm, "v e h"]:
    embedding, gates, head = td.random.split(key, 3)
    table = td.random.normal(embedding, (v, e))
    return Lstm(table, Dense.init(gates, e + h, 4 * h), Dense.init(head, h, v))


def loss(model: Annotated[Lstm, "v e h"], tokens: Annotated[I32, "b t"]) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:]))


def example(key: Key) -> tuple[Annotated[Lstm, "17 5 7"], Annotated[I32, "3 14"]]:
    return init(key, 17, 5, 7), td.random.randint(key, (3, 14), 0, 17)
