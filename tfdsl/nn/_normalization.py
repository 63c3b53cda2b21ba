"""Normalization layers. Channels are the last axis, and the computation is in `Float32`."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

from tfdsl.core.dtypes import Float32
from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import F32, Of
from tfdsl.nn._dense import Compute, cast_like
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import ones, zeros
from tfdsl.ops.manipulation import reshape
from tfdsl.ops.reductions import mean
from tfdsl.ops.selection import stop_gradient
from tfdsl.ops.transcendental import rsqrt
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.symbolic import Size


def _upcast(x: Annotated[Of[Compute], "*shape"]) -> Annotated[F32, "*shape"]:
    return x if x.dtype is Float32 else astype(x, Float32)  # type: ignore[return-value]


@dims("d")
@frozen
class LayerNorm:
    """Normalize each vector of size `d` to mean 0 and variance 1, then apply `gain` and `bias`.

    Here and in the other normalization layers, `eps` is added to the variance before the root.

    >>> td.nn.LayerNorm.init(2)(td.asarray([1.0, 5.0])).numpy().round(3)
    array([-1.,  1.], dtype=float32)
    """

    gain: Annotated[F32, "d"]
    bias: Annotated[F32, "d"]
    eps: float = 1e-5

    @staticmethod
    def init(d: Annotated[Size, "d"], *, eps: float = 1e-5) -> Annotated[LayerNorm, "d"]:
        return LayerNorm(ones(d), zeros(d), eps)

    @checked
    def __call__(self, x: Annotated[Of[Compute], "*batch d"]) -> Annotated[Of[Compute], "*batch d"]:
        centred = _upcast(x) - mean(_upcast(x), axis=-1, keepdims=True)
        scale = rsqrt(mean(centred * centred, axis=-1, keepdims=True) + self.eps)
        return cast_like(centred * scale * self.gain + self.bias, x)


@dims("d")
@frozen
class RMSNorm:
    """Divide each vector of size `d` by `sqrt(mean(x**2) + eps)`, then multiply by `gain`."""

    gain: Annotated[F32, "d"]
    eps: float = 1e-6

    @staticmethod
    def init(d: Annotated[Size, "d"], *, eps: float = 1e-6) -> Annotated[RMSNorm, "d"]:
        return RMSNorm(ones(d), eps)

    @checked
    def __call__(self, x: Annotated[Of[Compute], "*batch d"]) -> Annotated[Of[Compute], "*batch d"]:
        x32 = _upcast(x)
        scale = rsqrt(mean(x32 * x32, axis=-1, keepdims=True) + self.eps)
        return cast_like(x32 * scale * self.gain, x)


@dims("c")
@frozen
class GroupNorm:
    """Split the `c` channels into `groups`, and normalize each per example over all positions."""

    gain: Annotated[F32, "c"]
    bias: Annotated[F32, "c"]
    groups: int
    eps: float = 1e-5

    @staticmethod
    def init(
        c: Annotated[Size, "c"], groups: int, *, eps: float = 1e-5
    ) -> Annotated[GroupNorm, "c"]:
        if groups < 1 or c % groups:
            raise ShapeError(f"The groups of GroupNorm must divide its {c} channels (got {groups})")
        return GroupNorm(ones(c), zeros(c), groups, eps)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n *spatial c"]
    ) -> Annotated[Of[Compute], "n *spatial c"]:
        grouped = reshape(_upcast(x), (*x.shape[:-1], self.groups, x.shape[-1] // self.groups))
        axes = (*range(1, x.ndim - 1), -1)
        centred = grouped - mean(grouped, axis=axes, keepdims=True)
        scale = rsqrt(mean(centred * centred, axis=axes, keepdims=True) + self.eps)
        return cast_like(reshape(centred * scale, x.shape) * self.gain + self.bias, x)


@dims("c")
@frozen
class BatchStats:
    """The running mean and variance of a `BatchNorm`. Keep them out of the parameter tree."""

    mean: Annotated[F32, "c"]
    variance: Annotated[F32, "c"]

    @staticmethod
    def init(c: Annotated[Size, "c"]) -> Annotated[BatchStats, "c"]:
        return BatchStats(zeros(c), ones(c))


@dims("c")
@frozen
class BatchNorm:
    """Normalize each of `c` channels by the batch's statistics if `training`, else by `stats`.

    >>> norm, stats = td.nn.BatchNorm.init(1), td.nn.BatchStats.init(1)
    >>> y, stats = norm(td.asarray([[1.0], [3.0]]), stats, training=True)
    >>> y.numpy().round(3).ravel(), stats.mean.numpy()
    (array([-1.,  1.], dtype=float32), array([0.2], dtype=float32))
    """

    gain: Annotated[F32, "c"]
    bias: Annotated[F32, "c"]
    decay: float = 0.9
    """The fraction of the running statistics that each training step keeps."""
    eps: float = 1e-5

    @staticmethod
    def init(
        c: Annotated[Size, "c"], *, decay: float = 0.9, eps: float = 1e-5
    ) -> Annotated[BatchNorm, "c"]:
        return BatchNorm(ones(c), zeros(c), decay, eps)

    @checked
    def __call__(
        self,
        x: Annotated[Of[Compute], "n *spatial c"],
        stats: Annotated[BatchStats, "c"],
        *,
        training: bool,
    ) -> tuple[Annotated[Of[Compute], "n *spatial c"], Annotated[BatchStats, "c"]]:
        x32, used = _upcast(x), stats
        if training:
            axes = tuple(range(x.ndim - 1))
            centre = mean(x32, axis=axes)
            used = BatchStats(centre, mean((x32 - centre) * (x32 - centre), axis=axes))
            stats = BatchStats(
                self.decay * stats.mean + (1 - self.decay) * stop_gradient(used.mean),
                self.decay * stats.variance + (1 - self.decay) * stop_gradient(used.variance),
            )
        scale = rsqrt(used.variance + self.eps) * self.gain
        return cast_like((x32 - used.mean) * scale + self.bias, x), stats
