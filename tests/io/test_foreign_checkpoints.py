"""Checkpoints and models as other programs write them."""

import json
import uuid
from typing import Annotated

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import tfdsl as td
from tfdsl.io._files import message_class

WEIGHTS = {"dense.kernel": np.arange(6, dtype="f").reshape(2, 3), "dense.bias": np.ones(3, "f")}
FILES = {"dense.kernel": "model-1.safetensors", "dense.bias": "model-2.safetensors"}


def write_shards(folder, listed=FILES):
    folder.mkdir(exist_ok=True)
    for name, file in FILES.items():
        safetensors.numpy.save_file({name: WEIGHTS[name]}, folder / file)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 36}, "weight_map": listed}))
    return index


def test_sharded_safetensors(tmp_path):
    index, ram = write_shards(tmp_path / "model"), f"ram://{uuid.uuid4().hex}"
    # Hugging Face's cache keeps each file elsewhere, behind a link.
    (shard := index.with_name("model-1.safetensors")).rename(tmp_path / "blob")
    shard.symlink_to("../blob")
    for file in index.parent.iterdir():
        tf.io.gfile.copy(str(file), f"{ram}/{file.name}")
    for path in (index, f"{ram}/{index.name}"):
        dense = td.io.load(path, like={"dense": td.nn.Dense(td.zeros((2, 3)), td.zeros(3))})[
            "dense"
        ]
        np.testing.assert_array_equal(dense.kernel, WEIGHTS["dense.kernel"])
        np.testing.assert_array_equal(dense.bias, WEIGHTS["dense.bias"])
        block = td.io.read_checkpoint(path).slice("dense.kernel", (1, 1), (1, 2))
        assert block.numpy().tolist() == [[4, 5]]
    with pytest.raises(td.io.FormatError, match=r"index\.json.*the index of a sharded model"):
        td.io.read_checkpoint(index.parent)


@pytest.mark.parametrize(
    "name", ["../x.safetensors", "a/../../x.safetensors", "..\\x", "{}", "file://{}", "ram://x", ""]
)
def test_an_index_cannot_name_a_file_outside_its_folder(tmp_path, name):
    safetensors.numpy.save_file(WEIGHTS, outside := tmp_path / "x.safetensors")
    index = write_shards(tmp_path / "model", {"dense.bias": name.format(outside)})
    with pytest.raises(td.io.FormatError, match="not inside its folder"):
        td.io.read_checkpoint(index)


