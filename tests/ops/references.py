"""Plain, slow NumPy for the ops that NumPy lacks or spells another way."""

import math

import einops
import numpy as np
import scipy.linalg
import scipy.signal
import scipy.special

rearrange = einops.rearrange
special = scipy.special


def rsqrt(x):
    return 1 / np.sqrt(x)


def logsumexp(x, axis=None, keepdims=False):
    top = np.max(x, axis=axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    result = top + np.log(np.sum(np.exp(x - top), axis=axis, keepdims=True))
    return result if keepdims else np.squeeze(result, axis)


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.logaddexp(x, 0)


def silu(x):
    return x * sigmoid(x)


def gelu(x, approximate=False):
    if approximate:
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + np.vectorize(math.erf, [float])(x / math.sqrt(2))) / 2


def log_softmax(x, axis=-1):
    x = x - np.max(x, axis=axis, keepdims=True, initial=-np.inf)
    return x - logsumexp(x, axis, keepdims=True)


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def cross_entropy(logits, ids):
    return -np.take_along_axis(log_softmax(logits), ids.astype(int)[..., None], -1)[..., 0]


def one_hot(ids, classes, dtype=float):
    return np.eye(classes, dtype=dtype)[ids]


def argsort(x, axis=-1, descending=False):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis=axis, stable=True)


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def top_k(x, k, axis=-1):
    indices = np.take(argsort(x, axis, descending=True), np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


class At:
    """`x.at`, one element at a time."""

    def __init__(self, x, index=()):
        self.x, self.index = x, index

    def __getitem__(self, index):
        return At(self.x, index)

    def _update(self, combine, value):
        result = self.x.flatten()
        places = np.arange(result.size).reshape(self.x.shape)[self.index]
        values = np.broadcast_to(np.asarray(value, result.dtype), np.shape(places))
        for place, item in zip(np.ravel(places), values.ravel(), strict=True):
            result[place] = combine(result[place], item)
        return result.reshape(self.x.shape)

    def set(self, value):
        return self._update(lambda old, new: new, value)

    def add(self, value):
        return self._update(np.add, value)

    def multiply(self, value):
        return self._update(np.multiply, value)

    def min(self, value):
        return self._update(np.minimum, value)

    def max(self, value):
        return self._update(np.maximum, value)


def _block(starts, sizes):
    return np.ix_(*(int(start) + np.arange(n) for start, n in zip(starts, sizes, strict=True)))


def dynamic_slice(x, starts, sizes):
    return x[_block(starts, sizes)]


def dynamic_update_slice(x, update, starts):
    return At(x)[_block(starts, update.shape)].set(update)


def _segments(data, ids, count, start):
    return At(np.full((count, *data.shape[np.ndim(ids) :]), start, data.dtype))[ids]


def segment_sum(data, ids, count):
    return _segments(data, ids, count, 0).add(data)


def segment_mean(data, ids, count):
    members = segment_sum(np.ones(data.shape), ids, count)
    return segment_sum(data, ids, count) / np.maximum(members, 1)


def segment_max(data, ids, count):
    least = -np.inf if data.dtype.kind == "f" else np.iinfo(data.dtype).min
    return _segments(data, ids, count, least).max(data)


def segment_min(data, ids, count):
    greatest = np.inf if data.dtype.kind == "f" else np.iinfo(data.dtype).max
    return _segments(data, ids, count, greatest).min(data)


def _windows(x, window, stride, padding, fill):
    """The shape "n *places c window", with each window flattened."""
    rank = x.ndim - 2
    window, stride = np.broadcast_to(window, rank), np.broadcast_to(stride, rank)
    spare = np.full(rank, 0 if isinstance(padding, str) else 2 * padding)
    if padding == "same":
        spare = np.maximum(window - 1 - (np.array(x.shape[1:-1]) - 1) % stride, 0)
    x = np.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in spare), (0, 0)], constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(x, tuple(window), range(1, rank + 1))
    windows = windows[:, *(slice(None, None, step) for step in stride)]
    return windows.reshape(*windows.shape[: rank + 2], window.prod())


def _products(pattern, x, kernel, stride, padding):
    flat = kernel.reshape(math.prod(kernel.shape[:-2]), *kernel.shape[-2:])
    return np.einsum(pattern, _windows(x, kernel.shape[:-2], stride, padding, 0), flat)


def conv2d(x, kernel, stride=1, padding="valid"):
    return _products("...iw,wio->...o", x, kernel, stride, padding)


def depthwise_conv2d(x, kernel, stride=1, padding="valid"):
    y = _products("...iw,wio->...io", x, kernel, stride, padding)
    return y.reshape(*y.shape[:3], math.prod(y.shape[3:]))


