"""Reads what tfdsl wrote to one folder, and writes the same formats to another. It has no tfdsl."""

import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
import tensorflow as tf
from tensorflow.core.framework import function_pb2

v1 = tf.compat.v1
ours, theirs = map(Path, sys.argv[1:])
W = np.arange(12, dtype=np.float32).reshape(4, 3)
X = np.ones((2, 4), np.float32)
same = np.testing.assert_allclose


def partitioned_saver(version):
    partitioner = v1.fixed_size_partitioner(2)
    w = v1.get_variable("dense/w", initializer=tf.constant(W), partitioner=partitioner)
    return tf.convert_to_tensor(w), v1.train.Saver(write_version=version)


for name, version in (("v1", 1), ("v2", 2)):
    with tf.Graph().as_default(), v1.Session() as session:
        w, saver = partitioned_saver(version)
        path = str(ours / name)
        saver.restore(session, path if version == 1 else tf.train.latest_checkpoint(path))
        same(session.run(w), W)
        (theirs / name).mkdir()
        saver.save(session, str(theirs / name / "model"), write_meta_graph=False)

same(safetensors.numpy.load_file(ours / "a.safetensors")["dense.w"], W)
safetensors.numpy.save_file({"dense.w": W}, theirs / "a.safetensors")

for option in ("", "GZIP", "ZLIB"):
    (record,) = tf.data.TFRecordDataset(str(ours / f"records{option}"), option)
    same(
        tf.io.parse_single_example(record, {"w": tf.io.FixedLenFeature((4, 3), "float32")})["w"], W
    )
    with tf.io.TFRecordWriter(str(theirs / f"records{option}"), option) as writer:
        feature = {"w": {"float_list": {"value": W.ravel()}}}
        writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())

with tf.Graph().as_default(), v1.Session() as session:
    tf.graph_util.import_graph_def(v1.GraphDef.FromString((ours / "graph").read_bytes()), name="")
    session.run("init")
    same(session.run("y:0", {"x:0": X}), X @ W)

# The exported function reverses its gradient.
library = function_pb2.FunctionDefLibrary.FromString((ours / "library").read_bytes())
holder = v1.GraphDef(library=library)
holder.node.add(name="x", op="Placeholder").attr["dtype"].type = tf.float32.as_datatype_enum
holder.node.add(name="y", op="Product", input=["x"])
with tf.Graph().as_default(), v1.Session() as session:
    x, y = tf.graph_util.import_graph_def(holder, return_elements=["x:0", "y:0"])
    value, (slope,) = session.run([y, tf.gradients(y, x)], {x: X})
    same(value, X @ W)
    same(slope, -X * W.sum(1))

product = tf.function(lambda x: x @ W, input_signature=[tf.TensorSpec((None, 4), name="x")])
with tf.Graph().as_default() as graph:
    tf.identity(product(v1.placeholder(tf.float32, (None, 4), "x")), "y")
tf.io.write_graph(graph, str(theirs), "graph", as_text=True)
(theirs / "library").write_bytes(graph.as_graph_def().library.SerializeToString())

same(tf.saved_model.load(str(ours / "served")).signatures["serving_default"](x=X)["value"], X @ W)
lite = tf.lite.TFLiteConverter.from_saved_model(str(ours / "served")).convert()
same(tf.lite.Interpreter(model_content=lite).get_signature_runner()(x=X)["value"], X @ W)
lite = tf.lite.TFLiteConverter.from_saved_model(str(ours / "network")).convert()
images, wanted = np.load(ours / "network.npz").values()
same(
    tf.lite.Interpreter(model_content=lite).get_signature_runner()(x=images)["value"], wanted, 1e-4
)

model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(3, use_bias=False)])
model.set_weights([W])
model.export(theirs / "served", verbose=False)
tf.train.Checkpoint(w=tf.Variable(W)).save(theirs / "objects" / "model")

assert "tfdsl" not in sys.modules
