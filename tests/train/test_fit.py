import dataclasses
from functools import partial

import numpy as np
import pytest

import tfdsl as td

KEY = td.random.key(1)
X = np.random.default_rng(0).normal(size=(23, 3)).astype(np.float32)
OPTIMIZER = td.optim.adam(0.05)
MODEL = td.nn.Dense(td.zeros((3, 1)), td.zeros(1))
START = MODEL, OPTIMIZER.init(MODEL)

fit = partial(td.train.fit, key=KEY, progress=False)


def loss(model, batch, key):
    errors = td.nn.squared_error(model(td.nn.dropout(key, batch[0], 0.1))[:, 0], batch[1])
    return td.mean(errors), {"worst": td.max(errors)}


STEP = td.train.descent(loss, OPTIMIZER)


def data(x=X, shuffle=KEY):
    return td.data.batches((x, X.sum(1)), 5, shuffle=shuffle)


@pytest.mark.parametrize("backend", ["auto", "graph", "xla"])
def test_it_equals_a_loop_of_ones_own(backend):
    state, losses, step = START, [], td.function(STEP)
    for epoch in range(3):
        for batch in data().epoch(epoch):
            state, metrics = step(state, batch, td.random.fold_in(KEY, len(losses)))
            losses.append(float(metrics["loss"]))
    start = td.run(START)
    found, history = fit(STEP, start, data(), epochs=3, backend=backend)
    np.testing.assert_allclose(history["loss"], losses, 1e-4)
    np.testing.assert_allclose(found[0].kernel, state[0].kernel, 1e-4)
    assert list(history) == ["loss", "worst"] and history.steps("loss")[-1] == 15
    assert td.tree.equal(start, START)


@pytest.mark.parametrize("name", ["run", "run.safetensors"])
def test_a_resumed_run_equals_an_uninterrupted_one_bit_for_bit(tmp_path, name):
    run = partial(fit, STEP, START, data(), epochs=3, backend="graph")
    whole, history = run()
    calls = []

    def crash(state):
        calls.append(state)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / name, checkpoint_every=4, evaluate=crash)
    assert td.io.read_checkpoint(tmp_path / name)["position"].numpy().tolist() == [8, 1, 3]
    resumed, joined = run(checkpoint=tmp_path / name, key=td.random.key(99))
    assert td.tree.equal(resumed, whole)
    np.testing.assert_array_equal(joined["loss"], history["loss"])


def test_a_loss_that_turns_nan_stops_the_run_and_keeps_the_last_good_state():
    x = X.copy()
    x[11] = np.nan
    with pytest.raises(td.train.DivergedError, match="became nan at step 3, in epoch 1") as caught:
        fit(STEP, START, data(x, None))
    model, moments = caught.value.state
    assert int(moments.count) == 2 and np.isfinite(model.kernel.numpy()).all()
    assert len(caught.value.history["loss"]) == 3


def test_evaluation_the_bar_the_plot_and_the_log(tmp_path, capsys, tensorboard):
    def metrics(model, batch):
        return {"loss": loss(model, batch, None)[0]}

    def evaluate(state):
        return td.train.evaluate(metrics, state[0], data())

    with td.io.EventWriter(tmp_path) as log:
        state, history = fit(
            STEP, START, data(), epochs=2, evaluate=evaluate, log=log, progress=True
        )
    overall = float(metrics(state[0], (td.asarray(X), td.asarray(X.sum(1))))["loss"])
    assert history["evaluation/loss"][-1] == pytest.approx(overall, 1e-5)
    assert history.steps("evaluation/loss").tolist() == [5, 10]
    assert "10/10" in capsys.readouterr().err
    assert [len(panel.lines) for panel in history.plot().axes] == [2, 1]
    logged = tensorboard(tmp_path).Scalars("loss")
    np.testing.assert_allclose([event.value for event in logged], history["loss"], 1e-6)


@pytest.mark.parametrize(
    ("step", "error", "words"),
    [
        (lambda w, x, key: w, TypeError, r"must return \(state, metrics\)"),
        (lambda w, x, key: (w, w), TypeError, "must be a dict"),
        (lambda w, x, key: (w, {"loss": x}), td.ShapeError, '"loss" must be a scalar'),
        (lambda w, x, key: (w + x, {}), td.ShapeError, "td.train.fit"),
    ],
)
def test_a_wrong_step_is_named(step, error, words):
    with pytest.raises(error, match=words):
        fit(step, td.zeros(()), td.data.batches(td.ones(4), 2))


def test_a_loss_without_a_key_is_refused_at_once():
    with pytest.raises(TypeError, match=r"a batch and a key.*\['model', 'batch'\]"):
        td.train.descent(lambda model, batch: loss(model, batch, KEY), OPTIMIZER)


def test_the_model_alone_loads_from_a_runs_checkpoint(tmp_path):
    (model, _), _ = fit(STEP, START, data(), checkpoint=tmp_path / "run")
    loaded = td.io.load(tmp_path / "run", like={"state": (MODEL,)}, partial=True)["state"][0]
    assert td.tree.equal(loaded, model) and not td.tree.equal(loaded, MODEL)


@pytest.mark.parametrize("hashable", [False, True])
def test_each_step_object_has_its_own_compiled_function(hashable):
    @dataclasses.dataclass(unsafe_hash=hashable)
    class Add:
        amount: float = dataclasses.field(compare=False)

        def __call__(self, w, *batch_and_key):
            return (w + self.amount, {}) if batch_and_key[1:] else {"w": w + self.amount}

    def results(add):
        batches, zero = td.data.batches(td.ones(2), 1), td.zeros(())
        return float(fit(add, zero, batches)[0]), td.train.evaluate(add, zero, batches)["w"]

    first = Add(1.0)
    assert results(first) == (2, 1) and results(Add(2.0)) == (4, 2)
    first.amount = 3.0
    assert results(first) == results(first.__call__) == (6, 3)


def test_a_metric_is_averaged_over_the_batches_that_have_it():
    batches = [{"a": td.ones(2)}, {"a": td.zeros(2), "b": td.ones(2)}, {"a": td.ones(0)}]
    found = td.train.evaluate(lambda _, batch: td.tree.map(td.mean, batch), None, batches)
    assert found == {"a": 0.5, "b": 1}


def test_a_step_that_draws_with_numpy_draws_for_each_batch():
    rng = np.random.default_rng(0)

    def step(state, batch, key):
        return state, {"noise": td.asarray(rng.random())}

    with pytest.warns(UserWarning, match='draws from "rng"'):
        _, history = td.train.fit(
            step, td.zeros(()), td.data.batches(td.zeros(9), 1), progress=False
        )
    assert len(set(history["noise"])) == 9


def test_a_second_fit_sees_an_array_that_was_changed_in_place():
    gain, data = np.zeros((), np.float32), td.data.batches(td.zeros(4), 2)

    def step(w, batch, key):
        return w + gain, {}

    for wanted in (0, 2):
        assert float(td.train.fit(step, td.zeros(()), data, progress=False)[0]) == wanted
        gain += 1


def test_a_path_is_refused_as_the_log():
    with pytest.raises(TypeError, match=r"log must be a td.io.EventWriter \(got 'runs'\)"):
        td.train.fit(STEP, START, data(), log="runs", progress=False)
