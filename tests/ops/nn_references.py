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


def conv(x, kernel, stride=1, padding="valid", *, dilation=1, groups=1):
    """Any rank, as a sum over the elements of the kernel."""
    rank, sizes, window = x.ndim - 2, np.array(x.shape[1:-1]), kernel.shape[:-2]
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    span = (np.array(window) - 1) * dilation + 1
    spare = 2 * np.broadcast_to(0 if isinstance(padding, str) else padding, rank)
    if padding == "same":
        spare = np.maximum(span - 1 - (sizes - 1) % stride, 0)
    elif (sizes + spare < span).any():
        raise ValueError("the kernel does not fit")
    x = np.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in spare), (0, 0)])
    counts, y = (sizes + spare - span) // stride + 1, 0
    for tap in np.ndindex(window):
        seen = x
        for axis in range(rank):
            places = tap[axis] * dilation[axis] + stride[axis] * np.arange(counts[axis])
            seen = seen.take(places, axis + 1)
        pairs = zip(np.split(seen, groups, -1), np.split(kernel[tap], groups, -1), strict=True)
        y = y + np.concatenate([np.einsum("...i,io->...o", *pair) for pair in pairs], -1)
    return y


conv1d = conv2d = conv3d = conv


def depthwise_conv2d(x, kernel, *arguments, **options):
    *window, channels, multiple = kernel.shape
    kernel = kernel.reshape(*window, 1, channels * multiple)
    return conv(x, kernel, *arguments, **options, groups=channels)


def conv_transpose1d(x, kernel, stride, padding):
    y = references.conv_transpose2d(x[:, None], kernel[None], stride)[:, 0]
    return y[:, padding : y.shape[1] - padding]


def resize1d(x, size, method="linear"):
    return references.resize(x, (size,), method)


def cross_entropy(logits, ids, *, ignore=None, smoothing=0.0):
    losses = references.cross_entropy(logits, np.where(ids == ignore, 0, ids))
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * references.log_softmax(logits).mean(-1)
    return np.where(ids == ignore, 0, losses)


def _ranks(logits):
    return np.argsort(references.argsort(logits, descending=True))


def keep_top_k(logits, k):
    return np.where(_ranks(logits) < k, logits, -np.inf)


def keep_top_p(logits, p):
    chances = references.softmax(references.sort(logits, descending=True))
    kept = keep_top_k(logits, 1 + (chances.cumsum(-1) < p).sum(-1, keepdims=True))
    return np.where(np.isnan(logits).any(-1, keepdims=True), logits, kept)
