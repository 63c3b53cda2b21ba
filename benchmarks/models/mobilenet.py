"""MobileNetV2, built from a table of stages and a width multiplier."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32
from tfdsl.nn import Conv2d, Dense, DepthwiseConv2d, GroupNorm, relu
from tfdsl.random import Key, fold_in, split

# Expansion, channels, repeats and stride.
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 40, 2, 2)]


def make_divisible(value: float, divisor: int = 4) -> int:
    rounded = max(divisor, int(value + divisor / 2) // divisor * divisor)
    if rounded < 0.9 * value:
        rounded += divisor
    return rounded


@frozen
class InvertedResidual:
    expand: Conv2d | None
    depthwise: DepthwiseConv2d
    norm: GroupNorm
    project: Conv2d
    use_residual: bool

    @staticmethod
    def init(key: Key, inputs: int, outputs: int, stride: int, ratio: int) -> InvertedResidual:
        a, b, c = split(key, 3)
        hidden = round(inputs * ratio)
        return InvertedResidual(
            Conv2d.init(a, inputs, hidden, 1) if ratio != 1 else None,
            DepthwiseConv2d.init(b, hidden, 3, stride, 1),
            GroupNorm.init(hidden, 2),
            Conv2d.init(c, hidden, outputs, 1),
            stride == 1 and inputs == outputs,
        )

    def __call__(self, x: Annotated[F32, "b h w c"]) -> Annotated[F32, "b _ _ _"]:
        y = x if self.expand is None else relu(self.expand(x))
        y = self.project(relu(self.norm(self.depthwise(y))))
        if self.use_residual:
            return x + y
        return y


@frozen
class MobileNet:
    stem: Conv2d
    blocks: list[InvertedResidual]
    last: Conv2d
    classifier: Dense

    @staticmethod
    def init(key: Key, classes: int, multiplier: float = 1.0) -> MobileNet:
        key, a, b, c = split(key, 4)
        channels = make_divisible(32 * multiplier)
        features = make_divisible(60 * max(1.0, multiplier))
        stem = Conv2d.init(a, 3, channels, 3, 2, 1)
        blocks: list[InvertedResidual] = []
        for ratio, width, repeats, stride in STAGES:
            outputs = make_divisible(width * multiplier)
            for i in range(repeats):
                sub = fold_in(key, len(blocks))
                blocks.append(
                    InvertedResidual.init(sub, channels, outputs, stride if i == 0 else 1, ratio)
                )
                channels = outputs
        last = Conv2d.init(b, channels, features, 1)
        return MobileNet(stem, blocks, last, Dense.init(c, features, classes))

    def __call__(self, images: Annotated[F32, "b h w 3"]) -> Annotated[F32, "b classes"]:
        x = relu(self.stem(images))
        for block in self.blocks:
            x = block(x)
        return self.classifier(td.mean(relu(self.last(x)), axis=(1, 2)))


def main() -> None:
    model = MobileNet.init(td.random.key(0), 7, 0.5)
    logits = model(td.ones((5, 36, 44, 3)))
    print(td.sum(logits * td.one_hot(td.zeros(5, td.Int32), 7)))
