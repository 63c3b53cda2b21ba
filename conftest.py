"""What every test shares, and the names that docstring examples take for granted."""

import math
from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td


@pytest.fixture(autouse=True)
def _never_hot(monkeypatch):
    """No test may depend on how long a call takes."""
    monkeypatch.setattr("tfdsl.runtime.choosing.HOT", math.inf)


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace, request):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace["folder"] = request.getfixturevalue("tmp_path")
    doctest_namespace.update(
        td=td, np=np, Annotated=Annotated, frozen=frozen, F32=td.F32, I32=td.I32
    )
