"""`fit` under a strategy takes several steps in a call, with the results of one device."""

import numpy as np
import pytest

import tfdsl as td
from tests.sharding.test_steps import assert_close
from tfdsl.train import _loops, _pacing, _run

X = np.random.default_rng(0).normal(size=(62, 3)).astype(np.float32)


def descend(w, x, key):
    def loss(w):
        return td.mean((td.nn.dropout(key, x, 0.2) @ w - 1) ** 2)

    value, gradient = td.value_and_grad(loss)(w)
    return w - 0.1 * gradient, {"loss": value}


def fit(step, data=None, **options):
    data = td.data.batches(X, 5, shuffle=td.random.key(1)) if data is None else data
    return td.train.fit(step, td.zeros(3), data, progress=False, **options)


@pytest.fixture
def counts(monkeypatch):
    """The number of steps in each call, for a clock that never limits them."""
    found, run_steps = [], _run.Run._run_steps
    monkeypatch.setattr(_pacing, "CALL_SECONDS", 1e9)
    monkeypatch.setattr(
        _run.Run, "_run_steps", lambda *args: found.append(args[-1].count) or run_steps(*args)
    )
    return found


@pytest.mark.parametrize("elements", [_loops._STACKED_ELEMENTS, 60])
def test_a_call_takes_several_steps(elements, counts, mirrored, monkeypatch):
    monkeypatch.setattr(_loops, "_STACKED_ELEMENTS", elements)
    w, history = fit(descend, epochs=2, strategy=mirrored(2))
    assert max(counts) >= 10 and sum(counts) == 26
    wanted, told = fit(descend, epochs=2)
    assert_close(w, wanted)
    np.testing.assert_allclose(history["loss"], told["loss"], atol=1e-5)


def test_a_step_may_assign_to_a_variable(mirrored):
    seen = td.variable(td.asarray(0))

    def step(w, x, key):
        with td.control_dependencies(td.assign_add(seen, td.sum(td.ones(len(x), td.Int32)))):
            return td.render(w + td.sum(x, axis=0)), {}

    with td.Session():
        w, _ = fit(step, strategy=mirrored(2))
        assert int(seen) == len(X)
    np.testing.assert_allclose(w.numpy(), X.sum(0), atol=1e-4)


def test_a_failure_on_one_replica_stops_the_steps_of_a_call(counts, mirrored):
    def step(w, ids, key):
        return w + td.sum(td.take(td.ones(39), ids)), {}

    with pytest.raises(td.RunError, match=r"test_fit.py:\d+: take failed: the index 39"):
        fit(step, td.data.batches(td.arange(48), 4), strategy=mirrored(2))
    assert counts[-1] > 1


def test_the_leaves_of_a_batch_must_have_the_same_rows(mirrored):
    with pytest.raises(td.ShapeError, match="rows"):
        fit(lambda w, batch, key: (w, {}), [(X[:4], X[:3])], strategy=mirrored(2))
