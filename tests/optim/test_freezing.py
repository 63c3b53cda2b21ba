"""Frozen weights cost nothing, and weights of each float dtype are trained or refused."""

from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import BF16, F32, optim
from tfdsl.optim import EMA, OptState, adam, apply_updates, freeze, sgd, train_only

KEY = td.random.key(0)


@frozen
class Model:
    base: Annotated[BF16, "3"]
    ids: Annotated[td.I32, "3"]
    head: Annotated[F32, "3"]


MODEL = td.run(Model(td.ones(3, td.BFloat16), td.arange(3), td.ones(3)))


def head(model):
    return model.head


def loss(model: Model, x, key):
    return td.sum(td.astype(model.base, td.Float32) * model.head * x)


@pytest.mark.parametrize(
    ("optimizer", "moments"),
    [
        (train_only(adam(0.1), head), 2),
        (freeze(adam(0.1), lambda m: (m.base, m.ids)), 2),
        (optim.chain(optim.clip_by_value(9.0), train_only(optim.rmsprop(0.1), head)), 1),
        (optim.accumulate(train_only(adam(0.1), head), 1), 3),
        (freeze(train_only(adam(0.1), lambda m: (m.head, m.base)), lambda m: m.base), 2),
    ],
)
def test_only_what_trains_has_state_and_the_rest_is_not_copied(optimizer, moments):
    @td.checked
    def step(model: Model, state: OptState[Model]) -> tuple[Model, OptState[Model]]:
        updates, state = optimizer.update(td.grad(loss)(model, 1.0, KEY), state, model)
        return apply_updates(model, updates), state

    model, state = step(MODEL, optimizer.init(MODEL))
    assert [x.dtype for x in td.tree.leaves(state.moments)] == [td.Float32] * moments
    assert model.base is MODEL.base and (model.head.numpy() < 1).all()


def test_descent_builds_no_gradient_of_a_frozen_weight():
    def total(model, x, key):
        watched.append(model["base"] is start["base"])
        return td.sum(model["base"] * model["head"])

    start, watched = td.run({"base": td.full(3, 2.0), "head": td.ones(3)}), []
    optimizer = freeze(sgd(1.0), lambda m: m["base"])
    (model, _), _ = td.train.descent(total, optimizer)((start, optimizer.init(start)), None, KEY)
    assert watched == [True] and model["head"].numpy().tolist() == [-1, -1, -1]


def test_a_state_with_all_its_moments_can_be_frozen_but_not_the_reverse():
    params = {"a": td.ones(()), "b": td.ones(())}
    whole, partial = adam(0.1), freeze(adam(0.1), lambda m: m["a"])
    _, first = whole.update(params, whole.init(params), params)
    _, second = partial.update(params, first, params)
    assert type(second) is OptState and second.moments[0]["a"] is first.moments[0]["a"]
    with pytest.raises(TypeError, match="an optimizer that froze it"):
        whole.update(params, partial.init(params), params)


def test_a_frozen_variable_is_left_alone():
    state = td.variables({"a": td.asarray(-0.0), "b": td.ones(())})
    total = state.read()["a"] + state.read()["b"]
    td.run(optim.minimize(train_only(adam(0.5), lambda m: m["b"]), total, state))
    assert repr(td.tree.map(lambda x: round(float(x), 4), state.read())) == "{'a': -0.0, 'b': 0.5}"


@pytest.mark.parametrize(
    "init", [adam(0.1).init, optim.rmsprop(0.1).init, lambda m: EMA.init(m).update(m, 0.5)]
)
def test_a_moving_average_of_16_bits_is_refused_by_name(init):
    with pytest.raises(td.DTypeError, match=r'"params.base", which is BFloat16'):
        init(MODEL)


@pytest.mark.parametrize("scale", [1e-60, 1.0, 1e60])
def test_clipping_keeps_the_range_and_precision_of_float64(scale):
    grads, clip = np.array([1.0, 2.0]) * scale, optim.clip_by_global_norm(scale)
    found = clip.update(grads, clip.init(grads), grads)[0]
    np.testing.assert_allclose(found, grads / 5**0.5, rtol=1e-14)


