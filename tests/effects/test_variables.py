"""What reads and writes mean within one run."""

from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32

pytestmark = pytest.mark.usefixtures("session")
backends = pytest.mark.parametrize("backend", ["graph", "xla"])


@frozen
class Line:
    w: Annotated[F32, "2"]
    b: Annotated[F32, ""]
    label: str = "line"


@backends
def test_a_read_sees_the_value_from_before_the_run(backend):
    v = td.variable(1)
    _, before = td.run((td.assign(v, 5), v + 0), backend=backend)
    assert (int(before), int(v)) == (1, 5)


@backends
def test_writes_happen_in_the_order_that_they_were_built(backend):
    v = td.variable(0)
    first, second, third = td.assign(v, 10), td.assign_add(v, 1), td.assign_add(v, 1)
    td.run([third, second, first], backend=backend)
    assert int(v) == 12
    td.run([td.assign(v, v + 1), td.assign(v, v + 1)], backend=backend)
    assert int(v) == 13


def test_a_read_sees_only_the_write_that_it_waits_for():
    v, other = td.variable(0), td.variable(0)
    first, second = td.assign(v, 1), td.assign(v, 2)
    with td.control_dependencies(first):
        between = td.render(v)
    with td.control_dependencies(td.assign(other, 1)):
        unrelated = td.render(v)
    found = td.run((second, between, unrelated))
    assert (int(found[1]), int(found[2]), int(v)) == (1, 0, 2)


@backends
def test_a_failure_stops_the_writes_after_it(backend):
    v = td.variable(1.0)
    with pytest.raises(td.RunError, match="must be negative"):
        td.run(td.assign(v, td.check(v + 1, v < 0, "must be negative")), backend=backend)
    assert float(v) == 1


def test_a_variable_with_no_value():
    v = td.uninitialized_variable(2, td.Float32)
    for use in (v + 1, td.assign_add(v, 1)):
        with pytest.raises(td.RunError, match="the variable has no value yet"):
            td.run(use)


def test_a_variable_starts_from_what_another_started_as():
    a = td.variable(1)
    b = td.variable(a + 1)
    td.run(td.assign(a, 100))
    assert int(b) == 2


def test_an_initializer_runs_once():
    v = td.variable(0)
    td.add_initializer(td.assign_add(v, 1))
    assert [int(v), int(v)] == [1, 1]


def test_a_fed_variable_keeps_its_value():
    v = td.variable(1)
    assert (int(td.run(v + 1, feeds=[td.feed(v, 10)])), int(v)) == (11, 1)


def test_state_reads_and_assigns_a_tree():
    state = td.variables(Line(td.ones(2), td.zeros(())), name="line")
    assert state.read().w.name == "line/w"
    td.run(state.assign(td.tree.map(lambda x: x + 1, state.read())))
    assert td.tree.equal(td.run(state.read()), Line(td.full(2, 2.0), td.ones(())))
    with pytest.raises(TypeError, match=r'"state\.label" is static'):
        state.assign(Line(td.ones(2), td.zeros(()), "other"))


def test_minimize_takes_the_steps_of_pure_training():
    def loss(line):
        return td.sum((line.w * 2 + line.b - 3) ** 2)

    optimizer, line = td.optim.adam(0.1), Line(td.asarray([1.0, 5.0]), td.zeros(()))
    state, moments = td.variables(line), optimizer.init(line)
    step = td.optim.minimize(optimizer, loss(state.read()), state)
    for _ in range(5):
        td.run(step)
        updates, moments = optimizer.update(td.grad(loss)(line), moments, line)
        line, moments = td.run((td.optim.apply_updates(line, updates), moments))
    np.testing.assert_allclose(state.read().w.numpy(), line.w.numpy(), rtol=1e-6)


def test_a_compiled_function_takes_and_closes_over_variables():
    total = td.variable(0)
    step = td.function(lambda v, x: (td.assign_add(v, x), td.assign_add(total, 1), v + 0))
    a, b = td.variable(10), td.variable(20)
    assert [int(step(v, td.asarray(1))[2]) for v in (a, b, a)] == [10, 20, 11]
    assert (int(total), step.trace_count) == (3, 2)


@pytest.mark.parametrize(
    ("wrong", "error", "words"),
    [
        (lambda v: td.assign(v + 1, 0), TypeError, "takes a variable"),
        (lambda v: td.assign(td.value(v), 0), TypeError, "takes a variable"),
        (lambda v: td.assign(v, td.ones(3)), td.ShapeError, "the variable's shape"),
        (lambda v: td.assign(v, td.arange(2)), td.DTypeError, "the variable's dtype"),
        (lambda v: td.variable(td.placeholder("2", td.Float32)), ValueError, "placeholder"),
        (lambda v: td.variable(v[v > 0]), td.ShapeError, "must be known"),
        (lambda v: td.function(lambda: td.variable(0))(), RuntimeError, "Make it outside"),
        (lambda v: td.gradients(v, v * 2), TypeError, "td.render gives it one"),
        (lambda v: td.optim.minimize(td.optim.sgd(1), v, [v, v]), ValueError, "twice"),
        (lambda v: td.group(3), TypeError, "takes effects"),
        (lambda v: bool(td.no_op()), TypeError, "has no value"),
    ],
)
def test_mistakes(wrong, error, words):
    with pytest.raises(error, match=words):
        wrong(td.variable(td.ones(2)))
