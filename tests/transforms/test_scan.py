from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32


def running_sum(total, x):
    return total + x, total + x


@pytest.mark.parametrize(("reverse", "sums"), [(False, [1, 3, 6]), (True, [6, 5, 3])])
def test_both_directions(reverse, sums, backend):
    result = td.scan(running_sum, td.asarray(0), np.array([1, 2, 3], np.int32), reverse=reverse)
    total, ys = td.run(result, backend=backend)
    assert (int(total), ys.numpy().tolist()) == (6, sums)


def test_each_member_of_a_listof_keeps_its_dtype_and_shape(backend):
    def step(carry, x):
        assert type(carry) is type(x) is td.ListOf
        (count, total), (row, flag) = carry, x
        return td.ListOf(count + 1, total + row), td.ListOf(~flag, td.astype(count, td.UInt8))

    init = td.ListOf(td.asarray(0, td.Int64), td.zeros(2))
    xs = td.ListOf(td.ones((3, 2)), td.asarray([True, False, True]))
    expected = (
        td.ListOf(td.asarray(3, td.Int64), td.full(2, 3.0)),
        td.ListOf(td.asarray([False, True, False]), td.asarray([0, 1, 2], td.UInt8)),
    )
    assert td.tree.equal(td.run(td.scan(step, init, xs), backend=backend), expected)


@pytest.mark.parametrize(
    "dtype", [td.Float16, td.BFloat16, td.Int8, td.UInt16, td.UInt32, td.UInt64, td.Complex128]
)
def test_other_dtypes(dtype, backend):
    xs = td.asarray([1, 2], dtype)
    result = td.run(td.scan(lambda c, x: (x, c), td.asarray(0, dtype), xs), backend=backend)
    assert td.tree.equal(result, (td.asarray(2, dtype), td.asarray([0, 1], dtype)))


def test_strings():
    _, ys = td.scan(lambda c, x: (x, c), td.asarray("a"), td.asarray(["b", "c"]))
    assert ys.numpy().tolist() == [b"a", b"b"]


def test_a_stack_of_layers_with_a_static_field():
    @frozen
    class Layer:
        w: F32
        power: int

    layers = Layer(td.asarray([2.0, 3.0]), 2)
    result, nothing = td.scan(
        lambda x, layer: (x * layer.w**layer.power, None), td.ones(()), layers
    )
    assert (float(result), nothing) == (36, None)


def test_length_alone_and_no_carry():
    _, ys = td.scan(lambda c, _: (c * 2, c), td.asarray(1), None, length=4)
    assert ys.numpy().tolist() == [1, 2, 4, 8]
    assert td.scan(lambda _, x: (None, -x), None, ys)[1].numpy().tolist() == [-1, -2, -4, -8]


def test_any_length_with_one_trace(backend):
    @td.function(backend=backend)
    def sums(xs: Annotated[F32, "t d"]) -> tuple[Annotated[F32, "d"], Annotated[F32, "t d"]]:
        return td.scan(running_sum, td.zeros(xs.shape[1]), xs)

    for shape in [(2, 3), (0, 2), (4, 1), (0, 5), (3, 0), (1, 2)]:
        xs = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        assert td.tree.equal(sums(xs), (xs.sum(0), xs.cumsum(0)))
    assert sums.trace_count == 1


def test_placeholders_and_lengths_that_depend_on_data():
    x = td.placeholder("n", td.Float32)
    _, ys = td.scan(lambda c, e: running_sum(c, e * x.shape[0]), td.zeros(()), x[x > 0])
    assert td.run(ys, [td.feed(x, [1.0, -1.0, 2.0])]).numpy().tolist() == [3, 9]
    assert td.run(ys, [td.feed(x, [-1.0])]).shape == (0,)


def test_the_first_failure_is_reported(backend):
    table = td.ones(3)
    result = td.scan(lambda c, i: (c + table[i], None), td.zeros(()), td.asarray([0, 7, 9, 1]))
    with pytest.raises(td.RunError, match=r"test_scan.py:\d+: .* 7 is out of range"):
        td.run(result, backend=backend)


@pytest.mark.parametrize(
    ("f", "xs", "length", "error", "message"),
    [
        (running_sum, None, None, TypeError, "needs length= when xs holds no tensor"),
        (running_sum, td.ones(3), 2, td.ShapeError, r"must be that of xs, 3 \(got 2\)"),
        (running_sum, td.ones(()), None, td.ShapeError, 'on axis 0 of "xs", which has shape ""'),
        (running_sum, [td.ones(2), td.ones(3)], None, td.ShapeError, "sizes 2 and 3 differ"),
        (running_sum, td.ones((3, 2)), None, td.ShapeError, 'keep the shape of "carry"'),
        (lambda c, x: c + x, td.ones(3), None, TypeError, r"must return \(carry, y\)"),
        (lambda c, x: ([c], x), td.ones(3), None, ValueError, "must have the same structure"),
    ],
)
def test_refusals(f, xs, length, error, message):
    with pytest.raises(error, match=message):
        td.scan(f, td.zeros(()), xs, length=length)
