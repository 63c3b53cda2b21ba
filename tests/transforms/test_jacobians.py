"""`jvp`, `jacobian` and `hessian`. test_nesting.py puts the other transforms inside them."""

from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tests.ops.harness import on_request
from tfdsl import F64
from tfdsl.runtime.backend.executables import Executable

X = np.array([0.3, -0.5, 0.9])
A = np.random.default_rng(0).normal(size=(2, 3))


def close(got, wanted):
    np.testing.assert_allclose(got.numpy(), wanted, rtol=1e-9, atol=1e-12, strict=True)


def layer(x, a=A):
    return td.sin(a @ x)


def energy(x):
    return td.sum(layer(x))


def jacobian_at(x):
    return np.cos(A @ x)[:, None] * A


def hessian_at(x):
    return -A.T * np.sin(A @ x) @ A


def test_against_formulas(backend):
    x, v = td.asarray(X), td.asarray(X[::-1].copy())
    results = {
        "value": (td.jvp(layer, x, v)[0], np.sin(A @ X)),
        "jvp": (td.jvp(layer, x, v)[1], jacobian_at(X) @ X[::-1]),
        "jacobian": (td.jacobian(layer)(x), jacobian_at(X)),
        "hessian": (td.hessian(energy)(x), hessian_at(X)),
        "hessian times a vector": (td.jvp(td.grad(energy), x, v)[1], hessian_at(X) @ X[::-1]),
        "columns": (td.vmap(lambda v: td.jvp(layer, x, v)[1])(np.eye(3)), jacobian_at(X).T),
        "of a jvp": (td.jacobian(lambda x: td.jvp(energy, x, v)[1])(x), hessian_at(X) @ X[::-1]),
        "by a tangent": (td.jacobian(lambda v: td.jvp(layer, x, v)[1])(v), jacobian_at(X)),
        "twice": (td.sum(td.jacobian(td.jacobian(layer))(x), axis=0), hessian_at(X)),
        "third": (
            td.grad(lambda x: td.linalg.trace(td.hessian(energy)(x)))(x),
            -(np.cos(A @ X) * (A * A).sum(1)) @ A,
        ),
    }
    found = td.run({name: y for name, (y, _) in results.items()}, backend=backend)
    for name, (_, wanted) in results.items():
        close(found[name], wanted)


@pytest.mark.parametrize("backend", ["graph", pytest.param("xla", marks=on_request)])
def test_inside_the_other_transforms(backend):
    def parts(x):
        return td.jvp(layer, x, x)[1], td.jacobian(layer)(x), td.hessian(energy)(x)

    rows = td.asarray(np.stack([X, 2 * X]))
    x, zeros = rows[1], td.tree.map(td.zeros_like, parts(rows[0]))
    last = lambda tree: td.tree.map(lambda y: y[1], tree)  # noqa: E731
    nested = [
        last(td.vmap(parts)(rows)),
        last(td.scan(lambda c, x: (c, parts(x)), None, rows)[1]),
        td.cond(x[0] > 0, lambda: parts(x), lambda: zeros),
        td.while_loop(lambda c: td.all(c[0] == 0), lambda c: parts(x), zeros),
        td.remat(parts)(x),
        td.custom_gradient(lambda x: (parts(x), lambda g: x))(x),
        td.function(parts)(x),
    ]
    for slope, jacobian, hessian in td.run(nested, backend=backend):
        close(slope, jacobian_at(2 * X) @ (2 * X))
        close(jacobian, jacobian_at(2 * X))
        close(hessian, hessian_at(2 * X))


def test_mixed_derivatives():
    """The inner gradient's forward pass starts from a tensor that the outer one does not watch."""
    inner = lambda x: td.grad(lambda w: td.sum(td.sin(w) * x**2))(td.asarray(X))  # noqa: E731
    wanted = np.diag(2 * X * np.cos(X))
    close(td.jacobian(inner)(X), wanted)
    close(td.vmap(td.vjp(inner, X)[1])(np.eye(3)), wanted)


