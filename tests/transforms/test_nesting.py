"""Each transform inside each other, against the same function written with Python's loops."""

from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tests.ops.harness import on_request
from tfdsl import F64

W = 0.7
ROWS = np.arange(1.0, 7.0).reshape(2, 3) / 7


def scanned(w, v):
    last, ys = td.scan(lambda c, x: (td.tanh(c * w + x), c * x), w, v)
    return last + td.sum(ys)


def scanned_numpy(w, v):
    c, total = w, 0
    for x in v:
        c, total = np.tanh(c * w + x), total + c * x
    return c + total


def looped(w, v):
    return td.while_loop(lambda c: c < 2 + td.sum(v), lambda c: c * (1 + w * w), w, max_steps=30)


def looped_numpy(w, v):
    c = w
    while c < 2 + v.sum():
        c = c * (1 + w * w)
    return c


def branched(w, v):
    return td.cond(td.sum(v) > 1, lambda: td.sum(v) * w**3, lambda: td.sin(w))


def branched_numpy(w, v):
    return v.sum() * w**3 if v.sum() > 1 else np.sin(w)


@td.custom_gradient
def _exp(x):
    y = td.exp(x)
    return y, lambda g: g * y


def everything(w, v):
    def step(c, x):
        inner = td.vmap(td.remat(lambda e: _exp(e * w) * x))(v)
        return branched(c, inner / 4), None

    return td.scan(step, w, v)[0]


def everything_numpy(w, v):
    c = w
    for x in v:
        c = branched_numpy(c, np.exp(v * w) * x / 4)
    return c


FUNCTIONS = {
    "straight": (lambda w, v: td.sum(td.sin(v * w)), lambda w, v: np.sin(v * w).sum()),
    "scan": (scanned, scanned_numpy),
    "while_loop": (looped, looped_numpy),
    "cond": (branched, branched_numpy),
    "custom_gradient": (lambda w, v: td.sum(_exp(v * w)), lambda w, v: np.exp(v * w).sum()),
    "remat": (td.remat(everything), everything_numpy),
    "everything": (everything, everything_numpy),
}


def slope(f, step=1e-4):
    return lambda w, v: (f(w + step, v) - f(w - step, v)) / (2 * step)


def each_row(f, rows=ROWS):
    return np.array([f(W, row) for row in rows])


def assert_close(results, expected):
    for name, result in results.items():
        np.testing.assert_allclose(result.numpy(), expected[name], rtol=1e-5, err_msg=name)


def names(*always):
    marked = [pytest.param(name, marks=() if name in always else on_request) for name in FUNCTIONS]
    return pytest.mark.parametrize("name", marked)


# "everything" holds each of the others but the `while_loop`.
@names("everything", "while_loop")
def test_derivatives_and_batches(name, backend):
    f, reference = FUNCTIONS[name]
    w, rows = td.asarray(W, td.Float64), td.asarray(ROWS)
    batched = td.vmap(f, (None, 0))
    results = {
        "value": f(w, rows[1]),
        "grad": td.grad(f)(w, rows[1]),
        "second derivative": td.grad(td.grad(f))(w, rows[1]),
        "vmap": batched(w, rows),
        "vmap of grad": td.vmap(td.grad(f), (None, 0))(w, rows),
        "grad of vmap": td.grad(lambda w: td.sum(batched(w, rows)))(w),
        "vmap of vmap": td.vmap(batched, (0, None))(td.stack([w, w / 2]), rows),
    }
    expected = {
        "value": reference(W, ROWS[1]),
        "grad": slope(reference)(W, ROWS[1]),
        "second derivative": slope(slope(reference))(W, ROWS[1]),
        "vmap": each_row(reference),
        "vmap of grad": each_row(slope(reference)),
        "grad of vmap": each_row(slope(reference)).sum(),
        "vmap of vmap": [[reference(w, row) for row in ROWS] for w in (W, W / 2)],
    }
    assert_close(td.run(results, backend=backend), expected)


@names("scan")
def test_forward_and_full_derivatives(name, backend):
    f, reference = FUNCTIONS[name]
    w, rows = td.asarray(W, td.Float64), td.asarray(ROWS)
    batched = td.vmap(f, (None, 0))
    results = {
        "jvp": td.jvp(lambda w: f(w, rows[1]), w, 2 * td.ones_like(w))[1] / 2,
        "jvp of vmap": td.jvp(lambda w: batched(w, rows), w, td.ones_like(w))[1],
        "jacobian": td.jacobian(lambda w: td.stack([f(w, rows[0]), f(w, rows[1])]))(w),
        "hessian": td.hessian(lambda w: f(w[0], rows[1]))(w[None])[0, 0],
    }
    expected = {
        "jvp": slope(reference)(W, ROWS[1]),
        "jvp of vmap": each_row(slope(reference)),
        "jacobian": each_row(slope(reference)),
        "hessian": slope(slope(reference))(W, ROWS[1]),
    }
    assert_close(td.run(results, backend=backend), expected)


@names("scan")
def test_one_kernel_serves_all_sizes(name):
    f, reference = FUNCTIONS[name]

    @td.function(backend="graph")
    def compiled(w, rows: Annotated[F64, "n t"]) -> dict[str, Annotated[F64, "..."]]:
        batched = td.vmap(f, (None, 0))
        assert [repr(size) for size in batched(w, rows).shape] == ["n"]
        return {
            "vmap of grad": td.vmap(td.grad(f), (None, 0))(w, rows),
            "grad of vmap": td.grad(lambda w: td.sum(batched(w, rows)))(w),
        }

    random = np.random.default_rng(0)
    # The first two shapes get kernels of their own, so they are the cheapest.
    for shape in [(0, 0), (0, 1), (3, 2), (1, 4), (0, 3), (2, 0), (4, 1)]:
        rows = random.uniform(size=shape)
        slopes = each_row(slope(reference), rows)
        results = compiled(td.asarray(W, td.Float64), rows)
        assert_close(results, {"vmap of grad": slopes, "grad of vmap": slopes.sum()})
    assert (compiled.trace_count, compiled.compile_count) == (1, 3)


def test_gradient_for_what_is_scanned_and_mapped(backend):
    def total(rows):
        return td.sum(td.vmap(scanned, (None, 0))(td.asarray(W, td.Float64), rows))

    expected = np.zeros_like(ROWS)
    for index in np.ndindex(ROWS.shape):
        nudge = np.zeros_like(ROWS)
        nudge[index] = 1e-5
        sides = [each_row(scanned_numpy, ROWS + sign * nudge).sum() for sign in (1, -1)]
        expected[index] = (sides[0] - sides[1]) / 2e-5
    gradient = td.run(td.grad(total)(td.asarray(ROWS)), backend=backend)
    np.testing.assert_allclose(gradient.numpy(), expected, rtol=1e-6)


def test_gradient_descent_inside_a_loop_can_be_differentiated(backend):
    def trained(rate):
        step = lambda w, _: (w - rate * td.grad(lambda w: w * w)(w), None)  # noqa: E731
        return td.scan(step, td.asarray(1.0), None, length=3)[0]

    value, gradient = td.run(td.value_and_grad(trained)(td.asarray(0.25)), backend=backend)
    assert (float(value), float(gradient)) == (0.5**3, -6 * 0.5**2)
