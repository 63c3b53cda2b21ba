"""`ensure_shape` as a checked cast, and symbolic numbers in the lists given to `asarray`."""

from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl import F32, Size

GRID = np.arange(12, dtype=np.float32).reshape(6, 2)


def names(x):
    return " ".join(map(repr, x.shape))


@pytest.mark.parametrize("as_string", [True, False])
def test_a_trace_equates_two_names_by_value(as_string):
    @td.function
    def f(x: Annotated[F32, "n c"], h: Annotated[Size, "h"], w: Annotated[Size, "w"]):
        y = td.ensure_shape(x, "h*w c" if as_string else (h * w, x.shape[1]))
        return td.sum(td.reshape(y, (h, w, -1)), axis=1), names(y)

    for n, h, w in [(6, 2, 3), (4, 2, 2), (6, 3, 2)]:
        y, shape = f(GRID[:n], h, w)
        assert (y.numpy().tolist(), shape) == (GRID[:n].reshape(h, w, 2).sum(1).tolist(), "h*w c")
    assert f.trace_count == 1
    with pytest.raises(td.ShapeError, match=r"the sizes h\*w and n are 8 and 6 in this call"):
        f(GRID, 2, 4)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [("m m", "a a"), ("*s", "c d"), ("_ c", "a c"), ("#c 2", "c 2"), ("... 2*e", "a b")],
)
def test_each_kind_of_axis_is_cast(text, wanted):
    @td.function
    def f(x: Annotated[F32, "a b"], y: Annotated[F32, "c d"]):
        td.ensure_shape(y, "*s")
        return names(td.ensure_shape(x, text))

    assert f(td.ones((2, 2)), td.ones((2, 2))) == wanted


def test_the_sizes_of_placeholders_are_compared_in_the_run():
    x, y = td.placeholder("n 2", td.Float32), td.placeholder("m 2", td.Float32)
    total = td.ensure_shape(x, y.shape) + y
    assert names(total) == "m 2"
    result = td.run(total, feeds=[td.feed(x, GRID), td.feed(y, GRID)])
    assert result.numpy().tolist() == (2 * GRID).tolist()
    with pytest.raises(td.ShapeError, match="the sizes m and n must be equal, but in this run"):
        td.run(total, feeds=[td.feed(x, GRID[:1]), td.feed(y, GRID)])
    with pytest.raises(td.ShapeError, match="the sizes 5 and n must be equal, but in this run"):
        td.run(td.ensure_shape(x, "5 2"), feeds=[td.feed(x, GRID)])


def test_a_size_that_depends_on_data_is_compared_in_the_graph():
    @td.function
    def f(x: Annotated[F32, "n"], y: Annotated[F32, "m"]) -> Annotated[F32, "m"]:
        return td.ensure_shape(x[x > 0], "m") * y

    assert f(td.asarray([1.0, -1.0, 3.0]), td.full(2, 2.0)).numpy().tolist() == [2, 6]
    with pytest.raises(td.RunError, match="must be equal"):
        f(td.asarray([1.0, -1.0, -3.0]), td.full(2, 2.0))


@pytest.mark.parametrize("text", ["n+1 m", "n+m+1 m", "n 2*n+1", "n", "n m 1"])
def test_sizes_that_can_never_be_equal_are_refused_at_once(text):
    x, n, m = td.placeholder("n 2*m", td.Float32), *td.placeholder("n m", td.Float32).shape
    with pytest.raises(td.ShapeError, match='of "ensure_shape" must have shape'):
        td.ensure_shape(x, [eval(word, {"n": n, "m": m}) for word in text.split()])


def test_a_cast_to_the_split_size_splits_the_axis(mirrored):
    def f(x: Annotated[F32, "n c"], y: Annotated[F32, "m d"]):
        def loss(y):
            return td.sum(x * td.ensure_shape(y, x.shape) ** 2)

        return td.value_and_grad(loss)(y), td.ensure_shape(y, "n d")

    split = td.function(f, strategy=mirrored(2), split="n")
    for n in (5, 6):
        assert td.tree.equal(split(GRID[:n], -GRID[:n]), td.function(f)(GRID[:n], -GRID[:n]))
    with pytest.raises(td.ShapeError, match="the sizes n and m are 6 and 5"):
        split(GRID, GRID[:5])


@pytest.mark.parametrize("text", ["m 2", "6 2"])
def test_a_cast_cannot_lose_the_split_size(mirrored, text):
    @td.function(strategy=mirrored(2), split="n")
    def f(x: Annotated[F32, "n 2"], m: Annotated[Size, "m"]):
        return td.sum(td.ensure_shape(x, text))

    with pytest.raises(td.ShapeError, match="n is split among replicas"):
        f(GRID, 6)


LISTS = [
    lambda n: td.asarray([[n, 0], [1, 2 * n - 7]]),
    lambda n: td.asarray(((n,), (n,))),
    lambda n: td.asarray([0.5, n, 3]),
    lambda n: td.asarray([True, n]),
    lambda n: td.asarray([[n, 1]], td.Float64),
    lambda n: td.asarray([np.array([1, 2]), [3, n], range(2)]),
    lambda n: td.arange(20)[[[n, 0], [1, -n]]],
    lambda n: td.take(td.arange(20), [np.int64(1), n]),
    lambda n: td.raw.Identity([n, 0.5]),
]


@pytest.mark.parametrize("make", LISTS)
def test_sizes_in_lists_stay_symbolic_and_count_as_ints(make):
    @td.function
    def f(n: Annotated[Size, "n"]):
        return make(n)

    x = td.placeholder("n", td.Float32)
    for n in (2, 5):
        assert td.tree.equal(f(n), make(n))
        assert td.tree.equal(td.run(make(x.shape[0]), feeds=[td.feed(x, [0] * n)]), make(n))
    assert f.trace_count == 1


def test_floats_in_lists_stay_symbolic():
    f = td.function(lambda rate: td.asarray([[1, rate]]))
    assert [f(rate).numpy().tolist() for rate in (0.5, 1.5, 2.5)] == [
        [[1, r + 0.5]] for r in range(3)
    ]
    assert (f.trace_count, f(3.5).dtype) == (2, td.Float32)


def test_a_list_may_hold_a_size_that_depends_on_data():
    x = td.asarray([1, -1, 2])
    assert td.asarray([[x[x > 0].shape[0], 7]]).numpy().tolist() == [[2, 7]]


def test_a_list_of_sizes_is_checked_as_one_of_ints_is():
    x = td.placeholder("n", td.Float32)
    (n,) = x.shape
    with pytest.raises(td.ShapeError, match="rows of unequal length"):
        td.asarray([[n, 0], [n]])
    with pytest.raises(td.DTypeError, match="does not fit Bool"):
        td.asarray([n], td.Bool)
    with pytest.raises(td.ShapeError, match="must be at most 127"):
        td.run(td.asarray([0, n], td.Int8), feeds=[td.feed(x, [0] * 200)])


def test_the_split_size_in_a_list_counts_all_rows(mirrored):
    @td.function(strategy=mirrored(2), split="n")
    def f(x: Annotated[F32, "n 2"]):
        return td.asarray([[x.shape[0], 0]])

    assert f(GRID[:5]).numpy().tolist() == [[5, 0]]
