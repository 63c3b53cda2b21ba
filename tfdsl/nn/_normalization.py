"""Normalization layers. Channels are the last axis, and 16-bit inputs are computed in `Float32`."""

from __future__ import annotations

from typing import Annotated, Any, Generic

from attrs import frozen

from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import Of
from tfdsl.nn._dtypes import FLOAT32, Compute, Stored, Weight, cast, widen
from tfdsl.ops.creation import ones, zeros
from tfdsl.ops.manipulation import reshape
from tfdsl.ops.reductions import mean
from tfdsl.ops.selection import stop_gradient
from tfdsl.ops.transcendental import rsqrt
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.symbolic import Size


def _scale_and_shift(
    x: Annotated[Of[Any], "*batch d"],
    gain: Annotated[Of[Any], "d"],
    bias: Annotated[Of[Any], "d"],
    dtype: type[Compute],
) -> Annotated[Of[Compute], "*batch d"]:
    return cast(x * cast(gain, x.dtype) + cast(bias, x.dtype), dtype)


@dims("d")
@frozen
class LayerNorm(Generic[Weight]):
    """Normalize each vector of size `d` to mean 0 and variance 1, then apply `gain` and `bias`.

    Here and in the other normalization layers, `eps` is added to the variance before the root.

    >>> td.nn.LayerNorm.init(2)(td.asarray([1.0, 5.0])).numpy().round(3)
    array([-1.,  1.], dtype=float32)
    """

    gain: Annotated[Of[Weight], "d"]
    bias: Annotated[Of[Weight], "d"]
    eps: float = 1e-5

    @staticmethod
    def init(
        d: Annotated[Size, "d"], *, eps: float = 1e-5, dtype: type[Stored] = FLOAT32
    ) -> Annotated[LayerNorm[Stored], "d"]:
        return LayerNorm(cast(ones(d), dtype), cast(zeros(d), dtype), eps)

    @checked
    def __call__(self, x: Annotated[Of[Compute], "*batch d"]) -> Annotated[Of[Compute], "*batch d"]:
        centred = widen(x) - mean(widen(x), axis=-1, keepdims=True)
        scale = rsqrt(mean(centred * centred, axis=-1, keepdims=True) + self.eps)
        return _scale_and_shift(centred * scale, self.gain, self.bias, x.dtype)


@dims("d")
@frozen
class RMSNorm(Generic[Weight]):
    """Divide each vector of size `d` by `sqrt(mean(x**2) + eps)`, then multiply by `gain`."""

    gain: Annotated[Of[Weight], "d"]
    eps: float = 1e-6

    @staticmethod
    def init(
        d: Annotated[Size, "d"], *, eps: float = 1e-6, dtype: type[Stored] = FLOAT32
    ) -> Annotated[RMSNorm[Stored], "d"]:
        return RMSNorm(cast(ones(d), dtype), eps)

    @checked
    def __call__(self, x: Annotated[Of[Compute], "*batch d"]) -> Annotated[Of[Compute], "*batch d"]:
        wide = widen(x)
        scale = rsqrt(mean(wide * wide, axis=-1, keepdims=True) + self.eps)
        return cast(wide * scale * cast(self.gain, wide.dtype), x.dtype)


@dims("c")
@frozen
class GroupNorm(Generic[Weight]):
    """Split the `c` channels into `groups`, and normalize each per example over all positions."""

    gain: Annotated[Of[Weight], "c"]
    bias: Annotated[Of[Weight], "c"]
    groups: int
    eps: float = 1e-5

    @staticmethod
    def init(
        c: Annotated[Size, "c"], groups: int, *, eps: float = 1e-5, dtype: type[Stored] = FLOAT32
    ) -> Annotated[GroupNorm[Stored], "c"]:
        if groups < 1 or c % groups:
            raise ShapeError(f"The groups of GroupNorm must divide its {c} channels (got {groups})")
        return GroupNorm(cast(ones(c), dtype), cast(zeros(c), dtype), groups, eps)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n *spatial c"]
    ) -> Annotated[Of[Compute], "n *spatial c"]:
        grouped = reshape(widen(x), (*x.shape[:-1], self.groups, x.shape[-1] // self.groups))
        axes = (*range(1, x.ndim - 1), -1)
        centred = grouped - mean(grouped, axis=axes, keepdims=True)
        scale = rsqrt(mean(centred * centred, axis=axes, keepdims=True) + self.eps)
        return _scale_and_shift(reshape(centred * scale, x.shape), self.gain, self.bias, x.dtype)


@dims("c")
@frozen
class BatchStats(Generic[Weight]):
    """The running mean and variance of a `BatchNorm`. Keep them out of the parameter tree."""

    mean: Annotated[Of[Weight], "c"]
    variance: Annotated[Of[Weight], "c"]

    @staticmethod
    def init(
        c: Annotated[Size, "c"], *, dtype: type[Stored] = FLOAT32
    ) -> Annotated[BatchStats[Stored], "c"]:
        return BatchStats(cast(zeros(c), dtype), cast(ones(c), dtype))


@dims("c")
@frozen
class BatchNorm(Generic[Weight]):
    """Normalize each of `c` channels by the batch's statistics if `training`, else by `stats`.

    >>> norm, stats = td.nn.BatchNorm.init(1), td.nn.BatchStats.init(1)
    >>> y, stats = norm(td.asarray([[1.0], [3.0]]), stats, training=True)
    >>> y.numpy().round(3).ravel(), stats.mean.numpy()
    (array([-1.,  1.], dtype=float32), array([0.2], dtype=float32))
    """

    gain: Annotated[Of[Weight], "c"]
    bias: Annotated[Of[Weight], "c"]
    decay: float = 0.9
    """The fraction of the running statistics that each training step keeps."""
    eps: float = 1e-5

    @staticmethod
    def init(
        c: Annotated[Size, "c"],
        *,
        decay: float = 0.9,
        eps: float = 1e-5,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[BatchNorm[Stored], "c"]:
        return BatchNorm(cast(ones(c), dtype), cast(zeros(c), dtype), decay, eps)

    @checked
    def __call__(
        self,
        x: Annotated[Of[Compute], "n *spatial c"],
        stats: Annotated[BatchStats[Stored], "c"],
        *,
        training: bool,
    ) -> tuple[Annotated[Of[Compute], "n *spatial c"], Annotated[BatchStats[Stored], "c"]]:
        wide = widen(x)
        centre, variance = cast(stats.mean, wide.dtype), cast(stats.variance, wide.dtype)
        if training:
            axes = tuple(range(x.ndim - 1))
            centre = mean(wide, axis=axes)
            variance = mean((wide - centre) * (wide - centre), axis=axes)
            stats = BatchStats(
                self._update(stats.mean, centre), self._update(stats.variance, variance)
            )
        scale = rsqrt(variance + self.eps) * cast(self.gain, wide.dtype)
        return cast((wide - centre) * scale + cast(self.bias, wide.dtype), x.dtype), stats

    def _update(
        self, running: Annotated[Of[Stored], "c"], batch: Annotated[Of[Any], "c"]
    ) -> Annotated[Of[Stored], "c"]:
        old = widen(running)
        new = cast(stop_gradient(batch), old.dtype)
        return cast(self.decay * old + (1 - self.decay) * new, running.dtype)
