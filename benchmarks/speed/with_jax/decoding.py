"""Decoding with donated caches."""

from functools import partial

import jax
import jax.numpy as jnp

from benchmarks.speed.with_jax.layers import xp


def decode(work, mode):
    step = jax.jit(partial(work.step, xp), donate_argnums=3)
    return work.prepare(step, jnp.asarray, lambda token: token.item(), mode == "stacked")
