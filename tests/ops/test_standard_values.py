"""Infinities, poles and signed zeros for which the array API standard names the result."""

import numpy as np
import pytest

import tfdsl as td
from tests.ops.harness import sample

each_backend = pytest.mark.parametrize("backend", ["graph", "xla"])
INF = np.inf
FUNCTIONS = ["sqrt", "exp", "log", "log2", "sin", "cos", "tan", "asin", "acos", "atan"]
FUNCTIONS += ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]


def assert_same(found, wanted, name):
    for part in (np.real, np.imag):
        a, b = part(found.numpy()), part(wanted)
        np.testing.assert_allclose(a, b, rtol=1e-3, err_msg=name)
        np.testing.assert_array_equal(np.signbit(a[b == 0]), np.signbit(b[b == 0]), err_msg=name)


@each_backend
@np.errstate(all="ignore")
def test_complex_functions_at_an_infinity(backend):
    others = [0.0, -0.0, INF, -INF, np.nan, *np.linspace(-9.1, 9.3, 24)]
    pairs = [pair for x in (INF, -INF) for t in others for pair in ((x, t), (t, x))]
    z = np.array([complex(*pair) for pair in pairs], np.complex64)
    wanted = {name: getattr(np, name)(z) for name in sample(FUNCTIONS, 3)}
    wanted |= {"expm1": np.exp(z) - 1, "log1p": np.log(z)}
    found = td.run({name: getattr(td, name)(td.asarray(z)) for name in wanted}, backend=backend)
    for name in wanted:
        assert_same(found[name], wanted[name], name)


@each_backend
def test_complex_poles(backend):
    poles = {
        "log1p": (-1, -INF),
        "log2": (0, -INF),
        "log10": (0, -INF),
        "atanh": (1, INF),
        "atan": (1j, complex(0, INF)),
    }
    results = {name: getattr(td, name)(td.asarray(complex(z))) for name, (z, _) in poles.items()}
    found = {name: complex(y) for name, y in td.run(results, backend=backend).items()}
    assert found == {name: value for name, (_, value) in poles.items()}


@each_backend
@np.errstate(all="ignore")
def test_zeros_from_floor_division_and_remainder_have_numpys_sign(backend):
    for dtype in (np.float16, np.float32):
        a, b = np.meshgrid(*[np.array([0, -0.0, 0.5, 1, -1, 2, -2, INF, -INF, np.nan], dtype)] * 2)
        quotient, remainder = td.run((td.asarray(a) // b, td.asarray(a) % b), backend=backend)
        assert_same(quotient, a // b, "//")
        assert_same(remainder, a % b, "%")


def test_a_remainder_of_zero_keeps_its_gradient():
    grads = td.grad(lambda xy: xy[0] % xy[1])((td.asarray(4.0), td.asarray(-2.0)))
    assert list(map(float, grads)) == [1, 2]
