"""Plain, slow NumPy for attention and for the options of `td.nn`'s ops. Cases call it `ref.nn`."""

import numpy as np

from tests.ops import references


def attention(queries, keys, values, mask=None, *, bias=0, causal=False, window=None):
    (_, heads, t, k), (_, groups, s, _) = queries.shape, keys.shape
    keys, values = (np.repeat(x, heads // groups, 1) for x in (keys, values))
    scores = queries @ keys.swapaxes(-1, -2) / np.sqrt(k) + bias
    seen = np.tri(t, s, s - t, bool) if causal else np.ones((t, s), bool)
    if window is not None:
        seen &= np.tri(t, s, s - t + window - 1, bool) & ~np.tri(t, s, s - t - window, bool)
    if mask is not None:
        seen = seen & (mask[:, None] if mask.ndim == 3 else mask)
    return references.softmax(np.where(seen, scores, -1e300)) @ values


def rotary(x, positions, base=10000.0):
    half, rows = x.shape[-1] // 2, positions.shape[:-1]
    positions = positions.reshape(*rows, *[1] * (x.ndim - 2 - len(rows)), x.shape[-2], 1)
    angles, first, second = positions / base ** (np.r_[:half] / half), x[..., :half], x[..., half:]
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
