"""No GPU is needed: the wheel lists its GPU kernels, and a mock device takes the place of one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfdsl as td
from tests.ops.harness import EXHAUSTIVE

HERE = Path(__file__).parent


@pytest.mark.skipif(not shutil.which("cc") or sys.platform != "linux", reason="needs cc, on Linux")
def test_training_has_gpu_kernels_and_is_placed_on_a_mock_gpu(tmp_path):
    done = subprocess.run(
        [sys.executable, HERE / "plain_placement.py", tmp_path / "libmock.so"],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": str(HERE.parent.parent)},
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    # This op is placed too, on the host.
    assert found.pop("host only") == ["no kernel for Min of ['uint16', 'int32']"]
    assert len(found) == (12 if EXHAUSTIVE else 5) and not any(found.values()), found


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint32, np.uint64])
def test_small_integers_keep_their_values_when_gathered_as_other_dtypes(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    shapes = [(1,), (2,), (7,), (6, 3), (7, 3, 5), (5, 2, 256), (4, 0)]
    tables = [rng.integers(limits.min, limits.max, shape, dtype, True) for shape in shapes]
    rows = [np.arange(-len(x), len(x)).reshape(2, -1) for x in tables]
    got = td.run([td.asarray(x)[i] for x, i in zip(tables, rows, strict=True)])
    for x, i, found in zip(tables, rows, got, strict=True):
        np.testing.assert_array_equal(found.numpy(), x[i], strict=True)
