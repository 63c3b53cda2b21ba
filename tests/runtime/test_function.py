import copy
import functools
import inspect
import math
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32

Vector = Annotated[F32, "n"]


def counts(f):
    return f.trace_count, f.compile_count


@td.dims("i o")
@frozen
class Dense:
    w: Annotated[F32, "i o"]
    b: Annotated[F32, "o"]

    @td.function
    def __call__(self, x: Annotated[F32, "*batch i"]) -> Annotated[F32, "*batch o"]:
        return x @ self.w + self.b


Model = Annotated[Dense, "4 3"]


def loss(model: Model, x: Annotated[F32, "n 4"], y: Annotated[I32, "n"]) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(x), y))


@td.function
def step(model: Model, x: Annotated[F32, "n 4"], y: Annotated[I32, "n"]) -> Model:
    """One step of descent."""
    return td.tree.map(lambda p, g: p - 0.5 * g, model, td.grad(loss)(model, x, y))


def test_training_with_changing_batch_sizes():
    x, y = np.eye(4, dtype=np.float32)[np.arange(24) % 3], np.arange(24, dtype=np.int32) % 3
    model = Dense(td.zeros((4, 3)), td.zeros(3))
    for n in [*range(3, 25)] * 5:
        model = step(model, x[:n], y[:n])
    assert counts(step) == (1, 3)
    assert model.w.kind is td.Value and float(loss(model, td.asarray(x), td.asarray(y))) < 0.1


def test_it_looks_like_the_function_and_pickles_by_name():
    assert (step.__name__, step.__doc__) == ("step", "One step of descent.")
    assert list(inspect.signature(step).parameters) == ["model", "x", "y"]
    assert pickle.loads(pickle.dumps(step)) is copy.deepcopy(step) is step


def test_a_method_is_traced_once_for_all_instances():
    before = Dense.__call__.trace_count
    for size in (1, 2, 3):
        layer = Dense(td.ones((size, 2)), td.zeros(2))
        assert layer(td.ones((1, 1, size))).numpy().tolist() == [[[size, size]]]
    assert Dense.__call__.trace_count - before == 1
    assert list(inspect.signature(layer.__call__).parameters) == ["x"]


def test_unannotated_sizes_do_not_compile_without_bound():
    f = td.function(lambda x, y: td.sum(x + y) / x.shape[0])
    assert [float(f(td.ones((n, 2)), td.ones((n, 1)))) for n in range(1, 30)] == [4] * 29
    assert counts(f) == (2, 4)
    with pytest.raises(td.ShapeError, match='Cannot add "3 2" and "4 1"'):
        f(td.ones((3, 2)), td.ones((4, 1)))


def test_different_names_are_different_sizes_without_mypy():
    @td.function
    def f(a: Annotated[F32, "b"], c: Vector):
        return a + c

    with pytest.raises(td.ShapeError, match="the sizes b and n differ"):
        f(td.ones(32), td.ones(32))


def test_every_call_is_held_to_the_annotations():
    @td.function
    def f(a: Vector, b: Vector) -> Vector:
        return a

    f(td.ones(2), td.ones(2))
    with pytest.raises(td.ShapeError, match='Argument "b" of "f" must have shape "n"'):
        f(td.ones(2), td.ones(1))
    with pytest.raises(td.DTypeError, match='Argument "a" of "f" must have dtype Float32'):
        f(np.ones(2), td.ones(2))


def test_a_comparison_takes_the_right_branch():
    @td.function
    def f(x: Vector):
        return x if x.shape[0] == 1 else -x

    assert [float(f(td.ones(n))[0]) for n in (3, 1, 4, 1, 5)] == [-1, 1, -1, 1, -1]
    assert f.trace_count == 2


def test_a_size_argument_is_symbolic():
    @td.function
    def head(x: Vector, k: Annotated[td.Size, "k"]) -> tuple[Annotated[F32, "k"], int]:
        return x[:k], x.shape[0] - k

    assert [(len(y), rest) for y, rest in (head(td.ones(5), k) for k in (1, 4))] == [(1, 4), (4, 1)]
    assert head.trace_count == 1
    with pytest.raises(td.ShapeError):
        head(td.ones(5), 6)


