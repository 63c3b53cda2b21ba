# mypy: enable-error-code="unknown-shape", allow-untyped-defs, allow-untyped-calls
"""Where a signature does not decide a call, the body is followed with the caller's values."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Annotated, Any, reveal_type

import attrs

import tfdsl as td
from tfdsl import F32, Size
from tfdsl.nn import Dense
from tfdsl.random import Key, split


def project(x, w):
    return x @ w
    # error: Cannot multiply "2 3" by "5 4": the inner sizes 3 and 5 differ  [shape]


class Stack:
    def __init__(self, key, widths):
        self.layers = []
        for i in range(len(widths) - 1):
            self.layers.append(Dense.init(td.random.fold_in(key, i), widths[i], widths[i + 1]))

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
            # error: Argument "x" of "Dense.__call__" must have shape "*batch i" (got "2 3"): i is 8 (from this Dense), and the sizes 8 and 3 differ  [shape]
        return x


def unannotated(key: Key) -> None:
    reveal_type(project(td.ones((2, 3)), td.ones((3, 4))))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '2 4']"
    project(td.ones((2, 3)), td.ones((5, 4)))
    # note: This call of "project" leads to the error on line 20
    model = Stack(key, [3, 8, 5])
    reveal_type(model(td.ones((2, 3))))
    # note: Revealed type is "Annotated[Tensor[Kind, Any], '2 5']"
    model.layers.reverse()
    model(td.ones((2, 3)))
    # note: This call of "Stack.__call__" leads to the error on line 32


def proved_by_its_calls(x: Annotated[F32, "n _"], w: Annotated[F32, "_ k"]) -> Annotated[F32, "n k"]:
    return x @ w


def never_called(x: Annotated[F32, "n _"], w: Annotated[F32, "_ k"]) -> Annotated[F32, "n k"]:
    return x @ w
    # error: Cannot prove that the sizes _ and _ are equal: it is given "n _" and "_ k"  [unknown-shape]
    # note: It is unknown since line 54. Annotate where it comes from, or declare its shape with td.ensure_shape.


def handed_away(x: Annotated[F32, "n _"], w: Annotated[F32, "_ k"]) -> Annotated[F32, "n k"]:
    return x @ w
    # error: Cannot prove that the sizes _ and _ are equal: it is given "n _" and "_ k"  [unknown-shape]
    # note: It is unknown since line 60. Annotate where it comes from, or declare its shape with td.ensure_shape.


def calls(register: Callable[[object], None]) -> None:
    proved_by_its_calls(td.ones((2, 3)), td.ones((3, 4)))
    handed_away(td.ones((2, 3)), td.ones((3, 4)))
    register(handed_away)


def heads(x: Annotated[F32, "t d"], count: int) -> Annotated[F32, "t _ _"]:
    return td.reshape(x, (x.shape[0], count, x.shape[1] // count))
    # error: Cannot reshape "5 10" to "5 3 3": the element counts 50 and 45 differ  [shape]


def real_sizes_break_an_assumption() -> None:
    heads(td.ones((5, 12)), 3)
    heads(td.ones((5, 10)), 3)
    # note: This call of "heads" leads to the error on line 73


def unflatten(x: Annotated[F32, "n"], h: int, w: int) -> Annotated[F32, "_ _"]:
    return td.reshape(x, (h, w))


def integers_are_decided_by_real_calls() -> None:
    reveal_type(unflatten(td.ones(6), 2, 3))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '2 3']"


def by_flag(x: Annotated[F32, "n i"], y: Annotated[F32, "n o"], residual: bool) -> F32:
    return x + y if residual else y
    # error: Cannot add "n i" and "n o": the sizes i and o differ on axis -1  [shape]
    # note: If "residual" stands for a test of these sizes, make that test here, as in `if x.shape == y.shape:`, or assert it.


def depth_first(x: F32, depth: int) -> F32:
    return x if depth == 0 else depth_first(td.concat([x, x]), depth - 1)


def recursion() -> None:
    reveal_type(depth_first(td.ones(1), 3))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '8']"


def pieces(x: F32) -> Iterator[F32]:
    yield x
    yield x[:1]


def generators(x: Annotated[F32, "n d"]) -> None:
    items = pieces(x)
    reveal_type(td.concat(list(items)))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n+1 d']"
    reveal_type(td.concat([x, *items]))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '_ d']"


def turn_first(items: list[Any]) -> None:
    items[0] = items[0].T


def aliases(x: Annotated[F32, "n d"], flag: bool) -> None:
    first = [x]
    nested = {"rows": first}
    turn_first(nested["rows"])
    reveal_type(first[0])
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'd n']"
    second = [x]
    either = first if flag else second
    either.append(x)
    reveal_type(td.concat(second))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '_ _']"
    # error: Cannot prove that the sizes _ and _ are equal: it is given "_ _"  [unknown-shape]
    # note: It is unknown since line 132. Annotate where it comes from, or declare its shape with td.ensure_shape.


@dataclasses.dataclass(frozen=True)
class Turned:
    w: F32

    def __post_init__(self) -> None:
        object.__setattr__(self, "w", self.w.T)


def with_batch_axis(x: F32) -> F32:
    return x[None]


@attrs.frozen
class Converted:
    x: F32 = attrs.field(converter=with_batch_axis)
    rows: list[F32] = attrs.Factory(list)


def constructors(x: Annotated[F32, "n d"]) -> None:
    reveal_type(Turned(x).w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'd n']"
    reveal_type(td.concat([Converted(x).x, *Converted(x).rows]))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '1 n d']"


def padded(x: Annotated[F32, "n"], width: Annotated[Size, "w"] = 2) -> Annotated[F32, "n+w"]:
    return td.pad(x, ((0, width),))


def defaults(key: Key, x: Annotated[F32, "1 8 8 3"]) -> None:
    reveal_type(padded(td.ones(3)))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '5']"
    reveal_type(td.nn.Conv2d.init(key, 3, 4, 3)(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '1 6 6 4']"


def suppressed(x: Annotated[F32, "n d"], text: str) -> Annotated[F32, "n d"]:
    with contextlib.suppress(ValueError):
        x = x.T
        int(text)
        x = x.T
    return x
    # error: Cannot prove that the sizes n and _ are equal: the result of "suppressed" must be "n d" (got "_ _")  [unknown-shape]
    # note: It is unknown since line 176. Annotate where it comes from, or declare its shape with td.ensure_shape.


def may_not_run(x: Annotated[F32, "n d"], count: int) -> Annotated[F32, "d n"]:
    y = x
    for _ in range(count):
        y = x.T
    return y
    # error: Cannot prove that the sizes d and _ are equal: the result of "may_not_run" must be "d n" (got "_ _")  [unknown-shape]
    # note: It is unknown since line 187. Annotate where it comes from, or declare its shape with td.ensure_shape.


def same_test_twice(x: Annotated[F32, "b t d"], flat: bool) -> Annotated[F32, "b t d"]:
    b, t, d = x.shape
    if flat:
        x = td.reshape(x, (b * t, d))
    x = td.tanh(x)
    return td.reshape(x, (b, t, d)) if flat else x


def padded_if_needed(x: Annotated[F32, "t"], m: Annotated[Size, "m"]) -> Annotated[F32, "_ m"]:
    extra = -x.shape[0] % m
    if extra > 0:
        x = td.pad(x, ((0, extra),))
    return td.reshape(x, (-1, m))


def counts_axes(x: Annotated[F32, "*b d"]) -> Annotated[F32, "*b d"]:
    return x if x.ndim < 6 else x[0]
    # error: Cannot prove that this holds if a "*name" has 5 axes. The result of "counts_axes" must have shape "*b d" (got "b[1] b[2] b[3] b[4] d"): *b is "*b", not "b[1] b[2] b[3] b[4]"  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.


def any_leading_axes(x: Annotated[F32, "... d"], layer: Annotated[Dense, "d d"]) -> F32:
    return x + layer(td.tanh(x))


def growing_widths(key: Key, x: Annotated[F32, "n 4"]) -> Annotated[F32, "n 28"]:
    for sub in split(key, 12):
        x = td.concat([x, Dense.init(sub, x.shape[1], 2)(x)], axis=1)
    return x


def by_class(layer: Dense | td.nn.LayerNorm | None, x: F32) -> F32:
    match layer:
        case Dense():
            return layer(x.T)
        case None:
            return x
    return layer(x)


def only_its_own_branch(key: Key, x: Annotated[F32, "2 3"]) -> None:
    reveal_type(by_class(Dense.init(key, 2, 5), x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '3 5']"
    reveal_type(by_class(td.nn.LayerNorm.init(3), x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '2 3']"


def layers_check_their_numbers(key: Key) -> None:
    td.nn.GroupNorm.init(15, 2)
    # error: The groups of GroupNorm must divide its 15 channels (got 2)  [shape]
    td.nn.Conv2d.init(key, 3, 4, 7)(td.ones((1, 4, 4, 3)))
    # error: The result of "Conv2d.__call__" would have the size -2, as (h+2*p-k)//s+1  [shape]
    # note: The kernel is larger than the padded input.
    attention = td.nn.MultiHeadAttention.init(td.random.key(0), 8, 2, 4)
    attention.decode(td.ones((1, 9, 8)), attention.empty_cache(1, 4))
    # error: Cannot decode 9 tokens with a cache of 4  [shape]
