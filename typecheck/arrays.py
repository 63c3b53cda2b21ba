# mypy: enable-error-code="unknown-shape"
"""The shapes of NumPy's arrays are read, with NumPy's own leniency."""

from typing import Annotated, reveal_type

import numpy as np

import tfdsl as td
from tfdsl import F32, Size


def take(x: Annotated[F32, "n 8"]) -> None: ...


def constructors(n: Annotated[Size, "n"]) -> None:
    reveal_type(td.asarray(np.zeros((n, 8), np.float32)))
    reveal_type(td.asarray(np.array([[1.0, 2.0]] * 3), td.Float32))
    reveal_type(td.asarray(np.eye(3)[np.arange(5) % 3]))
    reveal_type(td.asarray(np.linspace(0, 1, 7)[:, None] * np.ones(4)))
    take(td.asarray(np.ones((4, 7), dtype="float32")))
    take(td.asarray(np.ones((4, 8))))


def draws(rng: np.random.Generator) -> None:
    x = rng.normal(size=(100, 8)).astype(np.float32)
    reveal_type(td.asarray(x[rng.permutation(100)[:32]]))
    reveal_type(td.asarray(rng.integers(0, 3, 100)))
    reveal_type(td.asarray(np.random.rand(4, 2, 3).transpose(2, 0, 1)))
    reveal_type(td.asarray(x[x[:, 0] > 0]))
    reveal_type(td.asarray((x - x.mean(axis=0)) / x.std(axis=0, keepdims=True)))


def joins(a: Annotated[np.ndarray, "n 3"], b: Annotated[np.ndarray, "n"]) -> None:
    reveal_type(td.asarray(np.column_stack([a, b])))
    reveal_type(td.asarray(np.vstack([a, a[0]])))
    reveal_type(td.asarray(np.stack([b, b], axis=-1).T))
    np.concatenate([np.ones((2, 3)), np.ones((2, 4))])


def leniency(path: str, start: int) -> None:
    reveal_type(td.asarray(np.ones((2, 3)).reshape(3, 2)))
    reveal_type(td.asarray(np.ones((5, 1)) - np.ones(5)))
    reveal_type(td.asarray(np.ones((50, 8))[start : start + 32]))
    take(td.asarray(np.load(path).reshape(-1, 7), td.Float32))
    np.ones((2, 3)).reshape(4, -1)
    np.ones((2, 3)) + np.ones(2)


def unknown(path: str) -> None:
    x = td.asarray(np.load(path), td.Float32)
    take(x)
    take(td.ensure_shape(x, "n 8"))
