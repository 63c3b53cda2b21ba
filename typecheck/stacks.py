# mypy: enable-error-code="unknown-shape"
"""Stacked records, `Sequential`, and the order of the factors in a merged axis."""

from typing import Annotated, reveal_type

import tfdsl as td
from tfdsl import F32
from tfdsl.nn import Dense, Sequential, relu
from tfdsl.random import Key, fold_in, split

Layers = Annotated[td.Stacked[Dense], "l d d"]


def forward(layers: Layers, x: Annotated[F32, "b d"]) -> Annotated[F32, "b d"]:
    reveal_type(layers.kernel)
    return td.scan(lambda x, layer: (layer(x), None), x, layers)[0]


def stacks(key: Key, x: Annotated[F32, "b 4"]) -> None:
    square = td.vmap(lambda i: Dense.init(fold_in(key, i), 4, 4))(td.arange(6))
    reveal_type(forward(square, x))
    reveal_type(forward(td.tree.map(lambda leaf: leaf[:2], square), x))
    forward(td.vmap(lambda i: Dense.init(fold_in(key, i), 4, 5))(td.arange(6)), x)
    forward(Dense.init(key, 4, 4), x)
    square(x)


def too_few_sizes(layers: Annotated[td.Stacked[Dense], "4 4"]) -> None: ...


def sequences(key: Key, x: Annotated[F32, "b 4"]) -> None:
    first, second = (Dense.init(k, i, o) for k, i, o in zip(split(key), (4, 8), (8, 3), strict=True))
    model = Sequential(first, relu, Sequential(second, lambda y: y[:, 0]))
    reveal_type(model(x))
    reveal_type(model[:2](x))
    model[2:](x)
    Sequential(second, relu, first)


def unknown_layers(model: Sequential, x: Annotated[F32, "b 4"]) -> None:
    model(x)


def orders(x: Annotated[F32, "b h t"], mask: Annotated[F32, "b t"]) -> None:
    b, h, t = x.shape
    merged = td.tanh(td.reshape(x, (b * h, t)))
    td.reshape(merged, (b, h, t))
    td.reshape(merged, (h, b, t))
    td.reshape(td.reshape(merged, (-1,)), (h, b, t))
    merged + td.repeat(mask, h, axis=0)
    merged + td.tile(mask, (h, 1))
    td.reshape(td.reshape(x, (b, -1)), (b, t, h))


def an_annotation_has_no_order(x: Annotated[F32, "b*h t"], y: Annotated[F32, "h b t"]) -> None:
    x + td.reshape(y, (-1, y.shape[2]))
