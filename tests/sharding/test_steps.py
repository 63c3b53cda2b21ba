"""Functions and training runs under a strategy, against the same on one device."""

import re
from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tests.ops.harness import on_request
from tfdsl import F32, I32

Rows = Annotated[F32, "n d"]
X = np.random.default_rng(0).normal(size=(7, 3)).astype(np.float32)


def assert_close(got, wanted, tolerance=1e-5):
    for a, b in zip(td.tree.leaves(got), td.tree.leaves(wanted), strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=tolerance, atol=tolerance)


@frozen
class Batch:
    x: Annotated[F32, "n 3"]
    y: Annotated[I32, "n"]


OPTIMIZER = td.optim.sgd(0.1, momentum=0.9)


def step(state, batch: Batch, key):
    def loss(model):
        first, norm, last = model
        hidden, after = norm(first(batch.x), stats, training=True)
        logits = last(td.nn.dropout(key, td.nn.relu(hidden), 0.25))
        accuracy = td.train.accuracy(logits, batch.y)
        return td.mean(td.nn.cross_entropy(logits, batch.y)), (after, accuracy)

    model, stats, moments = state
    (value, (after, accuracy)), grads = td.value_and_grad(loss, has_aux=True)(model)
    updates, moments = OPTIMIZER.update(grads, moments, model)
    model = td.optim.apply_updates(model, updates)
    return (model, after, moments), {"loss": value, "accuracy": accuracy}


def train(**options):
    a, b, c = td.random.split(td.random.key(0), 3)
    model = td.nn.Dense.init(a, 3, 5), td.nn.BatchNorm.init(5), td.nn.Dense.init(b, 5, 2)
    # Batches of 7, 7 and 3, so that on four devices one has no row.
    x = td.random.normal(c, (17, 3))
    data = td.data.batches(Batch(x, td.astype(x[:, 0] > 0, td.Int32)), 7, shuffle=c)
    state = model, td.nn.BatchStats.init(5), OPTIMIZER.init(model)
    return td.train.fit(step, state, data, epochs=3, progress=False, **options)


@pytest.mark.parametrize("count", [2, pytest.param(4, marks=on_request)])
def test_training_with_uneven_batches_dropout_and_batch_norm(count, mirrored):
    (state, history), (wanted, told) = train(strategy=mirrored(count)), train()
    assert_close(state, wanted)
    assert len(history["loss"]) == 9
    for name in ("loss", "accuracy"):
        np.testing.assert_allclose(history[name], told[name], atol=1e-5)


@td.custom_gradient
def clipped(w):
    return w, lambda g: td.clip(g, -0.5, 0.5)


@td.custom_gradient
def scaled(w, x):
    return td.stop_gradient(x) @ w, lambda g: td.tanh(x.T @ g)


def penalty(w, x):
    return td.sum(td.grad(lambda x: td.sum(td.tanh(x @ w - td.mean(x))))(x) ** 2)


def recurrent(w, x):
    steps = td.scan(lambda h, _: (td.tanh(h @ w), h), x, None, length=3)[1]
    return td.mean(steps**2)


KEY = td.random.key(3)
PROGRAMS = {
    "sizes": lambda w, x: td.sum(x) / len(x),
    "draws": lambda w, x: (
        td.random.normal(KEY, x.shape),
        td.random.uniform(KEY, (2, x.shape[0])),
        td.random.uniform(KEY, x.shape, dtype=td.Float64),
    ),
    "ties": lambda w, x: td.grad(lambda x: td.sum(td.max(x, axis=0)))(td.sign(x)),
    "merged": lambda w, x: td.reshape(
        td.reshape(x, (-1,)) * td.arange(x.size, dtype=td.Float32), x.shape
    ),
    "second order": lambda w, x: td.grad(penalty)(w, x),
    "scan": lambda w, x: td.grad(recurrent)(w, x),
    "each example": lambda w, x: td.mean(
        td.vmap(td.grad(lambda w, x: td.sum(td.sin(x @ w))), (None, 0))(w, x) ** 2, axis=0
    ),
    "custom": lambda w, x: td.grad(lambda w: td.sum((x @ clipped(w) + scaled(w, x)) ** 2))(w),
    "cond": lambda w, x: td.grad(
        lambda w: td.sum(td.cond(td.sum(x) > 0, lambda: x @ w, lambda: x * w[0]))
    )(w),
}


def test_programs_on_four_devices(mirrored):
    def f(w: Annotated[F32, "d d"], x: Rows):
        return {name: program(w, x) for name, program in PROGRAMS.items()}

    split, plain = td.function(f, strategy=mirrored(4), split="n"), td.function(f)
    assert_close(split(X[:3] / 2, X), plain(X[:3] / 2, X))