def test_trees():
    def f(p, scale):
        return {"y": scale * p["a"] @ p["x"], "best": td.argmax(p["x"]), "total": td.sum(p["x"])}

    p = {"a": A, "x": X, "steps": td.asarray(7), "name": "static"}
    found = td.jacobian(f)(p, scale=2.0)
    close(found["y"]["x"], 2 * A)
    close(found["y"]["a"], 2 * np.eye(2)[:, :, None] * X)
    close(found["total"]["a"], np.zeros((2, 3)))
    assert (int(found["best"]), int(found["y"]["steps"]), found["y"]["name"]) == (2, 7, "static")
    _, slope = td.jvp(lambda p: f(p, 1.0), p, p)
    close(slope["y"], 2 * A @ X)
    assert int(slope["best"]) == 2
    (aa, ax), (xa, xx) = td.hessian(lambda p: td.sum(p[0] @ p[1]))((A, X))
    assert [h.shape for h in (aa, ax, xa, xx)] == [(2, 3, 2, 3), (2, 3, 3), (3, 2, 3), (3, 3)]
    close(ax, np.stack([np.eye(3)] * 2))


def test_symbolic_sizes():
    @td.function(backend="graph")
    def derivatives(x: Annotated[F64, "n d"]) -> tuple[Annotated[F64, "n d n d"], ...]:
        return td.jacobian(td.sin)(x), td.hessian(lambda x: -td.sum(td.cos(x)))(x)

    for shape in [(1, 1), (0, 2), (2, 3), (3, 1), (2, 0)]:
        x = np.random.default_rng(0).normal(size=shape)
        for found in derivatives(x):
            close(found, np.diag(np.cos(x).ravel()).reshape(shape * 2))
    assert derivatives.trace_count == 1


def test_complex_numbers_and_narrow_floats():
    z, v = np.array([1 + 2j, -0.5j]), np.array([0.5 - 1j, 2])
    close(td.jvp(td.exp, z, v)[1], np.exp(z) * v)
    close(td.jvp(td.conj, z, v)[1], np.conj(v))
    found = td.hessian(lambda x: td.sum(x**3))(td.asarray([1, 2], td.BFloat16))
    assert (found.dtype, found.numpy().tolist()) == (td.BFloat16, [[6, 0], [0, 12]])


def test_a_discarded_branch_adds_no_nan(backend):
    root = lambda x: td.where(x > 0, td.sqrt(x), 0)  # noqa: E731
    x = td.asarray(np.array([-1.0, 0.0, 4.0]))
    both = td.jvp(root, x, td.ones_like(x))[1], td.hessian(lambda x: td.sum(root(x)))(x)
    slope, hessian = td.run(both, backend=backend)
    close(slope, np.array([0, 0, 0.25]))
    close(hessian, np.diag([0, 0, -1 / 32]))


def test_xla_takes_no_input_of_a_mapped_gradient_for_a_constant(monkeypatch):
    """It would then compile again for each value."""
    made, make = [], Executable.__init__
    monkeypatch.setattr(Executable, "__init__", lambda *a, **k: made.append(a[0]) or make(*a, **k))

    def loss(a, rows):
        return td.sum(td.vmap(td.hessian(lambda x: td.sum(layer(x, a)) * x[0]))(rows))

    td.function(td.grad(loss), backend="xla")(A, A)
    functions = made[-1].function.graph.as_graph_def().library.function
    assert not [op for f in functions for op in f.node_def if "PartitionedCall" in op.op]


def test_eagerly():
    with td.debug.eager():
        close(td.hessian(energy)(X), hessian_at(X))
        close(td.jvp(layer, X, X)[1], jacobian_at(X) @ X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: td.jvp(td.sin, X, A), td.ShapeError, 'tangent for "x" in td.jvp must have shape'),
        (lambda: td.jvp(td.sin, X, td.ones(3)), td.DTypeError, "must be Float64 .got Float32"),
        (lambda: td.jvp(td.sin, X, 1.0), TypeError, "tangent .* must be a tensor .got float"),
        (lambda: td.jvp(sum, (X, X), [X]), ValueError, "td.jvp and its tangent"),
        (lambda: td.jvp(td.argmax, X, X), td.DTypeError, "must return a float tensor.*got Int32"),
        (lambda: td.jacobian(lambda x: 1.0)(X), TypeError, "must return a float tensor.*got float"),
        (lambda: td.jacobian(td.sin)(X * 1j), td.DTypeError, "it needs real floats"),
        (lambda: td.jacobian(td.sin)(x=X), TypeError, "first positional argument"),
        (lambda: td.hessian(td.sin)(X), td.ShapeError, 'td.hessian to a function that returns "3"'),
        (lambda: td.hessian(X), TypeError, '"f" of td.hessian must be a function'),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()
