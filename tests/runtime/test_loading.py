import os
import subprocess
import sys
from pathlib import Path

import pytest

import tfdsl as td
from tfdsl.runtime.backend.loader import _filter_stderr

PROGRAM = """
import os, sys
from typing import Annotated
import tfdsl as td

@td.checked
def loss(w: Annotated[td.F32, "n"], scale: float) -> Annotated[td.F32, ""]:
    return td.scan(lambda c, x: (c + x * scale, None), td.zeros(()), td.vmap(td.tanh)(w))[0]

key, _ = td.random.split(td.random.key(0))
w = td.random.normal(key, 3)
gradient = td.grad(loss)(w, 2.0)
optimizer = td.optim.adam(0.1)
updates, state = optimizer.update(gradient, optimizer.init(w), w)
repr((updates, state, td.function(loss), td.asarray([1]).numpy()))
assert "tensorflow" not in sys.modules, "building imported TensorFlow"
assert "ml_dtypes" not in sys.modules, "ml_dtypes is slow to import, and only BFloat16 needs it"

for backend in ("graph", "xla"):
    td.run((updates, td.ones((2, 2), td.Float16) @ td.ones(2, td.Float16)), backend=backend)
assert "keras" not in sys.modules, "Keras is slow to import, and tfdsl does not use it"
assert sys.modules["tensorflow"].keras.layers.Dense(2)(w.numpy()[None]).shape == (1, 2)
os.write(2, b"still heard")
"""


def test_building_does_not_import_tensorflow_and_running_is_quiet():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        capture_output=True,
        text=True,
        env=environment,
        cwd=Path(td.__file__).parent.parent,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "still heard")


@pytest.mark.parametrize("level_of_jax", ["1", "2"])
def test_real_errors_still_show(level_of_jax, capfd, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", level_of_jax)
    error = "E0000 00:00:1 1 cuda_dnn.cc:1] Loaded runtime CuDNN library is too old\n"
    with _filter_stderr():
        os.write(
            2, f"I0000 00:00:1 1 port.cc:153] oneDNN custom operations are on\n{error}".encode()
        )
    assert capfd.readouterr().err == error
