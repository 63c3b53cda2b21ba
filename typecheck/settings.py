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
    # error: Cannot add "width" and "hidden": the sizes width and hidden differ on axis -1  [shape]


def from_elsewhere(c: Config, x: Annotated[F32, "d"]) -> None:
    td.ones(c.width) + x
    # error: Cannot prove that the sizes width and d are equal: it is given "width" and "d"  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.


def changed(c: Config) -> None:
    before = td.ones(c.width)
    c.width *= 2
    before + td.ones(c.width)
    # error: Cannot add "width" and "2*width": the sizes width and 2*width differ on axis -1  [shape]


def computed(a: int, b: int, ratio: float) -> None:
    reveal_type(td.ones((min(a, b), int(a * ratio), int(a * 0.5), math.ceil(a / b), 2**a)))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'min(a,b) int(a*ratio) a//2 (a+b-1)//b (2**a)']"
    td.ones(min(a, b)) + td.ones(min(b, a)) + td.ones(int(a * ratio))[0]
    td.ones(int(ratio * a)) + td.ones(a)
    # error: Cannot add "int(a*ratio)" and "a": the sizes int(a*ratio) and a differ on axis -1  [shape]


def dicts(c: dict[str, int], loose: dict[str, Any], text: str) -> None:
    td.ones(c["width"]) + td.ones(c["width"])
    td.ones((loose["rows"], 2)) + td.ones((loose["rows"], 1))
    loaded = json.loads(text)
    td.ones((2, loaded["rows"])) @ td.ones((loaded["columns"], 2))
    # error: Cannot multiply "2 rows" by "columns 2": the inner sizes rows and columns differ  [shape]
    # note: Did you mean to swap the operands?


def tensors_in_a_dict(batch: dict[str, Any], w: Annotated[F32, "d k"]) -> None:
    batch["x"] @ w
    # error: Cannot prove that the shape "..." fits, since its rank is unknown  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.


def options() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--pixels", type=int, default=784)
    parser.add_argument("-w", "--hidden-width", type=int, default=32)
    parser.add_argument("--rate", type=float, default=0.1)
    args = parser.parse_args()
    w = td.ones((args.pixels, args.hidden_width)) * args.rate
    reveal_type(w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'pixels hidden_width']"
    w @ w
    # error: Cannot multiply "pixels hidden_width" by "pixels hidden_width": the inner sizes hidden_width and pixels differ  [shape]
    # note: Did you mean to transpose the right operand?


def an_option_and_its_default() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--pixels", type=int, default=784)
    td.ones((2, 784)) @ td.ones(parser.parse_args().pixels)
    # error: Cannot prove that the sizes 784 and pixels are equal: it is given "2 784" and "pixels"  [unknown-shape]
    # note: It is unknown since line 89. Annotate where it comes from, or declare its shape with td.ensure_shape.


@frozen
class Batch:
    x: Annotated[F32, "n 3"]
    y: Annotated[I32, "n"]


def own_names(batch: Batch) -> None:
    batch.x * td.astype(batch.y, td.Float32)[:, None]
    batch.x * td.astype(batch.y, td.Float32)
    # error: Cannot multiply the elements of "n 3" and "n": the sizes 3 and n differ on axis -1  [shape]
    # note: Axes line up from the right. Index "n" with [:, None], or pass keepdims=True to the reduction that made it.


def other_names(a: Batch, b: Batch) -> None:
    a.x + b.x
    # error: Cannot prove that the sizes n and n are equal: it is given "n 3" and "n 3"  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.


def a_file_may_hold_that_number(text: str) -> None:
    loaded = json.loads(text)
    td.ones((2, loaded["pixels"])) @ td.ones(784)
    # error: Cannot prove that the sizes pixels and 784 are equal: it is given "2 pixels" and "784"  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.


class Options:
    width, depth = 8, 2

    def __init__(self, **given: int) -> None:
        self.__dict__.update(given)


class Derived:
    def __init__(self, width: int) -> None:
        self.width, self.wide = width, 4 * width

    def may_be_equal(self) -> None:
        td.ones(4 * self.width) + td.ones(self.wide)
        # error: Cannot prove that the sizes 4*width and wide are equal: it is given "4*width" and "wide"  [unknown-shape]
        # note: Annotate where it comes from, or declare its shape with td.ensure_shape.


def overrides() -> None:
    options = Options(width=16)
    vars(options)["depth"] = 3
    reveal_type(td.ones((options.width, options.depth, Options().width)))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '16 3 width']"
