"""`td.raw`, against `tf.raw_ops`."""

import inspect
from typing import Annotated

import numpy as np
import pytest
import tensorflow as tf

import tfdsl as td
from tests.mypy.programs import mypy
from tests.raw_ops.uses import USES, X
from tfdsl import F32, I32, I64, raw
from tfdsl.raw_ops import stubs
from tfdsl.raw_ops.definitions import op_names


def for_tensorflow(value):
    if isinstance(value, list):
        return list(map(for_tensorflow, value))
    if isinstance(value, np.ndarray):
        return tf.make_tensor_proto(value)
    return tf.as_dtype(value.name) if isinstance(value, type) else value


@pytest.mark.parametrize(("name", "inputs", "attributes"), USES, ids=[use[0] for use in USES])
def test_equals_tensorflow(name, inputs, attributes):
    op = getattr(tf.raw_ops, name)
    given = dict(zip(inspect.signature(op).parameters, inputs, strict=False))
    given |= {key: for_tensorflow(value) for key, value in attributes.items()}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        symbolic = op(**given)
        expected = session.run(symbolic)
    built = getattr(raw, name)(*inputs, **attributes)
    if isinstance(symbolic, tf.Operation):
        assert isinstance(built, td.ControlNode) and td.run(built) is None
        return
    outputs = td.tree.leaves(built), td.tree.leaves(td.run(built)), tf.nest.flatten(expected)
    for y, found, wanted, like in zip(*outputs, tf.nest.flatten(symbolic), strict=True):
        assert y.dtype.name == like.dtype.name and found.shape == np.shape(wanted)
        assert y.kind is (td.Value if like.op.op_def.is_stateful else td.Build)
        if like.shape.is_fully_defined():
            assert y.shape == found.shape
        if y.dtype is td.String:
            assert found.numpy().tolist() == np.asarray(wanted, object).tolist()
        else:
            np.testing.assert_allclose(found.numpy(), wanted, rtol=1e-5, atol=1e-6)


def test_every_wrapper_is_made_and_the_table_is_broad():
    names = op_names()
    assert len(names) > 1400 and len({use[0] for use in USES}) >= 150
    assert all("name" in inspect.signature(getattr(raw, name)).parameters for name in names)


def test_the_stub_is_not_stale():
    assert stubs.STUB.read_text() == stubs.stub_text(), "run `make raw`"


def test_mypy_reads_the_stub_only_for_programs_that_use_it(tmp_path):
    (tmp_path / "plain.py").write_text("import tfdsl as td\n\nx = td.ones(2)\n")
    (tmp_path / "cache").mkdir()
    assert not mypy(tmp_path, tmp_path / "cache", "--no-sqlite-cache", "plain.py")
    read = {path.name for path in (tmp_path / "cache").glob("*/tfdsl/*")}
    assert "ops" in read and "raw" not in read


def test_names_pass_through_tensorflows_inference():
    @td.function
    def f(x: Annotated[F32, "n d"], w: Annotated[F32, "d 5"]) -> Annotated[F32, "5 n"]:
        return raw.Transpose(raw.Softsign(raw.MatMul(x, w)), [1, 0]) + raw.Fill(
            [5, x.shape[0]], 1.0
        )

    assert [f(td.ones((n, 3)), td.ones((3, 5))).shape for n in (2, 7)] == [(5, 2), (5, 7)]
    assert f.trace_count == 1


def test_an_unknown_rank_is_settled_by_ensure_shape():
    y = raw.ParseTensor(raw.SerializeTensor(X), out_type=td.Float32)
    with pytest.raises(td.ShapeError, match="ensure_shape"):
        td.sum(y, axis=0)
    np.testing.assert_array_equal((td.ensure_shape(y, "n 4") + 1).numpy(), X + 1)
    with pytest.raises(td.RunError):
        td.run(td.ensure_shape(y, "n 5"))


def test_functions_as_attributes():
    def small(i: Annotated[I32, ""]):
        return i < 100

    (last,) = raw.While([td.asarray(3)], cond=small, body=td.function(lambda i: i * 2))
    picked = raw.Case(1, [X], Tout=[td.Float32], branches=[td.sin, lambda x: x + td.asarray(X)])
    assert int(last) == 192 and type(picked) is td.ListOf
    np.testing.assert_array_equal(picked[0].numpy(), 2 * X)


