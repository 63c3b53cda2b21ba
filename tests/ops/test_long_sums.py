"""Reductions, and the sums inside gradients, at sizes where rounding accumulates.

The terms are all equal, which is the worst case for a sum that is taken in order.
"""

from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tests.ops.harness import on_request

N = 2**18 + 7


def slope(f):
    """The gradient of `sum(f(w, x))`. Its terms are the elements of `x`."""

    def gradient(x, shape):
        def total(w):
            return td.sum(td.astype(f(w, x), td.Float32))

        return td.grad(total)(td.ones(shape, x.dtype))

    return gradient


def ids(x):
    return td.zeros(x.shape[0], td.Int32)


# For `x` of shape "n 2", each gives `n` times an element of `x` in every element of its result.
SUMS = {
    "sum": lambda x: td.sum(x, axis=0),
    "sum of all": lambda x: td.sum(x) / 2,
    "sum of a middle axis": lambda x: td.sum(td.stack([x, x]), axis=1),
    "sum of outer axes": lambda x: td.sum(td.stack([x, x], axis=2), axis=(0, 2)) / 2,
    "mean": lambda x: td.mean(x, axis=0) * x.shape[0],
    "var": lambda x: td.var(td.concat([x, -x]), axis=0) / x[0] * x.shape[0],
    "norm": lambda x: td.linalg.vector_norm(x, axis=0, ord=1),
    "cumulative_sum": lambda x: td.cumulative_sum(x, axis=0)[-1],
    "segment_sum": lambda x: td.segment_sum(x, ids(x), 1),
    "segment_sum of many": lambda x: td.segment_sum(x, ids(x), 2 * N)[0],
    "segment_mean": lambda x: td.segment_mean(x, ids(x), 1) * x.shape[0],
    "at.add": lambda x: td.zeros_like(x[:1]).at[ids(x)].add(x),
    "dot": lambda x: x[:, 0] @ td.ones_like(x[:, 0]),
    "vector by matrix": lambda x: td.ones_like(x[:, 0]) @ x,
    "matrix by matrix": lambda x: td.ones_like(x).T @ x,
    "vecdot": lambda x: td.vecdot(x, td.ones_like(x), axis=0),
    "einsum": lambda x: td.einsum("nc->c", x),
    "einsum of two": lambda x: td.einsum("nc,nd->cd", x, td.ones_like(x)),
    "vmap": lambda x: td.vmap(td.sum, in_axes=1)(x),
    "bias": lambda x: slope(lambda w, x: (x + w) * x)(x, 2),
    "gain": lambda x: slope(lambda w, x: x * w)(x, (1, 2)),
    "where": lambda x: slope(lambda w, x: td.where(x > 0, w, x) * x)(x, 2),
    "broadcast_to": lambda x: slope(lambda w, x: td.broadcast_to(w, x.shape) * x)(x, 2),
    "tile": lambda x: slope(lambda w, x: td.tile(w, (x.shape[0], 1)) * x)(x, (1, 2)),
    "take": lambda x: slope(lambda w, x: w[ids(x)] * x)(x, (1, 2)),
    "embedding": lambda x: slope(lambda w, x: td.nn.embedding_lookup(w, ids(x)) * x)(x, (1, 2)),
    "dense": lambda x: slope(lambda w, x: x @ w)(x, (2, 1)),
    "shared by vmap": lambda x: slope(lambda w, x: td.vmap(lambda row: row * w)(x))(x, 2),
    "conv1d": lambda x: slope(lambda w, x: td.nn.conv1d(x[None], w))(x, (1, 2, 3)),
    "conv2d": lambda x: slope(lambda w, x: td.nn.conv2d(x[:, None, None], w))(x, (1, 1, 2, 3)),
    "depthwise": lambda x: slope(lambda w, x: td.nn.depthwise_conv2d(x[None, None], w))(
        x, (1, 1, 2, 1)
    ),
}
HALF_SUMS = {
    "conv2d's input": lambda x: slope(lambda w, x: td.nn.conv2d(w, x.T[None, None]))(
        x, (1, 2, 2, 2)
    ),
    "closure of scan": lambda x: slope(
        lambda w, x: td.scan(lambda c, row: (c, row * w), td.zeros(()), x)[1]
    )(x, 2),
    "closure of while_loop": lambda x: slope(
        lambda w, x: td.while_loop(
            lambda _: True,
            lambda c: c + td.astype(w * x[0], td.Float32),
            td.zeros(2),
            max_steps=x.shape[0],
        )
    )(x, 2),
}


def problems(sums, results, wanted, tolerance):
    errors = {name: abs(np.float64(results[name].numpy()) / wanted - 1).max() for name in sums}
    return {name: error for name, error in errors.items() if not error < tolerance}


@pytest.mark.parametrize("backend", ["graph", "xla"])
@pytest.mark.parametrize(
    ("dtype", "n", "tolerance"),
    [
        (td.Float32, N, 2e-4),
        (td.BFloat16, 5003, 2e-2),
        pytest.param(td.Float16, 5003, 2e-3, marks=on_request),
    ],
)
def test_a_sum_does_not_stall(dtype, n, tolerance, backend):
    sums = SUMS if dtype is td.Float32 else SUMS | HALF_SUMS
    x = np.full((n, 2), 0.1, dtype.type)
    results = td.function(lambda x: {name: f(x) for name, f in sums.items()}, backend=backend)(x)
    assert not problems(sums, results, n * float(x[0, 0]), tolerance)


def test_nor_in_a_kernel_that_serves_every_size(monkeypatch):
    monkeypatch.setattr("tfdsl.runtime.backend.cache.EXACT_EXECUTABLES", 0)

    @td.function(backend="graph")
    def f(x: Annotated[td.F32, "n 2"]):
        return {name: f(x) for name, f in SUMS.items()}

    for n in (3, 5, N):
        assert not problems(SUMS, f(np.full((n, 2), 0.1, np.float32)), n * 0.1, 2e-4)
    assert f.compile_count == 2


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_a_value_that_is_used_many_times(backend):
    def total(w):
        return td.sum(td.astype(td.stack([w + i for i in range(300)]), td.Float32)) * 3

    assert float(td.run(td.grad(total)(td.ones((), td.BFloat16)), backend=backend)) == 900


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_a_pool_over_a_whole_image(backend):
    pooled = td.run(td.nn.avg_pool2d(td.full((1, 512, 512, 2), 0.1), 512), backend=backend)
    np.testing.assert_allclose(pooled, 0.1, 1e-5)
