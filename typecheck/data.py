# mypy: enable-error-code="key-reuse"
"""Batches from lists, functions and files keep their shapes."""

from collections.abc import Iterator
from typing import Annotated, reveal_type

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32


@frozen
class Stored:
    x: Annotated[F32, "4", td.io.Feature("point/x", default=0.0)]
    y: Annotated[I32, "", td.io.Feature("point/class")]
    words: Annotated[I32, "t", td.io.Feature(sequence=True)]


@frozen
class Pairs:
    x: Annotated[F32, "n 4"]
    y: Annotated[I32, "n"]


@frozen
class Wide:
    x: Annotated[F32, "n 5"]


@frozen
class Words:
    words: Annotated[I32, "n 7"]


def augment(example: Stored, key: td.random.Key) -> tuple[Annotated[F32, "4"], Annotated[I32, ""]]:
    return example.x + td.random.normal(key, (4,)), example.y


def records() -> None:
    for batch in td.data.from_records("train-*", Stored, Pairs, 8, decode=augment):
        reveal_type(batch.x)
        # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 4']"
    for example in td.io.read_examples(["a", "b"], Stored):
        reveal_type(example.x)
        # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4']"
    td.data.from_records("train-*", Stored, Pairs, 8)
    td.data.from_records("train-*", Stored, Words, 8)
    td.data.from_records("train-*", Stored, Words, 8, pad=td.data.Padding("t", [7]))
    td.data.from_records("train-*", Stored, Wide, 8)
    # error: Argument "x" of "Wide" must have shape "n 5" (got "_ 4"): the sizes 5 and 4 differ  [shape]
    td.data.from_records("train-*", Stored, Pairs, 8, decode=lambda e, key: (e.x[:3], e.y))
    # error: Argument "x" of "Pairs" must have shape "n 4" (got "_ 3"): the sizes 4 and 3 differ  [shape]
    td.data.from_records("train-*", Stored, Wide, 8, decode=lambda e, key: e.x + td.ones(5))
    # error: Cannot add "4" and "5": the sizes 4 and 5 differ on axis -1  [shape]
    td.data.from_records("train-*", Stored, Pairs, 8, decode=lambda e, key: (e.x, e.x[0]))
    # error: Argument "y" of "Pairs" must have dtype Int32 (got Float32)  [dtype]
    # note: Dtypes are never promoted. Use td.astype(x, td.Int32).
    td.data.from_records("train-*", Stored, Wide, 8, decode=lambda e, key: td.random.normal(key, (5,)) + td.random.uniform(key))
    # error: This key was already drawn from on line 59  [key-reuse]
    # note: Give each draw a key of its own, from td.random.split or td.random.fold_in.


def step(w: Annotated[F32, "4"], x: Annotated[F32, "n 4"], key: td.random.Key) -> tuple[Annotated[F32, "4"], td.train.Metrics]:
    return w + td.sum(x, axis=0), {}


def narrow(epoch: int) -> Iterator[Annotated[F32, "8 3"]]:
    yield td.ones((8, 3))


def sources(w: Annotated[F32, "4"], many: list[Annotated[F32, "_ 4"]]) -> None:
    td.train.fit(step, w, [td.ones((8, 4)), td.ones((3, 4))])
    td.train.fit(step, w, many)
    td.train.fit(step, w, lambda epoch: many)
    td.train.fit(step, w, [td.ones((8, 4)), td.ones((8, 3))])
    # error: Argument "x" of "step" must have shape "n 4" (got "8 3"): the sizes 4 and 3 differ  [shape]
    td.train.fit(step, w, lambda epoch: [td.ones((8, 5))])
    # error: Argument "x" of "step" must have shape "n 4" (got "8 5"): the sizes 4 and 5 differ  [shape]
    td.train.fit(step, w, narrow)
    # error: Argument "x" of "step" must have shape "n 4" (got "8 3"): the sizes 4 and 3 differ  [shape]
