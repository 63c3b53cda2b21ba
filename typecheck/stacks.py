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
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'l d d']"
    return td.scan(lambda x, layer: (layer(x), None), x, layers)[0]


def stacks(key: Key, x: Annotated[F32, "b 4"]) -> None:
    square = td.vmap(lambda i: Dense.init(fold_in(key, i), 4, 4))(td.arange(6))
    reveal_type(forward(square, x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b 4']"
    reveal_type(forward(td.tree.map(lambda leaf: leaf[:2], square), x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b 4']"
    forward(td.vmap(lambda i: Dense.init(fold_in(key, i), 4, 5))(td.arange(6)), x)
    # error: Argument "layers.kernel" of "forward" must have shape "d d" (got "4 5"): d is 4, and the sizes 4 and 5 differ  [shape]
    forward(Dense.init(key, 4, 4), x)
    # error: Argument "layers.kernel" of "forward" must have shape "d d" (got "4"): it needs 2 axes  [shape]
    square(x)
    # error: Argument "self.kernel" of "Dense.__call__" must have shape "i o" (got "6 4 4"): it needs 2 axes  [shape]


def too_few_sizes(layers: Annotated[td.Stacked[Dense], "4 4"]) -> None: ...
# error: Stacked[Dense] takes one size for its leading axis, then one for each of "i o" (got "4 4")  [shape]


def sequences(key: Key, x: Annotated[F32, "b 4"]) -> None:
    first, second = (Dense.init(k, i, o) for k, i, o in zip(split(key), (4, 8), (8, 3), strict=True))
    model = Sequential(first, relu, Sequential(second, lambda y: y[:, 0]))
    reveal_type(model(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Any], 'b']"
    reveal_type(model[:2](x))
    # note: Revealed type is "Annotated[Tensor[Kind, Any], 'b 8']"
    model[2:](x)
    # error: In layer [0] of Sequential: In layer [0] of Sequential: Argument "x" of "Dense.__call__" must have shape "*batch i" (got "b 4"): i is 8 (from this Dense), and the sizes 8 and 4 differ  [shape]
    Sequential(second, relu, first)
    # error: In layer [2] of Sequential: Argument "x" of "Dense.__call__" must have shape "*batch i" (got "... 3"): i is 4 (from this Dense), and the sizes 4 and 3 differ  [shape]


def unknown_layers(model: Sequential, x: Annotated[F32, "b 4"]) -> None:
    model(x)
    # error: Cannot prove that the input fits this Sequential, since its layers are unknown  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.


def orders(x: Annotated[F32, "b h t"], mask: Annotated[F32, "b t"]) -> None:
    b, h, t = x.shape
    merged = td.tanh(td.reshape(x, (b * h, t)))
    td.reshape(merged, (b, h, t))
    td.reshape(merged, (h, b, t))
    # error: Cannot reshape "b*h t" to "h b t": axis 0 was merged as b, then h, and this splits it in another order  [shape]
    # note: Split it in the same order, and then use permute_dims.
    td.reshape(td.reshape(merged, (-1,)), (h, b, t))
    merged + td.repeat(mask, h, axis=0)
    merged + td.tile(mask, (h, 1))
    # error: Cannot add "b*h t" and "b*h t": One axis of size b*h was merged as b, then h, and the other as h, then b  [shape]
    # note: Their rows do not correspond. td.repeat puts its count last, td.tile puts it first, and reshape keeps the order of the axes.
    td.reshape(td.reshape(x, (b, -1)), (b, t, h))
    # error: Cannot reshape "b h*t" to "b t h": axis 1 was merged as h, then t, and this splits it in another order  [shape]
    # note: Split it in the same order, and then use permute_dims.


def an_annotation_has_no_order(x: Annotated[F32, "b*h t"], y: Annotated[F32, "h b t"]) -> None:
    x + td.reshape(y, (-1, y.shape[2]))
