"""Shapes survive records: nested, inherited, generic, copied and held in tuples."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Annotated, Generic, NamedTuple, Self, TypedDict, TypeVar, reveal_type

import attrs
from attrs import define, frozen

import tfdsl as td
from tfdsl import F32, Size

T = TypeVar("T")


@td.dims("i o")
@frozen
class Dense:
    w: Annotated[F32, "i o"]
    b: Annotated[F32, "o"]

    @staticmethod
    def init(i: Annotated[Size, "i"], o: Annotated[Size, "o"]) -> Annotated[Dense, "i o"]:
        return Dense(td.zeros((i, o)), td.zeros(o))

    @classmethod
    def square(cls, n: Annotated[Size, "n"]) -> Annotated[Self, "n n"]:
        return cls(td.eye(n), td.zeros(n))

    @staticmethod
    def swapped(i: Annotated[Size, "i"], o: Annotated[Size, "o"]) -> Annotated[Dense, "i o"]:
        return Dense(td.zeros((o, i)), td.zeros(i))
        # error: The result at ".w" of "swapped" must have shape "i o" (got "o i"): the sizes i and o differ  [shape]
        # note: The axes are in a different order. Is a transpose missing?

    @property
    def width(self) -> Annotated[Size, "o"]:
        return self.w.shape[1]

    @td.function
    def compiled(self, x: Annotated[F32, "n i"]) -> Annotated[F32, "n o"]:
        return self(x)

    def __call__(self, x: Annotated[F32, "*batch i"]) -> Annotated[F32, "*batch o"]:
        return x @ self.w + self.b


@td.dims("i h o")
@frozen
class Mlp:
    first: Annotated[Dense, "i h"]
    middle: tuple[Annotated[Dense, "h h"], ...]
    last: Annotated[Dense, "h o"]
    skip: Annotated[Dense, "i o"] | None = None

    def __call__(self, x: Annotated[F32, "n i"]) -> Annotated[F32, "n o"]:
        h = self.first(x)
        for layer in self.middle:
            h = td.nn.relu(layer(h))
        return self.last(h) if self.skip is None else self.last(h) + self.skip(x)

    def dropped(self, x: Annotated[F32, "n i"]) -> Annotated[F32, "n o"]:
        return self.last(x)
        # error: Argument "x" of "Dense.__call__" must have shape "*batch i" (got "n i"): i is h (from this Dense), and the sizes h and i differ  [shape]


def builds(x: Annotated[F32, "n 4"]) -> None:
    model = Mlp(Dense.init(4, 8), tuple(Dense.square(8) for _ in range(3)), Dense.init(8, 2))
    reveal_type(model)
    # note: Revealed type is "Annotated[records.Mlp, '4 8 2']"
    reveal_type(model(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 2']"
    reveal_type(td.zeros(model.last.width))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '2']"
    reveal_type(model.first.compiled(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 8']"
    reveal_type(Dense.__call__(model.first, x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 8']"
    model.last.compiled(x)
    # error: Argument "x" of "Dense.compiled" must have shape "n i" (got "n 4"): i is 8 (from this Dense), and the sizes 8 and 4 differ  [shape]
    Mlp(Dense.init(4, 8), (Dense.square(8), Dense.square(9)), Dense.init(8, 2))
    # error: Argument "middle[1].w" of "Mlp" must have shape "h h" (got "9 9"): h is 8, and the sizes 8 and 9 differ  [shape]
    reveal_type(attrs.evolve(model, last=Dense.init(8, 3)))
    # note: Revealed type is "Annotated[records.Mlp, '4 8 3']"
    attrs.evolve(model, last=Dense.init(7, 3))
    # error: Argument "last.w" of "Mlp" must have shape "h o" (got "7 3"): h is 8, and the sizes 8 and 7 differ  [shape]
    attrs.evolve(model.first, b=td.ones(8))


def mixed_widths(x: Annotated[F32, "n 4"]) -> Annotated[F32, "n 2"]:
    sizes = [4, 16, 8, 2]
    layers = [Dense.init(i, o) for i, o in itertools.pairwise(sizes)]
    for layer in layers:
        x = layer(x)
    layers[1](x)
    # error: Argument "x" of "Dense.__call__" must have shape "*batch i" (got "n 2"): i is 16 (from this Dense), and the sizes 16 and 2 differ  [shape]
    return x


def unsized(layers: tuple[Dense, ...], x: Annotated[F32, "n i"]) -> Annotated[F32, "n o"]:
    for layer in layers:
        x = layer(x)
    return x


@frozen
class Gated(Dense):
    gate: Annotated[F32, "i o"]

    def __call__(self, x: Annotated[F32, "*rest i"]) -> Annotated[F32, "*rest o"]:
        return super().__call__(x) * td.nn.sigmoid(x @ self.gate)

    def twice(self, x: Annotated[F32, "n i"]) -> Annotated[F32, "n o"]:
        return super().__call__(self(x))
        # error: Argument "x" of "Dense.__call__" must have shape "*batch i" (got "n o"): the sizes i and o differ  [shape]


@td.dims("r i o")
@frozen
class Adapted(Dense):
    down: Annotated[F32, "i r"]
    up: Annotated[F32, "r o"]


def inherits(layer: Annotated[Dense, "3 5"], adapted: Annotated[Adapted, "2 3 5"]) -> None:
    inherits(adapted, adapted)
    inherits(Gated(layer.w, layer.b, layer.w), adapted)
    inherits(Adapted(td.zeros((4, 5)), layer.b, td.zeros((4, 2)), adapted.up), adapted)
    # error: Argument "layer.w" of "inherits" must have shape "3 5" (got "4 5"): the sizes 3 and 4 differ  [shape]
    Gated(layer.w, layer.b, layer.w.T)
    # error: Argument "gate" of "Gated" must have shape "i o" (got "5 3"): i is 3 (from argument "w"), and the sizes 3 and 5 differ  [shape]
    # note: The axes are in a different order. Is a transpose missing?
    if isinstance(layer, Gated):
        reveal_type(layer.gate)
        # note: Revealed type is "Annotated[Tensor[Kind, Float32], '3 5']"


@td.dims("d")
@dataclasses.dataclass(frozen=True)
class Attention:
    w: Annotated[F32, "d d"]
    heads: int

    def __call__(self, x: Annotated[F32, "t d"]) -> Annotated[F32, "t d"]:
        t, d = x.shape
        split = td.reshape(x @ self.w, (t, self.heads, d // self.heads))
        reveal_type(split * td.ones((self.heads, 1)))
        # note: Revealed type is "Annotated[Tensor[Build, Float32], 't heads d//heads']"
        return td.reshape(split, (t, d))


def replaces(layer: Annotated[Attention, "8"]) -> Annotated[Attention, "8"]:
    return dataclasses.replace(layer, w=td.zeros((4, 4)))
    # error: The result at ".w" of "replaces" must have shape "8 8" (got "4 4"): the sizes 8 and 4 differ  [shape]


@td.dims("b h")
class Carry(NamedTuple):
    hidden: Annotated[F32, "b h"]
    cell: Annotated[F32, "b h"]


def named_tuples(carry: Annotated[Carry, "n 7"]) -> Annotated[Carry, "n 7"]:
    hidden, cell = carry
    reveal_type(hidden + cell + carry[0])
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n 7']"
    carry._replace(cell=cell.T)
    # error: Argument "cell" of "Carry" must have shape "b h" (got "7 n"): b is n (from argument "hidden"), and the sizes n and 7 differ  [shape]
    # note: The axes are in a different order. Is a transpose missing?
    return Carry(hidden, cell=cell)


@td.dims("d")
@define
class Mutable:
    total: Annotated[F32, "d"]
    count: int = 0

    def add(self, x: Annotated[F32, "n d"]) -> None:
        self.total = self.total + td.sum(x, axis=0)
        self.total = td.sum(x, axis=1)
        # error: The field "total" of "Mutable" must have shape "d" (got "n"): the sizes d and n differ  [shape]
        self.count += 1


@td.dims("i o")
@define(init=False)
class Built:
    w: Annotated[F32, "i o"]

    def __init__(self, i: Annotated[Size, "i"]) -> None:
        self.w = td.zeros((i, 4))
        self.w = td.zeros((4, i))
        # error: The field "w" of "Built" must have shape "i o" (got "4 i"): the sizes i and 4 differ  [shape]
        # note: The axes are in a different order. Is a transpose missing?


class Plain:
    def __init__(self) -> None:
        self.w: Annotated[F32, "3 4"] = td.zeros((3, 4))
        self.free = td.zeros((3, 4))

    def __call__(self, x: Annotated[F32, "n 4"]) -> Annotated[F32, "n 3"]:
        x @ self.free
        x @ self.w
        # error: Cannot multiply "n 4" by "3 4": the inner sizes 4 and 3 differ  [shape]
        # note: Did you mean to transpose the right operand?
        return x @ self.w.T


@frozen
class Box(Generic[T]):
    item: T

    def get(self) -> T:
        return self.item


def boxes(box: Box[Annotated[F32, "n d"]]) -> Box[Annotated[F32, "d n"]]:
    reveal_type(box.get())
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n d']"
    boxes(Box(box.item[0]))
    # error: Argument "box" of "boxes" must have shape "n d" (got "d"): it needs 2 axes  [shape]
    # note: Is the batch axis missing? Add it with x[None].
    return Box(box.item.T)


class Batch(TypedDict):
    images: Annotated[F32, "n 784"]
    weights: Annotated[F32, "n"]


def typed_dicts(batch: Batch) -> None:
    batch["images"] * batch["weights"][:, None]
    typed_dicts({"images": td.zeros((2, 784)), "weights": td.zeros(3)})
    # error: Argument "batch['weights']" of "typed_dicts" must have shape "n" (got "3"): n is 2 (from argument "batch['images']"), and the sizes 2 and 3 differ  [shape]


@td.dims("d")
@frozen
class Chain:
    w: Annotated[F32, "d d"]
    rest: Annotated[Chain, "d"] | None


def recursive(chain: Annotated[Chain, "4"]) -> Annotated[Chain, "4"]:
    if chain.rest is not None:
        reveal_type(chain.rest.w)
        # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 4']"
    return td.tree.map(lambda w: w * 2, chain)


def either(layer: Annotated[Dense, "d d"] | Annotated[Attention, "d"], x: Annotated[F32, "t d"]) -> None:
    reveal_type(layer(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 't d']"
    if isinstance(layer, Dense):
        reveal_type(layer.b)
        # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'd']"


def wrong_count(layer: Annotated[Dense, "784"]) -> None: ...
# error: Dense takes one size for each of "i o" (got "784")  [shape]


@td.dims("a a")
# error: dims takes each name once (got "a a")  [shape]
@frozen
class Repeated:
    w: Annotated[F32, "a"]


@frozen
class Examples:
    x: Annotated[F32, "n 3"]
    y: Annotated[F32, "n"]


def own_names(layer: Annotated[Dense, "3 1"], batch: Examples, weights: Annotated[F32, "n"]) -> None:
    (layer(batch.x)[:, 0] - batch.y) * weights
    layer(batch.x) - batch.y
    # error: Cannot subtract "n 1" and "n": the result would be "n n", which is the shape of neither  [shape]
    # note: Drop the axis of size 1 from "n 1", or give "n" the same axes. If "n n" is meant, index "n" with [None].
