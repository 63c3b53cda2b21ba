# mypy: enable-error-code="unknown-shape"
"""What the plugin cannot prove passes in silence, unless it is asked to report that."""

from collections.abc import Callable
from typing import Annotated, Any, reveal_type

import numpy as np
from attrs import frozen

import tfdsl as td
from tfdsl import F32


def opaque(x: F32) -> F32:
    return x * 2


def once_for_a_chain(x: Annotated[F32, "n d"], w: Annotated[F32, "d k"]) -> Annotated[F32, "n k"]:
    y = opaque(x)
    z = td.nn.relu(y + 1) @ w
    reveal_type(z)
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n k']"
    reveal_type(td.mean(y))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '']"
    reveal_type(td.reshape(y, x.shape))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n d']"
    return z


def ensured(data: np.ndarray, labels: np.ndarray) -> Annotated[F32, "n"]:
    scaled = td.asarray(data, dtype=td.Float32) / 16
    x = td.ensure_shape(scaled, "n 64")
    y = td.ensure_shape(td.asarray(labels, dtype=td.Int32), "n")
    reveal_type(td.ensure_shape(td.asarray(labels), (len(x), 2)))
    # note: Revealed type is "Annotated[Tensor[Build, Any], 'n 2']"
    return td.nn.cross_entropy(x, y)


def ensured_apart(a: F32, b: F32, x: Annotated[F32, "n 3"]) -> None:
    td.ensure_shape(a, "p 3") + td.ensure_shape(b, "q 3")
    # error: Cannot add "p 3" and "q 3": the sizes p and q differ on axis -2  [shape]
    td.ensure_shape(x, "n 4")
    # error: The argument of "ensure_shape" must have shape "n 4" (got "n 3"): the sizes 4 and 3 differ  [shape]


def anything(x: Annotated[F32, "n d"], factor: Any, axis: int) -> None:
    reveal_type(x * factor)
    # note: Revealed type is "Annotated[Tensor[Kind, Any], '... n d']"
    # error: Cannot prove that the shape "..." fits, since its rank is unknown  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.
    td.sum(x, axis=axis)
    # error: Cannot prove that the shapes fit, since too little is known of the arguments  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.


def branches(x: Annotated[F32, "n d"], turn: bool) -> Annotated[F32, "n d"]:
    if turn:
        x = x.T
    return x
    # error: Cannot prove that the sizes n and _ are equal: the result of "branches" must be "n d" (got "_ _")  [unknown-shape]
    # note: It is unknown since line 57. Annotate where it comes from, or declare its shape with td.ensure_shape.


def masked(x: Annotated[F32, "n d"]) -> Annotated[F32, "d"]:
    kept = x[x[:, 0] > 0]
    reveal_type(kept)
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '_ d']"
    return td.mean(kept, axis=0)


@td.dims("d")
@frozen
class Scale:
    gain: Annotated[F32, "d"]


def unsized(scale: Scale, x: Annotated[F32, "n d"]) -> Annotated[F32, "n d"]:
    return x * scale.gain * scale.gain
    # error: Cannot prove that the sizes d and d are equal: it is given "n d" and "d"  [unknown-shape]
    # note: It is unknown since line 77. Annotate where it comes from, or declare its shape with td.ensure_shape.


def transforms(f: Callable[[F32], F32], x: Annotated[F32, "n"], other: F32) -> None:
    td.grad(lambda x: x[0] * other)(x)
    # error: Cannot prove that the result for td.grad is a scalar  [unknown-shape]
    # note: It is unknown since line 83. Annotate where it comes from, or declare its shape with td.ensure_shape.
    td.vmap(lambda a, b: a)(x, other)
    # error: Cannot prove that the axes that td.vmap maps over have one size  [unknown-shape]
    # note: It is unknown since line 83. Annotate where it comes from, or declare its shape with td.ensure_shape.
    td.data.batches((x, other), 8)
    # error: Cannot prove that the axes that td.data.batches maps over have one size  [unknown-shape]
    # note: It is unknown since line 83. Annotate where it comes from, or declare its shape with td.ensure_shape.
    td.raw.Neg(x=x)
    # error: Cannot prove that the arguments of a raw op fit, which only TensorFlow can tell  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.
    f(x)
    # error: Cannot prove that the arguments of "f" fit, since its signature leaves their shapes open and its body is not followed  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.


def columns(x: Annotated[F32, "100 3"], y: Annotated[F32, "90"]) -> None:
    td.data.batches({"x": x, "y": y}, 8)
    # error: Cannot apply td.data.batches to "examples['x']" of shape "100 3" and "examples['y']" of shape "90": the sizes 100 and 90 differ  [shape]
