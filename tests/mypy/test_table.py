"""The plugin's verdict on every row of the table of ops is the builder's."""

import re

import pytest

import tfdsl as td
from tests.mypy.programs import mypy
from tests.ops.table import CASES, REJECTIONS
from tfdsl.shapes.grammar import parse

HEAD = """from typing import Annotated, reveal_type
import numpy as np
import tfdsl as td
from tfdsl import Kind, Size, Tensor
"""
FIRST_LINE = HEAD.count("\n") + 1


def program(rows, statement):
    lines = []
    for number, row in enumerate(rows):
        inputs = row.inputs.items()
        parameters = [f'{n}: Annotated[Tensor[Kind, td.{x.dtype}], "{x.shape}"]' for n, x in inputs]
        parameters += [f'{name}: Annotated[Size, "{name}"]' for name in row.sizes]
        lines.append(f"def f{number}({', '.join(parameters)}) -> None: {statement % row.source}\n")
    return HEAD + "".join(lines)


@pytest.fixture(scope="module")
def messages(cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    (folder / "accepted.py").write_text(program(CASES, "reveal_type(%s)"))
    (folder / "rejected.py").write_text(program(REJECTIONS, "%s"))
    return mypy(folder, cache, "accepted.py", "rejected.py")


def at(found, number):
    return [message for line, message in found if line == FIRST_LINE + number]


def normal(results):
    return [(dtype, parse(shape).axes) for dtype, shape in results]


def uses_data(row):
    """The plugin does not follow NumPy, so the shape of an array made inline is unknown."""
    return re.search(r"\bnp\.(?!nan|inf|pi|newaxis)", row.source)


def test_accepted_rows_have_their_shapes_and_dtypes(messages):
    wrong = []
    for number, case in enumerate(CASES):
        said = at(messages["accepted.py"], number)
        shapes = re.findall(r"Tensor\[\w+, (\w+)\], '([^']*)'", "".join(said))
        wanted = list(zip(map(str, case.dtypes), case.shapes, strict=True))
        # mypy itself cannot type a lambda that is called with a starred argument.
        has_error = not case.source.startswith("(lambda") and "error:" in "".join(said)
        if has_error or not (uses_data(case) or normal(shapes) == normal(wanted)):
            wrong.append((str(case), wanted, said))
    assert not wrong, "\n".join(map(str, wrong))


def test_rejected_rows_have_the_builders_words(messages):
    wrong = []
    for number, row in enumerate(REJECTIONS):
        said = at(messages["rejected.py"], number)
        code = "dtype" if issubclass(row.error, td.DTypeError) else "shape"
        wanted = [f"error: {row.message}  [{code}]", *([f"note: {row.hint}"] if row.hint else [])]
        is_rule = issubclass(row.error, td.ShapeError | td.DTypeError)
        if is_rule and not uses_data(row) and said != wanted:
            wrong.append((str(row), wanted, said))
    assert not wrong, "\n".join(map(str, wrong))
