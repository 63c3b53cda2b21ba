"""Trivial calls, and expressions outside `jax.jit`."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.workloads.overheads import CALLS, many_leaves, new_expressions


def call(work, mode):
    f, x = jax.jit(lambda x: x * 2 + 1), jnp.ones(4)

    def run():
        for _ in range(CALLS):
            y = f(x)
        return float(y.sum())

    return run


def leaves(count, mode):
    f = jax.jit(lambda t: jax.tree.map(lambda x: x + 1, t), donate_argnums=0)
    tree = jax.tree.map(jnp.array, many_leaves(count))

    def run():
        nonlocal tree
        tree = f(tree)
        return np.array(tree[-1]["d"])

    return run


def expression(work, mode):
    return new_expressions(jnp, jnp.ones((8, 8)))
