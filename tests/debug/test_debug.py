"""The switches of `td.debug`, its print, tracebacks and interrupts."""

import inspect
import pickle
import signal
import threading
import traceback
from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tests.ops.harness import on_request
from tfdsl.runtime.backend import loader

X = td.asarray([0.0, 1.0])


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)


def trap(x):
    """Its value is finite at 0, where its gradient is `0 * inf`."""
    squares = x * x
    return td.sum(td.sqrt(squares) * 2)


def in_a_loop(x):
    return td.scan(lambda total, _: (total + trap(x), None), td.zeros(()), None, length=2)[0]


@pytest.mark.parametrize("f", [trap, in_a_loop])
@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_a_gradient_that_makes_a_nan_is_named(f, backend):
    step = td.function(td.grad(f), backend=backend)
    assert np.isnan(step(X).numpy()[0])
    message = rf"(?s)test_debug.py:{line_of(trap, 'x * x')}: multiply failed: its gradient .* sqrt"
    with td.debug.nans(), pytest.raises(td.RunError, match=message):
        step(X)
    assert np.isnan(step(X).numpy()[0])


def test_the_first_op_to_make_a_nan_is_named():
    def f(x):
        a = td.exp(x) - 2
        b = td.vmap(td.sqrt)(a)
        return td.sum(b * b)

    built_before = td.grad(f)(X)
    message = rf"test_debug.py:{line_of(f, 'sqrt')}: sqrt failed: it made a NaN"
    with td.debug.nans():
        with pytest.raises(td.RunError, match=message):
            td.run(built_before)
        with pytest.raises(td.RunError, match="add failed: it was given a NaN"):
            td.run(td.asarray([np.nan]) + 1)


@on_request
def test_a_hunt_changes_no_result():
    def loss(model, x, key):
        hidden = td.nn.dropout(key, model[1](td.take(model[0], x, axis=0)), 0.5)
        return td.mean(td.cond(td.sum(hidden) > 0, lambda: hidden**2, lambda: -hidden))

    key, optimizer = td.random.key(0), td.optim.adam(0.1)
    model = td.random.normal(key, (5, 3)), td.nn.Dense.init(key, 3, 2)
    data = td.data.batches(td.reshape(td.arange(12) % 5, (4, 3)), 2)
    arguments = td.train.descent(loss, optimizer), (model, optimizer.init(model)), data
    wanted = td.train.fit(*arguments, progress=False)[1]["loss"]
    for switch in (td.debug.nans, td.debug.eager):
        with switch():
            got = td.train.fit(*arguments, progress=False)[1]["loss"]
        np.testing.assert_allclose(got, wanted, rtol=1e-5)


def test_eager_bodies_see_values_on_each_call():
    seen = []

    def see(x):
        seen.append(x.numpy().tolist())
        return x

    @td.function
    def f(x: Annotated[td.F32, "n"]):
        total, _ = td.scan(lambda c, y: (see(c + y), y), td.zeros(()), x, reverse=True)
        total = td.while_loop(lambda t: t < 9, lambda t: see(t * 2), total, max_steps=2)
        total = td.cond(total > 0, lambda: see(-total), lambda: see(total))
        return total + td.sum(td.grad(lambda x: td.sum(td.vmap(lambda y: see(y * y))(x)))(x))

    with td.debug.eager():
        results = [f(X), f(X)]
    assert seen == [1, 1, 2, 4, -4, 0, 1] * 2 and f.trace_count == 0
    assert [repr(y) for y in results] == ['<Tensor[Value, Float32] "" -2.>'] * 2


def test_eager_fails_at_the_op_and_keeps_effects_and_feeds():
    v, p = td.variable(1.0), td.placeholder("", td.Float32)
    with td.debug.eager():
        with pytest.raises(td.RunError, match="index 7"):
            td.take(X, td.asarray(7))
        td.function(lambda x: td.assign_add(v, x))(td.asarray(2.0))
        assert float(td.run(v * p, feeds=[td.feed(p, 2.0)])) == 6
        assert float(td.gradients(v * v, v)) == 6


