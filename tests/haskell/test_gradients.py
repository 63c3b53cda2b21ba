"""What tensorflow/haskell's GradientTest asserts. Each gradient is that of the sum of `y`."""

import itertools

import numpy as np
import pytest

import tfdsl as td
from tfdsl import raw


def given(value):
    return td.render(td.asarray(np.asarray(value, np.float32)))


def gradients(y, *xs):
    return [g.numpy().tolist() for g in td.run(td.gradients(y, list(xs)))]


def test_simple_disconnected_and_incidental():
    x, b = given(3), given(4)
    assert gradients(x * x + b, x, b) == [6, 1]
    assert gradients(x, x, b) == [1, 0]
    # Rint has no gradient, and none is asked of it.
    assert gradients(x * b + b * raw.Diag(raw.Rint(given([1]))), x) == [4]


def test_an_intermediate_that_is_downstream_of_another_input():
    x, b = given(3), given(4)
    p = td.render(b * x)
    assert gradients(p + b, x, p) == [4, 1]


def test_two_draws_are_not_merged():
    x, y = (raw.TruncatedNormal([1], dtype=td.Float32) for _ in range(2))
    assert gradients(x + 3 * y, x, y) == [[1], [3]]


def test_a_draw_in_a_name_scope():
    with td.name_scope("foo"):
        x = raw.TruncatedNormal([1], dtype=td.Float32)
    assert gradients(x, x) == [[1]]


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: (x * x) * (x * x), [1], [4]),
        (lambda x: raw.AddN([x, x]), [1, 2, 0], [2, 2, 2]),
        # Upstream asserts 1 each, since its rule never divides.
        (lambda x: td.mean(x, axis=0), [1, 2, 0], [1 / 3] * 3),
        (lambda x: td.max(x, axis=0), [1, 2, 3, 0, 1], [0, 0, 1, 0, 0]),
        (td.nn.relu, [2], [1]),
        (td.tanh, [0], [1]),
        (td.nn.sigmoid, [0], [0.25]),
        (td.sqrt, [0.0625], [2]),
        (lambda x: td.broadcast_to(x, (2, 3)), 9, 6),
        (lambda x: raw.Fill([2, 3], x), 9, 6),
        (lambda x: td.tile(x, (2,)), [5, 9], [2, 2]),
        (lambda x: td.tile(x, (2, 3)), np.ones((3, 2)), np.full((3, 2), 6)),
        (
            lambda x: raw.Slice(x, [1, 1, 1], [1, 2, 2]),
            np.zeros((2, 3, 4)),
            np.pad(np.ones((1, 2, 2)), ((1, 0), (1, 0), (1, 1))),
        ),
    ],
)
def test_first_order(f, x, expected):
    x = given(x)
    assert gradients(f(x), x) == [np.asarray(expected, np.float32).tolist()]


@pytest.mark.parametrize(
    ("f", "shape"),
    [
        (lambda x: td.expand_dims(x, axis=0), (1, 2, 3)),
        (lambda x: td.reshape(x, (1, 4)), (2, 2)),
        (lambda x: td.pad(x, ((1, 4), (1, 1), (2, 3))), (2, 2, 3)),
        (lambda x: raw.BatchToSpaceND(x, [2, 2], [[0, 0], [0, 0]]), (4, 1, 1, 1)),
        (lambda x: raw.SpaceToBatchND(x, [2, 2], [[0, 0], [0, 0]]), (1, 2, 2, 1)),
        (lambda x: td.squeeze(x, axis=0), (1, 2, 3)),
    ],
)
def test_a_change_of_layout_gives_ones(f, shape):
    x = given(np.zeros(shape))
    assert gradients(f(x), x) == [np.ones(shape).tolist()]


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: td.mean(x, axis=0), [1, 2, 0]),
        (lambda x: td.maximum(x, given([1])), [2]),
        (td.nn.relu, [2]),
    ],
)
def test_second_order_is_zero(f, x):
    x = given(x)
    assert gradients(td.gradients(f(x), x), x) == [[0] * len(x)]


def test_maximum_of_equals():
    # Upstream asserts 1 and 1, because it merges the two equal constants.
    x, y = given([0]), given([0])
    assert gradients(td.maximum(x, y), x, y) == [[1], [0]]
    assert gradients(td.maximum(x, x), x, x) == [[1], [1]]


def test_concat():
    a, b, w, u = given([1]), given([2]), given([1, 2, 3, 4]), given([5, 6, 7, 8])
    assert gradients(td.concat([a, b]), a, b) == [[1], [1]]
    assert gradients(td.concat([w, u, w]), w, u) == [[2] * 4, [1] * 4]


def concatenations():
    yield from (((10, 10, 2), 1, (1, 2, 6)), ((1, 10, 2), 0, (1, 2, 6)), ((10, 2, 1), 2, (1, 2, 6)))
    rng = np.random.default_rng(0)
    for _ in range(5):
        yield rng.integers(1, 6, 5), rng.integers(-4, 5), rng.integers(1, 6, rng.integers(2, 11))


@pytest.mark.parametrize(("shape", "axis", "sizes"), list(concatenations()))
def test_concat_deals_the_gradient_back(shape, axis, sizes):
    rng, shapes = np.random.default_rng(1), np.tile(shape, (len(sizes), 1))
    shapes[:, axis] = sizes
    xs, gs = ([given(rng.random(each)) for each in shapes] for _ in range(2))
    y = td.concat(xs, axis=int(axis)) * td.concat(gs, axis=int(axis))
    assert gradients(y, *xs) == [g.numpy().tolist() for g in gs]


def test_resize_bilinear():
    x = given(np.ones((1, 2, 2, 1)))
    (found,) = gradients(raw.ResizeBilinear(x, [4, 4], align_corners=True), x)
    np.testing.assert_allclose(found, np.full((1, 2, 2, 1), 4), atol=1e-5, strict=False)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(("left", "right"), list(itertools.product([False, True], repeat=2)))
def test_products_under_each_pair_of_flags(batch, left, right):
    x = given(np.zeros((*batch, *((1, 3) if left else (3, 1)))))
    w = td.variable(td.zeros((*batch, *((2, 1) if right else (1, 2)))))
    if batch:
        y = raw.BatchMatMul(x, w, adj_x=left, adj_y=right)
    else:
        y = raw.MatMul(x, w, transpose_a=left, transpose_b=right)
    assert y.shape == (*batch, 3, 2)
    assert [np.shape(g) for g in gradients(y, x, w)] == [x.shape, w.shape]


@pytest.mark.parametrize(
    ("left", "right", "rows"), [((4, 1), (1, 2), 4), ((4, 3, 1), (4, 1, 2), 3)]
)
def test_products_to_second_order(left, right, rows):
    x, w = given(np.zeros(left)), td.variable(td.zeros(right))
    g = td.gradients(td.sum(td.gradients(x @ w, x)), w)
    assert (w + g).numpy().tolist() == np.full(right, rows).tolist()


def test_convolutions():
    how = {"strides": [1, 1, 1, 1], "padding": "VALID", "data_format": "NHWC"}
    kernel, x = td.ones((2, 2, 1, 1)), given(np.ones((1, 1, 1, 1)))
    for backward in (raw.Conv2DBackpropInput, raw.DepthwiseConv2dNativeBackpropInput):
        assert gradients(backward([1, 2, 2, 1], kernel, x, **how), x) == [[[[[4]]]]]
    x = given(np.full((1, 2, 2, 1), 2))
    assert gradients(raw.DepthwiseConv2dNative(x, kernel, **how), x) == [np.ones(x.shape).tolist()]
