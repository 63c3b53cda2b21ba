# mypy: enable-error-code="unknown-shape"
"""The shapes of NumPy's arrays are read, with NumPy's own leniency."""

from typing import Annotated, reveal_type

import numpy as np

import tfdsl as td
from tfdsl import F32, Size


def take(x: Annotated[F32, "n 8"]) -> None: ...


def constructors(n: Annotated[Size, "n"]) -> None:
    reveal_type(td.asarray(np.zeros((n, 8), np.float32)))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 8']"
    reveal_type(td.asarray(np.array([[1.0, 2.0]] * 3), td.Float32))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '3 2']"
    reveal_type(td.asarray(np.eye(3)[np.arange(5) % 3]))
    # note: Revealed type is "Annotated[Tensor[Kind, Float64], '5 3']"
    reveal_type(td.asarray(np.linspace(0, 1, 7)[:, None] * np.ones(4)))
    # note: Revealed type is "Annotated[Tensor[Kind, Float64], '7 4']"
    take(td.asarray(np.ones((4, 7), dtype="float32")))
    # error: Argument "x" of "take" must have shape "n 8" (got "4 7"): the sizes 8 and 7 differ  [shape]
    take(td.asarray(np.ones((4, 8))))
    # error: Argument "x" of "take" must have dtype Float32 (got Float64)  [dtype]
    # note: Dtypes are never promoted. Use td.astype(x, td.Float32).


def draws(rng: np.random.Generator) -> None:
    x = rng.normal(size=(100, 8)).astype(np.float32)
    reveal_type(td.asarray(x[rng.permutation(100)[:32]]))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '32 8']"
    reveal_type(td.asarray(rng.integers(0, 3, 100)))
    # note: Revealed type is "Annotated[Tensor[Kind, Int64], '100']"
    reveal_type(td.asarray(np.random.rand(4, 2, 3).transpose(2, 0, 1)))
    # note: Revealed type is "Annotated[Tensor[Kind, Float64], '3 4 2']"
    reveal_type(td.asarray(x[x[:, 0] > 0]))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '_ 8']"
    reveal_type(td.asarray((x - x.mean(axis=0)) / x.std(axis=0, keepdims=True)))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '100 8']"


def joins(a: Annotated[np.ndarray, "n 3"], b: Annotated[np.ndarray, "n"]) -> None:
    reveal_type(td.asarray(np.column_stack([a, b])))
    # note: Revealed type is "Annotated[Tensor[Kind, Any], 'n 4']"
    reveal_type(td.asarray(np.vstack([a, a[0]])))
    # note: Revealed type is "Annotated[Tensor[Kind, Any], 'n+1 3']"
    reveal_type(td.asarray(np.stack([b, b], axis=-1).T))
    # note: Revealed type is "Annotated[Tensor[Kind, Any], '2 n']"
    np.concatenate([np.ones((2, 3)), np.ones((2, 4))])
    # error: Cannot concatenate "2 3" and "2 4": the sizes 3 and 4 differ on axis 1  [shape]
    # note: To join them along that axis, use td.concat with axis=1.


def leniency(path: str, start: int) -> None:
    reveal_type(td.asarray(np.ones((2, 3)).reshape(3, 2)))
    # note: Revealed type is "Annotated[Tensor[Kind, Float64], '3 2']"
    reveal_type(td.asarray(np.ones((5, 1)) - np.ones(5)))
    # note: Revealed type is "Annotated[Tensor[Kind, Float64], '5 5']"
    reveal_type(td.asarray(np.ones((50, 8))[start : start + 32]))
    # note: Revealed type is "Annotated[Tensor[Kind, Float64], '_ 8']"
    take(td.asarray(np.load(path).reshape(-1, 7), td.Float32))
    np.ones((2, 3)).reshape(4, -1)
    # error: NumPy cannot reshape "2 3" to "4 -1": it has 6 elements  [shape]
    np.ones((2, 3)) + np.ones(2)
    # error: NumPy cannot broadcast "2 3" and "2": the sizes 3 and 2 differ  [shape]


def unknown(path: str) -> None:
    x = td.asarray(np.load(path), td.Float32)
    take(x)
    # error: Cannot prove that argument "x" of "take" has shape "n 8", since a rank is unknown  [unknown-shape]
    # note: It is unknown since line 72. Annotate where it comes from, or declare its shape with td.ensure_shape.
    take(td.ensure_shape(x, "n 8"))


def promotion(pixels: Annotated[np.ndarray, "n 8"]) -> None:
    take(td.asarray(pixels.astype(np.float32) / 255))
    take(td.asarray(pixels.astype(np.uint8) / 255))
    # error: Argument "x" of "take" must have dtype Float32 (got Float64)  [dtype]
    # note: Dtypes are never promoted. Use td.astype(x, td.Float32).
    take(td.asarray(pixels.astype(np.float32) - np.array([0.5])))
    # error: Argument "x" of "take" must have dtype Float32 (got Float64)  [dtype]
    # note: Dtypes are never promoted. Use td.astype(x, td.Float32).


def in_place() -> None:
    x = np.ones((2, 8), np.float32)
    x.resize(4, 4)
    take(td.asarray(x))
    # error: Cannot prove that argument "x" of "take" has shape "n 8", since a rank is unknown  [unknown-shape]
    # note: Annotate where it comes from, or declare its shape with td.ensure_shape.
