"""Gamma, beta, Poisson, exponential and Gumbel draws, against SciPy's distributions."""

from typing import Annotated

import numpy as np
import pytest
from scipy import stats

import tfdsl as td
from tests.ops.harness import on_request
from tfdsl import F32, random

KEY = random.key(42)
COUNT = 20_000


def draws(key, a):
    return {
        "gamma": random.gamma(key, a),
        "beta": random.beta(key, a, 2),
        "poisson": random.poisson(key, a),
        "exponential": random.exponential(key, a.shape),
        "gumbel": random.gumbel(key, a.shape),
    }


def assert_same(found, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=2e-6, atol=1e-6, err_msg=name)


def columns(draw, *parameters):
    return draw(KEY, *map(np.array, parameters), (COUNT, len(parameters[0]))).numpy().T


def test_continuous_distributions():
    a, b = [0.02, 0.5, 1.0, 7.5, 1e6], [0.5, 0.3, 1.0, 2.0, 1e5]
    pairs = [
        *zip(columns(random.gamma, a), map(stats.gamma, a), strict=True),
        *zip(columns(random.beta, a, b), map(stats.beta, a, b), strict=True),
        (random.exponential(KEY, COUNT).numpy(), stats.expon),
        (random.gumbel(KEY, COUNT, dtype=td.Float64).numpy(), stats.gumbel_r),
    ]
    assert min(stats.kstest(sample, law.cdf).pvalue for sample, law in pairs) > 1e-3


def test_poisson():
    rates = [0.0, 0.1, 3.0, 9.99, 10.0, 45.5, 1e4, 1e9]
    for rate, sample in zip(rates, columns(random.poisson, rates), strict=True):
        values, counts = np.unique(sample, return_counts=True)
        gaps = np.cumsum(counts) / COUNT - stats.poisson.cdf(values, rate)
        assert np.abs(gaps).max() < 1.95 / COUNT**0.5, rate


@on_request
def test_the_same_values_everywhere(mirrored):
    a = td.asarray(np.geomspace(0.1, 500, 999, dtype=np.float32))
    wanted = td.run(draws(KEY, a), backend="graph")
    keys = random.Key(td.stack([random.key(1).bits, KEY.bits]))
    for backend in ("graph", "xla"):
        alone, mapped = td.run((draws(KEY, a), td.vmap(draws, (0, None))(keys, a)), backend=backend)
        assert_same(alone, wanted)
        assert_same(td.tree.map(lambda x: x[1], mapped), wanted)

    def sharded(a: Annotated[F32, "n"]):
        return draws(KEY, a)

    assert_same(td.function(sharded, strategy=mirrored(2), split="n")(a), wanted)
    compiled = td.function(sharded, backend="graph")
    for count in (0, 1, 2, 5):
        assert_same(compiled(a[:count]), td.tree.map(lambda x, n=count: x[:n], wanted))


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_the_stream_never_changes(backend):
    mapped = td.vmap(lambda a: draws(KEY, a))(td.asarray([[0.5, 30.0]]))
    found = td.run(td.tree.map(lambda x: x[0], mapped), backend=backend)
    assert_same(
        found,
        {
            "gamma": [0.0035311, 29.9213104],
            "beta": [0.345188, 0.9505938],
            "poisson": [0, 29],
            "exponential": [0.4894557, 0.7580345],
            "gumbel": [0.7144613, 0.2770264],
        },
    )


@pytest.mark.parametrize("backend", ["graph", pytest.param("xla", marks=on_request)])
def test_gradients_are_those_of_the_means(backend):
    a = np.array([0.3, 2.0, 50.0, 1e6])

    def means(a):
        shape = (COUNT, 4)
        return [
            td.mean(x, axis=0) for x in (random.gamma(KEY, a, shape), random.beta(KEY, a, 2, shape))
        ]

    gamma, beta = td.run(td.jvp(means, a, np.ones(4))[1], backend=backend)
    np.testing.assert_allclose(gamma, 1, 0.03)
    np.testing.assert_allclose(beta, 2 / (a + 2) ** 2, 0.03)


def test_dtypes():
    half = td.ones(2, td.BFloat16)
    assert random.gamma(KEY, half).dtype is random.beta(KEY, 1, half).dtype is td.BFloat16
    assert random.exponential(KEY, dtype=td.Float16).numpy().dtype == np.float16
    assert random.poisson(KEY, 2).numpy().dtype == np.int32


@pytest.mark.parametrize("backend", ["graph", pytest.param("xla", marks=on_request)])
def test_bad_parameters(backend):
    with pytest.raises(ValueError, match=r"b of random.beta must be positive and finite \(got 0"):
        random.beta(KEY, 1, 0)
    with pytest.raises(td.RunError, match=r"a of random\.gamma must be positive"):
        td.run(random.gamma(KEY, td.asarray([1, np.nan])), backend=backend)
    with pytest.raises(td.RunError, match=r"lam of random\.poisson must be from 0 to 1e9"):
        td.run(random.poisson(KEY, td.asarray(-1.0)), backend=backend)
    with pytest.raises(td.ShapeError, match='draw "3" with a "2"'):
        random.gamma(KEY, td.ones(2), 3)
