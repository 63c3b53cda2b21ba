"""For each kind of outside state: a change takes effect, and no change costs no trace."""

import dataclasses
import functools
import importlib

import numpy as np
import pydantic
import pytest

import tfdsl as td

ONE = td.asarray(1)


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


MODULES = """argparse array collections contextvars copy enum itertools json logging operator os
random sys threading time types weakref"""


def program(setup):
    """The names of a new module, in which `setup` has run."""
    names = {**globals(), "__name__": "program", "np": np}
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
