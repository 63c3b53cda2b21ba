"""What tensorflow/haskell's tests of building, variables and queues assert."""

from typing import Annotated

import pytest

import tfdsl as td
from tfdsl import I64, raw

Pairs = td.Queue[Annotated[I64, ""], Annotated[td.Tensor[td.Kind, td.String], ""]]


def pair(number, text):
    return td.ListOf(td.asarray(number, td.Int64), td.asarray(text))


def plain(item):
    assert type(item) is td.ListOf
    return tuple(x.numpy().item() for x in item)


def test_names_and_scopes():
    assert raw.VariableV2(shape=(), dtype=td.Float32, name="foo").name == "foo"
    with td.name_scope("foo1"):
        assert td.variable(0.0, name="bar1").name == "foo1/bar1"
        assert td.variable(0.0).name == "foo1/variable"


def test_an_expression_runs_without_being_rendered():
    assert int(td.run(td.asarray(2) + 2)) == 4


@pytest.mark.parametrize("assign", [td.assign, raw.Assign])
def test_building_an_assignment_does_not_run_it(assign):
    v = td.variable(42.0)
    effect = assign(v, 24.0)
    assert float(1 + v) == 43
    td.run(effect)
    assert float(1 + v) == 25


def test_the_initial_value():
    v = td.variable(td.asarray([42.0]))
    assert (v.shape, v.numpy().tolist(), td.initial_value(v).numpy().tolist()) == ((1,), [42], [42])
    assert td.initial_value(td.uninitialized_variable(1, td.Float32)) is None


def test_pure_nodes_are_shared_and_variables_are_not():
    graphs = []
    a, b = td.variable(0.0), td.variable(0.0)
    with td.Session(tracer=graphs.append) as session:
        session.run((a, b))
        session.run([td.exp(td.asarray(2.0) * 0 + v) * td.sin(td.ones(())) for v in (a, b)])
    assert [graphs[-1].count(f'op: "{op}"') for op in ("Sin", "ReadVariableOp")] == [1, 2]


def test_colocation():
    with td.device("dev0"):
        v = td.variable(0.0)
    with td.colocate_with(v):
        assert td.render(3 + v).device == v.device == "dev0"


def test_a_read_under_a_dependency():
    v = td.uninitialized_variable((), td.Float32)
    with td.control_dependencies(td.assign(v, 24)):
        after = td.render(v + 18)
    assert float(after) == 42


@pytest.mark.parametrize("assign", [td.assign, raw.Assign])
def test_a_fetched_value_is_not_aliased(assign):
    v = td.variable(0.0)
    before = td.run(v)
    td.run(assign(v, 0.1))
    assert (float(before), float(v)) == (0, pytest.approx(0.1))


def test_assign_add():
    v = td.variable(42.0)
    td.run(td.assign_add(v, 17))
    assert float(v) == 59


def test_queue():
    queue = Pairs(capacity=1)
    for item in ((42, b"Hi"), (56, b"Bar")):
        td.run(queue.enqueue(pair(*item)))
        assert plain(td.run(queue.dequeue())) == item


def test_a_node_that_is_named_twice_runs_once():
    with td.Session() as session:
        queue = Pairs(capacity=2, shared_name="ThePumpQueue")
        put, take = queue.enqueue(pair(31, b"Baz")), queue.dequeue()
        session.run((put, put))
        assert int(queue.size()) == 1
        assert list(map(plain, session.run((take, take)))) == [(31, b"Baz")] * 2


def test_a_producer_stops_with_its_session():
    queue = Pairs(capacity=2)
    with td.Session() as session:
        session.produce(queue.enqueue(pair(10, b"Async")))
        assert [plain(session.run(queue.dequeue())) for _ in range(2)] == [(10, b"Async")] * 2
    assert not any(thread.is_alive() for thread in session._producers)


def test_a_tracer():
    said = []
    with td.Session(tracer=said.append) as session:
        session.run(td.ones(()) + 1)
    assert [text.startswith("Session.extend") for text in said] == [True]
