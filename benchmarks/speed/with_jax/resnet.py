"""ResNet-18 as pure functions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.speed.with_jax.layers import xp
from benchmarks.speed.workloads import resnet


def _init():
    model, stats = {"head": resnet.head()}, {}
    for name, kernel, _ in resnet.kernels():
        ones, zeros = np.ones(kernel.shape[3], np.float32), np.zeros(kernel.shape[3], np.float32)
        model[name], stats[name] = (kernel, ones, zeros), (zeros, ones)
    return jax.tree.map(jnp.array, (model, stats))


def _pool(x):
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def _logits(model, stats, images, training):
    after = {}

    def unit(name, x):
        kernel, gain, bias = model[name]
        x = xp.conv(x, kernel, 0, resnet.UNITS[name][1], len(kernel) // 2)
        mean, variance = (x.mean((0, 1, 2)), x.var((0, 1, 2))) if training else stats[name]
        after[name] = optax.incremental_update((mean, variance), stats[name], 0.1)
        return (x - mean) * (jax.lax.rsqrt(variance + 1e-5) * gain) + bias

    x = resnet.features(images, unit, xp.relu, _pool)
    return xp.dense(x.mean((1, 2)), *model["head"]), after


def train(work, mode):
    (model, stats), batch = _init(), jax.device_put(work.data())
    optimizer = optax.sgd(resnet.RATE, resnet.MOMENTUM)
    state = model, stats, optimizer.init(model)

    @partial(jax.jit, donate_argnums=0)
    def step(state, images, labels):
        model, stats, moments = state

        def loss(model):
            logits, after = _logits(model, stats, images, True)
            return xp.cross_entropy(logits, labels), after

        (value, after), grads = jax.value_and_grad(loss, has_aux=True)(model)
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(model, updates), after, moments), value

    def run():
        nonlocal state
        state, loss = jax.block_until_ready(step(state, *batch))
        return float(loss)

    return run


def infer(work, mode):
    (model, stats), images = _init(), jnp.asarray(work.data()[0])
    forward = jax.jit(lambda model, stats, x: _logits(model, stats, x, False)[0])

    def run():
        return np.asarray(forward(model, stats, images))

    return run, run
