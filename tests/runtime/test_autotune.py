"""What `backend="auto"` does with a hot function, and the shortcuts of a repeated call."""

import dataclasses
import math
import os
import subprocess
import sys
from collections import OrderedDict, namedtuple
from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl.core.trees.codegen import flattener, unflattener
from tfdsl.core.trees.flatten import flatten
from tfdsl.runtime.backend import background
from tfdsl.runtime.backend.cache import MAX_XLA_CANDIDATES
from tfdsl.runtime.backend.executables import Executable
from tfdsl.runtime.jit import autotune

X = td.asarray(np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3))


@pytest.fixture
def xla_wins(monkeypatch):
    monkeypatch.setattr(autotune, "HOT_SECONDS", -math.inf)
    monkeypatch.setattr(autotune, "MIN_PAIRS", 1)
    monkeypatch.setattr(autotune, "MIN_PAIRS_SECONDS", 0)
    monkeypatch.setattr(autotune, "CLOSE_SECONDS", 0)
    monkeypatch.setattr(background, "_has_room", lambda: False)
    launch = autotune._time_launch
    monkeypatch.setattr(autotune, "_time_launch", lambda *args: (0, launch(*args)[1]))


def is_xla(f):
    return f._dispatcher._last._executable.is_xla


def total(xs):
    def step(carry, x):
        return td.tanh(carry + x) + td.cumulative_sum(td.sort(x * carry)), ()

    return td.sum(td.scan(step, td.ones(3), xs)[0])


@pytest.mark.parametrize(
    "body",
    [
        lambda x: x * td.random.normal(td.random.key(1), x.shape) / x.shape[0],
        td.grad(total),
        td.grad(lambda x: td.sum(td.nn.conv1d(x[None], x.T[None]) ** 2)),
        td.grad(lambda x: td.sum(td.nn.LSTM.init(td.random.key(0), 3, 2)(x[None])[0])),
    ],
)
def test_an_autotuned_function_gives_the_same_values(xla_wins, body):
    f, wanted = td.function(body), td.run(body(X))
    for _ in range(3):
        np.testing.assert_allclose(f(X), wanted, 1e-4, 1e-5)


@pytest.mark.parametrize("dtype", [td.BFloat16, td.Float16, td.Complex64, td.UInt8, td.Bool])
def test_xla_is_kept_for_a_scalar_of_any_dtype(xla_wins, dtype):
    f = td.function(lambda x: td.astype(td.max(x), dtype))
    assert all(f(X).numpy() == 1 for _ in range(3)) and is_xla(f)


def test_xla_is_checked_and_kept_for_many_small_tensors(xla_wins):
    f, xs = td.function(lambda xs: [td.tanh(x) / 3 for x in xs]), [X] * 40
    for _ in range(4):
        wanted, xs = np.tanh(xs[0].numpy()) / 3, f(xs)
        np.testing.assert_allclose(xs[-1], wanted, 1e-5)
    assert is_xla(f)


def test_the_faster_backend_is_kept_and_fails_with_the_same_message(xla_wins):
    f = td.function(lambda x, i, rate: rate * x[i])
    for rate in (1.0, 2.0, 3.0, 4.0):
        np.testing.assert_allclose(f(X, td.asarray(1), rate), rate * X.numpy()[1])
    assert is_xla(f)
    with pytest.raises(td.RunError, match="the index 9 is out of range for size 4"):
        f(X, td.asarray(9), 5.0)


@pytest.mark.parametrize("slowdown", [0.9, 1.1])
def test_xla_is_kept_only_if_it_is_faster(xla_wins, monkeypatch, slowdown):
    monkeypatch.setattr(autotune, "_time_call", lambda run, xs: autotune.GraphCall(xs, run(), 1))
    monkeypatch.setattr(autotune, "_time_launch", lambda each, xs: (slowdown, each.launch(xs)))
    f, x = td.function(lambda x: td.tanh(x) @ x.T), X.numpy()
    for _ in range(4):
        np.testing.assert_allclose(f(X), np.tanh(x) @ x.T, 1e-5, 1e-6)
    assert f._dispatcher._last._autotuner is None and is_xla(f) == (slowdown < 1)


def test_autotuning_is_bounded_over_many_shapes(xla_wins):
    @td.function
    def f(x: Annotated[td.F32, "n"]):
        return td.sum(x) + x.shape[0]

    for n in range(2, 30):
        x = td.run(td.ones(n))
        assert [float(f(x)), float(f(x))] == [2 * n, 2 * n]
    assert f.compile_count == 3 + MAX_XLA_CANDIDATES


def test_what_xla_would_repeat_change_or_refuse_stays_on_the_graph(xla_wins):
    count = td.variable(0.0)

    def doubled(x):
        return td.sum(td.while_loop(lambda x: td.max(x) < 9, lambda x: 2 * x, x))

    for body in (
        lambda x: td.assign_add(count, td.max(x)),
        lambda x: x[x > 0],
        lambda x: td.linalg.inv(x.T @ x + td.eye(3)),
        td.grad(doubled),
        td.grad(lambda x: td.sum(td.nn.max_pool1d(td.tile(x, (60, 1))[None], 50, 1))),
    ):
        f = td.function(body)
        for _ in range(3):
            f(X)
        assert not is_xla(f)
    assert float(count) == 3


