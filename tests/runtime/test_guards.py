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
import pydantic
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
    default = 2

    def __init__(self, **attributes):
        vars(self).update(attributes)

    @property
    def doubled(self):
        return 2 * self.k

    def method(self):
        return self.k


class Derived(Plain):
    def method(self):
        return super().method() + super().default


class Slotted:
    __slots__ = ("k",)


class AttributeDict(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Validated(pydantic.BaseModel):
    k: int


@dataclasses.dataclass
class Record:
    k: object


@functools.lru_cache(maxsize=4)
def singleton():
    return Plain(k=2)


MODULES = """argparse array collections contextvars enum itertools logging operator os random
threading time weakref"""


def program(setup):
    """The names of a new module, in which `setup` has run."""
    names = {**globals(), "__name__": "program"}
    names |= {module: importlib.import_module(module) for module in MODULES.split()}
    exec(setup, names)
    return names


# What is set up, what the body reads, and a change to that.
CHANGES = [
    ("a = Plain()", "a.default", "a.default = 3"),
    (
        "from absl import flags; a = flags.FlagValues()\n"
        "flags.DEFINE_integer('k', 2, '', flag_values=a); a(['program'])",
        "a.k",
        "a.k = 3",
    ),
    (
        "class A:\n def __getattr__(self, name): return object.__getattribute__(self, 'd')[name]\n"
        "a = A(); a.d = {'k': 2}",
        "a.k",
        "a.d['k'] = 3",
    ),
    ("import pandas; a = pandas.DataFrame({'w': [1, 2]})", "len(a)", "a.loc[2] = [3]"),
    ("import pandas; a = pandas.Series({'k': 2}); a['k']", "int(a.k)", "a['k'] = 3"),
    ("a = np.ma.array([1, 3], mask=[0, 0])", "int(a.mean())", "a[0] = np.ma.masked"),
    ("a = np.poly1d([1, 2])", "int(a(2))", "a[0] = 5"),
    ("a = logging.Logger('a', 20)", "2 + a.isEnabledFor(10)", "a.setLevel(10); a._cache.clear()"),
    (
        "import tensorflow as tf; a = tf.compat.v1.ConfigProto()",
        "a.operation_timeout_in_ms",
        "a.operation_timeout_in_ms = 3",
    ),
    ("class A(Plain): pass\na = A()", "a.default", "A.default = 3"),
    ("class A(Plain): pass", "A().default", "A.default = 3"),
    ("class A(Plain): default = 5\na = Plain()", "a.default", "a.__class__ = A"),
    ("a = Plain(default=3)", "a.default", "del a.default"),
    ("a = Plain(k=2)", "a.doubled", "a.k = 3"),
    ("a = Derived(k=2)", "a.method()", "a.k = 3"),
    ("a = Plain(k=2)", "a.k", "a.__dict__ = {'k': 3}"),
    ("m = Plain(k=2).method", "m()", "m.__self__.k = 3"),
    ("class A(Plain): pass\na = A(k=2)", "a.method()", "A.method = lambda self: 7"),
    ("class A:\n def __len__(self): return 2\na = A()", "len(a)", "A.__len__ = lambda a: 7"),
    ("class A:\n def __call__(self): return 2\na = A()", "a()", "A.__call__ = lambda a: 7"),
    ("a = Plain(b=Plain(c=Plain(k=2)))", "a.b.c.k", "a.b.c.k = 3"),
    ("a = [Plain(k=2), Plain(k=1)]", "sum(b.k for b in a)", "a[1].k = 3"),
    ("a = Plain(k=2)", "Plain(inner=a).inner.k", "a.k = 3"),
    ("a = Plain(k=2)", "(Plain(k=1) if a is None else a).k", "a.k = 3"),
    ("a = Slotted()", "getattr(a, 'k', 2)", "a.k = 3"),
    ("a = Plain()", "2 + hasattr(a, 'k')", "a.k = 3"),
    ("a = [Plain()]", "2 + hasattr(a[0], 'k')", "a[0].k = 3"),
    ("a = Plain(k1=2)", "getattr(a, 'k' + str(1))", "a.k1 = 3"),
    ("a = Plain(); n = 'k'", "getattr(a, n, 2)", "a.k = 3"),
    ("a = [Plain(k=2)]", "sum(getattr(b, n) for b in a for n in 'k')", "a[0].k = 3"),
    ("a = Plain(b=Plain(k=2))", "functools.reduce(getattr, 'bk', a)", "a.b.k = 3"),
    ("a = Plain(k=2); g = operator.attrgetter('k')", "g(a)", "a.k = 3"),
    ("a = Plain(k=2)", "operator.attrgetter('k')(a)", "a.k = 3"),
    ("a = Plain(k=2)", "int('{0.k}'.format(a))", "a.k = 3"),
    ("a = argparse.Namespace(k=2)", "dict(**vars(a))['k']", "a.k = 3"),
    ("a = Plain(k=2)", "a.__dict__['k']", "a.k = 3"),
    ("a = Plain(k=2)", "copy.deepcopy(a).k", "a.k = 3"),
    ("a = Record(2)", "dataclasses.asdict(a)['k']", "a.k = 3"),
    ("a = Record(2)", "dataclasses.replace(a).k", "a.k = 3"),
    ("a = Record(td.asarray(2))", "td.tree.leaves(a)[0]", "a.k = td.asarray(3)"),
    ("a = Record(2)\ndef g():\n match a:\n  case Record(n): return n", "g()", "a.k = 3"),
    ("a = Plain(k=2)\ndef g():\n match a:\n  case Plain(k=n): return n", "g()", "a.k = 3"),
    ("a = Validated(k=2)", "a.model_dump()['k']", "a.k = 3"),
    ("a = AttributeDict(k=2)", "a.k", "a['k'] = 3"),
    ("a = {}", "a.get('k', 2)", "a['k'] = 3"),
    ("a = {1: 0}", "next(iter(a))", "a.clear(); a[2] = 0"),
    ("a = collections.OrderedDict(j=2, k=3)", "next(iter(a.values()))", "a.move_to_end('j')"),
    ("a = collections.defaultdict(int, k=2)", "a['k']", "a['k'] = 3"),
    ("a = collections.Counter('kk')", "a['k']", "a.update('k')"),
    ("a = collections.UserDict(k=2)", "a['k']", "a['k'] = 3"),
    ("a = collections.UserList([2])", "td.asarray(a)[0]", "a[0] = 3"),
    ("b = {}; a = collections.ChainMap(b, {'k': 2})", "a['k']", "b['k'] = 3"),
    ("b = {'k': 2}; a = types.MappingProxyType(b)", "a['k']", "b['k'] = 3"),
    ("b = {'k': 2}; a = b.values()", "sum(a)", "b['k'] = 3"),
    ("a = {'k': [2]}", "len(json.dumps(a))", "a['k'].append(3)"),
    ("a = {1}", "2 + (5 in a)", "a.add(5)"),
    ("a = collections.deque([2], 1)", "a[0]", "a.append(3)"),
    ("a = [2] * 1000", "a[900]", "a[900] = 3"),
    ("a = (*[0] * 1000, [2])", "a[-1][0]", "a[-1][0] = 3"),
    ("a = [1, 1]", "len(a)", "a.append(1)"),
    ("a = np.int32([1, 2])", "td.asarray(a)[1]", "a[1] = 3"),
    ("b = np.int32([1, 2, 3]); a = b[::2]", "int(a.sum())", "b[2] = 5"),
    ("b = np.int32([2]); a = b[:]; a.flags.writeable = False", "int(a[0])", "b[0] = 3"),
    ("a = np.int32([2]); a.flags.writeable = False", "int(a[0])", "a.flags.writeable = 1; a += 1"),
    ("a = np.zeros((2, 3))", "a.shape[0]", "a.resize((3, 2))"),
    ("a = np.array([2], object)", "a[0]", "a[0] = 3"),
    ("b = np.ones((1, 1), 'f'); a = td.nn.Dense(b)", "int(a.kernel.sum())", "b += 1"),
    ("a = bytearray([2])", "a[0]", "a[0] = 3"),
    ("a = array.array('i', [2])", "a[0]", "a[0] = 3"),
    ("a = contextvars.ContextVar('a', default=2)", "a.get()", "a.set(3)"),
    ("a = threading.local(); a.k = 2", "a.k", "a.k = 3"),
    ("b = Plain(k=2); a = weakref.ref(b)", "a().k", "b.k = 3"),
    ("a = enum.Enum('Mode', 'A B'); m = a.A", "m.value", "m = a.B"),
    ("singleton.cache_clear()", "singleton().k", "singleton().k = 3"),
    ("k = 2; g = functools.cache(lambda: k); g()", "g()", "k = 3; g.cache_clear()"),
    ("g = functools.partial(lambda k: k, k=2)", "g()", "g.keywords['k'] = 3"),
    ("def g(k=2): return k", "g()", "g.__defaults__ = (3,)"),
    ("def g(*, k=2): return k", "g()", "g.__kwdefaults__['k'] = 3"),
    ("def g(): return 2", "g()", "g.__code__ = (lambda: 3).__code__"),
    ("def g(): return g.k\ng.k = 2", "g()", "g.k = 3"),
    ("g = (lambda k: lambda: (lambda: k)())(2)", "g()", "g.__closure__[0].cell_contents = 3"),
    ("a = Plain(k=2); g = np.vectorize(lambda _: a.k)", "int(g(0))", "a.k = 3"),
    ("k = 2; g = functools.singledispatch(lambda _: k)", "g(0)", "k = 3"),
    ("", "abs(-2)", "abs = lambda _: 3"),
    ("k = 2", "globals()['k']", "k = 3"),
    ("k = 2", "eval('k')", "k = 3"),
    ("m = types.ModuleType('m'); m.k = 2", "m.k", "m.k = 3"),
    ("m = types.ModuleType('m'); m.k = 2", "[m][0].k", "m.k = 3"),
    (
        "os.environ['TFDSL_TEST'] = '2'",
        "int(os.getenv('TFDSL_TEST'))",
        "os.environ['TFDSL_TEST'] = '3'",
    ),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("setup", "expression", "change"), CHANGES)
def test_a_change_takes_effect_and_no_change_costs_no_trace(setup, expression, change, monkeypatch):
    monkeypatch.setenv("TFDSL_TEST", "")
    names = program(f"{setup}\ndef body(x): return x * ({expression})")
    body, f = names["body"], td.function(names["body"])
    # A first trace may fill a cache that it also reads.
    before, _ = int(f(ONE)), f(ONE)
    traces = f.trace_count
    assert (int(f(ONE)), f.trace_count) == (before, traces)
    exec(change, names)
    assert int(f(ONE)) == int(body(ONE)) != before


# What is set up, a statement of the body, and what happens between calls.
NO_CHANGES = [
    ("a = Plain(k=2, step=0)", "Plain(step=1).method; a.method()", "a.step += 1"),
    ("a = Plain(step=0); g = lambda b: b.step", "g(Plain(step=1)); a.default", "a.step += 1"),
    ("a = Record(0); g = lambda a: 1", "g(a)", "a.k += 1"),
    ("a = Plain(k=2, step=0)", "getattr(a, 'k', 1)", "a.step += 1"),
    ("a = np.zeros((2, 3))", "a.shape, len(a)", "a += 1"),
    ("", "td.random.normal(td.random.key(0), ()), np.arange(2)", "np.random.normal()"),
    ("on = False", "on and np.random.normal()", "np.random.normal()"),
    ("n = 0", "global n; n += 1", ""),
    ("a = Plain(n=0)", "a.n += 1; a.last = x", ""),
    ("a = [0]; b = {}", "a[0] += 1; b['x'] = x", ""),
    ("a = Plain(seen=[])", "a.seen.append(x.shape)", ""),
    ("", "print('tracing', x.shape, file=sys.stderr)", "print()"),
    ("log = logging.getLogger('a')", "log.warning('tracing')", "log.warning('calling')"),
    ("a = threading.Lock()", "a.acquire(); a.release()", ""),
    ("", "import math; math.sqrt(2)", "importlib.import_module('json')"),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("setup", "statement", "between"), NO_CHANGES)
def test_what_the_result_cannot_depend_on_costs_no_trace(setup, statement, between):
    names = program(f"{setup}\ndef body(x):\n {statement}\n return x")
    f = td.function(names["body"])
    for _ in range(3):
        f(ONE)
        exec(between, names)
    assert f.trace_count == 1


@pytest.mark.parametrize(
    ("setup", "expression", "cause"),
    [
        ("", "np.random.randint(2**30)", "it draws from"),
        ("a = Plain(rng=np.random.default_rng(0))", "int(a.rng.integers(2**30))", '"a.rng"'),
        ("", "int(np.random.default_rng().integers(2**30))", "it calls posix.urandom"),
        ("", "random.getrandbits(30)", "it draws from"),
        ("", "time.perf_counter_ns() % 2**30", "it calls time.perf_counter_ns"),
        ("a = (i for i in range(99))", "next(a)", '"a", a generator whose state is hidden'),
        (
            "import sqlite3; a = sqlite3.connect(':memory:')",
            "a.execute('select abs(random() % 1000000000)').fetchone()[0]",
            "it calls Connection.execute",
        ),
        ("a = itertools.count()", "next(a)", '"a"'),
        ("a = list(range(99))", "a.pop()", '"a", from outside, changes'),
        ("def g():\n global n; n += 1; return n\nn = 0", "g()", '"n", from outside, changes'),
    ],
)
def test_what_cannot_be_guarded_is_traced_on_each_call_with_one_warning(setup, expression, cause):
    f = td.function(program(f"{setup}\ndef body(x): return x * ({expression})")["body"])
    with pytest.warns(UserWarning, match=cause) as caught:
        assert len({int(f(ONE)) for _ in range(12)}) == 12
    assert len([w for w in caught if w.category is UserWarning]) == 1 and f.compile_count <= 3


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
