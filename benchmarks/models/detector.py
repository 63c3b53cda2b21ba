"""A one-stage detector: a residual backbone, a feature pyramid and shared heads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import tfdsl as td
from tfdsl import F32
from tfdsl.nn import Conv2d, relu
from tfdsl.random import Key, split


@dataclass(frozen=True)
class Config:
    widths: tuple[int, ...] = (8, 14, 22)
    pyramid: int = 10
    anchors: int = 3
    classes: int = 7


class Stage:
    def __init__(self, key: Key, inputs: int, outputs: int) -> None:
        a, b, c = split(key, 3)
        self.first = Conv2d.init(a, inputs, outputs, 3, stride=2, padding=1)
        self.second = Conv2d.init(b, outputs, outputs, 3, padding=1)
        self.skip = Conv2d.init(c, inputs, outputs, 1, stride=2)

    def __call__(self, x: F32) -> F32:
        return relu(self.second(relu(self.first(x))) + self.skip(x))


class Pyramid:
    def __init__(self, key: Key, config: Config) -> None:
        self.lateral: list[Conv2d] = []
        self.smooth: list[Conv2d] = []
        for sub, width in zip(split(key, len(config.widths)), config.widths, strict=True):
            a, b = split(sub)
            self.lateral.append(Conv2d.init(a, width, config.pyramid, 1))
            self.smooth.append(Conv2d.init(b, config.pyramid, config.pyramid, 3, padding=1))

    def __call__(self, features: list[F32]) -> list[F32]:
        levels = [conv(x) for conv, x in zip(self.lateral, features, strict=True)]
        for i in range(len(levels) - 1, 0, -1):
            size = levels[i - 1].shape[1:3]
            levels[i - 1] = levels[i - 1] + td.nn.resize(levels[i], size)
        return [conv(x) for conv, x in zip(self.smooth, levels, strict=True)]


class Detector:
    def __init__(self, key: Key, config: Config) -> None:
        pyramid, scores, boxes, *keys = split(key, 3 + len(config.widths))
        inputs = (3, *config.widths[:-1])
        self.config = config
        self.stages = [Stage(k, i, o) for k, i, o in zip(keys, inputs, config.widths, strict=True)]
        self.pyramid = Pyramid(pyramid, config)
        self.scores = Conv2d.init(
            scores, config.pyramid, config.anchors * config.classes, 3, padding=1
        )
        self.boxes = Conv2d.init(boxes, config.pyramid, config.anchors * 4, 3, padding=1)

    def __call__(
        self, images: Annotated[F32, "b h w 3"]
    ) -> tuple[Annotated[F32, "b n c"], Annotated[F32, "b n 4"]]:
        features, x = [], images
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        scores, boxes = [], []
        for level in self.pyramid(features):
            b, h, w, _ = level.shape
            count = h * w * self.config.anchors
            scores.append(td.reshape(self.scores(level), (b, count, self.config.classes)))
            boxes.append(td.reshape(self.boxes(level), (b, count, 4)))
        return td.concat(scores, axis=1), td.concat(boxes, axis=1)


def overlap(a: Annotated[F32, "n 4"], b: Annotated[F32, "m 4"]) -> Annotated[F32, "n m"]:
    low = td.maximum(a[:, None, :2], b[None, :, :2])
    high = td.minimum(a[:, None, 2:], b[None, :, 2:])
    return td.prod(relu(high - low), axis=-1)


def main() -> None:
    scores, boxes = Detector(td.random.key(0), Config())(td.ones((2, 40, 56, 3)))
    best = td.max(td.vmap(overlap)(boxes, td.ones((2, 5, 4))), axis=2)
    print(td.sum(td.nn.sigmoid(scores) * best[..., None]))
