"""Updating only the rows that a batch looks up gives what updating the whole table does."""

import numpy as np
import pytest

import tfdsl as td
from tfdsl.runtime.backend.passes import sparse

TABLE = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
IDS = np.array([[7, 199, 7], [0, 7, 31]], np.int32)


@pytest.fixture
def compare(monkeypatch):
    """Runs `f` densely and sparsely, and returns whether the pass applied."""
    calls, sum_duplicates = [], sparse._sum_duplicates
    monkeypatch.setattr(sparse, "_sum_duplicates", lambda *a: calls.append(1) or sum_duplicates(*a))

    def run(f):
        results = []
        for elements in (10**9, 1):
            monkeypatch.setattr(sparse, "MIN_ELEMENTS", elements)
            results.append(f())
        td.tree.map(lambda a, b: np.testing.assert_allclose(b, a, 1e-6, 1e-7), *results)
        return bool(calls)

    return run


def loss(table, ids):
    return td.sum(td.sin(td.nn.embedding_lookup(table, ids))) + td.sum(table[ids[0] - 8] ** 2)


@pytest.mark.parametrize("backend", ["graph", "xla"])
@pytest.mark.parametrize("rate", [0.1, lambda count: 0.1 / td.astype(count + 1, td.Float32)])
def test_fit_with_sgd(compare, backend, rate):
    def run():
        optimizer, table = td.optim.sgd(rate), td.asarray(TABLE)
        step = td.train.descent(lambda table, ids, key: loss(table, ids), optimizer)
        data = td.data.batches(np.tile(IDS, (3, 1)), 2)
        state = table, optimizer.init(table)
        return td.train.fit(step, state, data, backend=backend, progress=False)[0]

    assert compare(run)


@pytest.mark.parametrize("backend", ["graph", "xla"])
@pytest.mark.parametrize("rate", [0.5, np.inf, np.nan])
def test_a_step_by_hand_with_any_rate(compare, backend, rate):
    def step(table, rate):
        return table - rate * td.grad(loss)(table, td.asarray(IDS))

    given = td.asarray(TABLE), td.asarray(rate)
    assert compare(lambda: td.function(step, backend=backend)(*given))
    np.testing.assert_equal(given[0].numpy(), TABLE)


def test_what_is_not_a_plain_step_stays_dense(compare):
    ids = td.asarray(IDS)

    def step(table):
        return table - 0.1 * td.grad(loss)(table, ids)

    for f in (
        td.grad(lambda table: loss(step(table), ids)),
        lambda table: table - table[0] * td.grad(loss)(table, ids),
        lambda table: table - td.grad(lambda t: loss(t, ids) + td.sum(t * t))(table),
    ):
        assert not compare(lambda f=f: td.function(f)(TABLE))
    compare(lambda: td.function(td.vmap(step))(np.stack([TABLE, -TABLE])))
