"""A U-Net with two levels, which labels each pixel. The height and width must divide by 4."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32, Size
from tfdsl.random import Key

from .layers import Conv, Dense


@td.dims("c c1 c2 c3 o")
@frozen
class UNet:
    down1: Annotated[Conv, "c c1"]
    down2: Annotated[Conv, "c1 c2"]
    bottom: Annotated[Conv, "c2 c3"]
    up2: Annotated[Conv, "c3+c2 c2"]
    up1: Annotated[Conv, "c2+c1 c1"]
    head: Annotated[Dense, "c1 o"]

    def __call__(self, x: Annotated[F32, "n h w c"]) -> Annotated[F32, "n h w o"]:
        full = td.nn.relu(self.down1(x))
        half = td.nn.relu(self.down2(td.nn.max_pool2d(full, 2)))
        x = td.nn.relu(self.bottom(td.nn.max_pool2d(half, 2)))
        x = td.nn.relu(self.up2(td.concat([upsample(x), half], axis=-1)))
        x = td.nn.relu(self.up1(td.concat([upsample(x), full], axis=-1)))
        return self.head(x)


def upsample(x: Annotated[F32, "n h w c"]) -> Annotated[F32, "n 2*h 2*w c"]:
    return td.repeat(td.repeat(x, 2, axis=1), 2, axis=2)


def init(
    key: Key,
    c: Annotated[Size, "c"],
    widths: tuple[Annotated[Size, "c1"], Annotated[Size, "c2"], Annotated[Size, "c3"]],
    o: Annotated[Size, "o"],
) -> Annotated[UNet, "c c1 c2 c3 o"]:
    c1, c2, c3 = widths
    keys = td.random.split(key, 6)
    return UNet(
        down1=Conv.init(keys[0], c, c1),
        down2=Conv.init(keys[1], c1, c2),
        bottom=Conv.init(keys[2], c2, c3),
        up2=Conv.init(keys[3], c3 + c2, c2),
        up1=Conv.init(keys[4], c2 + c1, c1),
        head=Dense.init(keys[5], c1, o),
    )


def loss(
    model: Annotated[UNet, "c c1 c2 c3 o"], x: Annotated[F32, "n h w c"], y: Annotated[I32, "n h w"]
) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(x), y))


def example(
    key: Key,
) -> tuple[
    Annotated[UNet, "19 11 13 17 23"], Annotated[F32, "3 20 28 19"], Annotated[I32, "3 20 28"]
]:
    x = td.random.normal(key, (3, 20, 28, 19))
    return init(key, 19, (11, 13, 17), 23), x, td.argmax(x, axis=-1)
