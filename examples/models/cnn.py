"""Two convolutions with pooling, and a dense head on the flattened features."""

from __future__ import annotations

import math
from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32, Size
from tfdsl.random import Key

from .layers import Conv, Dense


@td.dims("h w c c1 c2 o")
@frozen
class Cnn:
    first: Annotated[F32, "5 5 c c1"]
    second: Annotated[Conv, "c1 c2"]
    head: Annotated[Dense, "((h-4)//4)*((w-4)//4)*c2 o"]
    height: Annotated[Size, "h"]
    width: Annotated[Size, "w"]

    def __call__(self, x: Annotated[F32, "n h w c"]) -> Annotated[F32, "n o"]:
        x = td.nn.max_pool2d(td.nn.relu(td.nn.conv2d(x, self.first)), 2)
        x = td.nn.max_pool2d(td.nn.relu(self.second(x)), 2)
        return self.head(td.reshape(x, (x.shape[0], -1)))


def init(
    key: Key,
    image: tuple[Annotated[Size, "h"], Annotated[Size, "w"], Annotated[Size, "c"]],
    c1: Annotated[Size, "c1"],
    c2: Annotated[Size, "c2"],
    o: Annotated[Size, "o"],
) -> Annotated[Cnn, "h w c c1 c2 o"]:
    h, w, c = image
    first, second, head = td.random.split(key, 3)
    kernel = td.random.normal(first, (5, 5, c, c1)) / math.sqrt(25 * c)
    features = ((h - 4) // 4) * ((w - 4) // 4) * c2
    return Cnn(kernel, Conv.init(second, c1, c2), Dense.init(head, features, o), h, w)


def loss(
    model: Annotated[Cnn, "h w c c1 c2 o"], x: Annotated[F32, "n h w c"], y: Annotated[I32, "n"]
) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(x), y))


def example(
    key: Key,
) -> tuple[Annotated[Cnn, "23 29 7 11 13 17"], Annotated[F32, "19 23 29 7"], Annotated[I32, "19"]]:
    x = td.random.normal(key, (19, 23, 29, 7))
    return init(key, (23, 29, 7), 11, 13, 17), x, td.arange(19) % 17
