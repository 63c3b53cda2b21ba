"""The passes change no result: each program is run with them on and with them off."""

import importlib
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import tfdsl as td
from tests.examples.models import MODELS
from tests.ops.harness import on_request
from tfdsl.runtime.backend import cache, executables, passes
from tfdsl.runtime.backend.executables import Executable
from tfdsl.runtime.backend.passes import graph_ops

IMAGES = np.random.default_rng(0).normal(size=(2, 4, 6, 3)).astype(np.float32)
MATRICES = IMAGES[..., 0]


def assert_same_on_and_off(monkeypatch, run):
    """Returns the names of the passes that were tried."""
    tried = set()

    def spy(each):
        return each._replace(run=lambda *a: tried.add(each.run.__name__) or each.run(*a))

    monkeypatch.setattr(passes, "PASSES", tuple(map(spy, passes.PASSES)))
    monkeypatch.setattr(passes, "ENABLED", False)
    plain = run()
    assert not tried
    monkeypatch.setattr(passes, "ENABLED", True)
    td.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-5), run(), plain)
    return tried


USUAL = [("cnn", "graph"), ("cnn", "xla"), ("lstm", "graph"), ("transformer", "graph")]
MODELS = [
    pytest.param(name, backend, marks=() if (name, backend) in USUAL else on_request)
    for name in MODELS
    for backend in ("graph", "xla")
]


@pytest.mark.parametrize(("name", "backend"), MODELS)
def test_a_models_loss_and_gradient(name, backend, monkeypatch):
    module = importlib.import_module(f"examples.models.{name}")
    given = td.run(module.example(td.random.key(0)))
    assert assert_same_on_and_off(
        monkeypatch, lambda: td.function(td.value_and_grad(module.loss), backend=backend)(*given)
    )


def pool(x):
    return td.nn.max_pool2d(x, 2)


def descend(x):
    gradient = td.grad(lambda x: td.sum(pool(x * x)))
    return td.while_loop(lambda _: True, lambda x: x - 0.1 * gradient(x), x, max_steps=2)


def transposed_early(x):
    flipped = x.T
    return flipped[:1] + td.sort(x, axis=0) @ flipped


def residual_stream(x):
    y = x[0]
    for _ in range(9):
        y = y + td.tanh(y @ x[1].T) @ x[1] / 9
    return y


def recur(x, reverse=False):
    return td.scan(lambda c, y: (td.tanh(c * y), c * y), x[0], x, reverse=reverse)[1]


def wide_convolution(x, stride):
    kernel = np.random.default_rng(1).normal(size=(3, 3, 129, 128)).astype(np.float32) / 99
    return td.nn.conv2d(td.tile(x, (1, 1, 1, 43)), td.asarray(kernel) * x[0, 0, 0, 0], stride, 1)


PROGRAMS = [
    ("pool_first", IMAGES, lambda x: pool(td.nn.relu(x + x[0, 0, 0]))),
    ("pool_first", IMAGES, lambda x: pool(td.nn.relu(x) + 1)),
    ("pool_first", IMAGES, lambda x: pool(td.nn.relu(x + x[:, ::-1]))),
    ("pool_first", IMAGES, lambda x: pool(x[0, 0, 0] + x)),
    ("pool_first", IMAGES, lambda x: pool(x[:0] + x[0, 0, 0])),
    ("pool_first", IMAGES, td.vmap(lambda x: pool(td.nn.relu(x[None] + x[0, 0])))),
    ("fold_transpose", MATRICES, lambda x: x @ x[0].T),
    ("fold_transpose", MATRICES, lambda x: x[1, 0] @ x[0].T),
    ("fold_transpose", MATRICES, td.vmap(transposed_early)),
    ("fold_transpose", MATRICES, td.vmap(lambda x: td.sort(x) @ x.T)),
    ("flatten_batch", IMAGES, lambda x: x @ x[0, 0, :3]),
    (
        "drop_unused_outputs",
        MATRICES,
        lambda x: td.scan(lambda c, y: (c * y, (c, y)), x[0], x)[1][0],
    ),
    (
        "slice_in_place",
        MATRICES,
        lambda x: td.scan(lambda c, y: (c * y, c), x[0], x, reverse=True)[1],
    ),
    ("slice_in_place", IMAGES, td.vmap(lambda x: td.scan(lambda c, y: (c * y, c), x[0], x)[1])),
    (
        "slice_in_place",
        MATRICES.reshape(2, 4, 1, 1, 1, 1, 1, 1, 2, 3),
        lambda x: td.scan(lambda c, y: (c, -y), (), x)[1],
    ),
    ("reread_slices", MATRICES, lambda x: recur(x[0], reverse=True)),
    ("reread_slices", MATRICES, lambda x: td.scan(lambda c, y: (c * y, recur(c + y)), x[0], x)[1]),
    ("reread_slices", MATRICES, td.vmap(td.remat(recur))),
    ("write_rows_once", MATRICES[0], td.grad(lambda x: td.sum(recur(x)))),
    ("push_and_pop", MATRICES, lambda x: recur(x[0], reverse=True)),
    ("push_and_pop", MATRICES, lambda x: td.scan(lambda c, y: (c * y, recur(c + y)), x[0], x)[1]),
    ("push_and_pop", MATRICES[0], td.grad(lambda x: td.sum(recur(x)))),
    ("run_ops_in_parallel", IMAGES, lambda x: td.tanh(td.tile(x, (99, 9, 1, 1)))[:2] * x[:, :1]),
    ("outline_pool_gradients", IMAGES, descend),
    ("cut_residual_chain", MATRICES, residual_stream),
    ("transpose_left_operand", MATRICES, lambda x: x[0, :, :4] @ x[1]),
    ("transpose_smaller_operand", MATRICES, lambda x: (y := td.tile(x, (1, 3, 2)))[:, :1] @ y.mT),
    ("lay_out_small_products", MATRICES, lambda x: x @ x.mT),
    ("multiply_small_images", IMAGES, lambda x: wide_convolution(x[:, :, :4], 2)),
    ("unpad_gradient", IMAGES, lambda x: wide_convolution(x, 1)),
    ("fuse_bias", IMAGES, lambda x: td.nn.relu(td.nn.conv2d(x, x[:, :2, :3]) + x[0, 0, 0])),
    ("mask_by_product", IMAGES, td.nn.relu),
    ("write_row_in_place", MATRICES, lambda x: x.at[td.argmax(x[:, 0, 0])].set(x[0] * x[1])),
    ("convolve_as_matmul", IMAGES, lambda x: td.nn.conv2d(x, x[:, :2, :3])),
    ("expand_pool_gradient", IMAGES, pool),
]
TESTED_APART = {
    "add_blocks_in_place",
    "add_rows_in_place",
    "gather_ahead",
    "pack_small_tensors",
    "pad_slice_gradient",
    "tile_attention",
    "update_touched_rows",
}
STAGES = {each.run.__name__: each.stage for each in passes.PASSES}


