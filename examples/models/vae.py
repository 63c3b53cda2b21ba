"""A variational autoencoder."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, Size
from tfdsl.random import Key

from .layers import Dense


@td.dims("d h z")
@frozen
class Vae:
    encoder: Annotated[Dense, "d h"]
    moments: Annotated[Dense, "h 2*z"]
    decoder: Annotated[Dense, "z h"]
    logits: Annotated[Dense, "h d"]

    def encode(
        self, x: Annotated[F32, "n d"]
    ) -> tuple[Annotated[F32, "n z"], Annotated[F32, "n z"]]:
        mean, log_variance = td.split(self.moments(td.tanh(self.encoder(x))), 2, axis=1)
        return mean, log_variance

    def decode(self, latent: Annotated[F32, "n z"]) -> Annotated[F32, "n d"]:
        return self.logits(td.tanh(self.decoder(latent)))


def init(
    key: Key, d: Annotated[Size, "d"], h: Annotated[Size, "h"], z: Annotated[Size, "z"]
) -> Annotated[Vae, "d h z"]:
    keys = td.random.split(key, 4)
    return Vae(
        Dense.init(keys[0], d, h),
        Dense.init(keys[1], h, 2 * z),
        Dense.init(keys[2], z, h),
        Dense.init(keys[3], h, d),
    )


def divergence(
    mean: Annotated[F32, "n z"], log_variance: Annotated[F32, "n z"]
) -> Annotated[F32, "n"]:
    return 0.5 * td.sum(td.exp(log_variance) + mean**2 - 1 - log_variance, axis=1)


def loss(model: Annotated[Vae, "d h z"], x: Annotated[F32, "n d"], key: Key) -> Annotated[F32, ""]:
    mean, log_variance = model.encode(x)
    logits = model.decode(mean + td.exp(log_variance / 2) * td.random.normal(key, mean.shape))
    error = td.sum(td.nn.softplus(logits) - x * logits, axis=1)
    return td.mean(error + divergence(mean, log_variance))


def example(key: Key) -> tuple[Annotated[Vae, "17 11 3"], Annotated[F32, "13 17"], Key]:
    return init(key, 17, 11, 3), td.random.uniform(key, (13, 17)), key
