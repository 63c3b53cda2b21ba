"""`fit` never saves, evaluates or returns a state that it has made infinite or NaN."""

from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
import pytest

import tfdsl as td
from tfdsl.runtime.backend.loader import tensorflow

fit = partial(td.train.fit, progress=False)
START = {"n": td.asarray(0), "w": td.asarray(0.0)}


def add(state, x, key):
    x = td.sum(td.tree.leaves(x)[0])
    # The loss shows a bad state only one step later.
    return {"w": state["w"] + x, "n": state["n"] + 1}, {"loss": state["w"]}


def add_without_loss(state, x, key):
    return add(state, x, key)[0], {"seen": state["n"]}


def ones(length, bad=None, value=np.nan):
    return np.where(np.arange(length) == bad, value, 1).astype(np.float32)


@pytest.mark.parametrize("step", [add, add_without_loss])
@pytest.mark.parametrize(("bad", "value"), [(0, np.nan), (17, np.inf), (39, -np.inf)])
def test_the_step_and_the_leaf_are_named(step, bad, value):
    words = rf"""state got {value} in "state\['w'\]" at step {bad + 1}, in epoch 1"""
    with pytest.raises(td.train.DivergedError, match=words) as caught:
        fit(step, START, td.data.batches(ones(40, bad, value), 1))
    assert td.tree.map(float, caught.value.state) == {"n": bad, "w": bad}
    (values,) = caught.value.history.values()
    assert values.tolist() == list(range(bad + 1))


def test_an_overflow_is_placed_across_epochs_and_short_batches():
    def grow(w, x, key):
        return w * 2.0**10, {}

    with pytest.raises(td.train.DivergedError, match="at step 13, in epoch 5") as caught:
        fit(grow, td.asarray(1.0), td.data.batches(ones(5), 2), epochs=9)
    assert float(caught.value.state) == 2.0**120


def test_a_dataset_is_replayed_from_the_batches_that_it_gave():
    class Row(NamedTuple):
        x: Annotated[td.F32, "n"]

    dataset = tensorflow().data.Dataset.from_tensor_slices(ones(20, 13))
    with pytest.raises(td.train.DivergedError, match="at step 7") as caught:
        fit(add_without_loss, START, td.data.from_dataset(dataset, Row, 2))
    assert float(caught.value.state["w"]) == 12


def test_under_a_strategy(mirrored):
    with pytest.raises(td.train.DivergedError, match="at step 3") as caught:
        fit(add_without_loss, START, td.data.batches(ones(8, 5), 2), strategy=mirrored(2))
    assert float(caught.value.state["w"]) == 4


@pytest.mark.parametrize(("every", "bad", "kept"), [(2, 3, 2), (None, 5, None)])
def test_a_bad_state_is_neither_saved_nor_evaluated(tmp_path, every, bad, kept):
    data, options = td.data.batches(ones(6, bad), 1), {"checkpoint_every": every}
    with pytest.raises(td.train.DivergedError):
        fit(add, START, data, checkpoint=tmp_path, evaluate=lambda state: 1 / 0, **options)
    if kept is None:
        assert not list(tmp_path.iterdir())
    else:
        assert float(td.io.read_checkpoint(tmp_path)["state/w"]) == kept


def test_a_state_may_be_as_infinite_as_it_started(tmp_path):
    def step(state, x, key):
        best, mask = state
        return (td.minimum(best, td.sum(x)), td.flip(mask) + td.sum(x) - 1), {}

    start = td.asarray(np.inf), td.asarray([-np.inf, 0.0])
    for epochs in (1, 3):
        (best, mask), _ = fit(
            step, start, td.data.batches(ones(3), 1), epochs=epochs, checkpoint=tmp_path
        )
        assert float(best) == 1 and mask.numpy().tolist() == [0, -np.inf]
    for value in (np.nan, -np.inf):
        with pytest.raises(td.train.DivergedError, match="at step 2"):
            fit(step, start, td.data.batches(ones(3, 1, value), 1))


@pytest.mark.parametrize("dtype", [td.BFloat16, td.Float64, td.Complex64])
def test_every_sort_of_float_is_checked(dtype):
    def step(w, x, key):
        return w + td.astype(x, dtype), {}

    with pytest.raises(td.train.DivergedError, match='inf in "state" at step 2'):
        fit(step, td.zeros(1, dtype), td.data.batches(ones(2, 1, np.inf), 1))


def test_a_checkpoint_that_had_diverged_is_not_resumed(tmp_path):
    tree = {"state": START | {"w": td.asarray(np.nan)}, "key": td.random.key(0)}
    td.io.save(tmp_path, tree | {"position": np.array([2, 1, 0])})
    with pytest.raises(ValueError, match="so that run had diverged"):
        fit(add, START, td.data.batches(ones(2), 1), checkpoint=tmp_path)
