"""One program gives one answer, on every path that can run it."""

from typing import Annotated

import numpy as np
import pytest
import tensorflow as tf

import tfdsl as td
from tfdsl import F32

P, Q = np.float32([1, 1]), np.float32([-1, 4])
WANTED = [np.log(1e-8), np.log(1e-8), 0, np.nan, 1, np.nan, 0.25, 0]


def delicate(p: Annotated[F32, "n"], q: Annotated[F32, "n"]) -> Annotated[F32, "8"]:
    root = td.sqrt(q)
    gradient = td.grad(lambda q: td.sum(td.where(q > 0, td.sqrt(q) * p, 0)))(q)
    found = [td.log(1 - p + 1e-8), td.log(-p + 1 + 1e-8), p + 1e8 - 1e8, root * 0.0]
    found += [td.astype(~(root < 1), td.Float32), td.max(root)[None]]
    return td.stack([*(td.sum(y[0]) for y in found), gradient[1], gradient[0]])


def in_a_loop(max_steps):
    def f(p, q):
        def body(carry):
            return carry[0] + 1, delicate(p, q)

        start = td.asarray(0), td.zeros(8)
        return td.while_loop(lambda carry: carry[0] < 2, body, start, max_steps=max_steps)[1]

    return f


def in_a_session(p, q):
    with td.Session(config={"inter_op_parallelism_threads": 1}):
        return td.function(delicate)(p, q)


def after_two_shapes(p, q):
    f = td.function(delicate)
    return [f(np.tile(p, n), np.tile(q, n)) for n in (3, 2, 1)][-1]


PATHS = {
    "run": lambda p, q: td.run(delicate(td.asarray(p), td.asarray(q))),
    "function": td.function(delicate),
    "xla": td.function(delicate, backend="xla"),
    "any size": after_two_shapes,
    "vmap": td.function(lambda p, q: td.vmap(delicate)(p[None], q[None])[0]),
    "bounded loop": td.function(in_a_loop(5), backend="xla"),
    "unbounded loop": td.function(in_a_loop(None)),
    "session": in_a_session,
    "to_tensorflow": td.io.to_tensorflow(delicate),
    "tf.function": tf.function(td.io.to_tensorflow(delicate)),
    "tf.function under XLA": tf.function(td.io.to_tensorflow(delicate), jit_compile=True),
}


@pytest.mark.parametrize("path", PATHS)
def test_no_epsilon_or_nan_is_lost(path):
    np.testing.assert_allclose(PATHS[path](P, Q), WANTED, 1e-5)


def test_nor_in_a_saved_model(tmp_path):
    td.io.export_saved_model(tmp_path, delicate)
    (got,) = tf.saved_model.load(tmp_path).signatures["serving_default"](p=P, q=Q).values()
    np.testing.assert_allclose(got, WANTED, 1e-5)


def test_nor_under_a_strategy(mirrored):
    def f(p: Annotated[F32, "n"]) -> Annotated[F32, "n"]:
        return td.log(1 - p + 1e-8) + td.grad(lambda p: td.sum(td.where(p > 1, td.log(p - 1), 0)))(
            p
        )

    np.testing.assert_allclose(td.function(f, strategy=mirrored(2), split="n")(P), WANTED[0], 1e-5)


def root(x):
    return td.where(x > 0, td.sqrt(x) * td.log(x), 0)


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_a_dropped_branch_adds_nothing_to_any_derivative(backend):
    def total(f):
        return td.grad(lambda x: td.sum(f(x)))

    def scanned(x):
        return td.scan(lambda carry, x: (carry, root(x)), td.zeros(()), x)[1]

    x = td.asarray([-1.0, 0.0, 1.0])
    firsts = [total(root), total(td.vmap(root)), td.vmap(td.grad(root)), total(scanned)]
    results = td.run([(f(x), total(f)(x)) for f in firsts], backend=backend)
    np.testing.assert_allclose(results, [[[0, 0, 1], [0, 0, 0]]] * 4, atol=1e-6)


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_higher_derivatives_where_the_cotangent_is_zero(backend):
    def at(x, f, order):
        for _ in range(order):
            f = td.grad(f)
        return f(td.asarray(x))

    found = [
        at(0.0, lambda x: td.sum(x ** td.arange(3.0)), 1),
        at(0.0, lambda x: td.nn.huber_error(x, td.zeros(())), 2),
        # Each is at its minimum, so the gradient that reaches the inner function is zero.
        at(1.0, lambda x: td.log(x) ** 2, 2),
        at(4.0, lambda x: (td.sqrt(x) - 2) ** 2, 2),
        at(0.0, lambda x: (td.exp(x) - 1) ** 2, 3),
    ]
    np.testing.assert_allclose(td.run(found, backend=backend), [1, 1, 2, 0.125, 6], 1e-5)


def test_the_gradient_for_a_numpy_scalar():
    gradient, given = td.grad(lambda p: 3 * p[0] * p[1]), (td.asarray(2.0), np.float32(0.5))
    for f in (gradient, td.function(gradient)):
        assert list(map(float, f(given))) == [1.5, 6]
    assert float(td.optim.apply_updates(given, gradient(given))[1]) == 6.5


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: n * (n - 1),
        lambda n: n**3 // 7,
        lambda n: n * n % 9973 + 1,
        lambda n: n**5,
        lambda n: n**5 % 9973 + 1,
    ],
)
def test_arithmetic_on_a_symbolic_size_does_not_overflow(formula):
    @td.function
    def f(x: Annotated[td.F64, "n"]):
        n = x.shape[0]
        return x[0] * formula(n), td.roll(x * td.arange(n, dtype=td.Float64), n * n // 3 % n)[0]

    for n in (10, 20, 30, 50_000):
        value, rolled = f(td.ones(n, td.Float64))
        assert (float(value), int(rolled)) == (float(formula(n)), -(n * n // 3) % n)


@pytest.mark.parametrize(("dtype", "too_many"), [(td.Int32, 50_000), (td.UInt8, 16)])
def test_a_symbolic_size_that_does_not_fit_is_refused_as_an_int_is(dtype, too_many):
    f = td.function(lambda x: td.zeros((), dtype) + x.shape[0] ** 2)
    assert [int(f(td.ones(n))) for n in (2, 3, 4)] == [4, 9, 16]
    with pytest.raises(td.DTypeError, match=f"The value {too_many**2} does not fit"):
        f(td.ones(too_many))
