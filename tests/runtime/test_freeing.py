"""Data is freed with its last reference. A garbage collection may be thousands of calls away."""

import gc
import pickle

import numpy as np
import pytest

import tfdsl as td
from tfdsl.core.ir.nodes import Node

KEY, X = td.random.key(0), td.asarray(np.ones((8, 3), np.float32))
OPTIMIZER, BATCHES = td.optim.adam(0.1), td.data.batches(X, 2)


def loss(model, x, key):
    return td.sum(model(x))


STEP = td.train.descent(loss, OPTIMIZER)


def fit(model, batches=BATCHES, **options):
    td.train.fit(STEP, (model, OPTIMIZER.init(model)), batches, progress=False, **options)


def resume(model, path):
    for epochs in (1, 2):
        fit(model, checkpoint=path, epochs=epochs, evaluate=lambda state: {"score": 1.0})


USES = {
    "fit": lambda model, path: fit(model),
    "fit on a list": lambda model, path: fit(model, [X, X]),
    "resume": resume,
    "checkpoint": lambda model, path: (td.io.save(path, model), td.io.load(path, model)),
    "safetensors": lambda model, path: td.io.save(path.with_suffix(".safetensors"), model),
    "pickle": lambda model, path: pickle.loads(pickle.dumps(model)),
    "argument": lambda model, path: td.function(loss)(model, X, KEY),
    "closure": lambda model, path: td.function(lambda x: model(x))(X),
    "gradient": lambda model, path: td.run(td.grad(loss)(model, X, KEY)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_no_cycle_holds_a_tensor(use, tmp_path):
    def once(name):
        use(td.run(td.nn.Dense.init(KEY, 3, 2)), tmp_path / name)

    once("first")
    gc.collect(1)
    gc.disable()
    try:
        once("second")
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect(0)
        assert not [each for each in gc.garbage if type(each) is Node]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