@pytest.mark.parametrize(("name", "x", "f"), PROGRAMS)
def test_a_pass_keeps_values_and_gradients(name, x, f, monkeypatch):
    def both(x):
        return f(x), td.grad(lambda x: td.sum(td.sin(f(x))))(x)

    monkeypatch.setattr(graph_ops, "MIN_ELEMENTS", 1)
    is_xla = STAGES[name] is passes.Stage.XLA_OP or name in ("reread_slices", "write_rows_once")
    backend = "xla" if is_xla else "graph"
    assert name in assert_same_on_and_off(
        monkeypatch, lambda: td.function(both, backend=backend)(x)
    )


@pytest.mark.parametrize("saves_residuals", [True, False])
def test_the_gradient_of_stacked_layers_saves_no_weights(saves_residuals, monkeypatch):
    def loss(weights):
        return td.sum(td.scan(lambda x, w: (td.tanh(x @ w), None), td.ones((2, 4)), weights)[0])

    def note(state, op):
        if op.type == "TensorListPushBack":
            saved.append(op.inputs[1].shape)

    saved, weights = [], MATRICES[:, :, :4]
    monkeypatch.setattr(executables, "optimize_tf_op", note)
    monkeypatch.setattr(cache, "Executable", partial(Executable, save_residuals=saves_residuals))
    found = td.function(td.grad(loss), backend="xla")(weights)
    assert (2, 4) in saved and (4, 4) not in saved
    np.testing.assert_allclose(found, td.grad(loss)(td.asarray(weights)), 1e-4, 1e-6)


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_a_step_of_a_scans_gradient_copies_no_list(backend, monkeypatch):
    def note(state, op):
        if hasattr(op.graph, "_forward_graph"):
            made.append(op.type)

    made = []
    monkeypatch.setattr(executables, "optimize_tf_op", note)
    td.function(td.grad(lambda x: td.sum(recur(x))), backend=backend)(MATRICES[0])
    # XLA turns the write to a new list, for the input's gradient, into an update in place.
    writes = made.count("TensorListSetItem"), made.count("TensorListReserve")
    assert made and writes == ((1, 1) if backend == "xla" else (0, 0))


@pytest.mark.parametrize("padding", ["valid", "same", 1])
@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_pooling_first_keeps_nans_and_infinities(backend, padding, monkeypatch):
    x, bias = IMAGES.copy(), np.array([np.inf, -np.inf, 1], np.float32)
    x[0, 0, 0], x[0, 2, 2], x[1, 0, 0] = -np.inf, np.inf, np.nan

    def f(x, bias):
        inputs = td.nn.relu(x + bias), td.nn.relu(x) + bias, x + 1 + bias
        return [td.nn.max_pool2d(y, 2, padding=padding) for y in inputs]

    assert_same_on_and_off(monkeypatch, lambda: td.function(f, backend=backend)(x, bias))


def test_fit_takes_the_same_batches(monkeypatch):
    def run():
        data = td.data.batches(td.arange(23.0), 2, shuffle=td.random.key(1))
        return td.train.fit(
            lambda w, x, key: (w / 2 + x[0], {}), td.zeros(()), data, progress=False
        )[0]

    assert "gather_ahead" in assert_same_on_and_off(monkeypatch, run)


def test_every_pass_is_tested():
    assert {name for name, _, _ in PROGRAMS} | TESTED_APART == STAGES.keys()


def test_the_environment_turns_them_off():
    code = "from tfdsl.runtime.backend import passes; assert not passes.ENABLED"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"TFDSL_NO_PASSES": "1"}, check=True
    )
