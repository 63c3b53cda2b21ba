"""A normalizing flow of affine couplings, with stacked layers under `scan`."""

from __future__ import annotations

import math
from typing import Annotated

from attrs import define, field, frozen

import tfdsl as td
from tfdsl import F32, Size
from tfdsl.nn import Dense
from tfdsl.random import Key, fold_in, split


@define
class Options:
    features: int
    context: int
    hidden: int = 15
    depth: int = 4
    kept: int = field(init=False)

    def __attrs_post_init__(self) -> None:
        self.kept = self.features // 2


@td.dims("d c")
@frozen
class Coupling:
    first: Dense
    second: Dense
    mix: Annotated[F32, "d d"]
    embed: Annotated[Dense, "c e"]
    kept: int

    @staticmethod
    def init(key: Key, options: Options) -> Coupling:
        a, b, c = split(key, 3)
        changed = options.features - options.kept
        return Coupling(
            Dense.init(a, options.kept + 6, options.hidden),
            Dense.init(b, options.hidden, 2 * changed),
            td.eye(options.features),
            Dense.init(c, options.context, 6),
            options.kept,
        )

    def __call__(
        self, x: Annotated[F32, "b d"], context: Annotated[F32, "b c"]
    ) -> tuple[Annotated[F32, "b d"], Annotated[F32, "b"]]:
        kept, changed = x[:, : self.kept], x[:, self.kept :]
        hidden = td.tanh(self.first(td.concat([kept, self.embed(context)], axis=1)))
        log_scale, shift = td.split(self.second(hidden), 2, axis=1)
        y = td.concat([kept, changed * td.exp(log_scale) + shift], axis=1)
        return y @ self.mix.T, td.sum(log_scale, axis=1)


def log_density(
    layers: td.Stacked[Coupling], x: Annotated[F32, "b d"], context: Annotated[F32, "b c"]
) -> Annotated[F32, "b"]:
    z, log_dets = td.scan(lambda x, layer: layer(x, context), x, layers)
    prior = -0.5 * td.sum(z * z, axis=1) - 0.5 * x.shape[1] * math.log(2 * math.pi)
    return prior + td.sum(log_dets, axis=0)


def sample_data(
    key: Key, count: Annotated[Size, "n"], options: Options
) -> tuple[Annotated[F32, "n _"], Annotated[F32, "n _"]]:
    a, b, c = split(key, 3)
    context = td.random.normal(a, (count, options.context))
    mixing = td.random.normal(b, (options.context, options.features))
    return context @ mixing + td.random.normal(c, (count, options.features)), context


def main() -> None:
    options = Options(features=9, context=3)
    weights, data = split(td.random.key(0))
    layers = td.vmap(lambda i: Coupling.init(fold_in(weights, i), options))(
        td.arange(options.depth)
    )
    x, context = sample_data(data, 11, options)
    print(td.grad(lambda layers: -td.mean(log_density(layers, x, context)))(layers))
