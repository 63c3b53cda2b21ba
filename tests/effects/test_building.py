"""Rendering, and effects inside traced functions."""

import pytest

import tfdsl as td


def test_context_applies_when_an_expression_is_rendered():
    with td.name_scope("written"):
        x = td.exp(td.ones(2))
    with td.name_scope("outer"), td.name_scope("inner"), td.device("/CPU:0"):
        rendered = td.render(x, name="y")
    assert (x.name, rendered.name, rendered.device) == (None, "outer/inner/y", "/CPU:0")
    graphs = []
    with td.Session(tracer=graphs.append) as session:
        session.run(rendered)
    assert "outer/inner" in graphs[0] and "written" not in graphs[0]


def test_context_is_restored_after_an_error():
    with pytest.raises(ZeroDivisionError), td.name_scope("a"), td.device("/CPU:0"):
        raise ZeroDivisionError
    assert (td.no_op(name="b").name, td.render(td.ones(1)).device) == ("b", None)


def test_a_device_that_does_not_exist(session):
    with td.device("/GPU:7"):
        x = td.render(td.ones(2) + 1)
    with pytest.raises(td.RunError, match='there is no device "/GPU:7"'):
        session.run(x)


def test_a_bad_name():
    with pytest.raises(ValueError, match="A name must be"):
        td.render(td.ones(1), name="a b")


def test_a_block_that_renders_nothing_raises():
    v = td.variable(0)
    with (
        pytest.raises(RuntimeError, match="Nothing was rendered"),
        td.control_dependencies(td.assign(v, 1)),
    ):
        v + 1


def test_rendering_a_long_shared_chain_is_linear():
    x = td.asarray(0.0)
    for _ in range(3000):
        x = x + x
    with td.name_scope("deep"):
        assert td.render(x).name == "deep/add"


@pytest.mark.parametrize(
    "trace",
    [
        lambda f: td.function(f)(td.asarray(1)),
        lambda f: td.cond(td.asarray(True), f, f, td.asarray(1)),
        lambda f: td.while_loop(lambda x: x < 0, f, td.asarray(1)),
        lambda f: td.scan(lambda c, x: (f(c), None), td.asarray(1), td.arange(2)),
    ],
)
def test_a_dropped_effect_raises(trace):
    v = td.variable(0)

    def drops(x):
        td.assign(v, x)
        return x

    with pytest.raises(RuntimeError, match="the effect assign would never happen"):
        trace(drops)


def test_only_the_branch_taken_has_its_effect(session):
    a, b, which = td.variable(0), td.variable(0), td.placeholder("", td.Bool)
    effect = td.cond(which, lambda: td.assign_add(a, 1), lambda: td.assign_add(b, 1))
    for taken in (True, True, False):
        session.run(effect, feeds=[td.feed(which, taken)])
    assert (int(a), int(b)) == (2, 1)


def test_effects_happen_on_each_turn_of_a_loop(session):
    v = td.variable(0)

    def turn(i):
        with td.control_dependencies(td.assign_add(v, i)):
            return td.render(i + 1)

    def step(carry, x):
        with td.control_dependencies(td.assign_add(v, x)):
            return carry, td.render(v)

    session.run(td.while_loop(lambda i: i < 5, turn, td.asarray(0)))
    assert td.scan(step, (), td.asarray([1, 2, 3]))[1].numpy().tolist() == [11, 13, 16]


def test_vmap_refuses_effects():
    v = td.variable(0)
    with pytest.raises((TypeError, RuntimeError), match="effect"):
        td.vmap(lambda x: td.assign_add(v, x))(td.arange(3))


@pytest.mark.parametrize(
    ("build", "op"),
    [
        (lambda x: td.scan(lambda c, _: (td.sin(c), None), x, None, length=500)[0], "While"),
        (lambda x: td.while_loop(lambda c: c > 0.1, td.sin, x), "While"),
        (lambda x: td.cond(x > 0, td.sin, td.cos, x), "If"),
        (lambda x: td.vmap(td.sin)(td.broadcast_to(x, (500,))), "Sin"),
    ],
)
def test_functions_are_not_unrolled(build, op):
    graphs = []
    with td.Session(tracer=graphs.append) as session:
        session.run(build(td.asarray(1.0)))
    assert graphs[0].count('op: "Sin"') in (1, 2) and f'{op}"' in graphs[0]