def test_a_small_rate_keeps_its_digits_in_float16():
    grads = td.full(1, 1024.0, td.Float16)
    found = sgd(1e-7).update(grads, sgd(1e-7).init(grads), grads)[0]
    np.testing.assert_allclose(found.numpy().astype(float), -1024e-7, rtol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("decay", [0.0, 0.9, 0.9999])
def test_the_ema_is_a_weighted_mean(decay, dtype):
    values = np.random.default_rng(0).normal(size=(6, 2)).astype(dtype)
    mask = np.array([0, -np.inf], dtype)
    average = EMA.init({"w": np.full(2, 9, dtype), "mask": mask, "n": np.array(0)})
    for n, w in enumerate(values):
        average = average.update({"w": w, "mask": mask, "n": np.array(n)}, decay)
    found, weights = td.run(average.params), decay ** np.arange(5.0, -1, -1)
    tolerance = 1e-6 if dtype is np.float32 else 1e-11
    np.testing.assert_allclose(found["w"], np.average(values, 0, weights), atol=tolerance)
    assert found["mask"].numpy().tolist() == mask.tolist() and int(found["n"]) == 5


W = td.ones(2)
STATE = W, sgd(0.1).init(W)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: optim.chain(sgd(0.1), EMA.init(W)), TypeError, "averages weights and not updates"),
        (lambda: optim.chain(sgd(0.1), EMA), TypeError, "averages weights and not updates"),
        (lambda: EMA.init(W).update(W, 1.0), ValueError, "less than 1"),
        (lambda: EMA.init(W).update(td.ones(1), 0.5), td.ShapeError, "must have shape"),
        (lambda: td.train.descent(loss, sgd(0.1), ema=99), ValueError, "less than 1"),
        (lambda: td.train.descent(loss, sgd(0.1), ema=0.5)(STATE, W, KEY), TypeError, "EMA.init"),
        (
            lambda: td.train.descent(loss, sgd(0.1))((*STATE, EMA.init(W)), W, KEY),
            TypeError,
            "pass ema=",
        ),
        (lambda: train_only(sgd(0.1), MODEL), TypeError, "takes a function"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def only(optimizer, name):
    return train_only(optimizer, lambda m: m[name])


def two_steps(optimizer, params):
    state = optimizer.init(params)
    for _ in range(2):
        updates, state = optimizer.update(params, state, params)
        params = apply_updates(params, updates)
    return td.tree.map(float, params), len(td.tree.leaves(state.moments))


def test_each_part_has_its_own_optimizer():
    params = {"a": td.asarray(3.0), "b": td.asarray(4.0), "c": td.asarray(9.0)}
    a, b = adam(0.1), optim.accumulate(sgd(0.5, momentum=0.9), 2)
    both = optim.partition(only(a, "a"), only(b, "b"))
    alone = {"a": two_steps(a, params["a"])[0], "b": two_steps(b, params["b"])[0], "c": 9.0}
    assert two_steps(both, params) == (alone, 4)
    assert two_steps(freeze(both, lambda m: m["a"]), params) == (alone | {"a": 3.0}, 2)
    rates = optim.partition(only(sgd(1.0), "a"), only(sgd(0.5), "b"))
    clipped = two_steps(optim.chain(optim.clip_by_global_norm(1.0), rates), params)[0]
    norm = np.hypot(2.4, 3.6)
    assert clipped == pytest.approx({"a": 2.4 - 2.4 / norm, "b": 3.6 - 1.8 / norm, "c": 9})


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optim.chain(only(sgd(0.1), "a"), only(sgd(0.2), "b")), "(?s)trains nothing.*partition"),
        (freeze(sgd(0.1), lambda m: (m["a"], m["b"])), "trains nothing"),
        (optim.partition(only(sgd(0.1), "b"), sgd(0.2)), r"both train .params\['b'\]"),
    ],
)
def test_an_optimizer_that_trains_nothing_or_a_weight_twice_is_refused(optimizer, message):
    with pytest.raises(ValueError, match=message):
        optimizer.init({"a": W, "b": W, "ids": td.arange(2)})
