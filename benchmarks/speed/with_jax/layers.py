"""Layers in `jax.numpy` and `jax.lax`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax


def _heads(x, projections, heads):
    parts = (xp.dense(x, *each).reshape(*x.shape[:2], heads, -1) for each in projections[:3])
    return [part.swapaxes(1, 2) for part in parts]


def _mix(q, k, v, seen, out):
    scores = jnp.where(seen, q * q.shape[-1] ** -0.5 @ k.mT, -1e30)
    y = (jax.nn.softmax(scores) @ v).swapaxes(1, 2)
    return xp.dense(y.reshape(*y.shape[:2], -1), *out)


def _update(cache, new, place):
    return map(partial(jax.lax.dynamic_update_slice_in_dim, start_index=place, axis=2), cache, new)


def _rotate(x, place, base):
    angles = place * base ** (-np.arange(0, x.shape[-1], 2) / x.shape[-1])
    (a, b), cos, sin = jnp.split(x, 2, -1), jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


class xp:
    relu, gelu, silu = jax.nn.relu, jax.nn.gelu, jax.nn.silu
    reshape, scan = jnp.reshape, jax.lax.scan

    def dense(x, w, b=0):
        return (x.reshape(-1, len(w)) @ w + b).reshape(*x.shape[:-1], -1)

    def conv(x, kernel, b, stride=1, padding=0):
        how = (stride, stride), [(padding, padding)] * 2
        order = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, *how, dimension_numbers=order) + b

    def pool(x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    def norm(x, gain, b):
        return jax.nn.standardize(x, epsilon=1e-5) * gain + b

    def rms_norm(x, gain):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain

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
        k, v = _update(cache, new, place)
        return _mix(q, k, v, jnp.arange(k.shape[2]) <= place, projections[3]), (k, v)

    def attend_grouped(x, kernels, heads, cache, place, base):
        _, groups, length, size = cache[0].shape
        # The queries that share a key head are the rows of one product, so no key is repeated.
        q, k, v = (xp.dense(x, w).reshape(1, groups, -1, size) for w in kernels[:3])
        q, k = _rotate(q, place, base), _rotate(k, place, base)
        k, v = _update(cache, (k, v), place)
        scores = jnp.where(jnp.arange(length) <= place, q * size**-0.5 @ k.mT, -1e30)
        y = jax.nn.softmax(scores) @ v
        return xp.dense(y.reshape(1, 1, heads * size), kernels[3]), (k, v)

    def scores(x, table):
        return jnp.einsum("btd,wd->btw", x, table)

    def argmax(x):
        return x.argmax(-1)

    def cross_entropy(logits, y):
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()
