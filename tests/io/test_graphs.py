from pathlib import Path

import numpy as np
import pytest

import tfdsl as td

MNIST = Path(__file__).parents[3] / "shared" / "data" / "mnist"


@pytest.mark.skipif(not MNIST.is_dir(), reason="the real MNIST graph is not beside this checkout")
def test_the_real_mnist_graph_with_its_v1_checkpoints():
    graph = td.io.import_graph(MNIST / "MNIST.pb")
    images = td.data.read_idx(next(MNIST.glob("sample-images*")), "n 28 28", td.UInt8)
    labels = td.data.read_idx(next(MNIST.glob("sample-labels*")), "n", td.UInt8).numpy()
    raw = td.astype(td.reshape(images, (-1, 784)), td.Float32)
    with td.Session():
        td.io.restore(MNIST / "MNISTWts.ckpt", {"weights": graph.variable("weights")})
        td.io.restore(MNIST / "MNISTBias.ckpt", {"bias": graph.variable("Variable")})
        found = graph.tensor("test/ArgMax", "n", td.Int64, {"x-input": raw / 255}).numpy()
        lone = graph.tensor("test/ArgMax", "1", td.Int64, {"x-input": raw[:1]}).numpy()
    assert (found == labels).sum() == 453
    assert found[:10].tolist() == [4, 2, 0, 9, 6, 6, 3, 1, 2, 0] and lone == labels[0]


def test_each_operator_exports_its_own_op():
    c = td.asarray(0.0)
    for x, root in [
        (c, "Const"),
        (1 + c, "AddV2"),
        (1 * c, "Mul"),
        (1 - c, "Sub"),
        (abs(c), "Abs"),
        (td.sign(c), "Sign"),
        (-c, "Neg"),
        (1 + c * 2, "AddV2"),
        ((1 + c) * 2, "Mul"),
    ]:
        nodes = {node.name: node for node in td.io.export_graph(x).node}
        node = nodes["value"]
        while node.op == "Identity":
            node = nodes[node.input[0]]
        assert node.op == root


def looping():
    x = td.placeholder("n 2", td.Float32)
    total = td.scan(lambda total, row: (total + row * row, ()), td.zeros(2), x)[0]
    return td.io.export_graph({"total": total, "third": x[td.asarray(2)]}, {"x": x})


@pytest.mark.parametrize(
    "saved",
    [
        lambda graph: graph.SerializeToString(),
        lambda graph: str(graph).encode(),
        lambda graph: str(graph).replace("\n", "\r\n").encode("utf-8-sig"),
    ],
    ids=["binary", "text", "windows"],
)
def test_a_graph_with_functions_is_imported_and_differentiated(tmp_path, saved):
    (tmp_path / "graph").write_bytes(saved(looping()))
    graph, x = td.io.import_graph(tmp_path / "graph"), td.asarray([[1.0, 2.0], [3.0, 4.0]])
    total, pullback = td.vjp(lambda x: graph.tensor("total", "2", td.Float32, {"x": x}), x)
    assert td.tree.equal((total, pullback(td.ones(2))), (td.asarray([10.0, 20.0]), 2 * x))
    with pytest.raises(td.RunError, match="out of range"):
        td.run(graph.tensor("third", "2", td.Float32, {"x": x}))


def test_names_dtypes_shapes_and_inputs_are_checked():
    graph, x = td.io.import_graph(looping()), td.ones((3, 2))
    for arguments, error, words in [
        (("totl", "2", td.Float32), LookupError, 'Did you mean "total"'),
        (("total:1", "2", td.Float32), LookupError, "has 1 outputs"),
        (("total", "2", td.Int32), td.DTypeError, "has dtype Float32"),
        (("total", "2", td.Float32), ValueError, r"needs the placeholders \['x'\]"),
        (("total", "3", td.Float32, {"x": x}), td.ShapeError, 'must have shape "3"'),
        (("total", "2", td.Float32, {"x": x.T}), td.ShapeError, 'The input "x"'),
    ]:
        with pytest.raises(error, match=words):
            graph.tensor(*arguments)


def test_a_file_that_is_no_graph_is_named(tmp_path):
    whole = looping().SerializeToString()
    for bad in (b"", b"<html></html>", whole[:-9], b'node { name: "a" op: "Unheard" }'):
        (tmp_path / "graph.pb").write_bytes(bad)
        with pytest.raises(td.io.FormatError, match=r"graph\.pb"):
            td.io.import_graph(tmp_path / "graph.pb")


def test_variables_keep_their_traits_and_effects_run(tf):
    traits = {"trainable": False, "synchronization": "on_read", "aggregation": "sum"}
    count = td.variable(td.asarray([1.0, 2.0]), name="count", **traits)
    stored = td.io.export_graph({"twice": count * 2, "bump": td.assign_add(count, td.ones(2))})
    (described,) = td.io.variable_defs(count)
    graph = td.io.import_graph(stored, variable_defs=[described])
    assert td.io.variable_defs(graph.variables) == [described]
    td.run(graph.effect("bump"))
    assert graph.tensor("twice", "2", td.Float32).numpy().tolist() == [4, 6]

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(stored, name="")
        theirs = tf.Variable(variable_def=described)
        session.run(theirs.initializer)
        assert session.run(theirs).tolist() == [1, 2] and not theirs.trainable
        assert (theirs.synchronization.name, theirs.aggregation.name) == ("ON_READ", "SUM")


def test_parts_have_slice_information():
    parts = td.io.Partitioned([td.variable(np.zeros((n, 4), np.float32)) for n in (1, 2)])
    info = td.io.variable_defs({"table": parts})[1].save_slice_info_def
    assert (info.full_name, info.full_shape, info.var_offset) == ("table", [3, 4], [1, 0])
