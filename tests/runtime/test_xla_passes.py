"""The faster replacement ops for XLA, compared with the graph backend's kernels."""

import itertools

import numpy as np
import pytest

import tfdsl as td
from tfdsl.runtime.backend.passes import xla_ops


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def assert_agree(f, x, *, is_slow=False, order=2):
    """`f`, and derivatives up to `order`."""

    def size(tree):
        return sum(td.sum(td.sin(leaf)) for leaf in td.tree.leaves(tree))

    def derivatives(x):
        found = [f]
        for _ in range(order):
            found.append(td.grad(lambda x, last=found[-1]: size(last(x))))
        return [each(x) for each in found]

    graph, xla = (td.function(derivatives, backend=name) for name in ("graph", "xla"))
    td.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-3), xla(x), graph(x))
    (plan,) = xla._dispatcher._plans.values()
    assert plan._executable.is_slow == is_slow


@pytest.mark.parametrize(("rows", "columns"), [(3, 5), (5, 3)])
def test_a_weights_gradient(rows, columns):
    assert_agree(lambda both: both[0] @ both[1], (normal(4, rows), normal(rows, columns)))


@pytest.mark.parametrize(
    ("stride", "padding"), list(itertools.product([1, (2, 3)], ["valid", "same", 1]))
)
def test_a_convolution(stride, padding):
    both = normal(2, 6, 7, 3), normal(3, 2, 3, 4) / 8
    assert_agree(lambda both: td.nn.conv2d(*both, stride, padding), both, order=1 + (stride != 1))


@pytest.mark.parametrize(
    ("window", "stride", "padding"),
    [(2, 2, "valid"), ((3, 2), (3, 2), 1), (3, 3, "same"), (3, 2, "same"), (2, (3, 1), "valid")],
)
def test_a_pool_gives_a_tie_to_the_first(window, stride, padding):
    x = normal(2, 6, 7, 3).round()
    assert_agree(lambda x: td.nn.max_pool2d(x, window, stride, padding), x, order=1)


def test_windows_past_the_limit_are_left_to_xla(monkeypatch):
    monkeypatch.setattr(xla_ops, "MAX_PATCH_ELEMENTS", 400)
    kernel = normal(2, 2, 3, 3)

    def twice(x):
        return td.nn.conv2d(td.nn.conv2d(x, kernel), kernel)

    assert_agree(lambda x: td.nn.conv2d(x, kernel), normal(1, 6, 6, 3), order=0)
    assert_agree(twice, normal(1, 6, 6, 3), is_slow=True, order=0)


def test_a_loop_that_unpools_keeps_its_values_errors_and_gradient():
    def descend(x, i):
        gradient = td.grad(lambda x: td.sum(td.nn.max_pool2d(x * x, 2)[i]))
        return td.while_loop(lambda _: True, lambda x: x - 0.1 * gradient(x), x, max_steps=2)

    x, f = td.asarray([[[[1.0], [2.0]], [[8.0], [3.0]]]]), td.function(descend)
    np.testing.assert_allclose(f(x, td.asarray(0)).numpy().ravel(), [1, 2, 5.12, 3])
    gradient = td.grad(lambda x: td.sum(descend(x, 0)))(x)
    np.testing.assert_allclose(gradient.numpy().ravel(), [1, 1, 0.64, 1])
    with pytest.raises(td.RunError, match="the index 3 is out of range for size 1"):
        f(x, td.asarray(3))
