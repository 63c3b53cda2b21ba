"""Special functions against SciPy in double precision, far into their tails and at their poles."""

from inspect import signature

import numpy as np
import pytest
import scipy.special
import scipy.stats

import tfdsl as td
from tests.ops.harness import on_request

backends = pytest.mark.parametrize("backend", ["graph", pytest.param("xla", marks=on_request)])

SIZES = np.array([0, 1e-200, 1e-12, 1e-3, 0.2, 0.5, 0.999999, 1, 2.5, 7, 25.3, 160.3, 1e4 + 0.25])
REALS = np.concatenate([SIZES, -SIZES, [1e15, 1e200, np.inf, -np.inf, np.nan]])
POSITIVE = np.array([1e-5, 0.01, 0.5, 1, 3.5, 40, 150, 1e4])
UNARY = [
    name for name in td.special.__all__ if len(signature(getattr(td.special, name)).parameters) == 1
]


def check(calls, backend, rtol):
    found = td.run([getattr(td.special, name)(*args) for name, *args in calls], backend=backend)
    wrong = []
    for (name, *args), got in zip(calls, map(np.asarray, found), strict=True):
        wanted = getattr(scipy.special, name)(*args)
        bad = ~np.isclose(got, wanted, rtol, 1e-14 if "ln" in name else 1e-290, equal_nan=True)
        if bad.any():
            at = [x[bad] for x in np.broadcast_arrays(*args)]
            wrong.append(f"{name} at {at} is {got[bad]}, not {wanted[bad]}")
    assert not wrong, "\n".join(wrong)


@backends
def test_functions_of_one_argument(backend):
    calls = [(name, REALS) for name in UNARY] + [("polygamma", n, REALS) for n in (0, 1, 4)]
    check(calls, backend, 1e-9)


@backends
def test_functions_of_several_arguments(backend):
    a, b = np.meshgrid(POSITIVE, POSITIVE)
    edges = np.meshgrid(*[[-1, 0, 0.5, 2, np.inf, np.nan]] * 2)
    calls = [(name, a, b) for name in ("beta", "betaln", "gammainc", "gammaincc")]
    calls += [(name, *edges) for name in ("gammainc", "gammaincc")]
    calls += [(name, *np.meshgrid([-2.3, -0.4, 1.6], [-1.2, 0.25])) for name in ("beta", "betaln")]
    calls += [("betaln", a, 1e12), ("zeta", a + 1, b), ("zeta", np.array([0.5, 1]), 2.0)]
    calls += [("betainc", a, b, x) for x in (0.0, 0.3, 0.99, 1.0, 1.5)]
    check(calls, backend, 1e-7)


@backends
def test_a_discarded_value_adds_no_nan_to_a_gradient(backend):
    def total(x):
        ys = [getattr(td.special, name)(x) for name in UNARY]
        ys += [f(x, x) for f in (td.special.beta, td.special.gammainc, td.special.zeta)]
        return td.sum(td.where(x > 99, td.stack(ys), 0))

    x = td.asarray([0, -1, 1, -np.inf, np.nan])
    assert not td.run(td.grad(total)(x), backend=backend).numpy().any()


def test_a_derivative_that_is_not_known_is_nan():
    a, x = td.asarray(2.0), td.asarray(0.3)
    assert np.isnan(float(td.grad(lambda a: td.special.betainc(a, 1.0, x))(a)))
    assert np.isnan(float(td.hessian(lambda a: td.special.gammainc(a, x))(a)))
    assert float(td.hessian(lambda x: td.special.gammainc(a, x))(x)) == pytest.approx(
        0.7 * np.exp(-0.3)
    )


@pytest.mark.parametrize("backend", ["graph", pytest.param("xla", marks=on_request)])
def test_incomplete_functions_of_large_and_tiny_parameters(backend):
    shape, z = np.meshgrid([9999, 1e4, 1e5, 1e7, 1e10, 1e15], [-3, -1, 0, 0.5, 4, 20])
    calls = [(name, shape, shape + z * shape**0.5) for name in ("gammainc", "gammaincc")]
    calls += [("gammainc", 1e4, np.array([1e-9, 7e3, 1e300]))]
    sizes = [1e-12, 1e-8, 9e-5, 1e-3, 0.3, 0.6, 3, 200, 1e4, 1e5]
    a, b, z = np.meshgrid(sizes, sizes, [-8, -2, -0.5, 0, 0.01, 0.5, 2, 8])
    spread = (a * b / (a + b + 1)) ** 0.5 / (a + b)
    x = np.stack([a / (a + b) + z * spread, (a + 1) / (a + b + 2) * 1.5**z])
    calls += [("betainc", a, b, x.clip(0, 1))]
    poles = np.array([-2.0, 2, -5, -3]), np.array([1.0, -5, 5, 3])
    check([*calls, ("beta", *poles), ("betaln", *poles)], backend, 1e-7)
    assert np.isnan(float(td.run(td.special.betainc(td.asarray(2e5), 2e5, 0.5), backend=backend)))


@backends
def test_the_slope_of_a_cdf_is_its_density(backend):
    def slope(f, *args):
        return td.grad(lambda x: td.sum(f(*args[:-1], x)))(td.asarray(args[-1]))

    a, x = np.array([0.5, 1, 2, 500, 1e6, 1e6]), np.array([0, 0, 0, 0, 1e6, 1.002e6])
    p, q, y = np.array(
        [[1, 3, 0], [0.5, 3, 0], [2, 3, 0], [4, 1, 1], [4, 2, 1], [0.2, 3, 0.1], [200, 1e-8, 0.999]]
    ).T
    found = [slope(f, a, x) for f in (td.special.gammainc, td.special.gammaincc)]
    found += [slope(td.special.betainc, p, q, y)]
    found += [td.grad(lambda a: td.sum(td.special.gammainc(a, x)))(td.asarray(a))]
    lower, upper, beta, by_shape = map(np.asarray, td.run(found, backend=backend))
    np.testing.assert_allclose([lower, -upper], [scipy.stats.gamma.pdf(x, a)] * 2, rtol=1e-7)
    np.testing.assert_allclose(beta, scipy.stats.beta.pdf(y, p, q), rtol=1e-7)
    step = scipy.special.gammainc(a + 0.25, x) - scipy.special.gammainc(a - 0.25, x)
    np.testing.assert_allclose(by_shape, 2 * step, rtol=1e-6)


def test_the_stft_of_a_signal_shorter_than_a_segment_is_refused():
    with pytest.raises(td.ShapeError, match='"100": it is shorter than a segment of 256'):
        td.signal.stft(td.ones(100))
