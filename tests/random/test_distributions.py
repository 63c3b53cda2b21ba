import math
from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl import F32, random
from tfdsl.shapes.relations import static_checking

KEY = random.key(42)
COUNT = 20_000
FLOATS = [td.Float16, td.BFloat16, td.Float32, td.Float64]


def draws(key, shape):
    return {
        "uniform": random.uniform(key, shape),
        "uniform64": random.uniform(key, shape, dtype=td.Float64),
        "normal": random.normal(key, shape),
        "truncated_normal": random.truncated_normal(key, shape),
        "bernoulli": random.bernoulli(key, 0.5, shape),
        "randint": random.randint(key, shape, -50, 50),
        "categorical": random.categorical(key, td.zeros((*shape, 7))),
        "permutation": random.permutation(key, td.reshape(td.arange(math.prod(shape)), shape)),
    }


def assert_same(found, expected):
    for name, values in expected.items():
        rounding = 1e-5 if "normal" in name else 0
        np.testing.assert_allclose(found[name], values, rtol=rounding, atol=rounding, err_msg=name)


def assert_distributed(sample, cdf):
    """Kolmogorov and Smirnov's test, at a level of 0.001."""
    ordered = np.sort(np.asarray(sample, np.float64))
    gaps = np.vectorize(cdf)(ordered) - (np.arange(len(ordered)) + 0.5) / len(ordered)
    assert np.abs(gaps).max() < 1.95 / math.sqrt(len(ordered))


def upper_tail(x):
    return math.erfc(x / math.sqrt(2)) / 2


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_the_stream_never_changes(backend):
    expected = {
        "uniform": [
            0.6129598617553711,
            0.4685865044593811,
            0.07323169708251953,
            0.3408614993095398,
        ],
        "uniform64": [
            0.4685865183391049,
            0.34086154938517876,
            0.32706338120338474,
            0.4543156017348883,
        ],
        "normal": [0.287042, -0.078824, -1.452137, -0.410113],
        "truncated_normal": [-0.07523, -0.390449, -0.426335, -0.109522],
        "bernoulli": [False, True, True, True],
        "randint": [9, 39, -47, 40],
        "categorical": [4, 1, 3, 4],
        "permutation": [2, 1, 3, 0],
    }
    assert_same(td.run(draws(KEY, (4,)), backend=backend), expected)


@pytest.mark.parametrize("shape", [(1,), (3, 5, 7), (4099,), (0, 2)])
def test_the_backends_agree(shape):
    graph, xla = (td.run(draws(KEY, shape), backend=backend) for backend in ("graph", "xla"))
    assert {x.shape for x in xla.values()} == {shape}
    assert_same(xla, graph)


def test_symbolic_sizes():
    @td.function
    def like(key: random.Key, x: Annotated[F32, "n 2"]) -> dict[str, Annotated[td.Tensor, "n 2"]]:
        return draws(key, x.shape)

    results = [like(KEY, td.ones((n, 2))) for n in (1, 2, 0, 5)]
    assert like.trace_count == 1
    assert_same(results[-1], td.run(draws(KEY, (5, 2))))


def test_the_rules_need_no_values():
    x = td.placeholder("n 2", td.Float32)
    with static_checking():
        shapes = {str(y.shape) for y in draws(random.split(KEY)[0], x.shape).values()}
    assert shapes == {"(n, 2)"}


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform(dtype):
    sample = random.uniform(KEY, COUNT, minval=-1, maxval=3, dtype=dtype)
    values = sample.numpy().astype(float)
    assert sample.dtype is dtype and values.min() >= -1 and values.max() < 3
    assert_distributed(values, lambda x: (x + 1) / 4)


def test_uniform_never_rounds_up_to_maxval():
    assert random.uniform(KEY, COUNT, dtype=td.BFloat16).numpy().max() < 1
    assert random.uniform(KEY, COUNT, minval=1e6, maxval=1e6 + 1).numpy().max() < 1e6 + 1


def test_bounds_broadcast_and_have_gradients():
    low, high = td.asarray([[0.0], [10.0]]), td.asarray([20.0, 30.0, 40.0])
    sample = random.uniform(KEY, (2, 3), minval=low, maxval=high)
    fractions = random.uniform(KEY, (2, 3)).numpy()
    np.testing.assert_allclose(sample, low.numpy() + fractions * (high.numpy() - low.numpy()), 1e-6)
    gradient = td.grad(lambda high: td.sum(random.uniform(KEY, (2, 3), maxval=high)))(high)
    np.testing.assert_allclose(gradient, fractions.sum(0), rtol=1e-6)


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal(dtype):
    sample = random.normal(KEY, COUNT, dtype=dtype)
    assert sample.dtype is dtype
    assert_distributed(sample.numpy(), lambda x: upper_tail(-x))


