"""What a compiled function reads from outside takes effect on the next call."""

import copy
import cProfile
import dataclasses
import functools
import importlib
import json
import sys
import types
import warnings
from typing import Annotated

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


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def test_a_flag_that_changes_back_finds_its_trace():
    model = Plain(training=True)
    f = td.function(lambda x: x * (2 if model.training else 3))
    for model.training in [True, False] * 3:
        assert int(f(ONE)) == 3 - model.training
    assert f.trace_count == 2


def test_a_file_that_the_body_reads(tmp_path):
    path = tmp_path / "scale"
    f = td.function(lambda x: x * int(path.read_text()))
    with pytest.warns(UserWarning, match="traced again on each call.*open"):
        for scale in (2, 3):
            path.write_text(str(scale))
            assert int(f(ONE)) == scale


def test_a_variable_of_tensorflow_that_the_body_reads():
    import tensorflow as tf

    scale = tf.Variable(2)
    f = td.function(lambda x: x * scale.numpy())
    with pytest.warns(UserWarning, match="it uses TensorFlow directly"):
        assert int(f(ONE)) == 2
    scale.assign(3)
    assert int(f(ONE)) == 3


def test_a_large_array_is_guarded_too_with_one_warning():
    table = np.zeros(2**22 + 1, np.int32)
    f = td.function(lambda x: x * int(table[-1]))
    with pytest.warns(UserWarning, match='compares all of "table" on each call'):
        assert int(f(ONE)) == 0
    table[-1] = 3
    assert int(f(ONE)) == 3


def test_a_scratch_attribute_stops_costing_traces():
    class Model:
        def encode(self, x):
            self.hidden = x + 1

        @td.function
        def __call__(self, x):
            self.encode(x)
            return self.hidden * 2

    model = Model()
    assert [int(model(td.asarray(i))) for i in range(5)] == [2, 4, 6, 8, 10]
    assert Model.__call__.trace_count == 2


def test_state_that_the_body_carries_over_is_an_error_and_not_a_stale_result():
    total = Plain(value=ONE)

    def add(x):
        total.value = total.value + x
        return total.value

    f = td.function(add)
    assert int(f(ONE)) == 2
    with pytest.raises(RuntimeError, match="do not store it"):
        f(ONE)


def test_an_installed_project(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "installed_settings.py").write_text("SCALE = 2")
    (folder / "installed_model.py").write_text(
        "def apply(x):\n    from installed_settings import SCALE\n    return x * SCALE"
    )
    monkeypatch.syspath_prepend(folder)
    f = td.function(importlib.import_module("installed_model").apply)
    assert int(f(ONE)) == 2
    sys.modules["installed_settings"].SCALE = 3
    assert (int(f(ONE)), int(f(ONE)), f.trace_count) == (3, 3, 2)


def test_to_tensorflow_is_guarded_too():
    import tensorflow as tf

    scales = np.int32([2])
    f = td.io.to_tensorflow(lambda x: x * scales)
    assert int(f(tf.ones(1, tf.int32))[0]) == 2
    scales[0] = 3
    assert int(f(tf.ones(1, tf.int32))[0]) == 3


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        td.function(lambda x: x + 1)(ONE)
        helper(1)
    assert helper.__code__ in [entry.code for entry in profile.getstats()]


def is_int(n):
    return type(n) in (int, np.int64)


@pytest.mark.parametrize(
    "count",
    [
        lambda n: n if isinstance(n, int) else 1,
        lambda n: n if type(n) is int else 1,
        lambda n: n if is_int(n + 0) else 1,
        lambda n: {int: n}[type(n)],
        lambda n: n if np.isscalar(n) else 1,
        lambda n: int(str(n)),
        lambda n: int(f"{n}"),
        lambda n: json.loads(json.dumps(int(n))),
        lambda n: n.real * n.denominator,
        lambda n: n + n.bit_length() - int(n).bit_length(),
        lambda n: ~~n ^ 0,
        lambda n: round(n),
        lambda n: copy.deepcopy(n),
        lambda n: divmod(n * 7, 7)[0] + divmod(0, n)[1],
        lambda n: n * int(n > np.float32(0.5)),
    ],
)
def test_a_symbolic_size_acts_as_an_int(count):
    def named(x: Annotated[td.F32, "n"]):
        return td.sum(x) / count(x.shape[0])

    for f in map(td.function, (named, lambda x: named(x))):
        assert [float(f(td.ones(n))) for n in (2, 3, 4, 5)] == [1, 1, 1, 1]


def test_a_symbolic_float_acts_as_a_float():
    f = td.function(lambda x, rate: x * (rate if type(rate) is float else 1.0))
    assert [float(f(td.ones(()), rate)) for rate in (2.0, 3.0, 4.0)] == [2, 3, 4]


def test_the_type_of_anything_else_leaves_sizes_symbolic():
    @td.function
    def f(x: Annotated[td.F32, "n"], layer):
        return x * (2 if type(layer) is Layer else 3) * len(type(x).__name__)

    assert [f(td.ones(n), Layer()).shape for n in (2, 3, 4)] == [(2,), (3,), (4,)]
    assert f.trace_count == 1
