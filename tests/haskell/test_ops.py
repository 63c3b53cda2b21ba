"""What tensorflow/haskell's tests of ops, types, embeddings and optimizers assert."""

import numpy as np
import pytest

import tfdsl as td
from tfdsl import raw

LOGITS = np.array([-100, -2, -2, 0, 2, 2, 2, 100], np.float32)
LABELS = np.array([0, 0, 1, 0, 0, 1, 0.5, 1], np.float32)


@pytest.mark.parametrize("shards", [[[[1, 1, 1], [0, 0, 0]]], [[[1, 1, 1]], [[0, 0, 0]]]])
def test_embedding_shapes(shards):
    found = td.nn.embedding_lookup(list(map(td.asarray, shards)), td.asarray([[0, 1]]))
    assert (found.shape, found.numpy().tolist()) == ((1, 2, 3), [[[1, 1, 1], [0, 0, 0]]])


@pytest.mark.parametrize(("fed", "expected"), [(20, 0), (19, 4)])
def test_embedding_gradient(fed, expected):
    table, x = td.variable(td.asarray([[1.0], [20.0]])), td.placeholder("2", td.Float32)
    found = td.nn.embedding_lookup([table], td.asarray([[1, 1]]))
    loss = td.mean(td.abs(found - x[None, :, None]) ** 2, axis=0)
    gradient = td.run(td.gradients(loss, table), feeds=[td.feed(x, [fed, fed])])
    assert gradient.numpy().tolist() == [[0], [expected]]


@pytest.mark.parametrize("seed", range(12))
def test_embedding_undoes_a_split(seed):
    rng = np.random.default_rng(seed)
    rank, count = rng.integers(1, 5), rng.integers(2, 16)
    table = rng.random(rng.integers(1, np.ceil(100 ** (1 / rank)) + 1, rank))
    ids = rng.integers(0, len(table), rng.integers(0, len(table)) if seed else 0)
    found = td.nn.embedding_lookup([td.asarray(table[i::count]) for i in range(count)], ids)
    np.testing.assert_array_equal(found.numpy(), table[ids], strict=True)


@pytest.mark.parametrize("shape", [(8,), (2, 2, 2)])
def test_logistic_loss(shape):
    found = td.nn.sigmoid_cross_entropy(*(td.asarray(x.reshape(shape)) for x in (LOGITS, LABELS)))
    expected = [0, 0.126928, 2.126928, 0.693147, 2.126928, 0.126928, 1.126928, 0]
    np.testing.assert_allclose(found.numpy(), np.reshape(expected, shape), atol=1e-6)


def test_logistic_gradient_at_zero():
    logits = td.render(td.zeros(2))
    loss = td.nn.sigmoid_cross_entropy(logits, td.asarray([0.0, 1.0]))
    assert td.gradients(loss, logits).numpy().tolist() == [0.5, -0.5]


def descend(rate, loss, variables):
    step = td.optim.minimize(td.optim.sgd(rate), loss, variables)
    for _ in range(1000):
        td.run(step)


def test_fitting_a_matrix():
    keys = td.random.split(td.random.key(0))
    u, v = map(td.variable, map(td.random.truncated_normal, keys, ((2, 1), (1, 2))))
    # Upstream's rate of 0.01 comes to this, since its gradient of a mean never divides.
    descend(0.04, td.mean((td.ones((2, 2)) - u @ v) ** 2), [u, v])
    np.testing.assert_allclose((u @ v).numpy(), 1, atol=1e-3)


def test_regression():
    x, w, b = td.run(td.random.uniform(td.random.key(0), 100)), td.variable(0.0), td.variable(0.0)
    descend(0.001, (x * w + b - (3 * x + 8)) ** 2, [w, b])
    assert (float(w), float(b)) == pytest.approx((3, 8), abs=1e-3)


