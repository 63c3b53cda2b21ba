"""Placement, on logical CPU devices, and on a GPU if there is one."""

from typing import Annotated

import numpy as np
import pytest
import tensorflow as tf

import tfdsl as td

needs_gpu = pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="there is no GPU")
each_device = pytest.mark.parametrize("device", ["CPU:1", pytest.param("GPU:0", marks=needs_gpu)])


def test_devices_are_listed_by_the_names_that_place_things():
    assert td.devices()[:4] == ["CPU:0", "CPU:1", "CPU:2", "CPU:3"]
    assert [td.to_device(td.ones(2), name).device for name in td.devices()] == td.devices()


@each_device
def test_a_tree_is_copied_to_a_device(device):
    tree = {"w": td.asarray([1.0, 2.0]), "b": np.zeros(1), "name": "x"}
    moved = td.to_device(tree, device)
    assert (moved["w"].device, moved["b"].device, moved["name"]) == (device, device, "x")
    assert moved["w"].numpy().tolist() == [1, 2]


@pytest.mark.parametrize("name", ["GPU:7", "CPU:4", "nonsense", ""])
def test_a_device_that_does_not_exist_is_named(name):
    with pytest.raises(td.RunError, match=f'there is no device "{name}". This session has CPU:0, '):
        td.to_device(td.ones(2), name)


@pytest.fixture
def host_reads(monkeypatch):
    """The shapes of the tensors that Python has read."""
    shapes, cls = [], type(tf.constant(0))
    for name in ("numpy", "_numpy", "__array__"):
        original = getattr(cls, name)
        monkeypatch.setattr(
            cls,
            name,
            lambda x, *a, _f=original, **k: shapes.append(tuple(x.shape)) or _f(x, *a, **k),
        )
    return shapes


@each_device
@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_state_stays_on_the_device_between_steps(device, backend, host_reads):
    step = td.function(
        lambda w, x: w - 0.5 * td.grad(lambda w: td.sum((w - x) ** 2) / 2)(w), backend=backend
    )
    w, x = td.to_device((td.zeros((4, 5)), td.ones((4, 5))), device)
    with td.device(device):
        for _ in range(3):
            w = step(w, x)
            assert w.device == device
        assert td.run(w + 1).device == device
    assert (4, 5) not in host_reads
    assert w.numpy()[0, 0] == 0.875 and (4, 5) in host_reads


@each_device
def test_training_keeps_its_state_and_data_on_the_device(device, host_reads):
    w, optimizer = td.zeros(5), td.optim.adam(0.1)
    step = td.train.descent(lambda w, x, key: td.mean((w - x) ** 2), optimizer)
    with td.device(device):
        data = td.data.batches(td.ones((9, 5)), 4)
        state, _ = td.train.fit(step, (w, optimizer.init(w)), data, epochs=2, progress=False)
    assert state[0].device == device
    assert not [shape for shape in host_reads if shape[-1:] == (5,)]


def test_each_replica_computes_on_its_own_device(mirrored, host_reads):
    def f(w: Annotated[td.F32, "d"], x: Annotated[td.F32, "n d"]):
        return w + td.mean(td.tanh(x), axis=0)

    graphs = []
    step = td.function(f, strategy=mirrored(4), split="n")
    with td.Session(tracer=graphs.append):
        step(step(td.run(td.zeros(5)), td.run(td.ones((9, 5)))), td.run(td.ones((9, 5))))
    nodes = [node for node in graphs[-1].split("node {") if 'op: "Tanh"' in node]
    assert [f"device:CPU:{i}" in node for i, node in enumerate(nodes)] == [True] * 4
    assert not [shape for shape in host_reads if shape[-1:] == (5,)]


@needs_gpu
def test_a_gpu_is_used_without_being_asked_for():
    x = td.asarray([1.0, 2.0])
    assert td.function(lambda x: x * 2)(x).device == x.device == "GPU:0"


@needs_gpu
def test_all_gpus_agree_with_the_cpu():
    def f(x: Annotated[td.F32, "n d"]):
        return td.grad(lambda x: td.sum(td.var(x * td.random.normal(td.random.key(0), x.shape))))(x)

    x = np.arange(21, dtype=np.float32).reshape(7, 3)
    with td.device("CPU:0"):
        wanted = td.function(f)(x)
    got = td.function(f, strategy=tf.distribute.MirroredStrategy(), split="n")(x)
    np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-4)
