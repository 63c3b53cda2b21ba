"""What every test shares, and the names that docstring examples take for granted."""

import gc
import math
import os
from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td

# Each worker has one core, and makes millions of TensorFlow's objects for the collector to walk.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(100_000, 20, 100)


@pytest.fixture(autouse=True)
def _never_hot(monkeypatch):
    """No test may depend on how long a call takes."""
    monkeypatch.setattr("tfdsl.runtime.jit.autotune.HOT_SECONDS", math.inf)


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace, request):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace["folder"] = request.getfixturevalue("tmp_path")
    doctest_namespace.update(
        td=td, np=np, Annotated=Annotated, frozen=frozen, F32=td.F32, I32=td.I32
    )
