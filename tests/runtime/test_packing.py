"""Many small tensors are passed as stacks, and equal ops on them are fused, with equal results."""

import pickle
import weakref

import numpy as np
import pytest

import tfdsl as td
from tfdsl.runtime.backend import passes
from tfdsl.runtime.backend.passes import packing
from tfdsl.runtime.backend.passes.horizontal import HorizontalFusion

SHAPES = [(3,), (2, 3), (3,), (1,), (3, 2), (), (0, 2), (3,)]


@pytest.fixture(autouse=True)
def few_are_enough(monkeypatch):
    monkeypatch.setattr(packing, "MIN_TENSORS", 8)


def leaves(seed):
    chance = np.random.default_rng(seed)
    arrays = [chance.normal(size=shape).astype(np.float32) for shape in SHAPES * 4]
    arrays[0][:] = np.nan, -np.inf, -0.0
    others = [np.arange(3, dtype=dtype) + seed for dtype in (np.float64, np.int32, np.float16)]
    return arrays + others * 4


def executable_of(f):
    return next(iter(f._dispatcher._plans.values()))._executable


def assert_same_bits(got, wanted):
    for x, y in zip(td.tree.leaves(got), td.tree.leaves(wanted), strict=True):
        np.testing.assert_array_equal(x.numpy(), y.numpy(), strict=True)
        assert np.array_equal(*(np.signbit(np.nan_to_num(z.numpy())) for z in (x, y)))


def mixed(xs, ys, rate):
    def one(i, x, y):
        if x.dtype is td.Int32:
            return x + y
        forms = [
            lambda: 0.9 * x + rate * y / (td.abs(y) + 1),
            lambda: td.where(td.sum(ys[1]) > 0, x, -y) * 0,
            lambda: x * float(i) - td.tanh(x) * td.tanh(y),
        ]
        return forms[i // 16 if i < 32 else 2]()

    made = [one(i, *pair) for i, pair in enumerate(zip(xs, ys, strict=True))]
    return made, [made[0], made[0], *(x * 2 for x in xs[::-1])]


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_results_are_the_same_bit_for_bit(backend, monkeypatch):
    def twice():
        f = td.function(mixed, backend=backend)
        first, _ = f(leaves(0), td.run(leaves(1)), 0.1)
        return f(first, leaves(2), 0.5), executable_of(f)

    got, executable = twice()
    monkeypatch.setattr(passes, "ENABLED", False)
    wanted, plain = twice()
    assert executable.on_host and not plain.on_host
    assert_same_bits(got, wanted)


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_adam_is_one_op_for_each_shape(backend, monkeypatch):
    optimizer, params = td.optim.adamw(0.1), td.run([td.full(3, i + 1.0) for i in range(12)])
    stack, divisions = HorizontalFusion.stack, []

    def spy(self, results):
        y = stack(self, results)
        divisions[:] = [op for op in y.graph.get_operations() if op.type == "RealDiv"]
        return y

    def step(params, state):
        grads = td.grad(lambda ws: sum(td.sum(td.sin(w)) for w in ws))(params)
        updates, state = optimizer.update(grads, state, params)
        return td.optim.apply_updates(params, updates), state

    monkeypatch.setattr(HorizontalFusion, "stack", spy)
    monkeypatch.setattr("tfdsl.runtime.backend.executables.dismantle", lambda *_: False)
    got, _ = td.function(step, backend=backend)(params, optimizer.init(params))
    assert sum(op.outputs[0].shape == (12, 3) for op in divisions) == 1
    start = np.arange(1.0, 13.0)
    wanted = start - 0.1 * np.sign(np.cos(start)) - 1e-5 * start
    np.testing.assert_allclose(np.array(got)[:, 0], wanted, 1e-6)


def test_a_result_is_its_own_and_works_everywhere():
    f = td.function(lambda xs: [x + 1 for x in xs])
    ys = f([np.full(3, i, np.float32) for i in range(8)])
    assert executable_of(f).on_host and ys[2]._node.payload.base is None
    ys[2].numpy()[:] = 0
    assert type(ys[2].numpy()) is type(np.asarray(ys[2])) is np.ndarray
    assert ys[2].device == "CPU:0" and b"packing" not in pickle.dumps(ys)
    with td.device("CPU:1"):
        assert f(ys)[2].device == "CPU:1"
    assert (
        float(td.sum(ys[2])) == float(td.function(td.sum)(pickle.loads(pickle.dumps(ys))[2])) == 9
    )
    assert td.tree.equal(f(ys), td.run([y + 1 for y in ys], backend="xla"))
    with td.Session(config={}):
        assert f(f(ys))[2].numpy().tolist() == [5, 5, 5]
    kept = weakref.ref(f(ys)[0]._node.payload)
    assert kept() is None


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_a_failure_is_reported(backend):
    f = td.function(lambda xs, i: [x + x[i] for x in xs], backend=backend)
    xs = td.run([td.full(3, float(i)) for i in range(8)])
    assert f(xs, td.asarray(1))[3].numpy().tolist() == [6, 6, 6]
    with pytest.raises(td.RunError, match="the index 5 is out of range for size 3"):
        f(xs, td.asarray(5))


def test_sizes_that_vary_are_not_stacked():
    f = td.function(lambda xs, ys: ([x * 2 for x in xs], [y + 1 for y in ys]))
    for n in range(2, 6):
        xs, ys = f([np.ones(n, np.float32)] * 8, [np.ones(7, np.float32)] * 8)
        assert [xs[5].numpy().tolist(), ys[5].numpy().tolist()] == [[2] * n, [2] * 7]


def test_repeated_arguments_are_stacked_once_and_never_mistaken(monkeypatch):
    f, stack, stacked = td.function(lambda xs: [2 * x for x in xs]), packing._stack, []
    monkeypatch.setattr(packing, "_stack", lambda xs: stacked.append(1) or stack(xs))
    xs = td.run([np.ones(3, np.float32)] * 8)
    assert all(f(xs)[7].numpy().tolist() == [2, 2, 2] for _ in range(9)) and len(stacked) == 2
    # New arrays often get the addresses of those that were just freed.
    for i in range(20):
        xs[7] = None
        xs[7] = td.asarray(np.full(3, i, np.float32))
        assert all(f(xs)[7].numpy().tolist() == [2 * i] * 3 for _ in range(i % 3 + 1))
