"""Layers, batches, the training loop and files keep their shapes."""

from typing import Annotated, reveal_type

from attrs import frozen

import tfdsl as td
from tfdsl import BF16, F32, I32


def new_key() -> td.random.Key:
    return td.random.key(0)


@frozen
class Pairs:
    x: Annotated[F32, "n 4"]
    y: Annotated[I32, "n"]


Model = Annotated[td.nn.Dense, "4 3"]


def layers(images: Annotated[BF16, "n 32 32 3"], x: Annotated[F32, "b t 8"]) -> None:
    down, up = td.nn.Conv2d.init(new_key(), 3, 8, 4, 2, 1), td.nn.ConvTranspose2d.init(new_key(), 8, 1, 4, 2, 1)
    reveal_type(up(down(images)))
    # note: Revealed type is "Annotated[Tensor[Kind, BFloat16], 'n 32 32 1']"
    down(down(images))
    # error: Argument "x" of "Conv2d.__call__" must have shape "n h w i" (got "n 16 16 8"): i is 3 (from this Conv2d), and the sizes 3 and 8 differ  [shape]
    reveal_type(td.nn.LSTM.init(new_key(), 8, 5)(x)[0])
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b t 5']"
    attention = td.nn.MultiHeadAttention.init(new_key(), 8, 2, 4)
    reveal_type(attention.decode(x, attention.empty_cache(x.shape[0], 9))[1].keys)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b 2 9 4']"
    attention.decode(x, attention.empty_cache(1, 9))
    # error: Argument "cache.keys" of "MultiHeadAttention.decode" must have shape "b heads s k" (got "1 2 9 4"): the sizes b and 1 differ  [shape]


def loss(model: Model, batch: Pairs, key: td.random.Key) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(batch.x), batch.y))


def training(data: Pairs, x: Annotated[F32, "60 4"]) -> None:
    optimizer, model = td.optim.adam(0.1), td.nn.Dense.init(new_key(), 4, 3)
    step, batches = td.train.descent(loss, optimizer), td.data.batches(data, 8)
    (trained, _), _ = td.train.fit(step, (model, optimizer.init(model)), batches)
    reveal_type(trained.kernel)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 3']"
    wrong = td.nn.Dense.init(new_key(), 3, 4)
    td.train.fit(step, (wrong, optimizer.init(wrong)), batches)
    # error: Argument "model.kernel" of "loss" must have shape "4 3" (got "3 4"): the sizes 4 and 3 differ  [shape]
    # note: The axes are in a different order. Is a transpose missing?
    for rows in td.data.batches(x, 8):
        reveal_type(rows)
        # note: Revealed type is "Annotated[Tensor[Kind, Float32], '_ 4']"
    for rows in td.data.batches(x, 8, drop_last=True).epoch(1):
        reveal_type(rows)
        # note: Revealed type is "Annotated[Tensor[Kind, Float32], '8 4']"


@td.io.import_saved_model("served")
def served(x: Annotated[F32, "n 4"]) -> Annotated[F32, "n 3"]: ...


def files(graph: td.io.ImportedGraph, model: Model) -> None:
    reveal_type(td.io.load("run", like=model).kernel)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 3']"
    reveal_type(td.data.read_idx("images", "n 28 28", td.UInt8))
    # note: Revealed type is "Annotated[Tensor[Kind, UInt8], 'n 28 28']"
    reveal_type(served(graph.tensor("x", "n 4", td.Float32)))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 3']"
    served(model.kernel)
    # error: Argument "x" of "served" must have shape "n 4" (got "4 3"): the sizes 4 and 3 differ  [shape]
    reveal_type(td.variable(0.5))
    # note: Revealed type is "Annotated[Tensor[Ref, Float32], '']"