def test_static_arguments():
    f = td.function(lambda x, how, *, name="a": (x, repr(how), name))
    for _ in range(2):
        assert [f(td.ones(1), how)[1] for how in (1, True, 1.0, "1")] == ["1", "True", "1.0", "'1'"]
    assert f(td.ones(1), 1, name="b")[2] == "b"
    assert counts(f) == (5, 1)


def test_an_unhashable_argument():
    with pytest.raises(TypeError, match=r'"x\[0\]" of "<lambda>" must be a tensor, a tree or hash'):
        td.function(lambda x: x)([{1}])


def test_a_wrong_call_names_the_function():
    with pytest.raises(TypeError, match=r"step\(\) missing a required argument: 'x'"):
        step(None)


def test_one_tensor_in_two_places_is_not_assumed_again():
    f, one = td.function(lambda a, b: a - b), td.asarray(1)
    assert (int(f(one, one)), int(f(one, td.asarray(5)))) == (0, -4)


def test_inside_a_trace_it_is_just_a_call():
    inner = td.function(lambda x: x + 1)
    outer = td.function(lambda x: inner(inner(x)))
    assert int(outer(td.asarray(0))) == 2
    assert (counts(inner), counts(outer)) == ((0, 0), (1, 1))


def test_results_that_need_no_computing():
    constant = td.asarray(2) + 1
    f = td.function(lambda x: {"x": x, "constant": constant, "array": np.ones(1), "none": None})
    expected = {"x": td.asarray(1), "constant": td.asarray(3), "array": np.ones(1), "none": None}
    assert td.tree.equal(f(td.asarray(1)), expected)
    assert td.function(lambda: "nothing")() == "nothing"


def test_a_result_whose_size_depends_on_data():
    f = td.function(lambda x: (x[x > 0], x[x > 0].shape[0]))
    for data, kept in (([1, -1], [1]), ([2, 3], [2, 3])):
        positive, count = f(td.asarray(data))
        assert (positive.numpy().tolist(), count) == (kept, len(kept))


def test_partials_and_callable_records():
    assert int(td.function(functools.partial(td.subtract, 5))(td.asarray(1))) == 4
    assert td.function(Dense(td.ones((2, 3)), td.ones(3)))(td.ones(2)).numpy().tolist() == [3] * 3


def test_a_trace_that_fails_leaves_nothing_behind():
    f = td.function(lambda x, fail: 1 / 0 if fail else x)
    with pytest.raises(ZeroDivisionError):
        f(td.ones(1), True)
    assert f(td.ones(1), False).kind is td.Value


def _by_size(x: Vector, _):
    return x * math.sqrt(x.shape[0])


@pytest.mark.parametrize(
    ("f", "backend", "argument", "cause"),
    [
        (
            lambda x, i: x[0] + i,
            "auto",
            int,
            'the static argument "i" changes; pass it as a tensor',
        ),
        (lambda x, r: x[0] * math.sqrt(r), "auto", float, 'uses the value of the float "r"'),
        (_by_size, "auto", bool, "uses the value of the size n"),
        (lambda x, _: x + 1, "xla", bool, 'backend="xla" compiles for each new shape'),
    ],
)
def test_churn_gives_one_warning_that_names_its_cause(f, backend, argument, cause):
    compiled = td.function(f, backend=backend)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for i in range(2, 16):
            compiled(td.ones(i), argument(i))
    (warning,) = [w for w in caught if w.category is UserWarning]
    assert cause in str(warning.message) and warning.filename == __file__


def test_threads_share_one_trace():
    @td.function
    def f(x: Vector, scale: float) -> Annotated[F32, ""]:
        return td.sum(x) * scale

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: float(f(np.ones(n, np.float32), float(n))), range(60))
        assert list(results) == [n * n for n in range(60)]
    assert f.trace_count == 2


def test_a_trace_in_one_thread_does_not_touch_another():
    tracing, done = threading.Event(), threading.Event()

    @td.function
    def slow(x):
        tracing.set()
        assert done.wait(60)
        return x + 1

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(slow, td.asarray(1))
        assert tracing.wait(60)
        try:
            assert td.function(lambda x: x * 2)(td.asarray(1)).kind is td.Value
        finally:
            done.set()
        assert int(future.result()) == 2
