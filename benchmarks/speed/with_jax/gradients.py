"""`jax.vjp` of attention, `jax.grad` of a scan, and `jax.vmap` of `jax.grad`."""

import jax
import jax.numpy as jnp

from benchmarks.speed.with_jax.layers import xp
from benchmarks.speed.workloads.gradients import CNN, attention_inputs, recurrence_inputs, sample
from benchmarks.speed.workloads.weights import parameters


def attention(length, mode):
    inputs = [jnp.asarray(x.swapaxes(1, 2)) for x in attention_inputs(length)]

    @jax.jit
    def step(q, k, v, cotangent):
        y, back = jax.vjp(lambda *qkv: jax.nn.dot_product_attention(*qkv, is_causal=True), q, k, v)
        return y, *back(cotangent)

    def run():
        return jax.block_until_ready(step(*inputs))

    return run, lambda: sample(x.swapaxes(1, 2) for x in run())


def recurrence(length, mode):
    inputs = jax.device_put(recurrence_inputs(length))

    def loss(inputs):
        w, xs = inputs
        _, ys = jax.lax.scan(lambda h, x: (h := jnp.tanh(h @ w + x), h), jnp.zeros_like(xs[0]), xs)
        return jnp.mean(ys**2)

    step = jax.jit(jax.grad(loss))

    def run():
        return jax.block_until_ready(step(inputs))

    return run, lambda: sample(run())


def per_example(work, mode):
    p, batch = parameters(CNN.weights, jnp.asarray), jax.device_put(CNN.data())
    gradient = jax.grad(lambda p, x, y: CNN.loss(xp, p, x[None], y[None]))
    step = jax.jit(jax.vmap(gradient, (None, 0, 0)))

    def run():
        return jax.block_until_ready(step(p, *batch))

    return run, lambda: sample(map(run().get, p))
