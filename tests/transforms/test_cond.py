from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl import F32

YES = td.asarray(True)


@pytest.mark.parametrize("pred", [True, False])
def test_trees_in_and_out(pred, backend):
    result = td.cond(
        td.asarray(pred),
        lambda x, y: {"a": x + y, "b": td.ListOf(x, td.asarray(1)), "name": "n"},
        lambda x, y: {"name": "n", "b": td.ListOf(y, td.asarray(2)), "a": x - y},
        td.asarray(5.0),
        np.array(2.0, np.float32),
    )
    a, b, n = map(td.asarray, (7.0, 5.0, 1) if pred else (3.0, 2.0, 2))
    assert td.tree.equal(
        td.run(result, backend=backend), {"a": a, "b": td.ListOf(b, n), "name": "n"}
    )


def test_only_the_branch_taken_can_fail(backend):
    def divided(pred):
        quotient = lambda: td.asarray(7) // td.asarray(0)  # noqa: E731
        return td.cond(pred, quotient, lambda: td.asarray(-1)), quotient.__code__.co_firstlineno

    assert int(td.run(divided(False)[0], backend=backend)) == -1
    result, line = divided(True)
    with pytest.raises(td.RunError) as caught:
        td.run(result, backend=backend)
    assert str(caught.value) == f"{__file__}:{line}: floor_divide failed: integer division by zero"


def test_the_other_branch_does_not_spoil_the_gradient(backend):
    def safe_root(x):
        return td.cond(x > 0, td.sqrt, lambda x: x * 0, x)

    x = td.asarray([4.0, -1.0, 0.0])
    results = td.vmap(td.grad(safe_root))(x), td.grad(lambda x: td.sum(td.vmap(safe_root)(x)))(x)
    for gradient in td.run(results, backend=backend):
        assert gradient.numpy().tolist() == [0.25, 0, 0]


def test_a_condition_shared_by_a_batch(backend):
    f = td.vmap(lambda flag, x: td.cond(flag, lambda: x * 2, lambda: td.zeros(())), (None, 0))
    results = td.run([f(td.asarray(flag), td.ones(2)) for flag in (True, False)], backend=backend)
    assert [x.numpy().tolist() for x in results] == [[2, 2], [0, 0]]


def test_symbolic_sizes(backend):
    @td.function(backend=backend)
    def f(x: Annotated[F32, "n"]) -> Annotated[F32, "n"]:
        return td.cond(td.sum(x) > 2, lambda: td.full(x.shape, 1.0) * x.shape[0], lambda: -x)

    assert [f(td.ones(n)).numpy().tolist() for n in (1, 3, 0, 4)] == [[-1], [3] * 3, [], [4] * 4]
    assert f.trace_count == 1


def test_strings_and_empty_results():
    assert td.cond(YES, lambda: td.asarray("a"), lambda: td.asarray("b")).numpy() == b"a"
    assert td.cond(YES, lambda: None, lambda: None) is None


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((td.ones(2) > 0, int, int), td.ShapeError, r'must be a scalar \(got "2"\)'),
        ((td.ones(()), int, int), td.DTypeError, r"must be Bool \(got Float32\)"),
        ((YES, td.ones(2), int), TypeError, r'"if_true" of td.cond must be a function'),
        (
            (YES, lambda: td.ones(2), lambda: td.ones(3)),
            td.ShapeError,
            r'must give "result" one shape \(got "2" and "3"\)',
        ),
        (
            (YES, lambda: [td.ones(2)], lambda: [td.ones(2, td.Int32)]),
            td.DTypeError,
            r'must give "result\[0\]" one dtype \(got Float32 and Int32\)',
        ),
        (
            (YES, lambda: td.ones(()), lambda: 0.0),
            TypeError,
            r'must agree on "result" \(got a tensor and 0.0\)',
        ),
        ((YES, lambda: 1, lambda: 2), TypeError, r'must agree on "result" \(got 1 and 2\)'),
        ((YES, lambda: (YES, YES), lambda: (YES,)), ValueError, "must have the same structure"),
        (
            (YES, *[lambda: td.ones(2)[td.ones(2) > 0]] * 2),
            td.ShapeError,
            "cannot return a tensor whose size depends on data inside it",
        ),
    ],
)
def test_refusals(args, error, message):
    with pytest.raises(error, match=message):
        td.cond(*args)
