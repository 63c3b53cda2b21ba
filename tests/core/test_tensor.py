import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import tfdsl as td
from tfdsl.core.dtypes import HOST_DTYPES


def test_kinds():
    x = td.asarray([1.0])
    kinds = [t.kind for t in (x, td.placeholder("", td.Int32), x + 1, td.run(x + 1))]
    assert kinds == [td.Value, td.Value, td.Build, td.Value]


def test_isinstance_sees_the_kind_and_the_dtype():
    x = td.ones(2)
    assert isinstance(x, td.F32) and isinstance(x, td.Tensor[td.Build, td.Floating])
    assert not isinstance(x, td.I32) and not isinstance(x, td.Tensor[td.Value, td.Float32])
    assert not isinstance(np.ones(2), td.F32)


def test_properties():
    x = td.placeholder("b 3", td.Int8)
    assert (str(x.shape), str(x.size), x.ndim, x.dtype) == ("(b, 3)", "3*b", 2, td.Int8)
    assert len(td.ones((4, 3))) == 4
    with pytest.raises(td.ShapeError, match="b has no value until the graph runs"):
        len(x)
    with pytest.raises(TypeError, match="A scalar tensor has no length"):
        list(td.ones(()))


def test_item_assignment():
    with pytest.raises(TypeError) as caught:
        td.ones(2)[0] = 1
    assert str(caught.value) == (
        "Tensors are immutable, so they do not support item assignment.\n"
        "Write x = x.at[index].set(value), or .add(value)."
    )


def test_nothing_can_change_a_tensor():
    source = np.ones(2, np.float32)
    for x in (td.asarray(source), td.run(td.asarray(source) * 1)):
        source[0] = x.numpy()[0] = np.asarray(x)[0] = np.from_dlpack(x)[0] = 5
        alias = x
        alias += 1
        assert x.numpy().tolist() == [1, 1]
        source[0] = 1
    with pytest.raises(AttributeError):
        x.shape = (1, 2)
    with pytest.raises(TypeError, match=r"make one with td\.asarray"):
        td.Tensor([1.0])


def test_equality_is_elementwise_and_hashing_is_by_identity():
    a, b = td.asarray([1, 2]), td.asarray([1, 2])
    assert (a == b).numpy().tolist() == [True, True]
    assert len({a, b, a}) == 2


@pytest.mark.parametrize("compare", [lambda x: x == [1, 2], lambda x: x + (1, 2)])  # noqa: RUF005
def test_a_list_is_not_an_operand(compare):
    with pytest.raises(TypeError, match=r"Make one with td\.stack or td\.asarray"):
        compare(td.asarray([1, 2]))


def test_an_array_on_the_left_gives_a_tensor():
    x, a = td.ones(2), np.ones(2, np.float32)
    for result in (a + x, a @ x, a < x, a == x, np.float32(2) * x):
        assert result.kind is td.Build


def test_readers_run_a_closed_expression():
    x = td.asarray(1.25) * 2
    assert (float(x), int(x), bool(x), complex(x), f"{x:.2f}") == (2.5, 2, True, 2.5, "2.50")
    assert np.asarray(x) == np.from_dlpack(x) == x.numpy() == 2.5
    with pytest.raises(td.ShapeError, match='shape "2" in `if` or bool'):
        bool(td.ones(2) > 0)


@pytest.mark.parametrize("shape", [(), (0,), (2, 1)])
@pytest.mark.parametrize("dtype", HOST_DTYPES)
def test_every_dtype_survives_a_run_and_a_pickle(dtype, shape):
    array = np.full(shape, 1, dtype.type)
    if dtype is td.String:
        array.fill(b"a\0")
    x = td.asarray(array)
    result = td.run(td.ensure_shape(x, shape))
    for y in (x, result, pickle.loads(pickle.dumps(result))):
        assert (y.dtype, y.shape, y.numpy().dtype) == (dtype, shape, array.dtype)
        assert y.numpy().tolist() == array.tolist()
        assert repr(y).startswith(f"<Tensor[Value, {dtype}]")


def test_a_copy_is_the_same_tensor():
    x = td.placeholder("", td.Float32)
    assert copy.copy(x) is copy.deepcopy([x])[0] is x


def test_printing_computes_nothing_and_is_brief():
    assert repr(td.asarray(1) // 0) == '<Tensor[Build, Int32] "" from floor_divide>'
    assert len(repr(td.asarray(np.zeros((1000, 1000))))) < 400


def test_a_long_chain_builds_prints_and_is_freed():
    first = x = td.asarray(0.0)
    for _ in range(100_000):
        x = -x
    assert repr(x) == '<Tensor[Build, Float32] "" from negative>'
    assert copy.deepcopy(x) is x
    alive = weakref.ref(first)
    gc.disable()
    try:
        del first, x
        assert alive() is None
    finally:
        gc.enable()


def test_a_missing_method_names_the_function():
    with pytest.raises(AttributeError, match=r"write td\.reshape\(x, \.\.\.\)"):
        td.ones(2).reshape(2, 1)


def test_a_dtype_prints_its_name_and_pickles():
    assert (str(td.Float32), repr(td.Float32)) == ("Float32", "tfdsl.Float32")
    assert pickle.loads(pickle.dumps(td.Float32)) is td.Float32


def test_a_union_of_kinds_is_a_hint():
    @td.checked
    def fixed(x: td.Tensor[td.Value | td.Ref, td.Float32]):
        return x

    assert float(fixed(td.asarray(1.0))) == float(fixed(td.variable(1.0))) == 1
    with pytest.raises(TypeError, match="Value"):
        fixed(td.ones(()))
