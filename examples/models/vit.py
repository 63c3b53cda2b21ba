"""A vision transformer."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32, Size
from tfdsl.random import Key

from .layers import Attention, Dense, FeedForward, LayerNorm


@td.dims("d heads k f")
@frozen
class Block:
    norm: Annotated[LayerNorm, "d"]
    attention: Annotated[Attention, "d heads k"]
    feed_forward: Annotated[FeedForward, "d f"]

    def __call__(self, x: Annotated[F32, "b t d"]) -> Annotated[F32, "b t d"]:
        return self.feed_forward(x + self.attention(self.norm(x)))


@td.dims("patches p c d heads k f o")
@frozen
class Vit:
    p: Annotated[Size, "p"]
    embed: Annotated[Dense, "p*p*c d"]
    summary: Annotated[F32, "d"]
    positions: Annotated[F32, "patches+1 d"]
    blocks: tuple[Annotated[Block, "d heads k f"], ...]
    head: Annotated[Dense, "d o"]

    def __call__(self, patches: Annotated[F32, "b patches p*p*c"]) -> Annotated[F32, "b o"]:
        summary = td.broadcast_to(self.summary, (patches.shape[0], 1, self.summary.shape[0]))
        x: F32 = td.concat([summary, self.embed(patches)], axis=1) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(x[:, 0])


def cut(
    images: Annotated[F32, "b rows*p columns*p c"], p: Annotated[Size, "p"]
) -> Annotated[F32, "b rows*columns p*p*c"]:
    return td.rearrange(images, "b (rows p) (columns q) c -> b (rows columns) (p q c)", p=p, q=p)


def init(
    key: Key,
    image: tuple[Annotated[Size, "patches"], Annotated[Size, "p"], Annotated[Size, "c"]],
    d: Annotated[Size, "d"],
    heads: Annotated[Size, "heads"],
    k: Annotated[Size, "k"],
    f: Annotated[Size, "f"],
    o: Annotated[Size, "o"],
) -> Annotated[Vit, "patches p c d heads k f o"]:
    patches, p, c = image
    embed, places, head, first, second = td.random.split(key, 5)
    blocks = tuple(
        Block(LayerNorm.init(d), Attention.init(a, d, heads, k), FeedForward.init(b, d, f))
        for a, b in zip(td.random.split(first), td.random.split(second), strict=True)
    )
    positions = td.random.normal(places, (patches + 1, d)) * 0.1
    return Vit(
        p, Dense.init(embed, p * p * c, d), td.zeros(d), positions, blocks, Dense.init(head, d, o)
    )


def loss(
    model: Annotated[Vit, "rows*columns p c d heads k f o"],
    images: Annotated[F32, "b rows*p columns*p c"],
    y: Annotated[I32, "b"],
) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(cut(images, model.p)), y))


def example(
    key: Key,
) -> tuple[
    Annotated[Vit, "35 2 3 11 13 17 19 23"], Annotated[F32, "29 10 14 3"], Annotated[I32, "29"]
]:
    images = td.random.normal(key, (29, 10, 14, 3))
    return init(key, (35, 2, 3), 11, 13, 17, 19, 23), images, td.arange(29) % 23
