"""The plugin on aliases, type variables and other hints. It must report just the marked lines."""

import sys

import pytest

from tests.mypy.programs import mypy

PRELUDE = """
import dataclasses
from typing import Annotated, NewType, TypeAlias, TypeVar
import numpy as np
from numpy.typing import NDArray
import tfdsl as td
from tfdsl import F32, Kind, Size, Tensor
"""

HINTS = """
Tree: TypeAlias = Annotated[F32, "2"] | list["Tree"]
Single = TypeVar("Single", bound=F32)
Logits = NewType("Logits", F32)

@dataclasses.dataclass
class Plain:
    x: F32

def total(tree: Tree) -> Annotated[F32, "2"]:
    return total(tree[0]) + total(tree[1]) if isinstance(tree, list) else tree
total([td.ones(2), [td.ones(2), td.ones(2)]])
total([td.ones(2), [td.ones(3)]])  # wrong

def bounded(x: Annotated[Single, "2"]) -> None: ...
bounded(td.ones(3))  # wrong

def padded(x: Annotated[F32, "n"], width: Annotated[Size | None, "n"]) -> None: ...
padded(td.ones(2), None)
padded(td.ones(2), 3)  # wrong

def scores(x: Annotated[Logits, "2"]) -> Annotated[F32, "3"]:
    return x  # wrong

def load(a: Annotated[NDArray[np.float32], "n 3"]) -> Annotated[F32, "n"]:
    return td.asarray(a, td.Float32)  # wrong

def comments(a: Annotated[NDArray[np.uint8], "raw pixels"], b: Annotated[float, "s"]) -> None: ...
def container(xs: Annotated[list[F32], "n 3"]) -> None: ...  # wrong
def record(r: Annotated[Plain, "3"]) -> None: ...  # wrong
def scalar(x: Annotated[float, "n 3"]) -> None: ...  # wrong
"""

PEP_695 = """
type Rows[D: td.Floating] = Annotated[Tensor[Kind, D], "n 3"]
type Nest[T] = T | list[Nest[T]]
type Two[T] = Annotated[T, "2"]

class Scale[D: td.Floating]:
    def __call__(self, x: Rows[D]) -> Annotated[Tensor[Kind, D], "n"]:
        return x  # wrong
Scale[td.Float32]()(td.ones(7))  # wrong

def nested(x: Nest[Two[F32]]) -> None: ...
nested([[td.ones(2)]])
nested([[td.ones(3)]])  # wrong

def add[T: Annotated[F32, "n"]](x: T, y: Annotated[F32, "n"]) -> Annotated[F32, "n"]:
    return x + y
add(td.ones(2), td.ones(3))  # wrong
"""

needs_695 = pytest.mark.skipif(sys.version_info < (3, 12), reason="It needs PEP 695.")


@pytest.mark.parametrize(
    "program", [pytest.param(HINTS, id="hints"), pytest.param(PEP_695, id="695", marks=needs_695)]
)
def test_the_marked_lines_are_reported(program, tmp_path, cache):
    (tmp_path / "hints.py").write_text(text := PRELUDE + program)
    errors = [(n, m) for n, m in mypy(tmp_path, cache, "hints.py")["hints.py"] if "error" in m]
    wrong = [n for n, line in enumerate(text.splitlines(), 1) if line.endswith("# wrong")]
    assert [n for n, _ in errors] == wrong, errors
    assert all(message.endswith("[shape]") for _, message in errors)