def test_the_size_as_a_number_is_that_of_all_rows(mirrored):
    def f(x: Rows):
        n = x.shape[0]
        return td.sum(x) / n, td.arange(n), td.random.normal(KEY, x.shape), td.var(x, axis=0), n

    split = td.function(f, strategy=mirrored(2), split="n")
    for n in range(7, 0, -1):
        assert_close(split(X[:n]), td.run(f(td.asarray(X[:n]))))
        assert split(X[:n])[-1] == n
    assert (split.trace_count, split.compile_count) == (1, 3)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: td.cumulative_sum(x, axis=0), 'in cumulative_sum of "n d": it mixes the rows'),
        (lambda x: td.sort(x, axis=0), "in sort of"),
        (lambda x: x[1:], "in getitem of"),
        (lambda x: x[::-1], "in getitem of"),
        (lambda x: x[x > 0], "in nonzero of"),
        (lambda x: td.concat([x, x]), "in concat of"),
        (lambda x: x @ x.T, 'it mixes the rows, to give "n n"'),
        (lambda x: td.reshape(x.T, (-1,)), "in reshape of"),
        (lambda x: x[td.arange(x.shape[0]), 0], "use td.take_along_axis"),
        (lambda x: td.einsum("id,jd->d", x, x), "in einsum of"),
        (lambda x: td.scan(lambda c, row: (c, row), (), x), "in scan of"),
        (lambda x: td.vmap(lambda row: x @ row)(x), "in vmap of"),
        (lambda x: td.vmap(lambda row: td.sum(x @ row))(x), "in vmap of"),
        (lambda x: td.raw.Relu(features=x), "it may mix the rows"),
        (lambda x: x + X, "Cannot treat the sizes n and 7 as equal: n is split among replicas"),
    ],
)
def test_what_mixes_the_rows_is_refused_by_name(f, message, mirrored):
    def g(x: Rows):
        return f(x)

    with pytest.raises(td.ShapeError, match=re.escape(message)):
        td.function(g, strategy=mirrored(2), split="n")(X)


def test_a_failure_on_any_replica_names_its_line(mirrored):
    count = td.variable(td.asarray(0))

    @td.function(strategy=mirrored(2), split="n")
    def f(ids: Annotated[I32, "n"]):
        return td.assign_add(count, td.sum(td.take(td.arange(3), ids)))

    with td.Session():
        f(np.int32([1, 2, 2]))
        with pytest.raises(td.RunError, match=r"test_steps.py:\d+: take failed: the index 9"):
            f(np.int32([0, 1, 9]))
        assert int(count) == 5


def test_misuse_is_named(mirrored):
    def f(x: Rows):
        return td.sum(x)

    with pytest.raises(TypeError, match="go together"):
        td.function(f, strategy=mirrored(2))
    with pytest.raises(TypeError, match=r"must be a tf.distribute.MirroredStrategy"):
        td.function(f, strategy="mirrored", split="n")
    with pytest.raises(ValueError, match="cannot run under XLA"):
        td.function(f, strategy=mirrored(2), split="n", backend="xla")
    with pytest.raises(ValueError, match=r'"b", must be named .* \(got n and d\)'):
        td.function(f, strategy=mirrored(2), split="b")(X)
    with pytest.raises(TypeError, match="must be called with data"):
        td.grad(td.function(f, strategy=mirrored(2), split="n"))(X)


def test_a_process_may_make_many_strategies(mirrored):
    def total(x: Rows):
        return td.sum(x, axis=0)

    for count, x in ((2, X), (2, X[:, :2]), (3, X)):
        strategy = type(mirrored(2))([f"CPU:{i}" for i in range(count)])
        assert_close(td.function(total, strategy=strategy, split="n")(x), td.run(total(x)))


@pytest.mark.parametrize(
    "reduce",
    [
        td.max,
        lambda x: td.min(-x),
        lambda x: td.linalg.vector_norm(x, ord=np.inf),
        lambda x: td.linalg.vector_norm(1 / x, ord=-np.inf),
        lambda x: td.segment_max(x, td.zeros(x.shape, td.Int32), 2)[0],
        lambda x: td.std(x * 0),
        lambda x: td.sum(td.dynamic_slice(x[:, None], (0, td.asarray(0)), (x.shape[0], 1))),
    ],
)
@pytest.mark.parametrize("values", [[3.0, 3, 3, 1], [np.inf, 1, 2, 3]])
def test_ties_and_infinities_have_the_gradients_of_one_device(reduce, values, mirrored):
    def step(x: Annotated[F32, "n"]):
        return td.value_and_grad(reduce)(x)

    x = td.asarray(values)
    assert_close(td.function(step, strategy=mirrored(2), split="n")(x), td.function(step)(x))


@pytest.mark.parametrize("replicas", [2, 4])
@pytest.mark.parametrize("shape", [(1, 3), (0, 3), (5, 0)])
def test_replicas_with_no_elements(shape, replicas, mirrored):
    def step(x: Rows):
        def loss(w):
            return td.sum(td.vmap(lambda row: td.sum(row * w))(x))

        return x.T * 2, td.grad(loss)(td.ones(x.shape[1]))

    x = td.asarray(X[: shape[0], : shape[1]])
    sharded = td.function(step, strategy=mirrored(replicas), split="n")
    assert_close(sharded(x), td.function(step)(x))
