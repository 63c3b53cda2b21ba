"""Recurrent layers, over sequences "batch time features"."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeAlias

from attrs import frozen

from tfdsl import random
from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import I32, Mask, Of
from tfdsl.nn._dense import Dense
from tfdsl.nn._dtypes import FLOAT32, Compute, Stored, Weight, cast
from tfdsl.ops.activations import sigmoid
from tfdsl.ops.creation import ones, zeros
from tfdsl.ops.joining import concat, split
from tfdsl.ops.manipulation import permute_dims
from tfdsl.ops.ranges import arange
from tfdsl.ops.selection import check, where
from tfdsl.ops.transcendental import tanh
from tfdsl.random import Key
from tfdsl.random._initializers import glorot_uniform, orthogonal
from tfdsl.shapes.symbolic import Size
from tfdsl.transforms.scan import scan

_Pair: TypeAlias = tuple[Of[Compute], Of[Compute]]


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

    def _advance(self, projected: Of[Compute], state: _Pair[Compute]) -> _Pair[Compute]:
        i, f, g, o = split(projected + state[0] @ cast(self.recurrent, projected.dtype), 4, axis=1)
        memory = sigmoid(f) * state[1] + sigmoid(i) * tanh(g)
        return sigmoid(o) * tanh(memory), memory

    def _start(self, x: Of[Compute], state: _Pair[Compute] | None) -> _Pair[Compute]:
        start = zeros((x.shape[0], self.recurrent.shape[0]), x.dtype)
        return state or (start, start)

    @checked
    def step(
        self,
        x: Annotated[Of[Compute], "b i"],
        state: tuple[Annotated[Of[Compute], "b h"], Annotated[Of[Compute], "b h"]] | None = None,
    ) -> tuple[Annotated[Of[Compute], "b h"], Annotated[Of[Compute], "b h"]]:
        """The cell: return `(hidden, memory)` after one input. `state` defaults to zeros."""
        return self._advance(self.input(x), self._start(x, state))

    @checked
    def __call__(
        self,
        x: Annotated[Of[Compute], "b t i"],
        state: tuple[Annotated[Of[Compute], "b h"], Annotated[Of[Compute], "b h"]] | None = None,
        *,
        lengths: Annotated[I32, "b"] | None = None,
        reverse: bool = False,
    ) -> tuple[
        Annotated[Of[Compute], "b t h"],
        tuple[Annotated[Of[Compute], "b h"], Annotated[Of[Compute], "b h"]],
    ]:
        """Return each step's output and the final `(hidden, memory)`. `state` defaults to zeros.

        With `lengths`, each row is padding from its length on: there the output is 0 and the state
        is kept. With `reverse`, each row is read from its last input to its first, and the outputs
        stay in the order of the inputs.
        """
        start = self._start(x, state)
        ys, (hidden, memory) = _recur(self._advance, self.input, x, start, lengths, reverse)
        return ys, (hidden, memory)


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

    def _advance(self, projected: Of[Compute], state: tuple[Of[Compute]]) -> tuple[Of[Compute]]:
        update, reset, candidate = split(projected, 3, axis=1)
        to_update, to_reset, to_candidate = split(self.recurrent(state[0]), 3, axis=1)
        new = tanh(candidate + sigmoid(reset + to_reset) * to_candidate)
        return (new + sigmoid(update + to_update) * (state[0] - new),)

    def _start(self, x: Of[Compute], state: Of[Compute] | None) -> tuple[Of[Compute]]:
        shape = (x.shape[0], self.recurrent.kernel.shape[0])
        return (zeros(shape, x.dtype) if state is None else state,)

    @checked
    def step(
        self, x: Annotated[Of[Compute], "b i"], state: Annotated[Of[Compute], "b h"] | None = None
    ) -> Annotated[Of[Compute], "b h"]:
        """The cell: return the hidden state after one input. `state` defaults to zeros."""
        return self._advance(self.input(x), self._start(x, state))[0]

    @checked
    def __call__(
        self,
        x: Annotated[Of[Compute], "b t i"],
        state: Annotated[Of[Compute], "b h"] | None = None,
        *,
        lengths: Annotated[I32, "b"] | None = None,
        reverse: bool = False,
    ) -> tuple[Annotated[Of[Compute], "b t h"], Annotated[Of[Compute], "b h"]]:
        """Return each step's output and the final hidden state. The arguments are as for `LSTM`."""
        ys, last = _recur(self._advance, self.input, x, self._start(x, state), lengths, reverse)
        return ys, last[0]


@dims("i h")
@frozen
class Bidirectional:
    """Two recurrent layers, of which `backward` reads each sequence in reverse.

    >>> forward, backward = (td.nn.GRU.init(k, 3, 8) for k in td.random.split(td.random.key(0)))
    >>> layer = td.nn.Bidirectional(forward, backward)
    >>> outputs, last = layer(td.ones((2, 5, 3)), lengths=td.asarray([5, 2]))
    >>> outputs.shape, last.shape
    ((2, 5, 16), (2, 16))
    """

    forward: Annotated[LSTM[Any] | GRU[Any], "i h"]
    backward: Annotated[LSTM[Any] | GRU[Any], "i h"]

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "b t i"], *, lengths: Annotated[I32, "b"] | None = None
    ) -> tuple[Annotated[Of[Compute], "b t 2*h"], Annotated[Of[Compute], "b 2*h"]]:
        """Return both layers' outputs, and their final hidden states, each side by side."""
        runs = self.forward(x, lengths=lengths), self.backward(x, lengths=lengths, reverse=True)
        last = [state[0] if isinstance(state, tuple) else state for _, state in runs]
        return concat([outputs for outputs, _ in runs], axis=2), concat(last, axis=1)


def _recur(
    advance: Callable[[Of[Compute], Any], Any],
    project: Dense[Any],
    x: Of[Compute],
    start: tuple[Of[Compute], ...],
    lengths: I32 | None,
    reverse: bool,
) -> tuple[Of[Compute], tuple[Of[Compute], ...]]:
    """Scan a cell over time. The first item of its state is its output."""
    x, is_input = permute_dims(x, (1, 0, 2)), None
    if lengths is not None:
        fits = (lengths >= 0) & (lengths <= x.shape[0])
        lengths = check(lengths, fits, "each length must be from 0 to the number of steps")
        is_input = arange(x.shape[0])[:, None, None] < lengths[None, :, None]
        # A NaN in the padding would reach the weights' gradients.
        x = where(is_input, x, 0)

    def step(state: Any, inputs: tuple[Of[Compute], Mask | None]) -> tuple[Any, Of[Compute]]:
        projected, is_input = inputs
        new = advance(projected, state)
        if is_input is None:
            return new, new[0]
        kept = tuple(where(is_input, *pair) for pair in zip(new, state, strict=True))
        return kept, where(is_input, new[0], 0)

    last, ys = scan(step, tuple(start), (project(x), is_input), reverse=reverse)
    return permute_dims(ys, (1, 0, 2)), last