def test_a_dataset_of_variants():
    def square(x: Annotated[I64, ""]):
        return x * x

    def add(total: Annotated[I64, ""], x: Annotated[I64, ""]):
        return total + x

    items = {"output_types": [td.Int64], "output_shapes": [()]}
    squares = raw.MapDataset(raw.RangeDataset(0, 5, 1, **items), [], f=square, **items)
    (total,) = raw.ReduceDataset(squares, [td.zeros((), td.Int64)], [], f=add, **items)
    assert int(total) == 30


@pytest.mark.parametrize("config", [None, {}])
def test_a_handle_belongs_to_its_session(config):
    table = raw.MutableHashTableV2(key_dtype=td.String, value_dtype=td.Int32)
    td.add_initializer(raw.LookupTableInsertV2(table, ["a"], [1]))
    size = raw.LookupTableSizeV2(table)
    with td.Session(config=config):
        td.run(raw.LookupTableInsertV2(table, ["b"], [2]))
        assert raw.LookupTableFindV2(table, ["b", "c", "a"], -1).numpy().tolist() == [2, -1, 1]
    with td.Session(config=config):
        assert int(size) == 1


def test_variables_as_handles_and_as_references():
    v = td.variable(td.zeros(3))
    td.run(raw.ResourceScatterAdd(v, [0], [1.0]))
    assert raw.ScatterAdd(v, [2], [5.0]).numpy().tolist() == [1, 0, 5]
    td.run(raw.ApplyGradientDescent(v, 0.5, td.ones(3)))
    assert v.numpy().tolist() == [0.5, -0.5, 4.5]
    fresh = raw.VariableV2(shape=(2,), dtype=td.Int32)
    assert fresh.kind is td.Ref and not raw.IsVariableInitialized(fresh)
    td.run(raw.Assign(fresh, [1, 2]))
    assert fresh.numpy().tolist() == [1, 2]


def test_an_older_queue():
    queue = raw.FIFOQueue(component_types=[td.Int32])
    td.run(raw.QueueEnqueue(queue, [td.asarray(4)]))
    assert int(td.run(raw.QueueDequeue(queue, component_types=[td.Int32]))[0]) == 4


def test_effects_are_never_merged():
    a, b = td.run([raw.RandomUniform([8], dtype=td.Float32) for _ in range(2)])
    assert not td.tree.equal(a, b)


def test_quantized_values_go_back_in():
    quantized = td.run(raw.QuantizeV2(X, 0.0, 1.0, T=raw.QUInt8))
    np.testing.assert_allclose(raw.Dequantize(*quantized).numpy(), X, atol=1 / 255)


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_transforms_apply(backend):
    found = td.run(td.vmap(td.grad(lambda x: td.sum(raw.Softsign(x))))(X), backend=backend)
    np.testing.assert_allclose(found.numpy(), 1 / (1 + X) ** 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("wrong", "error", "words"),
    [
        (
            lambda: raw.DynamicStitch([[0], [1]], [X]),
            td.ShapeError,
            'attribute "N" must be equally long .got 2 in "indices" and 1 in "data"',
        ),
        (lambda: raw.Softsign(td.arange(2)), td.DTypeError, "must be one of Float16"),
        (lambda: raw.AddV2(X, td.arange(2)), td.DTypeError, 'Float32, as "x" has'),
        (lambda: raw.MatMul(X, X), td.ShapeError, 'Cannot apply MatMul to "3 4" and "3 4"'),
        (lambda: raw.MirrorPad(X, [[0, 0]] * 2, mode="WRAP"), ValueError, '"REFLECT"'),
        (lambda: raw.LeakyRelu(X, alpha="a"), TypeError, "must be a float"),
        (lambda: raw.Cast(X), TypeError, "DstT"),
        (lambda: raw.Assign(td.asarray(X), X), TypeError, "takes a variable"),
        (lambda: raw.matmul, AttributeError, 'Did you mean "MatMul"'),
        (lambda: raw.BatchFFT, AttributeError, "has removed"),
        (lambda: raw.StringToNumber("a").numpy(), td.RunError, r"test_raw.py:\d+: StringToNumber"),
    ],
)
def test_mistakes(wrong, error, words):
    with pytest.raises(error, match=words):
        wrong()
