from typing import Annotated

import pytest

import tfdsl as td
from tfdsl import F32


def test_collatz(backend):
    def step(state):
        n = state["n"]
        return {"n": td.where(n % 2 == 0, n // 2, 3 * n + 1), "steps": state["steps"] + 1}

    def steps(n):
        return td.while_loop(lambda s: s["n"] != 1, step, {"n": n, "steps": td.asarray(0)})["steps"]

    one, many = td.run((steps(td.asarray(27)), td.vmap(steps)(td.arange(1, 5))), backend=backend)
    assert (int(one), many.numpy().tolist()) == (111, [0, 1, 7, 2])


@pytest.mark.parametrize(("limit", "expected"), [(0, 1), (3, 8), (50, 128)])
def test_max_steps_stops_it(limit, expected, backend):
    result = td.while_loop(lambda n: n < 100, lambda n: n * 2, td.asarray(1), max_steps=limit)
    assert int(td.run(result, backend=backend)) == expected


def test_closures_and_symbolic_sizes(backend):
    @td.function(backend=backend)
    def powers(x: Annotated[F32, "n"]) -> Annotated[F32, "n"]:
        (n,) = x.shape
        body = lambda c: (c[0] + 1, c[1] * x)  # noqa: E731
        return td.while_loop(lambda c: c[0] < n, body, (td.asarray(0), td.ones(n)), max_steps=n)[1]

    for n in (1, 2, 3, 4):
        assert powers(td.full(n, 2.0)).numpy().tolist() == [2**n] * n
    assert powers.trace_count == 1


def test_a_failure_ends_a_loop_that_would_not_end(backend):
    result = td.while_loop(lambda n: n >= 0, lambda n: td.check(n, n > 5, "stuck"), td.asarray(1))
    with pytest.raises(td.RunError, match=r"test_while_loop.py:\d+: check failed: stuck"):
        td.run(result, backend=backend)


def test_a_failure_in_the_condition(backend):
    x = td.asarray([1, 2, 3])
    result = td.while_loop(lambda i: x[i] > 0, lambda i: i + 1, td.asarray(0))
    with pytest.raises(td.RunError, match="3 is out of range"):
        td.run(result, backend=backend)


def test_a_body_that_never_runs_cannot_fail(backend):
    result = td.while_loop(lambda n: n > 0, lambda n: n // n, td.asarray(0))
    assert int(td.run(result, backend=backend)) == 0


def _doubled(x):
    return td.while_loop(lambda c: c < 10, lambda c: c * 2, x)


def test_xla_refuses_the_gradient_of_an_unbounded_loop():
    gradient = td.grad(_doubled)(td.asarray(1.0))
    assert float(td.run(gradient, backend="graph")) == float(td.run(gradient)) == 16
    with pytest.raises(td.RunError) as caught:
        td.run(gradient, backend="xla")
    assert str(caught.value) == (
        f"{__file__}:{_doubled.__code__.co_firstlineno + 1}: while_loop failed: "
        "XLA cannot compile the gradient of a while_loop that has no max_steps.\n"
        'Pass max_steps=, or use backend="graph" or "auto".'
    )


def test_xla_takes_an_unbounded_loop_that_no_gradient_crosses():
    gradient = td.grad(lambda x: x * _doubled(td.stop_gradient(x)))(td.asarray(1.0))
    assert float(td.run(gradient, backend="xla")) == 16


def test_the_carry_does_not_outlive_the_body():
    kept = []
    td.while_loop(lambda n: n < 3, lambda n: kept.append(n) or n + 1, td.asarray(0))
    with pytest.raises(RuntimeError, match=r"while td\.while_loop was being traced"):
        kept[0] + 1


@pytest.mark.parametrize(
    ("cond", "body", "init", "error", "message"),
    [
        (td.any, lambda c: td.concat([c, c]), td.ones(2) > 0, td.ShapeError, "keep the shape"),
        (lambda c: c > 0, lambda c: c, td.ones(2), td.ShapeError, "must be a scalar"),
        (lambda c: c, lambda c: c, td.ones(()), td.DTypeError, "must be Bool"),
        (td.any, lambda c: c > 0, td.ones(2), td.DTypeError, 'must give "carry" one dtype'),
        (lambda i: i < 3, lambda i: i + 1, 0, TypeError, "Make it one with td.asarray"),
        (lambda c: c > 0, lambda c: c if c > 1 else -c, td.ones(()), TypeError, "traced tensor"),
    ],
)
def test_refusals(cond, body, init, error, message):
    with pytest.raises(error, match=message):
        td.while_loop(cond, body, init)


def test_max_steps_must_be_a_size():
    with pytest.raises(td.ShapeError, match=r"max_steps of td\.while_loop must not be negative"):
        td.while_loop(td.any, lambda c: c, td.asarray(True), max_steps=-1)