def test_feeds_come_back_unchanged():
    x, s, b = (td.placeholder("2 3", dtype) for dtype in (td.Float32, td.String, td.Bool))
    data = [[[1, 2, 3], [4, 5, 6]], [[b"1", b"2", b"3"], [b"4", b"5", b"6"]]]
    data += [[[True, True, False], [True, False, False]]]
    feeds = list(map(td.feed, (x, s, b), data))
    found = td.run((x + 0, raw.Identity(s), td.where(b, b, b)), feeds=feeds)
    assert [y.numpy().tolist() for y in found] == data


@pytest.mark.parametrize("seed", range(9))
def test_decoding_undoes_encoding(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 5, seed // 3))
    strings = np.array([rng.bytes(rng.integers(5)) + b"\0" for _ in np.ndindex(shape)], object)
    arrays = rng.random(shape, np.float32), rng.integers(-(2**63), 2**63, shape), strings
    array = np.reshape(arrays[seed % 3], shape)
    np.testing.assert_array_equal(raw.Identity(td.asarray(array)).numpy(), array)


def test_limits_on_dtypes_compose():
    @td.checked
    def wide(x: td.Tensor[td.Kind, td.Float64 | td.Int64]):
        return x

    @td.checked
    def real(x: td.Tensor[td.Kind, td.Float64 | td.Float32]):
        return x

    assert float(wide(real(td.asarray(42, td.Float64)))) == 42
    with pytest.raises(td.DTypeError):
        wide(real(td.asarray(42.0)))


def test_operators_build_the_expected_ops():
    c = td.asarray(0.0)
    roots = [c, 1 + c, 1 * c, 1 - c, abs(c), td.sign(c), -c, 1 + c * 2, (1 + c) * 2]
    expected = "data add multiply subtract abs sign negative add multiply"
    assert [x._node.op.name for x in roots] == expected.split()


def test_sizes_and_shapes():
    size = raw.Size(td.zeros((2, 3)))
    assert (size.dtype, int(size)) == (td.Int32, 6)
    assert td.sum(td.zeros((2, 3, 5, 7)), axis=(1, 2), keepdims=True).shape == (2, 1, 1, 7)
    shapes = td.run(raw.ShapeN([td.zeros(1), td.zeros((2, 3))], out_type=td.Int64))
    assert [(x.dtype, x.numpy().tolist()) for x in shapes] == [(td.Int64, [1]), (td.Int64, [2, 3])]


@pytest.mark.parametrize(
    "make",
    [lambda _: td.placeholder("", td.Float32), lambda name: td.render(td.zeros(()), name=name)],
)
def test_what_is_fed_is_never_merged(make):
    a, b = map(make, "AB")
    assert float(td.run(a + b, feeds=[td.feed(a, 2), td.feed(b, 3)])) == 5


def test_einsum():
    a, b = td.reshape(td.arange(1.0, 10), (3, 3)), td.arange(1.0, 4)[:, None]
    assert td.tree.equal(td.einsum("ij,jk->ik", a, b), a @ b)
    assert td.tree.equal(td.einsum("ij,ij->ij", a, a), a * a)


def test_split():
    x = td.reshape(td.arange(6), (2, 3))
    pieces = raw.Split(1, x, num_split=3)
    assert (len(pieces), pieces[1].numpy().tolist()) == (3, [[1], [4]])
    assert td.tree.equal(td.concat(pieces, axis=1), x)


@pytest.mark.parametrize("seed", range(5))
def test_stitching_undoes_partitioning(seed):
    rng = np.random.default_rng(seed)
    values, count = rng.integers(-99, 99, rng.integers(1, 101)), int(rng.integers(2, 16))
    owners = rng.integers(0, count, len(values), np.int32)
    pieces = raw.DynamicPartition(values, owners, num_partitions=count)
    places = raw.DynamicPartition(td.arange(len(values)), owners, num_partitions=count)
    assert len(pieces) == count
    np.testing.assert_array_equal(raw.DynamicStitch(places, pieces).numpy(), values, strict=True)


def test_several_outputs_and_inputs():
    found = td.run(raw.TopKV2(td.asarray([[10.0, 40, 20, 30]]), 2))
    assert [x.numpy().tolist() for x in found] == [[[40, 30]], [[1, 3]]]
    assert raw.Pack(list(range(1, 9))).numpy().tolist() == list(range(1, 9))
