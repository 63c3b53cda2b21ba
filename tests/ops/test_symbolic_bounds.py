"""The sign of a symbolic index or bound: a result is Python's, or else an error."""

import itertools
from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl import I32, Size
from tfdsl.core.operands import data
from tfdsl.shapes.relations import sign_of, static_checking
from tfdsl.shapes.signs import is_negative
from tfdsl.shapes.sizes import Symbol
from tfdsl.shapes.symbolic import public_size

NAMES = {name: Symbol(name).size for name in "tkr"}
ARRAY = np.arange(20, dtype=np.int32)
NEGATIVE = [
    *("-k", "1 - k", "-(k + r)", "-((k - 1) * r)", "r - k * r", "-((k - 1) * (r - 1))"),
    *("-(k // 2)", "-((k - 1) // 2)", "-k // 2", "-k // r", "1 - k // r", "-(k % r)"),
    *("-(-k % r)", "-((k + 1) % 2)", "-((k // 2 - 1) * r)", "-((k // r - 1) * r)"),
]
POSITIVE = [
    *("k", "k - 1", "(k - 1) * r", "t - k", "t - (k - 1) * r", "k - k // 2", "k % r", "-k % r"),
    *("-(-k // r)", "k // r - 1", "k - 10**9", "(t - k) // r", "t - t // r"),
]
USES = ["x[: {}]", "x[{} :]", "x[{}]", "x[{} :: -1]", "x[: {} : -1]", "x.at[{} :].add(100)"]
VALUES = list(itertools.product((0, 1, 2, 5), (1, 3)))


@pytest.mark.parametrize("text", NEGATIVE + POSITIVE)
def test_the_sign_for_large_sizes(text):
    assert is_negative(eval(text, {}, NAMES)) == (text in NEGATIVE)


def test_a_quotient_of_unknown_sign_is_not_taken_for_a_size():
    t, k, r = NAMES.values()
    assert [sign_of(size) for size in (k // r, -k // r, (t - k) // r)] == [1, None, None]


def test_with_no_values_the_size_counts_from_the_end():
    t, k, r = NAMES.values()
    x, bound = data(None, (t,), td.Int32), public_size(r - k * r)
    with static_checking():
        assert (x[:bound]._shape, x[bound:]._shape) == ((t - (k - 1) * r,), ((k - 1) * r,))


def _use(source, x, k, r):
    return eval(source, {}, {"x": x, "k": k, "r": r})


@pytest.mark.parametrize("text", NEGATIVE)
def test_a_trace_gives_what_python_does(text):
    def uses(x: Annotated[I32, "t"], k: Annotated[Size, "k"], r: Annotated[Size, "r"]):
        results = [eval(use.format(text), {}, {"x": x, "k": k, "r": r}) for use in USES]
        return results, [y.shape for y in results]

    compiled, x = td.function(uses, backend="graph"), td.asarray(ARRAY)
    for k, r in VALUES:
        found, wanted = compiled(x, k, r), td.run(uses(x, k, r))
        assert td.tree.equal(found, wanted), (k, r)
        assert found[0][0].numpy().tolist() == _use(f"x[: {text}]", ARRAY, k, r).tolist()


def test_bounds_of_one_sign_share_a_trace():
    @td.function
    def f(x: Annotated[I32, "t"], k: Annotated[Size, "k"], r: Annotated[Size, "r"]):
        return (
            x[: r - k * r],
            x[:: r - k * r],
            td.linalg.diagonal(x[:, None] * td.ones_like(x)[None], offset=r - k * r),
        )

    for k, r in [(2, 1), (3, 2), (4, 3)]:
        n = (k - 1) * r
        found = [y.numpy().tolist() for y in f(ARRAY, k, r)]
        assert found == [ARRAY[:-n].tolist(), ARRAY[::-n].tolist(), ARRAY[n:].tolist()]
    assert f.trace_count == 1


def test_a_negative_size_argument_is_a_negative_bound():
    @td.function
    def f(x: Annotated[I32, "t"], k: Annotated[Size, "k"]):
        return x[:k], x[:k].shape, k >= 0

    for k in (3, -3, 2):
        y, shape, is_positive = f(ARRAY, k)
        assert (y.numpy().tolist(), shape) == (ARRAY[:k].tolist(), ARRAY[:k].shape)
        assert is_positive == (k >= 0)


@pytest.mark.parametrize("text", [*NEGATIVE, "k - 2", "(k - 2) // r"])
def test_a_run_gives_what_python_does_or_fails(text):
    x, ks, rs = (td.placeholder(name, td.Int32) for name in "tkr")
    ys = [_use(use.format(text), x, ks.shape[0], rs.shape[0]) for use in USES[:3]]
    for k, r in [*VALUES, (4, 3), (7, 3)]:
        feeds = [td.feed(x, ARRAY), td.feed(ks, ARRAY[:k]), td.feed(rs, ARRAY[:r])]
        if (_use(text, None, k, r) < 0) == (text in NEGATIVE):
            wanted = [_use(use.format(text), ARRAY, k, r).tolist() for use in USES[:3]]
            assert [y.numpy().tolist() for y in td.run(ys, feeds=feeds)] == wanted
        else:
            for y in ys:
                with pytest.raises(td.ShapeError, match=r"must be at most .*, but in this run"):
                    td.run(y, feeds=feeds)
