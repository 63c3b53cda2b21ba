from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl import F32

X = td.asarray([1.0, 2.0])


def test_a_pullback_takes_trees_and_can_be_reused(backend):
    y, pullback = td.vjp(lambda p: {"y": p[0] * p[1], "best": td.argmax(p[0])}, (X, X + 1))
    gradients = [pullback({"y": td.full(2, scale), "best": None}) for scale in (1.0, 2.0)]
    assert td.tree.equal(y, {"y": td.asarray([2.0, 6.0]), "best": td.asarray(1)})
    assert td.tree.equal(td.run(gradients, backend=backend), [(X + 1, X), (2 * X + 2, 2 * X)])


def test_one_result_in_two_places():
    _, pullback = td.vjp(lambda x: (x, x), X)
    assert pullback((td.ones(2), X)).numpy().tolist() == [2, 3]


def _cumulative_product(x):
    return td.scan(lambda c, e: (c * e, c * e), td.ones(()), x)[1]


@pytest.mark.parametrize("f", [lambda x: td.stack([x[0], x[0] * x[1]]), _cumulative_product])
def test_a_pullback_inside_another_transform(f, backend):
    _, pullback = td.vjp(f, X)
    jacobians = [
        td.vmap(pullback)(td.eye(2)),
        td.scan(lambda _, row: (None, pullback(row)), None, td.eye(2))[1],
        td.stack(list(map(td.function(pullback, backend=backend), td.eye(2)))),
    ]
    for jacobian in td.run(jacobians, backend=backend):
        assert jacobian.numpy().tolist() == [[1, 0], [2, 1]]


def test_a_hessian(backend):
    _, pullback = td.vjp(td.grad(lambda x: x[0] ** 2 * x[1]), X)
    hessian = td.run(td.vmap(pullback)(td.eye(2)), backend=backend)
    assert hessian.numpy().tolist() == [[4, 2], [2, 0]]


@pytest.mark.parametrize(
    ("gradient", "error", "message"),
    [
        (td.ones(3), td.ShapeError, r'"y" in td.vjp must have shape "2" \(got "3"\)'),
        (np.ones(2), td.DTypeError, r"must be Float32 \(got Float64\)"),
        (1.0, TypeError, r"must be a tensor \(got float\)"),
        ((X, X), ValueError, "must have the same structure"),
    ],
)
def test_a_pullback_checks_its_gradient(gradient, error, message):
    with pytest.raises(error, match=message):
        td.vjp(td.exp, X)[1](gradient)


@td.custom_gradient
def reversed_gradient(x, scale):
    """Scales forwards, and reverses backwards."""
    return x * scale, lambda gradient: -gradient


def test_the_custom_gradient_is_used_under_every_transform(backend):
    def f(x):
        return reversed_gradient(x, 3.0)

    wrapped = [
        f,
        td.vmap(f),
        td.vmap(td.vmap(f)),
        lambda x: td.scan(lambda c, e: (c, f(e)), None, x)[1],
        lambda x: td.cond(td.sum(x) > 0, f, td.zeros_like, x),
        lambda x: td.while_loop(lambda c: td.sum(c) < 5, f, x, max_steps=3),
    ]
    x = td.ones((2, 2))
    results = [td.value_and_grad(lambda x, g=g: td.sum(g(x)))(x) for g in wrapped]
    assert td.tree.equal(td.run(results, backend=backend), [(td.asarray(12.0), -x)] * 6)


def test_other_arguments_keep_their_usual_derivative():
    gradients = td.grad(lambda p: td.sum(reversed_gradient(*p)))((X, td.asarray(3.0)))
    assert td.tree.equal(gradients, (td.full(2, -1.0), td.asarray(3.0)))


def test_a_nan_in_the_usual_derivative_is_avoided(backend):
    @td.custom_gradient
    def softplus(x):
        return td.log(1 + td.exp(x)), lambda g: g / (1 + td.exp(-x))

    results = td.grad(softplus)(td.asarray(100.0)), td.grad(td.grad(softplus))(td.asarray(0.0))
    assert [float(x) for x in td.run(results, backend=backend)] == [1, 0.25]


def test_trees_with_integers_and_symbolic_sizes():
    @td.custom_gradient
    def f(p):
        result = {"sum": td.sum(p["x"]), "unused": p["x"], "n": p["n"]}
        return result, lambda g: {"x": td.full(p["x"].shape, g["sum"] * 7) + g["unused"], "n": None}

    @td.function
    def gradient(x: Annotated[F32, "n"]) -> Annotated[F32, "n"]:
        return td.grad(lambda x: f({"x": x, "n": td.asarray(1)})["sum"])(x)

    assert [gradient(td.ones(n)).numpy().tolist() for n in (1, 2, 3)] == [[7], [7] * 2, [7] * 3]


@td.custom_gradient
def watch_gradient(x):
    return x, lambda g: td.check(g, g < 5, "the gradient exploded")


@pytest.mark.parametrize("wrap", [lambda f: f, td.vmap])
def test_a_failure_in_a_pullback(wrap, backend):
    f = td.grad(lambda x, scale: td.sum(wrap(watch_gradient)(x)) * scale)
    assert td.run(f(X, 2.0), backend=backend).numpy().tolist() == [2, 2]
    with pytest.raises(td.RunError, match=r"test_pullbacks.py:\d+: .* the gradient exploded"):
        td.run(f(X, 9.0), backend=backend)


def test_a_failure_in_a_pullback_inside_a_loop_gives_nan(backend):
    def f(x, scale):
        return td.sum(td.scan(lambda _, e: (None, watch_gradient(e)), None, x)[1]) * scale

    assert td.run(td.grad(f)(X, 2.0), backend=backend).numpy().tolist() == [2, 2]
    assert np.isnan(td.run(td.grad(f)(X, 9.0), backend=backend).numpy()).all()


def test_it_keeps_the_name_and_can_be_compiled():
    assert reversed_gradient.__name__ == "reversed_gradient"
    assert reversed_gradient.__doc__.startswith("Scales")
    assert td.function(reversed_gradient)(X, 2.0).numpy().tolist() == [2, 4]


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: x, TypeError, r"must return \(result, pullback\) \(got Tensor\)"),
        (lambda x: (x, td.sum), td.ShapeError, r'"x" in td.custom_gradient must have shape "2"'),
        (lambda x: (x, lambda g: (g, g)), ValueError, "The first argument and what the pullback"),
    ],
)
def test_custom_gradient_refusals(f, error, message):
    with pytest.raises(error, match=message):
        td.custom_gradient(f)(X)


def test_what_a_custom_gradient_replaces_need_not_be_differentiable():
    @td.custom_gradient
    def root(a):
        x = td.while_loop(lambda x: abs(x * x - a) > 1e-6, lambda x: (x + a / x) / 2, a)
        return x, lambda g: g / (2 * x)

    assert float(td.run(td.grad(root)(td.asarray(4.0)), backend="xla")) == pytest.approx(0.25)


def test_gradients_of_an_earlier_expression_can_be_taken_in_a_forward_function():
    w = td.render(td.asarray(3.0))
    y = w * w
    scale = td.custom_gradient(lambda x: (x * td.gradients(y, w), lambda g: g))
    assert float(scale(td.asarray(2.0))) == 12
