"""A donated table, with the dense gradient that `jax.grad` gives."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.speed.workloads.embedding import RATE


def train(work, mode):
    table, optimizer = jnp.array(work.table()), optax.sgd(RATE)
    moments, batches = optimizer.init(table), jax.device_put(list(work.batches()))

    @partial(jax.jit, donate_argnums=0)
    def step(table, ids, targets):
        grads = jax.grad(lambda table: jnp.square(table[ids] - targets).sum())(table)
        return optax.apply_updates(table, optimizer.update(grads, moments)[0])

    def run():
        nonlocal table
        for batch in batches:
            table = step(table, *batch)
        table.block_until_ready()

    def check():
        nonlocal table
        table = jnp.array(work.table())
        run()
        return work.error(np.asarray(table))

    return run, check
