"""Recurrent layers, over sequences "batch time features"."""

from __future__ import annotations

from typing import Annotated, Generic

from attrs import frozen

from tfdsl import random
from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import Of
from tfdsl.nn._dense import Dense
from tfdsl.nn._dtypes import FLOAT32, Compute, Stored, Weight, cast
from tfdsl.ops.activations import sigmoid
from tfdsl.ops.creation import ones, zeros
from tfdsl.ops.joining import concat, split
from tfdsl.ops.manipulation import permute_dims
from tfdsl.ops.transcendental import tanh
from tfdsl.random import Key
from tfdsl.random._initializers import glorot_uniform, orthogonal
from tfdsl.shapes.symbolic import Size
from tfdsl.transforms.scan import scan


@dims("i h")
@frozen
class LSTM(Generic[Weight]):
    """An LSTM with `i` input features and `h` units. Gate order: input, forget, candidate, output.

    >>> outputs, (hidden, memory) = td.nn.LSTM.init(td.random.key(0), 3, 8)(td.ones((2, 5, 3)))
    >>> outputs.shape, memory.shape
    ((2, 5, 8), (2, 8))
    """

    input: Annotated[Dense[Weight], "i 4*h"]
    recurrent: Annotated[Of[Weight], "h 4*h"]

    @staticmethod
    def init(
        key: Key, i: Annotated[Size, "i"], h: Annotated[Size, "h"], *, dtype: type[Stored] = FLOAT32
    ) -> Annotated[LSTM[Stored], "i h"]:
        first, second = random.split(key)
        # The forget gate starts open.
        bias = concat([zeros(h, dtype), ones(h, dtype), zeros(2 * h, dtype)])
        return LSTM(
            Dense(cast(glorot_uniform(first, (i, 4 * h)), dtype), bias),
            cast(orthogonal(second, (h, 4 * h)), dtype),
        )

    @checked
    def __call__(
        self,
        x: Annotated[Of[Compute], "b t i"],
        state: tuple[Annotated[Of[Compute], "b h"], Annotated[Of[Compute], "b h"]] | None = None,
    ) -> tuple[
        Annotated[Of[Compute], "b t h"],
        tuple[Annotated[Of[Compute], "b h"], Annotated[Of[Compute], "b h"]],
    ]:
        """Return each step's output and the final `(hidden, memory)`. `state` defaults to zeros."""
        recurrent = cast(self.recurrent, x.dtype)

        def step(
            state: tuple[Of[Compute], Of[Compute]], projected: Of[Compute]
        ) -> tuple[tuple[Of[Compute], Of[Compute]], Of[Compute]]:
            i, f, g, o = split(projected + state[0] @ recurrent, 4, axis=1)
            memory = sigmoid(f) * state[1] + sigmoid(i) * tanh(g)
            hidden = sigmoid(o) * tanh(memory)
            return (hidden, memory), hidden

        start = zeros((x.shape[0], recurrent.shape[0]), x.dtype)
        last, ys = scan(step, state or (start, start), self.input(permute_dims(x, (1, 0, 2))))
        return permute_dims(ys, (1, 0, 2)), last


@dims("i h")
@frozen
class GRU(Generic[Weight]):
    """A GRU with `i` input features and `h` units. Gate order: update, reset, candidate.

    The reset gate is applied after the recurrent matmul, as with Keras's `reset_after=True`.
    """

    input: Annotated[Dense[Weight], "i 3*h"]
    recurrent: Annotated[Dense[Weight], "h 3*h"]

    @staticmethod
    def init(
        key: Key, i: Annotated[Size, "i"], h: Annotated[Size, "h"], *, dtype: type[Stored] = FLOAT32
    ) -> Annotated[GRU[Stored], "i h"]:
        first, second = random.split(key)
        return GRU(
            Dense.init(first, i, 3 * h, dtype=dtype),
            Dense.init(second, h, 3 * h, initializer=orthogonal, dtype=dtype),
        )

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "b t i"], state: Annotated[Of[Compute], "b h"] | None = None
    ) -> tuple[Annotated[Of[Compute], "b t h"], Annotated[Of[Compute], "b h"]]:
        """Return each step's output and the final hidden state. `state` defaults to zeros."""

        def step(hidden: Of[Compute], projected: Of[Compute]) -> tuple[Of[Compute], Of[Compute]]:
            update, reset, candidate = split(projected, 3, axis=1)
            to_update, to_reset, to_candidate = split(self.recurrent(hidden), 3, axis=1)
            new = tanh(candidate + sigmoid(reset + to_reset) * to_candidate)
            hidden = new + sigmoid(update + to_update) * (hidden - new)
            return hidden, hidden

        if state is None:
            state = zeros((x.shape[0], self.recurrent.kernel.shape[0]), x.dtype)
        last, ys = scan(step, state, self.input(permute_dims(x, (1, 0, 2))))
        return permute_dims(ys, (1, 0, 2)), last