def test_faults_of_an_index_name_the_file_and_the_cause(tmp_path):
    for listed, message in [
        ({"w": "model-3.safetensors"}, 'its shard "model-3.safetensors" is missing'),
        ({"w": "model-1.safetensors"}, 'its shard "model-1.safetensors" has no tensor "w"'),
        ({"w": 1}, 'it has no "weight_map"'),
    ]:
        with pytest.raises(td.io.FormatError, match=rf"index\.json: {message}"):
            td.io.read_checkpoint(write_shards(tmp_path, listed))
    index = write_shards(tmp_path)
    (tmp_path / "model-2.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(td.io.FormatError, match=r"model-2\.safetensors: it is a Git LFS pointer"):
        td.io.read_checkpoint(index)
    index.write_text("{")
    with pytest.raises(td.io.FormatError, match="it is not JSON"):
        td.io.read_checkpoint(index)


def test_a_tensor_that_the_index_omits_is_not_dropped(tmp_path):
    index = write_shards(tmp_path, {"dense.bias": "model-2.safetensors"})
    safetensors.numpy.save_file(WEIGHTS, tmp_path / "model-2.safetensors")
    assert list(td.io.read_checkpoint(index)) == sorted(WEIGHTS)


def test_an_object_checkpoint_loads_by_any_path_to_a_variable(tmp_path):
    layer = tf.Module()
    layer.kernel, layer.bias = tf.Variable([[1.0, 2.0]]), tf.Variable([3.0, 4.0])
    odd = {"a/b.c": tf.Variable(5)}
    # The kernel is stored as "tied", which is its shortest path.
    root = tf.train.Checkpoint(layers=[layer], tied=layer.kernel, odd=odd)
    tf.train.CheckpointManager(root, tmp_path, 1).save()
    like = {"layers": [td.nn.Dense(td.zeros((1, 2)), td.zeros(2))], "odd": {"a/b.c": td.asarray(0)}}
    found = td.io.load(tmp_path, like=like)
    assert [x.numpy().tolist() for x in td.tree.leaves(found)] == [[[1, 2]], [3, 4], 5]
    state = td.variables({"tied": td.zeros((1, 2)), "save_counter": td.zeros((), td.Int64)})
    td.io.restore(tmp_path, state, partial=True)
    assert int(state.read()["save_counter"]) == 1 and float(state.read()["tied"][0, 1]) == 2
    with pytest.raises(td.io.MismatchError, match="layers/0/bias: not in the tree"):
        td.io.load(tmp_path, like={"tied": td.zeros((1, 2))})
    with pytest.raises(td.io.MismatchError, match='tied: stored as Float32 "1 2"'):
        td.io.load(tmp_path, like={"tied": td.zeros(2)}, partial=True)
    key = "tied/.ATTRIBUTES/VARIABLE_VALUE"
    assert key in td.io.read_checkpoint(tmp_path)
    assert td.io.load(tmp_path, like={key: td.zeros((1, 2))}, partial=True)[key].numpy().sum() == 3


@pytest.mark.parametrize("is_resource", [True, False])
def test_a_meta_graph_with_its_checkpoint(tmp_path, is_resource):
    v1, prefix = tf.compat.v1, str(tmp_path / "model.ckpt")
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        w = v1.get_variable("dense/w", initializer=[1.0, 1.0], use_resource=is_resource)
        tf.reduce_sum(x * w, 1, name="y")
        session.run(w.assign([2.0, 3.0]))
        (saver := v1.train.Saver()).save(session, prefix)
        meta = saver.export_meta_graph(str(tmp_path / "text"), as_text=True)
    for node in meta.graph_def.node:
        node.device = "/job:ps/task:3"
    for source in (f"{prefix}.meta", tmp_path / "text", meta, meta.SerializeToString()):
        graph = td.io.import_graph(source)
        y = graph.tensor("y", "n", td.Float32, {"x": td.ones((1, 2))})
        assert float(y[0]) == 2
        td.io.restore(prefix, graph.variables)
        assert float(y[0]) == 5
    (tmp_path / "short.meta").write_bytes(meta.SerializeToString()[:-9])
    with pytest.raises(td.io.FormatError, match=r"short\.meta.*cut short"):
        td.io.import_graph(tmp_path / "short.meta")


class Keras2Optimizer(tf.Module):
    """The protocol by which TensorFlow saves the slots of Keras 2's optimizers."""

    _object_identifier = "optimizer"

    def __init__(self, variable, slot):
        self.iterations = tf.Variable(7)
        self.get_slot_names = lambda: ["m"]
        self.get_slot = lambda x, name: slot if x is variable else None


def test_a_keras_2_saved_model_with_optimizer_slots(tmp_path):
    root, slot = tf.Module(), tf.Variable([10.0, 20.0])
    root.w = tf.Variable([1.0, 2.0])
    root.optimizer = Keras2Optimizer(root.w, slot)
    serve = tf.function(lambda x: x * root.w + slot).get_concrete_function(tf.TensorSpec([2]))
    tf.saved_model.save(root, str(tmp_path), serve)
    content = (tmp_path / "saved_model.pb").read_bytes()
    (graph,) = message_class("SavedModel").FromString(content).meta_graphs
    assert any(node.slot_variables for node in graph.object_graph_def.nodes)

    @td.io.import_saved_model(tmp_path)
    def served(x: Annotated[td.F32, "2"]) -> Annotated[td.F32, "2"]: ...

    assert served(td.ones(2)).numpy().tolist() == [11, 22]
    assert (tmp_path / "saved_model.pb").read_bytes() == content