def test_print_runs_on_each_call_and_each_turn(capsys):
    @td.function
    def f(x: Annotated[td.F32, "n"], rate: float):
        td.debug.print("sizes", x.shape, "rate", rate, {"x": x})
        return td.scan(lambda c, y: (td.debug.print("turn", y) or c + y, None), td.zeros(()), x)[0]

    f(X, 0.5), f(X + 1, 0.25)
    assert capsys.readouterr().out.splitlines() == [
        *("sizes (2,) rate 0.5 {'x': [0. 1.]}", "turn 0.0", "turn 1.0"),
        *("sizes (2,) rate 0.25 {'x': [1. 2.]}", "turn 1.0", "turn 2.0"),
    ]


@pytest.mark.parametrize("compiled", [False, True])
def test_print_in_transforms(compiled, capsys):
    def square(x):
        td.debug.print("x", x)
        return td.sum(x * x)

    def f(x):
        return td.grad(square)(x) + td.vmap(square)(x)

    assert (td.function(f) if compiled else f)(X).numpy().tolist() == [0, 3]
    assert capsys.readouterr().out.splitlines() == ["x [0. 1.]", "x 0.0", "x 1.0"]


def test_print_needs_no_result_and_no_xla(capsys):
    td.function(lambda x: td.debug.print(x))(X)
    assert capsys.readouterr().out == "[0. 1.]\n"
    with pytest.raises(td.RunError, match="XLA cannot compile this: it cannot print"):
        td.function(lambda x: td.debug.print(x), backend="xla")(X)


def wrong(x: Annotated[td.F32, "n"]):
    return x @ td.ones(3)


@pytest.mark.parametrize(
    ("mistake", "frames"),
    [
        (lambda: X + td.ones(3), 1),
        (lambda: td.linalg.inv(X), 1),
        (lambda: X.at[5].set(1), 1),
        (lambda: td.function(td.grad(td.checked(wrong)))(X), 2),
        (lambda: td.vmap(wrong)(X[None]), 2),
        (lambda: td.nn.Dense.init(td.random.key(0), 3, 3)(X), 1),
        (lambda: td.nn.Dense(td.ones((2, 3)), X), 1),
        (lambda: td.function(wrong)([1.0]), 1),
        (lambda: td.optim.sgd(1.0).update(X, None, X), 1),
        (lambda: float(td.take(X, td.asarray(9))), 1),
        (lambda: td.raw.MatMul(X, X), 1),
        (lambda: list(td.io.read_records("missing")), 1),
    ],
)
def test_a_traceback_has_only_the_users_frames(mistake, frames):
    with pytest.raises(Exception) as caught:
        mistake()
    files = [frame.filename for frame in traceback.extract_tb(caught.value.__traceback__)]
    assert files == [__file__] * (frames + 1)
    assert "site-packages" not in "".join(traceback.format_exception(caught.value))


def test_the_whole_traceback_is_there_on_request(monkeypatch):
    monkeypatch.setenv("TFDSL_FULL_TRACEBACKS", "1")
    with pytest.raises(td.ShapeError) as caught:
        X + td.ones(3)
    assert caught.traceback[-1].path.name == "broadcasting.py"


def test_a_public_function_can_be_pickled():
    for f in (td.nn.relu, td.matmul, td.linalg.matmul, td.sin, td.tree.map):
        assert pickle.loads(pickle.dumps(f)) is f


@pytest.fixture
def interruptible():
    """A process that a shell starts in the background ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_an_interrupt_ends_a_loop_with_no_end_and_leaves_all_usable(interruptible):
    started = threading.Event()

    class Signal:
        def __str__(self):
            started.set()
            return ""

    @td.function
    def f(limit):
        td.debug.print(Signal())
        return td.while_loop(lambda n: n != limit, lambda n: (n + 1) % 10, td.asarray(0))

    def interrupt():
        started.wait()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        f(td.asarray(-1))
    assert int(f(td.asarray(4))) == 4


def test_an_interrupt_in_a_trace_leaves_all_usable():
    calls = []

    @td.function
    def f(x):
        def inner(x):
            calls.append(x)
            if len(calls) == 1:
                raise KeyboardInterrupt
            return td.sum(x * x)

        with td.name_scope("inner"):
            return td.grad(inner)(x)

    with pytest.raises(KeyboardInterrupt):
        f(X)
    assert f(X).numpy().tolist() == [0, 2] and td.render(X + 1).name == "add"


def test_an_interrupt_waits_until_tensorflow_has_loaded(interruptible):
    done = []
    with pytest.raises(KeyboardInterrupt), loader._defer_interrupts():
        signal.raise_signal(signal.SIGINT)
        done.append(True)
    assert done
