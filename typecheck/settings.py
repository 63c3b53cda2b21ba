# mypy: enable-error-code="unknown-shape"
"""An integer that is computed the same way from the same values is one size."""

import argparse
import dataclasses
import json
import math
from typing import Annotated, Any, reveal_type

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32


def round_up(n: int, k: int) -> int:
    return n if n % k == 0 else n + k - n % k


@dataclasses.dataclass
class Config:
    width: int
    hidden: int
    ratio: float = 4.0

    @property
    def wide(self) -> int:
        return round_up(int(self.width * self.ratio), 8)


def fields(c: Config, x: Annotated[F32, "d"]) -> None:
    td.ones(c.wide) + td.ones(c.wide)
    td.ones(c.width) + td.ones(c.hidden)


def from_elsewhere(c: Config, x: Annotated[F32, "d"]) -> None:
    td.ones(c.width) + x


def changed(c: Config) -> None:
    before = td.ones(c.width)
    c.width *= 2
    before + td.ones(c.width)


def computed(a: int, b: int, ratio: float) -> None:
    reveal_type(td.ones((min(a, b), int(a * ratio), int(a * 0.5), math.ceil(a / b), 2**a)))
    td.ones(min(a, b)) + td.ones(min(b, a)) + td.ones(int(a * ratio))[0]
    td.ones(int(ratio * a)) + td.ones(a)


def dicts(c: dict[str, int], loose: dict[str, Any], text: str) -> None:
    td.ones(c["width"]) + td.ones(c["width"])
    td.ones((loose["rows"], 2)) + td.ones((loose["rows"], 1))
    loaded = json.loads(text)
    td.ones((loaded["rows"], 2)) @ td.ones((loaded["columns"], loaded["rows"])).T


def tensors_in_a_dict(batch: dict[str, Any], w: Annotated[F32, "d k"]) -> None:
    batch["x"] @ w


def options() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--pixels", type=int, default=784)
    parser.add_argument("-w", "--hidden-width", type=int, default=32)
    parser.add_argument("--rate", type=float, default=0.1)
    args = parser.parse_args()
    w = td.ones((args.pixels, args.hidden_width)) * args.rate
    reveal_type(w)
    w @ w


def an_option_and_its_default() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--pixels", type=int, default=784)
    td.ones((2, 784)) @ td.ones(parser.parse_args().pixels)


@frozen
class Batch:
    x: Annotated[F32, "n 3"]
    y: Annotated[I32, "n"]


def own_names(batch: Batch) -> None:
    batch.x * td.astype(batch.y, td.Float32)[:, None]
    batch.x * td.astype(batch.y, td.Float32)


def other_names(a: Batch, b: Batch) -> None:
    a.x + b.x
