from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tests.ops.harness import sample
from tfdsl import F32

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype(np.float32)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_any_axis(axis):
    result = td.vmap(lambda x: td.sum(x, axis=0), axis)(X)
    np.testing.assert_allclose(result.numpy(), np.moveaxis(X, axis, 0).sum(1), atol=1e-6)


def test_trees_shared_arguments_and_constant_results(backend):
    def f(pair, scale, power, *, shift):
        return {"y": (pair[0] + pair[1]) ** power * scale + shift, "scale": scale, "name": "f"}

    pair = td.ListOf(td.asarray([1.0, 2.0]), td.asarray([0.0, 1.0]))
    result = td.vmap(f, (0, None, 0))(pair, td.asarray(2.0), 2, shift=td.asarray(1.0))
    expected = {"y": td.asarray([3.0, 19.0]), "scale": td.full(2, 2.0), "name": "f"}
    assert td.tree.equal(td.run(result, backend=backend), expected)


# Some are vectorized, and some have no rule in TensorFlow and are run for each example.
EXAMPLES = {
    "matmul": lambda x: x @ x.T,
    "sort": lambda x: td.sort(x, axis=0),
    "lookup": lambda x: x[td.argmax(x[:, 0])],
    "update": lambda x: x.at[td.argmin(x[:, 1])].set(0.0),
    "roll": lambda x: td.roll(x * x, 1, axis=0) + x,
    "join": lambda x: td.concat(td.split(x, 2)[::-1]),
    "loss": lambda x: td.nn.cross_entropy(x, td.argmin(x, axis=1)),
    "convolution": lambda x: td.nn.conv2d(x[None, :, :, None], x[:2, :, None, None]),
    "noise": lambda x: x * td.random.normal(td.random.key(td.argmax(x)), x.shape),
}


@pytest.mark.parametrize(
    ("name", "backend"),
    [*((name, "graph") for name in EXAMPLES), *((name, "xla") for name in sample(EXAMPLES, 4))],
)
def test_it_is_a_loop_over_examples(name, backend):
    f, x = EXAMPLES[name], td.asarray(X)

    def total(f):
        return lambda x: td.sum(td.sin(f(x)))

    gradients = td.stack([td.grad(total(f))(row) for row in x])
    pairs = [
        (td.vmap(f)(x), td.stack([f(row) for row in x])),
        (td.vmap(td.grad(total(f)))(x), gradients),
        (td.grad(total(td.vmap(f)))(x), gradients),
    ]
    for result, expected in td.run(pairs, backend=backend):
        assert result.shape == expected.shape
        np.testing.assert_allclose(result.numpy(), expected.numpy(), atol=1e-5)


def test_straight_code_makes_no_loop():
    from tfdsl.runtime.backend.loader import tensorflow

    tf = tensorflow()
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(tf, "while_loop")
        result = td.vmap(td.grad(lambda w, x: td.sum(td.tanh(x @ w))), (None, 0))(X[0].T, X)
        assert td.run(result).shape == (3, 2, 4)


def test_sizes_that_depend_on_each_example():
    result = td.vmap(lambda x: td.sum(x[x > 0] * 2))(X)
    np.testing.assert_allclose(result.numpy(), 2 * X.clip(0).sum((1, 2)), rtol=1e-6)
    with pytest.raises(td.ShapeError, match="whose size depends on data inside it"):
        td.vmap(lambda x: x[x > 0])(X)


def test_an_empty_batch(backend):
    result = td.vmap(lambda x: td.reshape(x, (2, -1)))(td.ones((0, 6)))
    assert td.run(result, backend=backend).numpy().shape == (0, 2, 3)


def test_names_reach_the_function():
    @td.checked
    def dot(a: Annotated[F32, "d"], b: Annotated[F32, "d"]) -> Annotated[F32, ""]:
        return a @ b

    @td.function
    def gram(x: Annotated[F32, "n d"], y: Annotated[F32, "m d"]) -> Annotated[F32, "n m"]:
        return td.vmap(td.vmap(dot, (None, 0)), (0, None))(x, y)

    for n, m in [(4, 3), (2, 2), (1, 4), (3, 1), (0, 2), (2, 0)]:
        x, y = X[0, :n], X[1, :m]
        np.testing.assert_allclose(gram(x, y).numpy(), x @ y.T, atol=1e-6)


