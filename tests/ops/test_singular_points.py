"""Quotients that must be exact, and gradients where a formula breaks down."""

import numpy as np
import pytest

import tfdsl as td

backends = pytest.mark.parametrize("backend", ["graph", "xla"])
WEIGHTS = np.arange(9.0).reshape(3, 3)


@backends
def test_a_division_is_not_a_product_with_the_reciprocal(backend):
    x = np.random.default_rng(0).uniform(1, 99, (200, 41)).astype(np.float32)
    whole = np.ones_like(x) * np.arange(200, dtype=np.float32)[:, None]

    def f(x, whole):
        top = td.max(x, axis=1, keepdims=True)
        return x / 41, x / top, x / td.broadcast_to(top, x.shape), td.mean(whole, axis=1)

    scaled = x / x.max(1, keepdims=True)
    assert td.tree.equal(
        [y.numpy() for y in td.function(f, backend=backend)(x, whole)],
        [x / 41, scaled, scaled, whole[:, 0]],
    )


@backends
@pytest.mark.parametrize(
    ("p", "q", "dtype"), [(300, 400, "float16"), (2e-4, 1e-4, "float16"), (1e-20, 1e-20, "float32")]
)
def test_a_divisor_is_not_squared_in_its_gradient(backend, p, q, dtype):
    slope = td.function(td.grad(lambda q, p: td.sum(p / q)), backend=backend)
    found = slope(np.array([q], dtype), np.array([p], dtype))
    np.testing.assert_allclose(found, -p / q / q, 2e-3)


@backends
def test_lengths_and_dropped_rows_have_a_gradient_of_zero(backend):
    def f(x):
        padded = x - np.inf
        rows = td.nn.softmax(padded) + td.nn.log_softmax(padded)
        return td.std(x) + td.hypot(x[0], x[1]) + td.sum(td.where(x > 0, rows, 0))

    assert td.function(td.grad(f), backend=backend)(td.zeros(2)).numpy().tolist() == [0, 0]


def differences(f, x, step=1e-5):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([f(x + each) - f(x - each) for each in steps], x.shape) / (2 * step)


@pytest.mark.parametrize("x", [np.eye(3), np.eye(3, 2), np.eye(2, 3)])
def test_pinv_has_derivatives_where_singular_values_repeat(x):
    weights = WEIGHTS[: x.shape[1], : x.shape[0]]
    slope = td.function(td.grad(lambda x: td.sum(td.linalg.pinv(x) * weights)))
    wanted = differences(lambda x: np.sum(np.linalg.pinv(x) * weights), x)
    np.testing.assert_allclose(slope(x), wanted, atol=1e-6)
    second = td.grad(lambda x: td.sum(slope(x) * weights.T))(x)
    wanted = differences(lambda x: np.sum(slope(x).numpy() * weights.T), x)
    np.testing.assert_allclose(second, wanted, atol=1e-5)


@pytest.mark.parametrize(
    "vectors",
    [lambda x: td.linalg.eigh(x)[1][:, ::-1], lambda x: td.linalg.svd(x, full_matrices=False)[0]],
)
def test_only_the_vector_of_a_repeated_value_has_no_gradient(vectors):
    def slope(column):
        return td.grad(lambda x: td.sum(vectors(x)[:, column] * WEIGHTS[1]))(np.diag([3.0, 1, 1]))

    assert np.isfinite(slope(0)).all() and np.isnan(slope(1)).any()


def test_clipping_a_gradient_whose_square_overflows():
    optimizer, g = td.optim.clip_by_global_norm(1.0), [td.asarray([3e20]), td.asarray(4e20)]
    clipped, _ = optimizer.update(g, optimizer.init(g), g)
    np.testing.assert_allclose(np.hstack(clipped), [0.6, 0.8], 1e-6)


@pytest.mark.parametrize("op", [td.add, td.subtract, td.maximum, td.clip])
def test_an_epsilon_that_float16_cannot_hold_is_refused(op):
    x = td.zeros((), td.Float16)
    with pytest.raises(td.DTypeError, match="in which it would be 0"):
        op(x, 1e-8)
    assert float(op(x, 1e-7)) != 0
