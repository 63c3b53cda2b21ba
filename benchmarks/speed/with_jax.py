"""`jax.jit` and optax, with donated state, and with or without a loop around the steps."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.speed import workloads


def _heads(x, projections, heads):
    parts = (xp.dense(x, *each).reshape(*x.shape[:2], heads, -1) for each in projections[:3])
    return [part.swapaxes(1, 2) for part in parts]


def _mix(q, k, v, seen, out):
    scores = jnp.where(seen, q * q.shape[-1] ** -0.5 @ k.mT, -1e30)
    y = (jax.nn.softmax(scores) @ v).swapaxes(1, 2)
    return xp.dense(y.reshape(*y.shape[:2], -1), *out)


class xp:
    relu, gelu, reshape = jax.nn.relu, jax.nn.gelu, jnp.reshape

    def dense(x, w, b):
        return (x.reshape(-1, len(w)) @ w + b).reshape(*x.shape[:-1], -1)

    def conv(x, kernel, b):
        order = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=order) + b

    def pool(x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def norm(x, gain, b):
        return jax.nn.standardize(x, epsilon=1e-5) * gain + b

    def embed(table, ids):
        return table[ids]

    def lstm(x, w, b, recurrent):
        def step(state, given):
            i, f, g, o = jnp.split(given + state[0] @ recurrent, 4, 1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        zero = jnp.zeros((len(x), len(recurrent)))
        return jax.lax.scan(step, (zero, zero), xp.dense(x.swapaxes(0, 1), w, b))[0][0]

    def attend(x, projections, heads):
        return _mix(*_heads(x, projections, heads), np.tri(x.shape[1], dtype=bool), projections[3])

    def attend_cached(x, projections, heads, cache, place):
        q, *new = _heads(x, projections, heads)
        put = partial(jax.lax.dynamic_update_slice_in_dim, start_index=place, axis=2)
        k, v = map(put, cache, new)
        return _mix(q, k, v, jnp.arange(workloads.TOKENS) <= place, projections[3]), (k, v)

    def scores(x, table):
        return jnp.einsum("btd,wd->btw", x, table)

    def argmax(x):
        return x.argmax(-1)

    def cross_entropy(logits, y):
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def train(work, mode):
    p, optimizer = jax.device_put(workloads.parameters(work.weights)), optax.adam(workloads.RATE)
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


def decode(mode):
    p = jax.device_put(workloads.parameters(workloads.DECODER))
    step = jax.jit(partial(workloads.decode, xp), donate_argnums=3)

    def run():
        token, total = jnp.ones((1, 1), jnp.int32), 0
        caches = [tuple(jnp.zeros(workloads.CACHE) for _ in "kv") for _ in range(workloads.LAYERS)]
        for place in range(workloads.TOKENS):
            token, caches = step(p, token, place, caches)
            total += token.item()
        return total

    return run


def call(mode):
    f, x = jax.jit(lambda x: x * 2 + 1), jnp.ones(4)

    def run():
        for _ in range(workloads.CALLS):
            y = f(x)
        return float(y.sum())

    return run
