"""A loop that reads one slice in each step adds only that slice to the gradient."""

from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tests.runtime.test_graph_passes import derivatives, normal
from tests.runtime.test_passes import assert_same_on_and_off
from tfdsl.runtime.backend import executables
from tfdsl.runtime.backend.passes import graph_ops

READS = {
    "first axis": lambda x, t: x[t],
    "second axis": lambda x, t: x[:, t],
    "last axis, from the end": lambda x, t: x[..., -1 - t],
    "two rows": lambda x, t: x[t] * x[t - 1],
    "two columns": lambda x, t: x[:, t] * x[:, t - 1],
    "block of rows": lambda x, t: td.dynamic_slice(x, (t, 0, 0), (2, 16, 16)),
    "block of columns": lambda x, t: td.dynamic_slice(x, (0, t, 0), (16, 2, 16)),
}


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(graph_ops, "MIN_ELEMENTS", 1)


def total(read, x):
    def step(carry, t):
        return td.tanh(carry + td.mean(td.sin(read(x, t)))), None

    return td.scan(step, td.zeros(()), td.asarray([0, 2, 2, 1]))[0]


@pytest.mark.parametrize("name", READS)
def test_a_step_adds_no_whole_tensors(name, monkeypatch):
    def spy(state, op):
        y = optimize(state, op)
        if op.type == "AddN" and op.outputs[0].shape == x.shape:
            is_replaced.append(y is not None)
        return y

    is_replaced, optimize, x = [], executables.optimize_tf_op, normal(16, 16, 16)
    monkeypatch.setattr(executables, "optimize_tf_op", spy)
    gradient = td.grad(lambda x: total(READS[name], x))
    found = td.function(gradient, backend="graph")(x)
    assert is_replaced[-1]
    np.testing.assert_allclose(found, td.function(gradient, backend="xla")(x), 1e-4, 1e-9)


@pytest.mark.parametrize("name", ["second axis", "two columns", "block of columns"])
def test_second_derivatives_and_vmap(name, monkeypatch):
    def f(x):
        mapped = td.vmap(td.grad(lambda x: td.sum(READS[name](x, td.asarray(3)) ** 2)))
        return derivatives(lambda x: 256 * total(READS[name], x))(x), mapped(td.stack([x, -x]))

    x = normal(16, 16, 16)
    assert_same_on_and_off(monkeypatch, lambda: td.function(f, backend="graph")(x))


@pytest.mark.parametrize("axis", [0, 1])
def test_sizes_that_vary_or_are_empty(axis, monkeypatch):
    def run():
        @td.function(backend="graph")
        def f(x: Annotated[td.F32, "a b c"]):
            return td.grad(lambda x: total(lambda x, t: td.sum(td.take(x, t, axis=axis)), x))(x)

        return [f(normal(n + 3, n + 4, n)) for n in (2, 3, 4, 5, 1, 0)]

    assert_same_on_and_off(monkeypatch, run)
