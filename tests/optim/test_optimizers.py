from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32
from tfdsl.optim import OptState, adam, apply_updates, sgd

START = np.array([1.0, -2.0, 3.0])
GRADIENTS = np.random.default_rng(0).normal(size=(5, 3))


def descend(optimizer, params, gradients):
    state = optimizer.init(params)
    for gradient in gradients:
        updates, state = optimizer.update(gradient, state, params)
        params = apply_updates(params, updates)
    return td.run((params, state))


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_sgd_against_numpy(momentum):
    w, velocity = START, 0
    for gradient in GRADIENTS:
        velocity = momentum * velocity + gradient
        w = w - 0.1 * velocity
    params, state = descend(sgd(0.1, momentum=momentum), START, GRADIENTS)
    np.testing.assert_allclose(params, w, rtol=1e-12)
    assert (int(state.count), len(state.moments)) == (5, bool(momentum))


@pytest.mark.parametrize("scale", [1, 1 + 2j])
@pytest.mark.parametrize(("b1", "b2", "eps"), [(0.9, 0.999, 1e-8), (0.0, 0.5, 0.1)])
def test_adam_against_numpy(b1, b2, eps, scale):
    w, m, v = START * scale, 0, 0
    for t, g in enumerate(GRADIENTS * scale, 1):
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * abs(g) ** 2
        w = w - 0.1 * m / (1 - b1**t) / (np.sqrt(v / (1 - b2**t)) + eps)
    params, _ = descend(adam(0.1, b1=b1, b2=b2, eps=eps), START * scale, GRADIENTS * scale)
    np.testing.assert_allclose(params, w, rtol=1e-10)


@td.dims("d")
@frozen
class Linear:
    w: Annotated[F32, "d"]
    ids: Annotated[I32, "d"]
    name: str


Model = Annotated[Linear, "2"]


@pytest.mark.parametrize("backend", ["graph", "xla"])
@pytest.mark.parametrize("make", [adam, lambda rate: sgd(rate, momentum=0.5)])
def test_a_typed_step_with_a_changing_rate(make, backend):
    @td.function(backend=backend)
    def step(model: Model, state: OptState[Model], rate: float) -> tuple[Model, OptState[Model]]:
        grads = td.grad(lambda m: td.sum((m.w - 3) ** 2))(model)
        updates, state = make(rate).update(grads, state, model)
        return apply_updates(model, updates), state

    model = Linear(td.zeros(2), td.asarray([4, 5]), "m")
    state = make(0.1).init(model)
    for i in range(200):
        model, state = step(model, state, 0.2 * 0.99**i)
    np.testing.assert_allclose(model.w, 3, atol=1e-3)
    assert (model.ids.numpy().tolist(), model.name, int(state.count)) == ([4, 5], "m", 200)
    assert (step.trace_count, step.compile_count) == (2, 2)

    wide = Linear(td.zeros(3), td.arange(3), "m")
    with pytest.raises(td.ShapeError, match=r'"state.moments\[0\].w" of "step" must have shape'):
        step(model, make(0.1).init(wide), 0.1)


def test_a_rate_that_is_a_tensor_suits_every_dtype():
    params = [td.ones(1), td.ones(1, td.Float64)]
    result, _ = descend(sgd(td.asarray(0.5)), params, [params])
    assert td.tree.equal(result, [x / 2 for x in params])


def test_an_optimizer_is_a_static_argument():
    step = td.function(lambda opt, w: opt.update(w, opt.init(w), w)[0])
    slow, fast = sgd(0.5), sgd(2.0)
    assert [float(step(opt, td.ones(()))) for opt in (slow, fast, slow)] == [-0.5, -2, -0.5]
    assert step.trace_count == 2


W = {"w": td.ones(2)}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sgd(-0.1), ValueError, r"rate of sgd must not be negative \(got -0.1\)"),
        (lambda: sgd("fast"), TypeError, r"a number or a schedule \(got str\)"),
        (lambda: sgd(td.ones(2)), td.ShapeError, "must be a scalar"),
        (lambda: sgd(0.1, momentum=1.0), ValueError, "at least 0 and less than 1"),
        (lambda: adam(0.1, b2=-1), ValueError, "b2 of adam must be at least 0"),
        (lambda: adam(0.1, eps=-1), ValueError, "eps of adam must not be negative"),
        (
            lambda: adam(0.1).init(td.ones(2, td.Float16)),
            td.DTypeError,
            "Keep parameters in Float32",
        ),
        (lambda: adam(0.1).update(W, W, W), TypeError, r"order is update\(grads, state, params\)"),
        (lambda: adam(0.1).update(W, sgd(0.1).init(W), W), ValueError, "init of the same"),
        (
            lambda: apply_updates(W, {"w": td.ones(())}),
            td.ShapeError,
            r"""updates for "params\['w'\]" must have shape "2" \(got ""\)""",
        ),
        (lambda: apply_updates(W, {"w": np.ones(2)}), td.DTypeError, "must be Float32"),
        (lambda: apply_updates(W, {"w": None}), TypeError, "must be a tensor"),
        (lambda: apply_updates(W, (W, W)), ValueError, "must have the same structure"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def _base(model):
    return model["base"]


CLIP, SGD = td.optim.clip_by_global_norm(1.0), td.optim.sgd(1.0)


@pytest.mark.parametrize(
    "optimizer",
    [
        td.optim.chain(CLIP, td.optim.freeze(SGD, _base)),
        td.optim.freeze(td.optim.chain(CLIP, SGD), _base),
        td.optim.chain(CLIP, td.optim.accumulate(td.optim.freeze(SGD, _base), 1)),
        td.optim.chain(CLIP, td.optim.chain(td.optim.freeze(td.optim.freeze(SGD, _base), _base))),
    ],
)
def test_frozen_gradients_do_not_count_towards_a_clipped_norm(optimizer):
    grads = {"base": td.asarray(100.0), "head": td.asarray(2.0)}
    updates, _ = optimizer.update(grads, optimizer.init(grads), grads)
    assert td.tree.map(float, updates) == {"base": 0, "head": -1}