def test_real_autotuning_keeps_the_values(monkeypatch):
    monkeypatch.setattr(autotune, "HOT_SECONDS", -math.inf)
    f = td.function(lambda x: x * 2 + 1)
    f(X), f(X)
    while f._dispatcher._last._autotuner is not None:
        assert td.tree.equal(f(X), X * 2 + 1)
    assert td.tree.equal(f(X), X * 2 + 1) and f.compile_count == 2


@pytest.mark.filterwarnings("ignore:.*has been traced")
def test_a_repeated_call_notices_every_difference():
    f = td.function(lambda tree, n=1: td.tree.map(lambda x: x * n, tree))
    ints = td.run(td.arange(3))
    calls = [((X,), {}), ((ints,), {}), ((X[:2],), {}), ((X.numpy(),), {}), ((X, 2), {})]
    calls += [((X, 3), {}), ((X, 0.5), {}), ((X, 0.25), {}), ((X,), {"n": 4}), (([X],), {})]
    calls += [(((X,),), {}), (((X, X),), {}), (({"a": X},), {}), (({"b": X},), {})]
    for args, kwargs in calls:
        wanted = td.run(f.__wrapped__(*td.run(args), **kwargs))
        assert all(td.tree.equal(f(*args, **kwargs), wanted) for _ in range(3))


def test_shortcuts_agree_with_the_general_walk():
    plain = dataclasses.make_dataclass("Plain", ["x"])
    pair = namedtuple("Pair", "a b")
    trees = [1, (), [1, (2,)], {"a": 1, "'\n": [2]}, {"b": 1, "a": 2}, OrderedDict(a=1)]
    trees += [OrderedDict(b=1), plain((1, 2)), pair(1, [2]), td.ListOf(X), td.ListOf(X, X)]
    for tree in trees:
        leaves, structure = flatten(tree)
        assert flatten(unflattener(structure)(leaves)) == (leaves, structure)
        for other in trees if structure else [tree]:
            assert flattener(structure)(other) == (leaves if other is tree else None)


def test_pooling_before_a_bias_and_a_relu_changes_no_value_or_gradient():
    def pooled(both, barrier):
        x = barrier(td.nn.relu(barrier(both[0] + both[1])))
        return td.sum(td.nn.max_pool2d(x, 3, 2, 1) ** 2) + td.sum(x)

    both = td.random.normal(td.random.key(0), (2, 5, 6, 3)), X[1]
    quick, plain = (td.value_and_grad(pooled)(both, f) for f in (lambda x: x, lambda x: x * 1))
    td.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5), *td.run((quick, plain)))


@pytest.mark.parametrize("spoil", [lambda y: y * 1.001, lambda y: y / 0, lambda y: y * math.nan])
def test_an_xla_candidate_with_other_results_is_rejected(xla_wins, monkeypatch, spoil):
    launch = Executable.launch

    def spoiled(executable, *args):
        return [spoil(y) if executable.is_xla else y for y in launch(executable, *args)]

    monkeypatch.setattr(Executable, "launch", spoiled)
    f = td.function(lambda x: td.tanh(x) + 2)
    assert all(td.tree.equal(f(X), td.tanh(X) + 2) for _ in range(3)) and not is_xla(f)


@pytest.mark.parametrize(
    ("narrow", "error", "wins"),
    [(td.Float32, 2**-23, True), (td.BFloat16, 2**-7, True), (td.BFloat16, 0.2, False)],
)
def test_a_wide_result_may_differ_as_the_dtype_that_it_came_from(
    xla_wins, monkeypatch, narrow, error, wins
):
    launch = Executable.launch

    def rounded(executable, *args):
        return [y * (1 + error) if executable.is_xla else y for y in launch(executable, *args)]

    monkeypatch.setattr(Executable, "launch", rounded)
    f = td.function(lambda x: td.astype(td.astype(x / 1e9, narrow) + 2, td.Float64))
    for _ in range(3):
        f(X)
    assert is_xla(f) == wins


def test_rounding_that_a_long_loop_amplifies_does_not_reject_xla(xla_wins):
    def chaos(x):
        return td.while_loop(
            lambda _: True, lambda x: td.tanh(1.3 * td.sin(9 * x)), x, max_steps=99
        )

    f = td.function(chaos)
    results = [f(X) for _ in range(3)]
    assert is_xla(f) and not np.allclose(results[0], results[-1], atol=1e-3)


USERS_PROGRAM = """
import numpy as np, tfdsl as td

def loss(w, x, p):
    d = td.sum((x[:, None] - w[None]) ** 2, axis=-1)
    return td.sum(td.where(d > 0, td.sqrt(d), 0) * td.tanh(d)) + td.sum(td.log(1 - p + 1e-8))

w = td.run(td.random.normal(td.random.key(0), (64, 3)))
f, p = td.function(td.value_and_grad(loss)), td.run(td.ones(2))
first = f(w, w, p)
assert all(np.isfinite(y).all() for y in first)
f(w, w, p)
while f._dispatcher._last._autotuner is not None:
    f(w, w, p)
for result in f(w, w, p), td.function(td.value_and_grad(loss), backend="xla")(w, w, p):
    td.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-4), result, first)
"""


def test_a_hot_function_with_none_of_the_settings_of_this_suite():
    ours = ("TF_", "XLA_", "OMP_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    command = [sys.executable, "-c", USERS_PROGRAM]
    subprocess.run(command, env=environment, check=True, timeout=300)
