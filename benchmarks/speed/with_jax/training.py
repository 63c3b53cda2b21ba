"""Training with optax and donated state, with or without a loop around the steps."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.speed.with_jax.layers import xp
from benchmarks.speed.workloads.training import RATE
from benchmarks.speed.workloads.weights import parameters


def train(work, mode):
    p = parameters(work.weights, jnp.asarray, stacked=mode == "stacked")
    optimizer = optax.adam(RATE)
    xs, ys = (jnp.stack(np.split(x, work.steps)) for x in work.data())
    state = p, optimizer.init(p)

    def step(state, batch):
        loss, grads = jax.value_and_grad(partial(work.loss, xp))(state[0], *batch)
        updates, moments = optimizer.update(grads, state[1])
        return (optax.apply_updates(state[0], updates), moments), loss

    @partial(jax.jit, donate_argnums=0)
    def loop(state, xs, ys):
        state, losses = jax.lax.scan(step, state, (xs, ys))
        return state, losses[-1]

    compiled = jax.jit(step, donate_argnums=0)
    batches = list(zip(xs, ys, strict=True))

    def run():
        nonlocal state
        if mode == "loop":
            state, loss = loop(state, xs, ys)
        for batch in () if mode == "loop" else batches:
            state, loss = compiled(state, batch)
        return float(loss)

    return run
