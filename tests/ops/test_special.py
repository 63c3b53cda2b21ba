"""Special functions against SciPy in double precision, far into their tails and at their poles."""

from inspect import signature

import numpy as np
import pytest
import scipy.special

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
