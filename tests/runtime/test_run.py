from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfdsl as td
from tests.ops.harness import on_request
from tfdsl.runtime.backend import cache
from tfdsl.runtime.run import executables

backends = pytest.mark.parametrize("backend", ["graph", "xla", "auto"])


@backends
def test_the_same_tree_comes_back_with_data(backend):
    x = td.asarray([1, 2])
    result = td.run({"a": [x * 2, x], "b": (np.ones(1), "s", None, 3)}, backend=backend)
    expected = {"a": [td.asarray([2, 4]), x], "b": (np.ones(1), "s", None, 3)}
    assert td.tree.equal(result, expected)
    assert {leaf.kind for leaf in td.tree.leaves(result)} == {td.Value}


def test_only_what_is_needed_is_lowered():
    x, unfed = td.asarray(6), td.placeholder("", td.Int32)
    wanted, *_ = x + 1, x // 0, x + unfed
    assert int(td.run(wanted)) == 7


@on_request
def test_a_chain_of_ten_thousand_runs():
    x = td.asarray(0)
    for _ in range(10_000):
        x = x + 1
    assert int(x) == 10_000


@backends
def test_a_loop_with_new_data_and_new_numbers_compiles_once(backend):
    w, before = td.asarray(np.ones(11)), executables.compile_count
    for step in range(1, 9):
        w = td.run(w - (0.5 / step) * td.grad(lambda w: td.sum(w * w) / 3)(w), backend=backend)
    assert executables.compile_count - before <= 1
    np.testing.assert_allclose(w, np.prod(1 - 1 / np.arange(1, 9) / 3))


def test_new_sizes_share_an_executable():
    before = executables.compile_count
    x = td.placeholder("n", td.Float32)
    y = td.sum(td.cosh(x) + td.zeros(x.shape)) / x.shape[0]
    assert [float(td.run(y, [td.feed(x, [0] * n)], backend="graph")) for n in range(1, 9)] == [
        1
    ] * 8
    assert executables.compile_count - before == 3


def test_data_is_not_built_into_the_graph():
    big = td.asarray(np.ones(1_000_000, np.float32))
    f = td.function(lambda x: td.sum(x * big))
    assert float(f(td.ones(()))) == 1e6
    (plan,) = f._dispatcher._plans.values()
    assert plan._executable.function.graph.as_graph_def().ByteSize() < 10_000


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MAX_GRAPHS", 2)
    small = cache.ExecutableCache()
    monkeypatch.setattr("tfdsl.runtime.run.executables", small)
    for f in (td.sin, td.cos, td.sin, td.tan, td.sin, td.cos):
        td.run(f(td.asarray(1.0)), backend="graph")
    assert small.compile_count == 4


FAILURES = {
    "index": (lambda i: td.ones(3)[i + 5], "5 is out of range"),
    "label": (lambda i: td.nn.cross_entropy(td.ones(3), i - 1), "class id -1 is out of range"),
    "division": (lambda i: 1 // i, "integer division by zero"),
    "check": (lambda i: td.check(i, i > 0, "i must be {positive}"), "i must be {positive}"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_the_backends_fail_alike_at_the_users_line(name):
    f, reason = FAILURES[name]
    messages = set()
    for backend in ("graph", "xla"):
        for call in (lambda i, b=backend: td.run(f(i), backend=b), td.function(f, backend=backend)):
            with pytest.raises(td.RunError) as caught:
                call(td.asarray(0))
            messages.add(str(caught.value))
    (message,) = messages
    assert message.startswith(f"{__file__}:{f.__code__.co_firstlineno}: ") and reason in message


def test_equal_graphs_from_different_lines_name_their_own():
    first = lambda x: x // x  # noqa: E731
    second = lambda x: x // x  # noqa: E731
    for f in (first, second):
        with pytest.raises(td.RunError, match=f":{f.__code__.co_firstlineno}: "):
            td.run(f(td.asarray(0)))


def test_a_kernels_own_error_names_the_line(capfd):
    f = lambda x: td.linalg.inv(x)  # noqa: E731
    with pytest.raises(td.RunError, match=f"test_run.py:{f.__code__.co_firstlineno}: inv failed"):
        td.run(f(td.zeros((2, 2))), backend="graph")
    assert capfd.readouterr().err == ""


def test_xla_refuses_strings_and_auto_takes_them():
    same = td.asarray(["a", "b"]) == "a"
    assert td.run(same, backend="auto").numpy().tolist() == [True, False]
    with pytest.raises(td.RunError, match=r'(?s)XLA cannot compile.*Use backend="graph" or "auto"'):
        td.run(same, backend="xla")


def test_xla_really_compiles():
    # XLA has no kernel for this one, so only the graph can run it.
    f = lambda x: td.linalg.det(x)  # noqa: E731
    x = td.asarray([[2j]])
    assert complex(td.run(f(x), backend="graph")) == pytest.approx(2j)
    with pytest.raises(td.RunError, match=f":{f.__code__.co_firstlineno}: det failed: XLA cannot"):
        td.run(f(x), backend="xla")


def test_a_kernels_own_error_in_a_loop_names_the_inner_line():
    def step(matrix, _):
        return td.linalg.inv(matrix), None

    with pytest.raises(td.RunError, match=f":{step.__code__.co_firstlineno + 1}: inv failed"):
        td.run(td.scan(step, td.asarray(np.zeros((2, 2))), None, length=2))


def test_a_size_that_depends_on_data_comes_back_as_an_int():
    x = td.asarray([1, -1, 2])
    assert td.run(x[x > 0].shape) == (2,)


def test_what_is_not_a_tree_is_refused():
    with pytest.raises(TypeError, match=r"a tensor or a tree \(got generator\)"):
        td.run(td.ones(n) for n in (1, 2))


def test_an_unknown_backend():
    with pytest.raises(ValueError, match=r"""must be "auto", "graph" or "xla" \(got 'gpu'\)"""):
        td.run(td.ones(1), backend="gpu")


def test_threads():
    def work(n):
        return float(td.sum(td.tanh(td.asarray(np.zeros(n))) + n))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [n * n for n in range(40)]
