"""Parts of a model keep their shapes, and a replacement of another shape is refuted."""

from typing import Annotated, reveal_type

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32

key = td.random.key(0)


@td.dims("i o")
@frozen
class Linear:
    w: Annotated[F32, "i o"]
    b: Annotated[F32, "o"] | None = None


@td.dims("i o")
@frozen
class Scaled(Linear):
    gain: Annotated[F32, "o"] | None = None


@td.dims("d")
@frozen
class Net:
    body: Annotated[Linear, "4 d"]
    heads: tuple[Annotated[Linear, "d 3"], ...]


def replacing(net: Annotated[Net, "d"], w: Annotated[F32, "4 d"], n: Annotated[I32, "4 d"]) -> None:
    reveal_type(td.tree.replace(net, lambda m: m.body.w, w).body.w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 d']"
    reveal_type(td.tree.replace(net, lambda m: m.body, Scaled(w)).body.w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 d']"
    reveal_type(td.tree.replace(net, lambda m: m.body.b, w[0]).body.w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 d']"
    td.tree.replace(net, lambda m: m.body.w, w.T)
    # error: The replacement for "tree.body.w" must have shape "4 d" (got "d 4")  [shape]
    # note: To change a size, make the record again, as with attrs.evolve.
    td.tree.replace(net, lambda m: m.body.w, n)
    # error: The replacement for "tree.body.w" must be Float32 (got Int32)  [dtype]
    # note: Dtypes are never promoted. Use td.astype(x, td.Float32).
    td.tree.replace(net, lambda m: m.body.b, w[:, 0])
    # error: The replacement for "tree.body.b" must have shape "d" (got "4")  [shape]
    # note: To change a size, make the record again, as with attrs.evolve.
    td.tree.replace(net, lambda m: m.heads[0], Linear(w))
    # error: The replacement for "tree.heads[0].w" must have shape "d 3" (got "4 d")  [shape]
    # note: To change a size, make the record again, as with attrs.evolve.
    td.tree.replace(net, lambda m: (m.body, m.heads[0].w), (net.body, w))
    # error: The replacement for "tree.heads[0].w" must have shape "d 3" (got "4 d")  [shape]
    # note: To change a size, make the record again, as with attrs.evolve.
    td.tree.replace(net, lambda m: m.bdy, w)
    # error: "Net" has no attribute "bdy"; maybe "body"?  [attr-defined]
    grown = td.tree.replace({"ws": [w]}, lambda m: m["ws"], [w, w])
    reveal_type(td.stack(grown["ws"]))
    # note: Revealed type is "Tensor[Build, Float32]"


def mapping(net: Annotated[Net, "d"]) -> None:
    reveal_type(td.tree.map_with_path(lambda path, x: 0 * x if "body" in path else x, net).body.w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 d']"
    reveal_type(td.tree.map_with_path(lambda path, a, b: td.stack([a, b]), net, net).body.w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '2 4 d']"


def total(body: td.tree.Part[Annotated[Net, "d"]], rest: td.tree.Part[Annotated[Net, "d"]]) -> F32:
    return td.sum(reveal_type(td.tree.combine(body, rest).body.w))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 d']"


def partitioning(net: Annotated[Net, "8"], other: Annotated[Net, "9"]) -> None:
    body, rest = td.tree.partition(net, lambda m: m.body)
    body = td.optim.apply_updates(body, td.grad(total)(body, rest))
    reveal_type(td.tree.combine(body, td.tree.map(lambda x: 2 * x, rest)).body.w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 8']"
    total(body, td.tree.partition(other, lambda m: m.body)[1])
    # error: Argument "rest.body.w" of "total" must have shape "4 d" (got "4 9"): d is 8, and the sizes 8 and 9 differ  [shape]


def loss(net: Annotated[Net, "8"], x: Annotated[F32, "n 4"], key: td.random.Key) -> Annotated[F32, ""]:
    return td.sum(x @ net.body.w)


def averaging(net: Annotated[Net, "8"], other: Annotated[Net, "9"], x: Annotated[F32, "n 4"]) -> None:
    optimizer = td.optim.train_only(td.optim.adam(0.1), lambda m: m.heads)
    step, data = td.train.descent(loss, optimizer, ema=0.99), td.data.batches(x, 2)
    (_, _, average), _ = td.train.fit(step, (net, optimizer.init(net), td.optim.EMA.init(net)), data)
    reveal_type(average.update(net, 0.9).params.body.w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 8']"
    average.update(other, 0.9)
    # error: Argument 1 at ".body.w" of "EMA.update" must have shape "4 8" (got "4 9"): the sizes 8 and 9 differ  [shape]
    td.train.fit(step, (other, optimizer.init(other), td.optim.EMA.init(other)), data)
    # error: Argument "net.body.w" of "loss" must have shape "4 8" (got "4 9"): the sizes 8 and 9 differ  [shape]
    td.optim.chain(optimizer, average)
    # error: Argument 2 to "chain" has incompatible type "EMA[Net]"; expected "Optimizer"  [arg-type]


def either_class(layer: Annotated[td.nn.Bidirectional, "4 3"]) -> None:
    reveal_type(td.tree.map(lambda a, b: a - b, layer, layer)(td.ones((2, 5, 4)))[1])
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '2 6']"
