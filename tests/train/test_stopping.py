"""Early stopping, the best checkpoint, continuing in memory, and checkpoints of frozen models."""

import pickle

import numpy as np
import pytest

import tfdsl as td
from tfdsl.train import BestCheckpoint, EarlyStopping, History

DATA = td.data.batches(np.arange(7, dtype=np.float32), 3, shuffle=td.random.key(1))
OPTIMIZER = td.optim.train_only(td.optim.adam(0.1), lambda model: model["head"])
SCORES = [5.0, 3.0, 4.0, 2.0, 2.0, np.nan, 2.5, 0.0]
LOSS = "evaluation/loss"


def loss(model, x, key):
    target = td.mean(x) + td.random.normal(key)
    return td.sum((td.mean(model["base"]) * model["head"] - target) ** 2)


STEP = td.train.descent(loss, OPTIMIZER)


def start(base=1.0):
    model = {"base": td.full(100_000, base), "head": td.zeros(2)}
    return model, OPTIMIZER.init(model)


def score(state):
    return {"loss": SCORES[int(state[1].count) // 3 - 1]}


def fit(state=None, step=STEP, data=DATA, **options):
    options = {"progress": False, "backend": "graph", "evaluate": score} | options
    return td.train.fit(step, state or start(), data, **options)


def assert_same(a, b):
    assert td.tree.equal(a[0], b[0]) and a[1].epochs == b[1].epochs
    np.testing.assert_equal(dict(a[1]), dict(b[1]))


def failing_at(epoch):
    return lambda state: 1 / 0 if int(state[1].count) == 3 * epoch else score(state)


@pytest.mark.parametrize("saves", [False, True])
def test_a_call_for_each_epoch_is_one_long_call(tmp_path, saves):
    key, path = td.random.key(5), tmp_path if saves else None
    state, first = fit(key=key, history=History(), checkpoint=path)
    state, history = fit(state, history=pickle.loads(pickle.dumps(first)), checkpoint=path)
    assert_same(fit(state, history=history, epochs=2, checkpoint=path), fit(key=key, epochs=4))
    assert (first.epochs, len(first["loss"]), len(history["loss"])) == (1, 3, 6)


def test_a_continued_run_resumes_from_a_checkpoint_that_is_ahead(tmp_path):
    state, history = fit()
    options = {"history": history, "epochs": 3, "checkpoint": tmp_path, "checkpoint_every": 2}
    with pytest.raises(ZeroDivisionError):
        fit(state, evaluate=failing_at(3), **options)
    assert_same(fit(start(), **options), fit(epochs=4))
    with pytest.raises(ValueError, match='different runs: "loss" differs'):
        fit(state, checkpoint=tmp_path, history=fit(key=td.random.key(8))[1])


def test_a_state_that_was_changed_between_calls_is_not_replaced_by_the_checkpoint(tmp_path):
    state, history = fit(checkpoint=tmp_path)
    state = td.tree.replace(state, lambda s: s[0]["head"], td.full(2, 50.0))
    assert fit(state, history=history, checkpoint=tmp_path)[0][0]["head"].numpy()[0] > 49


@pytest.mark.parametrize(
    ("stop", "epochs"),
    [
        (EarlyStopping(1, minimize=LOSS), 3),
        (EarlyStopping(3, minimize=LOSS), 7),
        (EarlyStopping(3, minimize=LOSS, min_delta=1.5), 5),
        (EarlyStopping(2, maximize=LOSS), 3),
        (lambda history: history.epochs == 2, 2),
    ],
)
def test_where_a_run_stops(stop, epochs):
    assert fit(epochs=8, stop=stop)[1].epochs == epochs


@pytest.mark.parametrize(("killed", "every"), [(3, None), (4, 2), (5, 3), (7, None)])
def test_stopping_and_the_best_state_resume_exactly(tmp_path, killed, every):
    stop = EarlyStopping(3, minimize=LOSS)
    best = BestCheckpoint(tmp_path / "best", minimize=LOSS)
    options = {"epochs": 8, "stop": stop, "best": best, "checkpoint": tmp_path / "run"}
    with pytest.raises(ZeroDivisionError):
        fit(evaluate=failing_at(killed), checkpoint_every=every, **options)
    for _ in range(2):
        assert_same(fit(**options), fit(epochs=7))
    assert td.tree.equal(td.io.load(best.path, like=start()), fit(epochs=4)[0])


def test_a_run_that_stopped_is_finished(tmp_path):
    options = {"epochs": 8, "stop": EarlyStopping(1, minimize=LOSS)}
    state, history = fit(checkpoint=tmp_path / "run", **options)
    assert_same(fit(state, history=history, **options), (state, history))
    with pytest.raises(ValueError, match="on other data"):
        fit(data=td.data.batches(td.ones(7), 3), checkpoint=tmp_path / "run", **options)
    with pytest.raises(ValueError, match="from step 6, is not at"):
        fit(state, history=history, best=BestCheckpoint(tmp_path / "best", minimize=LOSS))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: EarlyStopping(2), TypeError, "one of minimize= and maximize="),
        (lambda: EarlyStopping(0, minimize=LOSS), ValueError, "must be positive"),
        (lambda: BestCheckpoint("x", minimize="loss"), ValueError, f'Did you mean "{LOSS}"'),
        (lambda: fit(stop=EarlyStopping(1, maximize="evaluation/f1")), KeyError, "There are"),
        (lambda: fit(stop=EarlyStopping(1, minimize=LOSS), evaluate=None), ValueError, "evaluate="),
        (lambda: fit(stop=3), TypeError, "EarlyStopping"),
        (lambda: fit(best="best"), TypeError, "BestCheckpoint"),
        (lambda: fit(history={}), TypeError, "that fit returned"),
        (
            lambda: fit(best=BestCheckpoint("x", minimize=LOSS), checkpoint="x"),
            ValueError,
            "different paths",
        ),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_history_of_a_failed_run_is_not_continued():
    with pytest.raises(td.train.DivergedError) as failure:
        fit(start(np.inf))
    with pytest.raises(ValueError, match="a run that failed"):
        fit(history=failure.value.history)


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_frozen_weights_are_never_copied(backend):
    state = td.run(start())
    assert fit(state, backend=backend)[0][0]["base"] is state[0]["base"]


@pytest.mark.parametrize("name", ["run", "run.safetensors"])
def test_a_checkpoint_without_frozen_weights_resumes_only_with_the_same_ones(tmp_path, name):
    options = {"checkpoint": tmp_path / name, "save_frozen": False}
    fit(**options)
    resumed = fit(epochs=2, **options)
    assert_same(resumed, fit(epochs=2))
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < 9_000
    with pytest.raises(td.io.MismatchError, match=r"trained with:\n  state.0.base\n"):
        fit(start(1.5), epochs=3, **options)
    fit(epochs=3, checkpoint=tmp_path / name)
    assert_same(fit(start(1.5), epochs=3, checkpoint=tmp_path / name), fit(epochs=3))


def test_weights_that_only_the_checkpoint_has_stay_in_it(tmp_path):
    fit(start(2.0), checkpoint=tmp_path)
    fit(epochs=2, checkpoint=tmp_path, save_frozen=False)
    assert_same(fit(epochs=2, checkpoint=tmp_path), fit(start(2.0), epochs=2))


@pytest.mark.parametrize("name", ["run", "run.safetensors"])
def test_a_checkpoint_with_moments_for_frozen_weights_resumes(tmp_path, name):
    """Version 0.1.0 made the state of `freeze` with the `init` of the optimizer inside it."""
    model = start()[0]
    fit((model, td.optim.adam(0.1).init(model)), checkpoint=tmp_path / name)
    assert sum("base" in each for each in td.io.read_checkpoint(tmp_path / name)) == 3
    assert_same(fit(epochs=2, checkpoint=tmp_path / name), fit(epochs=2))


def test_an_ema_resumes_exactly(tmp_path):
    step, state = td.train.descent(loss, OPTIMIZER, ema=0.9), start()
    state = *state, td.optim.EMA.init(state[0])
    fit(state, step, checkpoint=tmp_path)
    resumed = fit(state, step, epochs=2, checkpoint=tmp_path)
    assert_same(resumed, fit(state, step, epochs=2))
    model, _, average = resumed[0]
    assert 0 < average.params["head"].numpy()[0] < model["head"].numpy()[0]


@pytest.mark.parametrize("save_frozen", [False, True])
@pytest.mark.parametrize(("backend", "name"), [("graph", "run"), ("xla", "run.safetensors")])
def test_an_ema_shares_the_frozen_weights(tmp_path, save_frozen, backend, name):
    def wide_loss(model, x, key):
        return loss(model | {"base": td.astype(model["base"], td.Float32)}, x, key)

    model = {"base": td.ones(100_000, td.BFloat16), "head": td.zeros(2)}
    state = model, OPTIMIZER.init(model), td.optim.EMA.init(model)
    step = td.train.descent(wide_loss, OPTIMIZER, ema=0.9)
    options = {"checkpoint": tmp_path / name, "save_frozen": save_frozen, "backend": backend}
    fit(state, step, **options)
    resumed = fit(state, step, epochs=2, **options)
    assert_same(resumed, fit(state, step, epochs=2, backend=backend))
    assert resumed[0][2].params["base"] is resumed[0][0]["base"]
    size = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert size < 9_000 + 200_000 * save_frozen
    loaded = td.io.load(tmp_path / name, like={"state": state}, partial=True)
    assert td.tree.equal(loaded["state"], resumed[0])


def test_weights_that_an_earlier_stage_trained_stay_in_the_checkpoint(tmp_path):
    whole, model = td.optim.sgd(0.1), start()[0]
    options = {"checkpoint": tmp_path, "save_frozen": False}
    (model, _), history = fit((model, whole.init(model)), td.train.descent(loss, whole), **options)
    state, _ = fit((model, OPTIMIZER.init(model)), history=history, epochs=2, **options)
    loaded = td.io.load(tmp_path, like={"state": start(7.0)}, partial=True)
    assert td.tree.equal(loaded["state"], state)


def test_only_a_better_state_replaces_the_best_of_an_earlier_run(tmp_path):
    best = BestCheckpoint(tmp_path / "best", minimize=LOSS)
    second, _ = fit(epochs=2, best=best)
    with pytest.warns(UserWarning, match="keeps the state of an earlier run") as caught:
        fit(best=best)
    assert td.tree.equal(td.io.load(best.path, like=second), second)
    assert caught[-1].filename == __file__
    fourth, _ = fit(epochs=4, best=best)
    with pytest.raises(ValueError, match="was saved with minimize="):
        fit(best=BestCheckpoint(best.path, maximize=LOSS))
    assert td.tree.equal(td.io.load(best.path, like=second), fourth)
    td.io.save(best.path, second)
    with pytest.raises(ValueError, match="has no score"):
        fit(best=best)


@pytest.mark.parametrize(("killed", "every"), [(2, 2), (3, None), (4, 2)])
def test_a_loop_of_calls_can_be_restarted(tmp_path, killed, every):
    def loop(evaluate):
        state, history = start(), History()
        options = {"checkpoint": tmp_path, "checkpoint_every": every, "evaluate": evaluate}
        while history.epochs < 4:
            state, history = fit(state, history=history, **options)
        return state, history

    with pytest.raises(ZeroDivisionError):
        loop(failing_at(killed))
    if every:
        state, inside = fit(history=History(), checkpoint=tmp_path)
        with pytest.raises(ValueError, match="ends inside an epoch"):
            fit(state, history=inside)
    for _ in range(2):
        assert_same(loop(score), fit(epochs=4))
