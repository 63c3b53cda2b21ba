"""Draws from `jax.random`, with one key or with a key for each row."""

import jax
import jax.numpy as jnp

from benchmarks.speed.workloads.draws import DROPOUT_RATE, with_check


def _repeat(draw, *inputs):
    key = jax.random.key(0)

    @jax.jit
    def step(key, inputs):
        key, used = jax.random.split(key)
        return key, draw(used, *inputs)

    def run():
        nonlocal key
        key, drawn = step(key, inputs)
        return drawn.block_until_ready()

    return with_check(run)


def _dropout(key, x):
    keep = 1 - DROPOUT_RATE
    return jnp.where(jax.random.bernoulli(key, keep, x.shape), x / keep, 0)


def dropout(shape, mode):
    return _repeat(_dropout, jnp.ones(shape))


def dropout_each(shape, mode):
    def draw(key, x):
        return jax.vmap(_dropout)(jax.random.split(key, shape[0]), x)

    return _repeat(draw, jnp.ones(shape))


def normal(shape, mode):
    return _repeat(lambda key: jax.random.normal(key, shape))


def normal_each(shape, mode):
    draw = jax.vmap(lambda key: jax.random.normal(key, shape[1:]))
    return _repeat(lambda key: draw(jax.random.split(key, shape[0])))
