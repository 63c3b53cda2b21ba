"""The faster replacement ops for the graph backend, compared with TensorFlow's own."""

from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tests.runtime.test_passes import assert_same_on_and_off
from tfdsl.runtime.backend import passes
from tfdsl.runtime.backend.passes import convolutions, graph_ops, sparse


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(graph_ops, "MIN_ELEMENTS", 1)
    monkeypatch.setattr(convolutions, "_MANY_CHANNELS", 8)
    monkeypatch.setattr(convolutions, "_SMALL_KERNEL", 0)


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32) / 4


def derivatives(f):
    def size(tree):
        return sum(td.sum(td.sin(leaf)) for leaf in td.tree.leaves(tree))

    first = td.grad(lambda x: size(f(x)))
    return lambda x: (f(x), first(x), td.grad(lambda x: size(first(x)))(x))


@pytest.mark.parametrize("side", [3, 9])
@pytest.mark.parametrize(
    ("window", "stride", "padding"),
    [((3, 3), 1, 1), ((3, 2), (2, 1), (1, 0)), ((2, 3), 2, "same"), ((1, 1), 2, 0), ((3, 3), 1, 2)],
)
def test_a_convolution_and_its_derivatives(side, window, stride, padding, monkeypatch):
    given = normal(2, side, side + 1, 8), normal(*window, 8, 9), normal(9)
    f = derivatives(lambda xs: td.nn.conv2d(*xs[:2], stride, padding) + xs[2])
    assert_same_on_and_off(monkeypatch, lambda: td.function(f, backend="graph")(given))


@pytest.mark.parametrize("stride", [1, 2])
def test_sizes_that_stay_dynamic(stride, monkeypatch):
    def run():
        @td.function(backend="graph")
        def f(x: Annotated[td.F32, "n h w 8"], kernel, bias):
            def loss(xs):
                return td.sum(td.nn.relu(td.nn.conv2d(*xs[:2], stride, 1) + xs[2]) ** 2)

            return td.grad(loss)((x, kernel, bias))

        return [
            f(normal(n, n + 3, 8 - n, 8), normal(3, 3, 8, 8), normal(8)) for n in (2, 3, 4, 1, 0)
        ]

    assert_same_on_and_off(monkeypatch, run)


def test_nans_and_infinities_through_a_bias_and_a_relu(monkeypatch):
    x, cotangent = normal(2, 5, 5, 8), np.full((2, 5, 5, 8), np.inf, np.float32)
    x[0, 0, 0, 0] = np.nan

    def f(x, cotangent):
        y = td.nn.relu(td.nn.conv2d(x, normal(1, 1, 8, 8)) + td.asarray(normal(8)))
        return y, td.vjp(td.nn.relu, x)[1](cotangent), td.where(x > 0, cotangent, 0)

    assert_same_on_and_off(monkeypatch, lambda: td.function(f, backend="graph")(x, cotangent))
    assert np.isnan(td.function(f, backend="graph")(x, cotangent)[0].numpy()[0, 0, 0]).all()


def test_writing_a_row_leaves_other_uses_alone():
    def f(x, i):
        doubled = 2 * x
        return doubled.at[i].set(0.0), doubled + 1, doubled[0]

    x = td.asarray(normal(4, 16))
    written, other, first = td.function(f, backend="graph")(x, td.asarray(-4))
    np.testing.assert_equal(written.numpy(), 2 * x.numpy() * (np.arange(4) > 0)[:, None])
    np.testing.assert_equal([other.numpy(), first.numpy()], [2 * x.numpy() + 1, 2 * x.numpy()[0]])


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_updating_a_cache_with_no_transpose(backend):
    def f(cache, new, i):
        written = td.dynamic_update_slice(cache, new, (0, 0, i, 0))
        return written, cache.at[:, 1, i : i + 2].add(new[:, 0]) if type(i) is int else written

    cache, new = normal(2, 3, 40, 16), normal(2, 3, 2, 16)
    written, added = cache.copy(), cache.copy()
    written[:, :, 7:9] = new
    added[:, 1, 7:9] += new[:, 0]
    compiled = td.function(f, backend=backend)
    np.testing.assert_equal([y.numpy() for y in compiled(cache, new, 7)], [written, added])
    np.testing.assert_equal(compiled(cache, new, td.asarray(7))[0].numpy(), written)
    for plan in compiled._dispatcher._plans.values():
        ops = plan._executable._trace().graph.get_operations()
        assert all(op.outputs[0].shape.num_elements() < 300 for op in ops if op.type == "Transpose")
    gradient = td.grad(lambda both: td.sum(f(*both, td.asarray(7))[0] ** 2))((cache, new))
    np.testing.assert_allclose(td.run(gradient, backend=backend)[1], 2 * new)


def test_a_lookup_in_a_scan_adds_only_its_rows(monkeypatch):
    replaced, run = [], sparse.add_rows_in_place

    def spy(*arguments):
        replaced.append(y := run(*arguments))
        return y

    spied = [each._replace(run=spy) if each.run is run else each for each in passes.PASSES]
    monkeypatch.setattr(passes, "PASSES", spied)
    ids = td.asarray([[0, 0, -1], [39, 7, 0]])

    def loss(table):
        return td.scan(lambda total, i: (total + td.sum(table[i] ** 2), None), td.zeros(()), ids)[0]

    table, counts = normal(40, 2), np.bincount([0, 0, 39, 39, 7, 0])[:, None]
    value, first, second = td.function(derivatives(loss), backend="graph")(table)
    np.testing.assert_allclose(first, np.cos(value) * 2 * counts * table, 1e-5)
    assert any(y is not None for y in replaced) and not second.numpy()[1:7].any()
