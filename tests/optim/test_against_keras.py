"""Each optimizer against Keras, over 100 steps."""

import numpy as np
import pytest

import tfdsl as td
from tfdsl import optim
from tfdsl.runtime.backend.loader import tensorflow

START = {"w": np.array([[1, -2], [0.5, 3]], np.float32), "b": np.array([0.25, -1], np.float32)}
# Keras adds its epsilon before it corrects Adam's bias, so here that is too small to matter.
TINY = {"epsilon": 1e-12}

PAIRS = {
    "sgd": (optim.sgd(0.05), lambda k: k.SGD(0.05)),
    "momentum": (optim.sgd(0.02, momentum=0.9), lambda k: k.SGD(0.02, 0.9)),
    "nesterov": (optim.sgd(0.02, momentum=0.9, nesterov=True), lambda k: k.SGD(0.02, 0.9, True)),
    "adam": (optim.adam(0.02, eps=1e-12), lambda k: k.Adam(0.02, **TINY)),
    "adamw": (
        optim.adamw(0.02, eps=1e-12, weight_decay=0.1),
        lambda k: k.AdamW(0.02, 0.1, **TINY),
    ),
    "rmsprop": (optim.rmsprop(0.01, eps=1e-3), lambda k: k.RMSprop(0.01, epsilon=1e-3)),
    "global norm": (
        optim.chain(optim.clip_by_global_norm(1.5), optim.adam(0.02, eps=1e-12)),
        lambda k: k.Adam(0.02, global_clipnorm=1.5, **TINY),
    ),
    "value": (
        optim.chain(optim.clip_by_value(0.5), optim.sgd(0.05)),
        lambda k: k.SGD(0.05, clipvalue=0.5),
    ),
    "accumulate": (
        optim.accumulate(optim.sgd(0.05, momentum=0.5), 3),
        lambda k: k.SGD(0.05, 0.5, gradient_accumulation_steps=3),
    ),
    "linear": (
        optim.sgd(optim.linear_schedule(0.05, 0.01, 60)),
        lambda k: k.SGD(k.schedules.PolynomialDecay(0.05, 60, 0.01)),
    ),
    "cosine": (
        optim.adam(optim.cosine_schedule(0.05, 0.005, 80, warmup=10), eps=1e-12),
        lambda k: k.Adam(
            k.schedules.CosineDecay(0.0, 70, 0.1, warmup_target=0.05, warmup_steps=10), **TINY
        ),
    ),
    "exponential": (
        optim.sgd(optim.exponential_schedule(0.05, 0.5, 30)),
        lambda k: k.SGD(k.schedules.ExponentialDecay(0.05, 30, 0.5)),
    ),
}


def gradient(w, number):
    return np.asarray(w) + np.sin(np.float32(number)) + 2


def descend(optimizer):
    @td.function
    def step(params, state, grads):
        updates, state = optimizer.update(grads, state, params)
        return optim.apply_updates(params, updates), state

    params, state = START, optimizer.init(START)
    for number in range(100):
        params, state = step(params, state, {n: gradient(w, number) for n, w in params.items()})
    assert step.trace_count == 1
    return params


@pytest.mark.parametrize("name", PAIRS)
def test_100_steps_match_keras(name):
    tf, (ours, make) = tensorflow(), PAIRS[name]
    theirs, variables = make(tf.keras.optimizers), [tf.keras.Variable(w) for w in START.values()]
    for number in range(100):
        theirs.apply([tf.constant(gradient(w, number)) for w in variables], variables)
    for found, wanted in zip(descend(ours).values(), variables, strict=True):
        np.testing.assert_allclose(found, wanted.numpy(), atol=1e-4)


def test_a_frozen_part_stays_and_the_rest_learns_as_it_would_alone():
    optimizer = optim.adamw(0.02, weight_decay=0.1)
    found = descend(optim.freeze(optimizer, lambda model: model["w"]))
    np.testing.assert_array_equal(found["w"], START["w"])
    np.testing.assert_allclose(found["b"], descend(optimizer)["b"], atol=1e-6)


def test_freezing_what_is_not_a_part_is_refused():
    optimizer = optim.freeze(optim.sgd(0.1), lambda model: model["w"] * 2)
    with pytest.raises(ValueError, match="must return parts of the model"):
        optimizer.update(START, optimizer.init(START), START)