@pytest.mark.parametrize("backend", ["graph", "xla"])
@pytest.mark.parametrize(
    ("lower", "upper"), [(-2, 2), (0, math.inf), (-math.inf, -5), (6, 7), (10, math.inf)]
)
def test_truncated_normal(lower, upper, backend):
    sample = random.truncated_normal(KEY, COUNT, lower=lower, upper=upper)
    values = td.run(sample, backend=backend).numpy()
    assert lower <= values.min() and values.max() <= upper
    mass = upper_tail(lower) - upper_tail(upper)
    assert_distributed(values, lambda x: (upper_tail(lower) - upper_tail(x)) / mass)


def test_bernoulli():
    p = td.asarray([0.0, 0.2, 1.0])
    never, sometimes, always = random.bernoulli(KEY, p, (COUNT, 3)).numpy().mean(0)
    assert (never, always) == (0, 1) and sometimes == pytest.approx(0.2, abs=0.01)
    assert random.bernoulli(KEY, p).shape == (3,)
    assert random.bernoulli(KEY, 1).numpy()


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-2, 3, td.Int32),
        (251, 256, td.UInt8),
        (-128, -123, td.Int8),
        (2**64 - 6, 2**64 - 1, td.UInt64),
        (-(2**63), 5 - 2**63, td.Int64),
    ],
)
def test_randint(low, high, dtype):
    sample = random.randint(KEY, COUNT, low, high, dtype=dtype)
    values, counts = np.unique(sample.numpy(), return_counts=True)
    assert sample.dtype is dtype and values.tolist() == list(range(low, high))
    np.testing.assert_allclose(counts / COUNT, 0.2, atol=0.01)


def test_categorical():
    chances = np.array([0.1, 0.0, 0.6, 0.3], np.float32)
    logits = td.broadcast_to(td.log(chances)[:, None], (4, COUNT))
    counts = np.bincount(random.categorical(KEY, logits, axis=0).numpy())
    assert counts[1] == 0
    np.testing.assert_allclose(counts / COUNT, chances, atol=0.01)


def test_every_permutation_is_as_likely():
    orders = td.vmap(lambda i: random.permutation(random.fold_in(KEY, i), 3))(td.arange(6000))
    found, counts = np.unique(orders.numpy(), axis=0, return_counts=True)
    assert len(found) == 6 and (np.sort(found) == [0, 1, 2]).all()
    np.testing.assert_allclose(counts, 1000, atol=100)


def test_permutation_moves_whole_slices():
    x = td.reshape(td.arange(10), (2, 5))
    assert td.tree.equal(random.permutation(KEY, x, axis=1), x[:, random.permutation(KEY, 5)])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.normal((2, 3)), TypeError, r"must be a Key \(got tuple\)"),
        (lambda: random.normal(KEY, (2, -1)), td.ShapeError, "must not be negative"),
        (lambda: random.normal(KEY, dtype=td.Int32), td.DTypeError, "one of the floats"),
        (lambda: random.uniform(KEY, minval=2), ValueError, r"less than maxval \(got 2 and 1.0\)"),
        (lambda: random.uniform(KEY, maxval=math.inf), ValueError, "must be finite"),
        (lambda: random.uniform(KEY, 2, maxval=td.ones(3)), td.ShapeError, "sizes 3 and 2 differ"),
        (lambda: random.uniform(KEY, maxval=np.ones(())), td.DTypeError, "must be Float32"),
        (lambda: random.bernoulli(KEY, 1.5), ValueError, r"from 0 to 1 \(got 1.5\)"),
        (lambda: random.randint(KEY, (), 3, 3), ValueError, "must be less than maxval"),
        (lambda: random.randint(KEY, (), 0, 257, dtype=td.UInt8), td.DTypeError, "not fit UInt8"),
        (lambda: random.randint(KEY, (), 0, 2.5), td.DTypeError, "does not fit Int32"),
        (lambda: random.categorical(KEY, td.arange(3)), td.DTypeError, "it takes floats"),
        (lambda: random.permutation(KEY, td.ones(())), td.ShapeError, "it has 0 axes"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_settings_that_are_tensors_are_checked_in_the_run(backend):
    with pytest.raises(td.RunError, match=r"test_distributions.py:\d+: .* less than maxval"):
        td.run(random.randint(KEY, 3, 0, td.asarray(0)), backend=backend)
    with pytest.raises(td.RunError, match="must be from 0 to 1"):
        td.run(random.bernoulli(KEY, td.asarray(-0.1)), backend=backend)
