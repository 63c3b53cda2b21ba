"""A Swin transformer: attention in shifted windows, and patch merging between stages."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

import tfdsl as td
from tfdsl import F32, Size
from tfdsl.nn import Conv2d, Dense, LayerNorm, gelu, softmax
from tfdsl.random import Key, split


@dataclass
class Settings:
    patch: int = 2
    width: int = 12
    window: int = 3
    depths: list[int] = field(default_factory=lambda: [2, 2])
    heads: list[int] = field(default_factory=lambda: [2, 4])
    mlp_ratio: float = 2.5
    classes: int = 11


def partition(x: Annotated[F32, "b h w c"], size: int) -> Annotated[F32, "_ _ c"]:
    b, h, w, c = x.shape
    x = td.reshape(x, (b, h // size, size, w // size, size, c))
    return td.reshape(td.permute_dims(x, (0, 1, 3, 2, 4, 5)), (-1, size * size, c))


def reverse(
    windows: Annotated[F32, "n t c"], size: int, h: int, w: int
) -> Annotated[F32, "_ _ _ c"]:
    c = windows.shape[-1]
    x = td.reshape(windows, (-1, h // size, w // size, size, size, c))
    return td.reshape(td.permute_dims(x, (0, 1, 3, 2, 4, 5)), (-1, h, w, c))


@td.dims("c")
@dataclass(frozen=True)
class Block:
    norm: Annotated[LayerNorm, "c"]
    qkv: Annotated[Dense, "c 3*c"]
    bias: Annotated[F32, "heads t t"]
    project: Annotated[Dense, "c c"]
    up: Annotated[Dense, "c m"]
    down: Annotated[Dense, "m c"]
    window: int
    shift: int

    @classmethod
    def init(
        cls, key: Key, c: Annotated[Size, "c"], heads: int, shift: int, s: Settings
    ) -> Annotated[Block, "c"]:
        k1, k2, k3, k4 = split(key, 4)
        hidden, tokens = int(c * s.mlp_ratio), s.window**2
        return cls(
            LayerNorm.init(c),
            Dense.init(k1, c, 3 * c),
            td.zeros((heads, tokens, tokens)),
            Dense.init(k2, c, c),
            Dense.init(k3, c, hidden),
            Dense.init(k4, hidden, c),
            s.window,
            shift,
        )

    def attend(self, x: Annotated[F32, "n t c"]) -> Annotated[F32, "n t c"]:
        n, t, c = x.shape
        heads = self.bias.shape[0]
        qkv = td.permute_dims(
            td.reshape(self.qkv(x), (n, t, 3, heads, c // heads)), (2, 0, 3, 1, 4)
        )
        q, k, v = qkv[0], qkv[1], qkv[2]
        y = softmax(q @ k.mT * (c // heads) ** -0.5 + self.bias) @ v
        return self.project(td.reshape(td.permute_dims(y, (0, 2, 1, 3)), (n, t, c)))

    def __call__(self, x: Annotated[F32, "b h w c"]) -> Annotated[F32, "b h w c"]:
        _, h, w, _ = x.shape
        y = self.norm(x)
        if self.shift > 0:
            y = td.roll(y, (-self.shift, -self.shift), axis=(1, 2))
        y = reverse(self.attend(partition(y, self.window)), self.window, h, w)
        if self.shift > 0:
            y = td.roll(y, (self.shift, self.shift), axis=(1, 2))
        x = x + y
        return x + self.down(gelu(self.up(x)))


@td.dims("c")
@dataclass(frozen=True)
class Merge:
    reduce: Annotated[Dense, "4*c 2*c"]

    def __call__(self, x: Annotated[F32, "b h w c"]) -> Annotated[F32, "b h//2 w//2 2*c"]:
        parts = [x[:, i::2, j::2] for i in range(2) for j in range(2)]
        return self.reduce(td.concat(parts, axis=-1))


@dataclass(frozen=True)
class Swin:
    embed: Conv2d
    layers: list[Block | Merge]
    head: Dense

    @classmethod
    def init(cls, key: Key, s: Settings) -> Swin:
        keys = iter(split(key, 16))
        layers: list[Block | Merge] = []
        for stage, (depth, heads) in enumerate(zip(s.depths, s.heads, strict=True)):
            c = s.width * 2**stage
            layers += [
                Block.init(next(keys), c, heads, i % 2 * (s.window // 2), s) for i in range(depth)
            ]
            if stage < len(s.depths) - 1:
                layers.append(Merge(Dense.init(next(keys), 4 * c, 2 * c)))
        embed = Conv2d.init(next(keys), 3, s.width, s.patch, s.patch)
        return cls(embed, layers, Dense.init(next(keys), c, s.classes))

    def __call__(self, images: Annotated[F32, "b h w 3"]) -> Annotated[F32, "b classes"]:
        x = self.embed(images)
        for layer in self.layers:
            x = layer(x)
        return self.head(td.mean(x, axis=(1, 2)))


def main() -> None:
    settings = Settings()
    settings.classes = 7
    logits = Swin.init(td.random.key(0), settings)(td.ones((5, 24, 48, 3)))
    print(logits - td.one_hot(td.zeros(5, td.Int32), 7))
