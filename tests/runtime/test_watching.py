"""What a compiled function reads from outside takes effect on the next call."""

import dataclasses
import functools
import types
import warnings

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td

SCALE = 2
ONE = td.asarray(1)


def helper(x):
    return x * SCALE


@frozen
class Layer:
    def __call__(self, x):
        return helper(x)


checked, compiled, partial = td.checked(helper), td.function(helper), functools.partial(helper)
mapped, layers = td.vmap(helper), {"first": [Layer()]}


@pytest.mark.parametrize(
    "f",
    [
        helper,
        lambda x: helper(x),
        lambda x: (lambda: x * SCALE)(),
        lambda x: checked(x),
        lambda x: compiled(x),
        lambda x: partial(x),
        lambda x: mapped(x[None])[0],
        lambda x: Layer()(x),
        lambda x: layers["first"][0](x),
        lambda x, f=helper: f(x),
    ],
)
def test_a_global(f, monkeypatch):
    f = td.function(f)
    assert (int(f(ONE)), int(f(ONE)), f.trace_count) == (2, 2, 1)
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert (int(f(ONE)), int(f(ONE)), f.trace_count) == (3, 3, 2)


@pytest.mark.parametrize("argument", [Layer(), helper])
def test_a_global_that_an_argument_uses(argument, monkeypatch):
    f = td.function(lambda g, x: g(x))
    assert int(f(argument, ONE)) == 2
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert int(f(argument, ONE)) == 3


def test_a_function_that_is_redefined(monkeypatch):
    f = td.function(lambda x: helper(x))
    assert int(f(ONE)) == 2
    monkeypatch.setitem(globals(), "helper", lambda x: -x)
    assert int(f(ONE)) == -1


@pytest.mark.parametrize(
    "make", [float, lambda i: td.asarray(float(i)), lambda i: np.full((), i, "f")]
)
def test_a_closure_that_changes_on_each_call_does_not_compile_without_bound(make):
    rate = None
    f = td.function(lambda x: x * rate)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for i in range(20):
            rate = make(i)
            assert float(f(td.ones(()))) == i
    assert f.compile_count <= 2
    (warning,) = [w for w in caught if w.category is UserWarning]
    assert '"rate", from outside, changes; pass it as an argument' in str(warning.message)


@dataclasses.dataclass(slots=True)
class Settings:
    scale: int


@pytest.mark.parametrize("holder", [Settings(2), types.SimpleNamespace(scale=2)])
def test_an_attribute(holder):
    f = td.function(lambda x: x * holder.scale)
    assert int(f(ONE)) == 2
    holder.scale = 3
    assert int(f(ONE)) == 3


def test_items():
    settings = {"scales": [2]}
    f = td.function(lambda x: x * sum(settings["scales"]))
    assert int(f(ONE)) == 2
    settings["scales"][0] = 3
    assert int(f(ONE)) == 3
    settings["scales"].append(4)
    assert int(f(ONE)) == 7


def test_the_attributes_of_an_object_that_is_not_a_tree():
    class Model:
        @td.function
        def __call__(self, x):
            return x * self.w

    a, b = Model(), Model()
    a.w, b.w = td.asarray(2), td.asarray(3)
    assert (int(a(ONE)), int(b(ONE))) == (2, 3)
    a.w = td.asarray(4)
    assert (int(a(ONE)), int(b(ONE))) == (4, 3)


def test_what_the_body_does_not_use_costs_no_trace():
    settings = types.SimpleNamespace(scale=1000, step=0)
    f = td.function(lambda x: x * settings.scale)
    for settings.step in range(3):
        settings.scale = int("1000")
        f(ONE)
    assert f.trace_count == 1


def test_a_side_effect_of_tracing_costs_no_trace():
    seen = []
    f = td.function(lambda x: seen.append(x.shape) or x)
    for _ in range(3):
        f(ONE)
    assert seen == [()]
