"""A residual network: identity blocks, and a projection where the image is halved."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32, Size
from tfdsl.random import Key

from .layers import Conv, Dense, LayerNorm


@td.dims("c")
@frozen
class Block:
    first: Annotated[Conv, "c c"]
    second: Annotated[Conv, "c c"]
    norm: Annotated[LayerNorm, "c"]

    @staticmethod
    def init(key: Key, c: Annotated[Size, "c"]) -> Annotated[Block, "c"]:
        first, second = td.random.split(key)
        return Block(Conv.init(first, c, c), Conv.init(second, c, c), LayerNorm.init(c))

    def __call__(self, x: Annotated[F32, "n h w c"]) -> Annotated[F32, "n h w c"]:
        return td.nn.relu(x + self.norm(self.second(td.nn.relu(self.first(x)))))


@td.dims("i o")
@frozen
class Halving:
    first: Annotated[Conv, "i o"]
    second: Annotated[Conv, "o o"]
    shortcut: Annotated[Dense, "i o"]

    @staticmethod
    def init(
        key: Key, i: Annotated[Size, "i"], o: Annotated[Size, "o"]
    ) -> Annotated[Halving, "i o"]:
        a, b, c = td.random.split(key, 3)
        return Halving(Conv.init(a, i, o), Conv.init(b, o, o), Dense.init(c, i, o))

    def __call__(self, x: Annotated[F32, "n h w i"]) -> Annotated[F32, "n (h+1)//2 (w+1)//2 o"]:
        branch = self.second(td.nn.relu(self.first.halving(x)))
        return td.nn.relu(branch + self.shortcut(x[:, ::2, ::2]))


@td.dims("c c1 c2 o")
@frozen
class ResNet:
    stem: Annotated[Conv, "c c1"]
    early: tuple[Annotated[Block, "c1"], ...]
    halving: Annotated[Halving, "c1 c2"]
    late: tuple[Annotated[Block, "c2"], ...]
    head: Annotated[Dense, "c2 o"]

    def __call__(self, x: Annotated[F32, "n h w c"]) -> Annotated[F32, "n o"]:
        x = self.stem(x)
        for block in self.early:
            x = block(x)
        x = self.halving(x)
        for block in self.late:
            x = block(x)
        return self.head(td.mean(x, axis=(1, 2)))


def init(
    key: Key,
    c: Annotated[Size, "c"],
    c1: Annotated[Size, "c1"],
    c2: Annotated[Size, "c2"],
    o: Annotated[Size, "o"],
) -> Annotated[ResNet, "c c1 c2 o"]:
    stem, early, halving, late, head = td.random.split(key, 5)
    return ResNet(
        Conv.init(stem, c, c1),
        tuple(Block.init(each, c1) for each in td.random.split(early)),
        Halving.init(halving, c1, c2),
        tuple(Block.init(each, c2) for each in td.random.split(late)),
        Dense.init(head, c2, o),
    )


def loss(
    model: Annotated[ResNet, "c c1 c2 o"], x: Annotated[F32, "n h w c"], y: Annotated[I32, "n"]
) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(x), y))


def example(
    key: Key,
) -> tuple[Annotated[ResNet, "5 7 11 13"], Annotated[F32, "23 17 19 5"], Annotated[I32, "23"]]:
    return init(key, 5, 7, 11, 13), td.random.normal(key, (23, 17, 19, 5)), td.arange(23) % 13
