"""A multilayer perceptron with any number of hidden layers."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32, Size
from tfdsl.random import Key

from .layers import Dense


@td.dims("i h o")
@frozen
class Mlp:
    first: Annotated[Dense, "i h"]
    hidden: tuple[Annotated[Dense, "h h"], ...]
    last: Annotated[Dense, "h o"]

    def __call__(self, x: Annotated[F32, "n i"]) -> Annotated[F32, "n o"]:
        h = td.nn.relu(self.first(x))
        for layer in self.hidden:
            h = td.nn.relu(layer(h))
        return self.last(h)


def init(
    key: Key, i: Annotated[Size, "i"], h: Annotated[Size, "h"], o: Annotated[Size, "o"], depth: int
) -> Annotated[Mlp, "i h o"]:
    first, last, *others = td.random.split(key, depth + 2)
    hidden = tuple(Dense.init(other, h, h) for other in others)
    return Mlp(Dense.init(first, i, h), hidden, Dense.init(last, h, o))


def loss(
    model: Annotated[Mlp, "i h o"], x: Annotated[F32, "n i"], y: Annotated[I32, "n"]
) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(x), y))


def example(
    key: Key,
) -> tuple[Annotated[Mlp, "5 11 7"], Annotated[F32, "13 5"], Annotated[I32, "13"]]:
    return init(key, 5, 11, 7, depth=2), td.random.normal(key, (13, 5)), td.arange(13) % 7
