"""A process without tfdsl reads what we write, and we read what it writes."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32
from tfdsl.runtime.backend.internals import private_api

W = td.asarray(np.arange(12, dtype=np.float32).reshape(4, 3))
X = td.ones((2, 4))
COMPRESSIONS = {"": None, "GZIP": "gzip", "ZLIB": "zlib"}


@frozen
class Weights:
    w: Annotated[F32, "4 3"]


def product(x: Annotated[F32, "n 4"]) -> Annotated[F32, "n 3"]:
    return x @ W


def reversing(x: Annotated[F32, "n 4"]) -> Annotated[F32, "n 3"]:
    return td.custom_gradient(lambda x: (x, lambda g: -g))(x) @ W


def network(x: Annotated[F32, "n 6 6 1"]) -> Annotated[F32, "n 5"]:
    key = td.random.key(0)
    conv, dense = td.run((td.nn.Conv2d.init(key, 1, 4, 3), td.nn.Dense.init(key, 16, 5)))
    pooled = td.nn.max_pool2d(td.nn.relu(conv(x)), 2)
    return td.nn.softmax(dense(td.reshape(pooled, (x.shape[0], 16))))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    ours, theirs = tmp_path_factory.mktemp("ours"), tmp_path_factory.mktemp("theirs")
    sliced = {"dense": {"w": td.io.Partitioned([W[:, :1], W[:, 1:]], 1)}}
    td.io.save_v1(ours / "v1", sliced)
    td.io.save(ours / "v2", sliced)
    td.io.save(ours / "a.safetensors", sliced)
    for name, compression in COMPRESSIONS.items():
        td.io.write_examples(ours / f"records{name}", [Weights(W)], compression=compression)
    x = td.placeholder("n 4", td.Float32)
    graph = td.io.export_graph({"y": x @ td.variable(W)}, {"x": x})
    (ours / "graph").write_bytes(graph.SerializeToString())
    (ours / "library").write_bytes(td.io.export_function(reversing, "Product").SerializeToString())
    td.io.export_saved_model(ours / "served", product)
    td.io.export_saved_model(ours / "network", network)
    images = td.random.normal(td.random.key(1), (3, 6, 6, 1))
    np.savez(ours / "network.npz", images.numpy(), network(images).numpy())

    script = Path(__file__).with_name("plain_tensorflow.py")
    done = subprocess.run([sys.executable, script, ours, theirs], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return theirs


@pytest.mark.parametrize("name", ["v1", "v1/model", "v2", "v2/model.index", "a.safetensors"])
def test_checkpoints(theirs, name):
    assert td.tree.equal(td.io.load(theirs / name, like={"dense": Weights(0 * W)})["dense"].w, W)


def test_an_object_based_checkpoint(theirs):
    stored = td.io.read_checkpoint(theirs / "objects")
    assert td.tree.equal(stored["w/.ATTRIBUTES/VARIABLE_VALUE"], W)


@pytest.mark.parametrize("name", COMPRESSIONS)
def test_examples(theirs, name):
    assert td.tree.equal(
        list(td.io.read_examples(theirs / f"records{name}", Weights)), [Weights(W)]
    )


def test_a_graph_a_function_and_a_saved_model(theirs):
    graph = td.io.import_graph(theirs / "graph")
    library = theirs / "library"
    name = (
        private_api("FunctionDefLibrary")
        .FromString(library.read_bytes())
        .function[0]
        .signature.name
    )
    for f in (
        lambda x: graph.tensor("y", "n 3", td.Float32, {"x": x}),
        td.io.import_function(library, name)(reversing),
        td.io.import_saved_model(theirs / "served")(reversing),
    ):
        y, pullback = td.vjp(f, X)
        assert td.tree.equal((y, pullback(td.ones((2, 3)))), (X @ W, td.ones((2, 3)) @ W.T))
