"""Logistic regression."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, Size
from tfdsl.random import Key


@td.dims("d")
@frozen
class Logistic:
    w: Annotated[F32, "d"]
    b: Annotated[F32, ""]

    def __call__(self, x: Annotated[F32, "n d"]) -> Annotated[F32, "n"]:
        return x @ self.w + self.b


def init(d: Annotated[Size, "d"]) -> Annotated[Logistic, "d"]:
    return Logistic(td.zeros(d), td.zeros(()))


def standardize(x: Annotated[F32, "n d"]) -> Annotated[F32, "n d"]:
    return (x - td.mean(x, axis=0)) / td.std(x, axis=0)


def loss(
    model: Annotated[Logistic, "d"], x: Annotated[F32, "n d"], y: Annotated[F32, "n"]
) -> Annotated[F32, ""]:
    logits = model(standardize(x))
    return td.mean(td.nn.softplus(logits) - y * logits) + 1e-3 * (model.w @ model.w)


def example(
    key: Key,
) -> tuple[Annotated[Logistic, "5"], Annotated[F32, "13 5"], Annotated[F32, "13"]]:
    x = td.random.normal(key, (13, 5))
    return init(5), x, td.astype(x[:, 0] > 0, td.Float32)
