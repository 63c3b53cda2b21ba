"""Shapes survive rebinding, branches and loops."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Final, reveal_type

import numpy as np

import tfdsl as td
from tfdsl import F32, I32, Size

WIDTH: Final = 64
HIDDEN: Final = WIDTH * 2
IMAGE: Final = (28, 28)
CLASSES = 10
SIZES = [784, 128, 10]


def rebinding(x: Annotated[F32, "n i"], w: Annotated[F32, "i o"]) -> Annotated[F32, "n o"]:
    x = td.nn.relu(x @ w)
    x += 1.0
    x @ w
    # error: Cannot multiply "n o" by "i o": the inner sizes o and i differ  [shape]
    # note: Did you mean to transpose the right operand?
    return x


def constants(x: Annotated[F32, "n 64"]) -> Annotated[F32, "n 10"]:
    h = x @ td.zeros((WIDTH, HIDDEN))
    reveal_type(h @ td.zeros((WIDTH * 2, math.prod(IMAGE))))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n 784']"
    h @ td.zeros((SIZES[0], SIZES[-1]))
    # error: Cannot multiply "n 128" by "784 10": the inner sizes 128 and 784 differ  [shape]
    return h @ td.zeros((SIZES[1], CLASSES))


def arithmetic(x: Annotated[F32, "b t d"], heads: int) -> Annotated[F32, "b t d"]:
    b, t, d = x.shape
    split = td.reshape(x, (b, t, heads, d // heads))
    reveal_type(split)
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'b t heads d//heads']"
    reveal_type(td.zeros(x.shape[:-1] + (2 * d + 1,)))  # noqa: RUF005
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'b t 2*d+1']"
    reveal_type(td.zeros((*x.shape[1:], len(x), x.ndim, x.size)))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 't d b 3 b*d*t']"
    n, e = x.shape
    # error: Cannot unpack the shape "b t d", which has 3 axes, into 2 names  [shape]
    reveal_type(td.zeros(divmod(d, 2)))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'd//2 d-2*(d//2)']"
    x.shape[3]
    # error: Cannot take the size of axis 3 of the shape "b t d": it has 3 axes  [shape]
    q, k, v = td.split(x, 2, axis=-1)
    # error: Cannot unpack 2 values into 3 names  [shape]
    return td.reshape(split, (b, t, -1))


def scaled(x: Annotated[F32, "n d"], w: Annotated[F32, "d k"]) -> Annotated[F32, "n k"]:
    d = x.shape[-1]
    reveal_type(x / d**0.5 / math.sqrt(d) / np.sqrt(d) * (1 / d) * d**-0.5)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n d']"
    return x / d**0.5
    # error: The result of "scaled" must have shape "n k" (got "n d"): the sizes k and d differ  [shape]


def plain_int(x: Annotated[F32, "n d"], n: int) -> Annotated[F32, "n d"]:
    return x + td.zeros((n, 1))
    # error: Cannot add "n d" and "n 1": the sizes n and n differ on axis -2  [shape]
    # note: One name has two sizes here. An int is the size in a shape string only if it is an Annotated[Size, "n"], and a name that only a result has is a new size at each call.


def sized_int(x: Annotated[F32, "n d"], n: Annotated[Size, "n"]) -> Annotated[F32, "n d"]:
    return x + td.zeros((n, 1))


def branches(x: Annotated[F32, "n d"], w: Annotated[F32, "d k"], deep: bool) -> Annotated[F32, "n d"]:
    if deep:
        y = x @ w
        y @ w
        # error: Cannot multiply "n k" by "d k": the inner sizes k and d differ  [shape]
        # note: Did you mean to transpose the right operand?
    else:
        y = x
    reveal_type(y)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n _']"
    if x.ndim == 3:
        return x[0, 0, 0]
    return y @ w.T if deep else x


def early_return(x: Annotated[F32, "n d"], flat: bool) -> Annotated[F32, "n d"]:
    if flat:
        return td.reshape(x, (-1,))
        # error: The result of "early_return" must have shape "n d" (got "d*n"): it needs 2 axes  [shape]
    return x


def guarded(x: Annotated[F32, "n d"], y: Annotated[F32, "m e"]) -> Annotated[F32, "n d"]:
    if x.shape == y.shape:
        return x + y
    if y.shape[0] == 1 and x.shape[1] == y.shape[1]:
        x = x + y
    reveal_type(x)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n d']"
    if x.shape[0] != y.shape[0]:
        raise ValueError
    assert x.shape[1] == y.shape[1]
    return y * x


def unguarded(x: Annotated[F32, "n d"], y: Annotated[F32, "m d"]) -> Annotated[F32, "n d"]:
    if x.shape[0] == y.shape[0] or x.shape[0] > 4:
        return x + y
        # error: Cannot add "n d" and "m d": the sizes n and m differ on axis -2  [shape]
    return x


def optional(x: Annotated[F32, "n d"], bias: Annotated[F32, "d"] | None = None) -> Annotated[F32, "n d"]:
    if bias is not None:
        x = x + bias
        x.T + bias
        # error: Cannot add "d n" and "d": the sizes n and d differ on axis -1  [shape]
        # note: Axes line up from the right. Index "d" with [:, None], or pass keepdims=True to the reduction that made it.
    return x if bias is None else x * bias


def uses_optional(x: Annotated[F32, "n d"]) -> None:
    reveal_type(optional(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n d']"
    optional(x, bias=x[0])
    optional(bias=x[:, 0], x=x)
    # error: Argument "bias" of "optional" must have shape "d" (got "n"): the sizes d and n differ  [shape]


def steady(x: Annotated[F32, "n d"], w: Annotated[F32, "d d"], steps: int) -> Annotated[F32, "n d"]:
    for _ in range(steps):
        x = td.tanh(x @ w)
    while steps > 0:
        x, steps = x @ w, steps - 1
    return x


def second_round(x: Annotated[F32, "n i"], w: Annotated[F32, "i o"], steps: int) -> None:
    for _ in range(steps):
        x = x @ w
        # error: Cannot multiply "n o" by "i o": the inner sizes o and i differ  [shape]
        # note: Did you mean to transpose the right operand?


def first_round(
    x: Annotated[F32, "n i"], first: Annotated[F32, "i h"], rest: Annotated[F32, "h h"], steps: int
) -> Annotated[F32, "n h"]:
    for i in range(steps):
        x = x @ first if i == 0 else x @ rest
    return x


def grows(tokens: Annotated[F32, "b t"], steps: int) -> Annotated[F32, "b t"]:
    for _ in range(steps):
        tokens = td.concat([tokens, td.max(tokens, axis=1, keepdims=True)], axis=1)
    reveal_type(tokens)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b steps+t']"
    return tokens
    # error: The result of "grows" must have shape "b t" (got "b steps+t"): the sizes t and steps+t differ  [shape]


def grows_as_said(tokens: Annotated[F32, "b t"], n: Annotated[Size, "n"]) -> Annotated[F32, "b t+n"]:
    for _ in range(n):
        tokens = td.concat([tokens, tokens[:, -1:]], axis=1)
    return tokens


def grows_from_one(first: Annotated[F32, "b 1"], steps: int) -> Annotated[F32, "b _"]:
    scores = first
    for _ in range(steps):
        scores = td.concat([td.nn.softmax(scores), first], axis=1)
        td.nn.softmax(first)
        # error: Cannot apply softmax on axis 1 of "b 1": its size is 1, so the result is always 1  [shape]
        # note: Did you mean another axis? For the probability of one score, use td.nn.sigmoid.
    return scores


def unrolled(x: Annotated[F32, "b 32 32 c"]) -> Annotated[F32, "b 4 4 c"]:
    for _ in range(3):
        x = td.nn.max_pool2d(x, 2)
    return x


def leaves_early(x: Annotated[F32, "n d"], w: Annotated[F32, "d k"], steps: int) -> None:
    for i in range(steps):
        if i % 2:
            continue
        if i > 10:
            x = x @ w
            break
        x = x * 2
    reveal_type(x)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n _']"


def accumulates(rows: Sequence[Annotated[F32, "d"]]) -> Annotated[F32, "d"] | None:
    total = None
    for row in rows:
        total = row if total is None else total + row
    reveal_type(total)
    # note: Revealed type is "None | Annotated[Tensor[Kind, Float32], 'd']"
    return total


def collects(xs: Annotated[F32, "t b d"], w: Annotated[F32, "d k"]) -> Annotated[F32, "t b k"]:
    outputs = []
    for x in xs:
        outputs.append(x @ w)
    td.stack(outputs) @ w
    # error: Cannot multiply "t b k" by "d k": the inner sizes k and d differ  [shape]
    # note: Did you mean to transpose the right operand?
    reveal_type(td.stack([xs[i] @ w for i in range(len(xs))], axis=1))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'b t k']"
    reveal_type(td.concat([x for x in xs if x is not None]))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'b*t d']"
    return td.stack(outputs)


def skips(x: Annotated[F32, "b 16 16 c"]) -> Annotated[F32, "b 16 16 c"]:
    saved = []
    for _ in range(2):
        saved.append(x)
        x = td.nn.max_pool2d(x, 2)
    x + saved[0]
    # error: Cannot add "b 4 4 c" and "b 16 16 c": the sizes 4 and 16 differ on axis -3  [shape]
    for _ in range(2):
        x = td.repeat(td.repeat(x, 2, axis=1), 2, axis=2) + saved.pop()
    return x


def fill(items: list[F32]) -> None:
    items.extend(items * 3)


def changed_elsewhere(x: Annotated[F32, "d"]) -> Annotated[F32, "5 d"]:
    rows: list[F32] = [x]
    fill(rows)
    other = rows
    other.append(x)
    return td.stack(rows)


def stars(a: Annotated[F32, "n d"], b: Annotated[F32, "d k"]) -> Annotated[F32, "n k"]:
    pair, named = (a, b), {"x": a, "w": b}
    rebinding(*pair)
    rebinding(**named)
    rebinding(*pair[::-1])
    # error: Argument "w" of "rebinding" must have shape "i o" (got "n d"): i is k (from argument "x"), and the sizes k and n differ  [shape]
    rebinding(**{"x": b, "w": b})
    # error: Argument "w" of "rebinding" must have shape "i o" (got "d k"): i is k (from argument "x"), and the sizes k and d differ  [shape]
    *_, last = pair
    return a @ last


def variadic(*rows: Annotated[F32, "d"], **named: Annotated[F32, "d"]) -> Annotated[F32, "d"]:
    return td.sum(td.stack(rows), axis=0) + named["bias"]


def uses_variadic(a: Annotated[F32, "n d"], many: list[Annotated[F32, "n"]]) -> None:
    reveal_type(variadic(*many))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n']"
    variadic(a[0], a[1], bias=a[2])
    variadic(a[0], a[:, 1])
    # error: Argument "rows[1]" of "variadic" must have shape "d" (got "n"): the sizes d and n differ  [shape]
    variadic(a[0], *many)
    # error: Argument "rows[1]" of "variadic" must have shape "d" (got "n"): the sizes d and n differ  [shape]
    rebinding(*many)
    # error: Argument "x" of "rebinding" must have shape "n i" (got "n"): it needs 2 axes  [shape]


def dicts(x: Annotated[F32, "n 3"]) -> Annotated[F32, "n 5"]:
    params = {"w": td.zeros((3, 5)), "b": td.zeros(5)}
    params["v"] = td.zeros((5, 3))
    halved = {name: value / 2 for name, value in params.items()}
    x @ halved["v"]
    # error: Cannot multiply "n 3" by "5 3": the inner sizes 3 and 5 differ  [shape]
    # note: Did you mean to transpose the right operand?
    return x @ params["w"] + halved["b"]


def builtins(xs: tuple[Annotated[F32, "n d"], ...], w: Annotated[F32, "d k"]) -> None:
    for i, (a, b) in enumerate(zip(xs, reversed(xs), strict=True)):
        reveal_type((a + b * i) @ w)
        # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n k']"
    reveal_type(list(map(td.tanh, xs)))
    # note: Revealed type is "list[Annotated[Tensor[Build, Float32], 'n d']]"
    reveal_type(sum((x @ w for x in xs), start=xs[0] @ w))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n k']"
    reveal_type(abs(next(iter(xs))))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n d']"
    if (y := xs[0] @ w) is not None:
        y @ w
        # error: Cannot multiply "n k" by "d k": the inner sizes k and d differ  [shape]
        # note: Did you mean to transpose the right operand?


def batches(x: Annotated[F32, "n d"], y: Annotated[I32, "n"]) -> Iterator[
    tuple[Annotated[F32, "b d"], Annotated[I32, "b"]]
]:
    for start in range(0, len(x), 32):
        yield x[start : start + 32], y[start : start + 32]
    yield x[:16], y[:8]
    # error: The result at "[0][1]" of "batches" must have shape "b" (got "8"): b is 16 (from the result at "[0][0]"), and the sizes 16 and 8 differ  [shape]


def reads_batches(x: Annotated[F32, "n 784"], y: Annotated[I32, "n"]) -> None:
    for images, labels in batches(x, y):
        reveal_type(td.nn.cross_entropy(images, labels))
        # note: Revealed type is "Annotated[Tensor[Build, Float32], 'b']"
        td.nn.cross_entropy(images, y)
        # error: Cannot apply cross_entropy to "b 784" and "n": the class ids must be "b", and the sizes b and n differ on axis 0  [shape]
        # note: The classes must be the last axis of the logits.


def handlers(x: Annotated[F32, "n d"], mode: str) -> Annotated[F32, "n d"]:
    try:
        y = x.T
        y = y.T
    except ValueError:
        y = x
    match mode:
        case "double":
            y = y * 2
        case _:
            x @ x
            # error: Cannot multiply "n d" by "n d": the inner sizes d and n differ  [shape]
            # note: Did you mean to transpose the right operand?
    with open(mode):
        return y


def annotated(x: Annotated[F32, "n d"], other: F32) -> None:
    gram: Annotated[F32, "n n"] = x @ x.T
    gram = x.T @ x
    # error: The variable "gram" must have shape "n n" (got "d d"): the sizes n and d differ  [shape]
    stated: Annotated[F32, "n k"] = other
    reveal_type(stated)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n k']"
    rows: list[Annotated[F32, "d"]] = []
    rows.append(x[0])
    rows.append(x[:, 0])
    # error: The variable "rows[1]" must have shape "d" (got "n"): the sizes d and n differ  [shape]


def wrong_default(x: Annotated[F32, "3"] = td.zeros(4)) -> None: ...  # noqa: B008
# error: The default for "x" must have shape "3" (got "4"): the sizes 3 and 4 differ  [shape]


def ignored(x: Annotated[F32, "n d"]) -> None:
    x @ x  # type: ignore[shape]


def one_slip_one_error(x: Annotated[F32, "n d"], mask: Annotated[td.Mask, "n d"]) -> None:
    weights = td.astype(mask, td.Int32)
    td.exp(weights) + td.tanh(x * weights)
    # error: Cannot apply exp to Int32: it takes floats or complex numbers  [dtype]
    # note: Convert it first, with td.astype(x, td.Float32).
    weights @ x.T


def two_slips(x: Annotated[F32, "n d"]) -> None:
    y = td.tanh(x)
    td.argmax(y, axis=1, keepdims=True) * y
    # error: Cannot apply multiply to Int32 and Float32: dtypes are never promoted  [dtype]
    # note: Convert one of them, as in td.astype(x, td.Float32).
    y * (y > 0)
    # error: Cannot apply multiply to Float32 and Bool: dtypes are never promoted  [dtype]
    # note: Convert one of them, as in td.astype(x, td.Float32).
