"""Exports convert to TFLite's built-in ops, and give the same values there."""

import importlib

import numpy as np
import pytest
import tensorflow as tf

import tfdsl as td
from tests.examples.models import MODELS
from tests.io.lite import assert_same_in_tflite
from tests.ops.harness import sample

pytestmark = pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")

INF, NAN, MAX = np.inf, np.nan, np.finfo(np.float32).max
SPECIAL = np.float32(
    [[INF, NAN, MAX, NAN, INF, -INF, MAX], [0, -0.0, 1, 0, 1, -0.0, -MAX], [3, 1, INF, 2, 2, 5, -1]]
)


def orderings(x):
    return (
        *td.top_k(x, 4),
        td.argsort(x),
        td.argsort(x, axis=0, descending=True),
        td.sort(x),
        td.argmax(x, axis=1),
        td.argmin(x, axis=0),
    )


@pytest.mark.parametrize("x", [SPECIAL, np.int32([[2**31 - 1, 0, -(2**31), 0, -1]] * 2)])
def test_orderings_keep_their_ties_and_special_values(tmp_path, x):
    assert_same_in_tflite(tmp_path, orderings, x)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_exported_orderings_agree_with_ours_on_both_backends(jit_compile):
    inlined = td.io.to_tensorflow(td.vmap(orderings))
    found = tf.function(inlined, jit_compile=jit_compile, autograph=False)(tf.constant([SPECIAL]))
    for y, wanted in zip(found, td.run(orderings(td.asarray(SPECIAL))), strict=True):
        np.testing.assert_array_equal(y[0], wanted)


def test_a_float_converts_to_pixels(tmp_path):
    assert_same_in_tflite(tmp_path, lambda x: td.astype(x, td.UInt8), np.float32([-1, 7.9, 300]))


def test_a_norm_converts_and_still_does_not_overflow(tmp_path):
    x = np.float32([[3, -4], [3e30, 4e30], [0, 0]])
    assert_same_in_tflite(tmp_path, lambda x: td.linalg.vector_norm(x, axis=1), x)


def test_argmax_is_exported_over_numbers_as_onnx_needs():
    graph = td.io.export_graph({"y": td.argmax(td.placeholder("n", td.Float32))})
    nodes, pending, found = {node.name: node for node in graph.node}, ["y"], set()
    while pending:
        node = nodes[pending.pop().lstrip("^").partition(":")[0]]
        pending += node.input
        found |= {node.attr["T"].type} if node.op == "ArgMax" else set()
    assert found == {tf.int32.as_datatype_enum}


def test_a_sum_along_a_dynamic_axis_converts_and_stays_accurate(tmp_path):
    def pool(x):
        return td.mean(x, axis=0), td.sum(x, axis=(0, 2), keepdims=True), td.var(x, axis=0)

    assert_same_in_tflite(tmp_path, pool, np.arange(24, dtype=np.float32).reshape(4, 3, 2))
    served = tf.saved_model.load(str(tmp_path)).signatures["serving_default"]
    np.testing.assert_allclose(served(x0=tf.fill((2**20, 3, 2), 0.1))["0"], 0.1, rtol=1e-4)


def forward(name, module, model):
    return {
        "graph_network": lambda *graph: model(module.Graph(*graph)),
        "transformer": lambda tokens: model(tokens, model.empty_caches(tokens.shape[0]))[0],
        "vae": lambda x: model.decode(model.encode(x)[0]),
        "vit": lambda images: model(module.cut(images, model.p)),
    }.get(name, model)


@pytest.mark.parametrize("name", sample(MODELS, 6))
def test_an_example_model_with_argmax_on_top(tmp_path, name):
    module = importlib.import_module(f"examples.models.{name}")
    model, batch, *_ = td.run(module.example(td.random.key(0)))

    def classify(*inputs):
        scores = forward(name, module, model)(*inputs)
        return scores, td.argmax(scores, axis=-1)

    arrays = [x.numpy() for x in td.tree.leaves(batch)]
    # docs/files.md names the ops that these two would need for a dynamic size.
    is_dynamic = name not in ("lstm", "graph_network")
    assert_same_in_tflite(tmp_path, classify, *arrays, is_batch_dynamic=is_dynamic)
