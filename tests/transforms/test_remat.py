"""`remat` changes no result. tests/transforms/test_nesting.py nests it with other transforms."""

import sys
from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from benchmarks import remat as benchmark
from tests.ops.harness import on_request
from tfdsl import F32

KEY = td.random.key(0)
X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
W = np.random.default_rng(1).normal(size=(2, 3, 3)).astype(np.float32)


def assert_same_with_remat(program, run=td.run):
    got, wanted = run((program(td.remat), program(lambda f: f)))
    for a, b in zip(td.tree.leaves(got), td.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=2e-5, atol=1e-6)


def block(key, w, x):
    return td.nn.dropout(key, td.tanh(x @ w), 0.5) + x


def looped(wrap, ws, x):
    for i in range(2):
        x = wrap(lambda x, i=i: block(td.random.fold_in(KEY, i), ws[i], x))(x)
    return td.sum(x * x)


def scanned(wrap, ws, x):
    def step(x, i):
        return wrap(block)(td.random.fold_in(KEY, i), ws[0], x=x), None

    return td.sum(td.scan(step, x, td.arange(2))[0] ** 2)


def nested(wrap, ws, x):
    return wrap(looped)(wrap, ws, x)


def with_trees(wrap, ws, x):
    def parts(tree):
        y = td.sin(tree["x"] @ ws[0])
        return {"y": y, "again": y, "same": x, "unused": td.exp(y), "best": td.argmax(y), "n": 2}

    out = wrap(parts)({"x": x, "name": "static"})
    return td.sum(out["y"] * out["again"] * out["same"]) * out["n"]


def with_gradient(wrap, ws, x):
    return td.sum(wrap(td.grad(lambda x: td.sum(td.sin(x @ ws[0]))))(x) ** 2)


@pytest.mark.parametrize("model", [looped, scanned, nested, with_trees, with_gradient])
def test_values_and_gradients(model, backend):
    assert_same_with_remat(
        lambda wrap: td.value_and_grad(lambda both: model(wrap, *both))((W, X)),
        lambda tree: td.run(tree, backend=backend),
    )


def test_sizes_that_are_symbolic_or_depend_on_data():
    @td.function(backend="graph")
    def both(x: Annotated[F32, "n 3"]):
        def positives(x):
            return td.exp(x[x > 0]) / x.shape[0]

        return [td.grad(lambda x, f=f: td.sum(f(x)))(x) for f in (td.remat(positives), positives)]

    for rows in (1, 2, 3, 5, 0):
        np.testing.assert_allclose(*(g.numpy() for g in both(X[:rows])), rtol=1e-6)


def test_effects_happen_once(capfd):
    scale, count = td.variable(td.asarray(2.0)), td.variable(td.asarray(0))

    @td.remat
    def scaled(x):
        td.debug.print("forward")
        y = td.render(td.sin(x * scale))
        with td.control_dependencies(y):
            return td.exp(y), td.group(td.assign(scale, 5.0), td.assign_add(count, 1))

    gradient, _ = td.function(td.grad(scaled, has_aux=True))(td.asarray(1.0))
    assert float(gradient) == pytest.approx(2 * np.cos(2) * np.exp(np.sin(2)))
    assert (float(scale), int(count), capfd.readouterr().out) == (5, 1, "forward\n")


def test_gradients_of_variables_and_rendered_tensors():
    def program(wrap):
        w, inner = td.variable(td.asarray(0.5)), []

        def f(x):
            inner.append(td.render(td.sin(x * w)))
            return td.exp(inner[0]) * td.gradients(inner[0] ** 2, w)

        return td.gradients(wrap(f)(td.asarray(2.0)), [w, *inner])

    assert_same_with_remat(program)


def test_a_gradient_that_is_not_wanted_is_not_built():
    """XLA cannot differentiate this loop, which depends only on the frozen `w`."""
    w = td.asarray(1.5)
    f = td.remat(lambda x: x * td.while_loop(lambda c: c < 2, lambda c: c * w, w))
    assert float(td.run(td.grad(f)(td.asarray(1.0)), backend="xla")) == 2.25


def test_under_a_strategy(mirrored):
    def centred(w, x):
        y = td.tanh(x @ w)
        return y - td.mean(y, axis=0)

    def step(w, x: Annotated[F32, "n 3"], wrap):
        return td.value_and_grad(lambda w: td.mean(wrap(centred)(w, x) ** 2))(w)

    split = td.function(step, strategy=mirrored(2), split="n")
    assert_same_with_remat(lambda wrap: (split if wrap is td.remat else step)(W[0], X, wrap))


def test_debugging_modes():
    for mode in (td.debug.eager, td.debug.nans):
        with mode():
            assert_same_with_remat(lambda wrap: td.grad(lambda w: looped(wrap, w, X))(W))


def test_annotations_are_still_checked():
    @td.function
    @td.remat
    def double(x: Annotated[F32, "n 2"]) -> Annotated[F32, "n 2"]:
        return 2 * x

    with pytest.raises(td.ShapeError, match='Argument "x" of "double" must have shape "n 2"'):
        double(X)
    with pytest.raises(TypeError, match=r'Argument "f" of td\.remat must be a function'):
        td.remat(td.ones(2))


@on_request
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_it_saves_memory(backend):
    plain, saved = benchmark.compare(benchmark.looped, backend)
    assert plain > 3 * saved


@pytest.mark.parametrize("inner", ["remat", "vmap", "scan"])
def test_in_a_branch_in_a_loop_with_weights_from_outside_both(inner, backend):
    def loss(weights, scan):
        def layer(x, w):
            if inner == "scan":
                return td.scan(lambda x, each: (td.tanh(x @ each), None), x, weights)[0]
            f = td.remat(lambda x: td.tanh(x @ w + weights[0, 0]))
            return (td.vmap(f) if inner == "vmap" else f)(x)

        def step(x, w):
            return td.cond(w[0, 0] > -0.9, lambda: layer(x, w), lambda: x), None

        return td.sum(scan(step, td.ones((2, 2)), weights)[0])

    def unrolled(step, x, weights):
        return step(step(step(x, weights[0])[0], weights[1])[0], weights[2])

    weights = td.reshape(td.linspace(-1.0, 1.0, 12), (3, 2, 2))
    found = td.run([td.grad(loss)(weights, scan) for scan in (td.scan, unrolled)], backend=backend)
    np.testing.assert_allclose(*found, 1e-4, 1e-6)