def conv_transpose2d(x, kernel, stride=1, padding="valid"):
    (n, h, w, _), (p, q, _, o) = x.shape, kernel.shape
    y = np.zeros((n, (h - 1) * stride + p, (w - 1) * stride + q, o))
    for i, j in np.ndindex(h, w):
        block = np.einsum("ni,pqio->npqo", x[:, i, j], kernel)
        y[:, i * stride : i * stride + p, j * stride : j * stride + q] += block
    if padding == "same":
        return y[:, (p - stride) // 2 :, (q - stride) // 2 :][:, : h * stride, : w * stride]
    return y if padding == "valid" else y[:, padding:-padding, padding:-padding]


def max_pool2d(x, window, stride=None, padding="valid"):
    return _windows(x, window, stride or window, padding, -np.inf).max(-1)


def avg_pool2d(x, window, stride=None, padding="valid"):
    total, count = (_windows(y, window, stride or window, padding, 0) for y in (x, np.ones_like(x)))
    return total.sum(-1) / count.sum(-1)


conv1d = conv3d = conv2d
max_pool1d = max_pool3d = max_pool2d
avg_pool1d = avg_pool3d = avg_pool2d


def resize(x, size, method="bilinear"):
    for axis, new in enumerate(size, 1):
        old = x.shape[axis]
        centres = (np.arange(new) + 0.5) * old / new
        if method == "nearest":
            weights = np.eye(old)[:, centres.astype(int)]
        else:
            weights = [np.interp(centres - 0.5, np.arange(old), row) for row in np.eye(old)]
        terms = np.where(np.equal(weights, 0), 0, np.moveaxis(x, axis, -1)[..., None] * weights)
        x = np.moveaxis(terms.sum(-2), -1, axis)
    return x


def _signs(vectors):
    sizes = abs(vectors)
    first = np.argmax(sizes > 0.6 * sizes.max(-2, keepdims=True), -2, keepdims=True)
    return np.sign(np.take_along_axis(vectors, first, -2))


def signed_qr(x):
    q, r = np.linalg.qr(x)
    signs = np.sign(np.linalg.diagonal(r))
    return q * signs[..., None, :], r / signs[..., None]


def signed_eigh(x):
    values, vectors = np.linalg.eigh(x)
    return values, vectors / _signs(vectors)


def signed_svd(x):
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    return u / _signs(u), s, vh * _signs(u).mT


def solve_triangular(a, b, **options):
    if not a.size:
        return np.linalg.solve(a, b)
    return scipy.linalg.solve_triangular(a, b, check_finite=False, **options)


def cho_solve(c_and_lower, b):
    if not (c := c_and_lower[0]).size:
        return np.linalg.solve(c, b)
    return scipy.linalg.cho_solve(c_and_lower, b, check_finite=False)


def get_window(window, n, fftbins=True):
    return scipy.signal.get_window(window, n, fftbins) if n else np.zeros(0)


def _unscaled(window, nperseg, scaling):
    """SciPy always scales. Return its option, and the factor that undoes it if that is wanted."""
    weights = window if isinstance(window, np.ndarray) else get_window(window, nperseg)
    return {
        "scaling": scaling or "spectrum",
        "nperseg": len(weights),
    }, 1 if scaling else weights.sum()


def stft(x, window="hann", nperseg=None, scaling="spectrum", **options):
    settings, factor = _unscaled(window, nperseg, scaling)
    if not x.size:
        return stft(np.ones((1, x.shape[-1])), window, nperseg, scaling, **options)[:0]
    return scipy.signal.stft(x, window=window, **settings, **options)[2] * factor


def istft(z, window="hann", nperseg=None, scaling="spectrum", **options):
    settings, factor = _unscaled(window, nperseg or 2 * z.shape[-2] - 2, scaling)
    return scipy.signal.istft(z / factor, window=window, **settings, **options)[1]


def mel_filters(n_mels, nfft, fs, fmin=0, fmax=None, htk=False, norm="slaney"):
    def to_mels(f):
        if htk:
            return 2595 * math.log10(1 + f / 700)
        return 3 * f / 200 if f < 1000 else 15 + 27 * math.log(f / 1000, 6.4)

    def to_hertz(m):
        if htk:
            return 700 * (10 ** (m / 2595) - 1)
        return 200 * m / 3 if m < 15 else 1000 * 6.4 ** ((m - 15) / 27)

    edges = list(map(to_hertz, np.linspace(to_mels(fmin), to_mels(fmax or fs / 2), n_mels + 2)))
    rows = np.zeros((n_mels, nfft // 2 + 1))
    for i in range(n_mels):
        height = 2 / (edges[i + 2] - edges[i]) if norm else 1
        rows[i] = np.interp(np.fft.rfftfreq(nfft, 1 / fs), edges[i : i + 3], [0, height, 0])
    return rows