def test_the_first_example_that_fails_is_reported(backend):
    table = td.ones(3)
    with pytest.raises(td.RunError, match=r"test_vmap.py:\d+: .* 7 is out of range"):
        td.run(td.vmap(lambda i: table[i])(td.asarray([0, 7, 9])), backend=backend)


def test_each_example_takes_its_own_branch(backend):
    f = td.vmap(lambda d: td.cond(d != 0, lambda: 12 // d, lambda: d))
    assert td.run(f(td.asarray([3, 0, 4])), backend=backend).numpy().tolist() == [4, 0, 3]


@pytest.mark.parametrize(
    ("in_axes", "error", "message"),
    [
        (0, td.ShapeError, '"x" of shape "2" and "y" of shape "3": the sizes 2 and 3 differ'),
        (1, td.ShapeError, 'on axis 1 of "x", which has shape "2"'),
        (None, TypeError, "needs a tensor to map over"),
        ((0,), TypeError, r"one item for each positional argument \(got 1 for 2\)"),
        ([0, None], TypeError, "must be an int, None or a tuple of those"),
    ],
)
def test_refusals(in_axes, error, message):
    with pytest.raises(error, match=message):
        td.vmap(lambda x, y: x, in_axes)(td.ones(2), td.ones(3))


def test_a_tuple_of_keys_must_be_stacked():
    keys = td.random.split(td.random.key(0), 3)
    with pytest.raises(td.ShapeError, match=r"stack them: td\.tree\.map"):
        td.vmap(td.random.uniform)(keys)
    drawn = td.vmap(td.random.uniform)(td.tree.map(lambda *xs: td.stack(xs), *keys))
    assert td.tree.equal(drawn, td.stack([td.random.uniform(key) for key in keys]))


def test_it_can_be_compiled():
    assert td.function(td.vmap(td.sum))(td.ones((2, 3))).numpy().tolist() == [3, 3]


@pytest.mark.parametrize("backend", ["graph", "xla"])
@pytest.mark.parametrize(("conv", "rank"), [(td.nn.conv1d, 1), (td.nn.conv2d, 2)])
def test_a_padded_convolution_and_its_gradient_for_each_example(conv, rank, backend):
    normal = np.random.default_rng(0).normal
    kernel = td.asarray(normal(size=(*[3] * rank, 2, 2)), td.Float32)
    xs = td.asarray(normal(size=(3, 2, *[4] * rank, 2)), td.Float32)

    def both(x):
        return conv(x, kernel, padding=1), td.grad(lambda k: td.sum(conv(x, k, padding=1) ** 2))(
            kernel
        )

    got = td.function(td.vmap(both), backend=backend)(xs)
    for found, wanted in zip(got, zip(*map(both, xs), strict=True), strict=True):
        np.testing.assert_allclose(found, td.stack(wanted), 1e-4, 1e-4)


@pytest.mark.parametrize("backend", ["graph", "xla"])
@pytest.mark.parametrize("in_axes", [(0, 0, 0), (None, 0, None), (0, None, None), (None, None, 0)])
def test_updates_for_each_example(in_axes, backend):
    def update(x, v, i):
        y = td.dynamic_update_slice(x * 2, td.exp(v)[:, None], (0, i))
        return y.at[:, 1].multiply(v).at[td.stack([i, i])].add(1.0)

    def both(x, v, i):
        return update(x, v, i), td.grad(lambda v: td.sum(update(x, v, i) ** 2))(v)

    batch = td.reshape(td.arange(24.0), (2, 3, 4)), td.eye(2, 3), td.asarray([2, 0])
    given = [x[0] if axis is None else x for x, axis in zip(batch, in_axes, strict=True)]
    got = td.function(td.vmap(both, in_axes), backend=backend)(*given)
    for k in range(2):
        wanted = both(
            *(x if axis is None else x[k] for x, axis in zip(given, in_axes, strict=True))
        )
        for found, each in zip(got, wanted, strict=True):
            np.testing.assert_allclose(found[k], each, 1e-5)
