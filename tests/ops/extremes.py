"""Special values, and comparisons in which a NaN, an infinity and a tiny number all count."""

import warnings

import numpy as np

import tfdsl as td

BACKENDS = ("graph", "xla")
MAGNITUDES = (0.0, 1e-30, 1e-8, 0.3, 1.0, 2.0, 20.0, 100.0, 1e8, 1e20, 3e38, np.inf)
SPECIAL = np.array([np.nan, *MAGNITUDES, *(-x for x in MAGNITUDES)], np.float32)
# Processors flush anything smaller to zero, in TensorFlow's kernels and in XLA's.
TINY = 1e-37


def quietly(function, *args):
    with warnings.catch_warnings(action="ignore"):
        return function(*args)


def is_close(got, wanted, rtol=1e-4, atol=TINY):
    """For each element. `wanted` may have a wider dtype, and is rounded first."""
    got, wanted = np.asarray(got), np.asarray(wanted)
    if got.dtype.kind in "biu":
        return got == wanted
    wide = np.complex128 if got.dtype.kind == "c" else np.float64
    a, b = quietly(lambda: (got.astype(wide), wanted.astype(got.dtype).astype(wide)))
    if got.dtype.kind == "c":
        # Which part of a complex infinity is NaN differs between C libraries.
        return quietly(np.isclose, a, b, rtol, atol) | (~np.isfinite(a) & ~np.isfinite(b))
    return quietly(np.isclose, a, b, rtol, atol, True)


def mismatch(got, wanted, inputs, ok):
    """The first few elements that are not `ok`, in words, or None."""
    places = np.argwhere(~np.asarray(ok))
    if not len(places):
        return None
    got, wanted = np.asarray(got), np.asarray(wanted)
    alike = [x for x in inputs if np.shape(x) == got.shape]
    shown = [
        f"{got[at]} for {wanted[at]} at {[x[at].item() for x in alike] or at}"
        for at in map(tuple, places[:: max(len(places) // 4, 1)][:4])
    ]
    return f"{len(places)} wrong: {'; '.join(shown)}"


def on_each_backend(function, *args):
    """By backend, its results as arrays. Python numbers are constants of a compiled function."""
    return {
        name: td.tree.map(np.asarray, td.function(function, backend=name)(*args))
        for name in BACKENDS
    }
