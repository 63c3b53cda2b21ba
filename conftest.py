"""The names that docstring examples take for granted."""

from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace, request):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace["folder"] = request.getfixturevalue("tmp_path")
    doctest_namespace.update(
        td=td, np=np, Annotated=Annotated, frozen=frozen, F32=td.F32, I32=td.I32
    )
