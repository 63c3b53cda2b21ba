"""Half-typed code is made valid, and as little of it as possible is lost."""

import ast

import pytest

from tfdsl.mypy.frontends.notebooks import as_python
from tfdsl.mypy.frontends.repairs import repair

TEXT = '''import tfdsl as td
@td.dims("i o")
class Layer:
    """A layer."""
    def apply(
        self, x: dict[str, int], scale=1.0
    ) -> None:
        if x["a"] > 1:
            y = td.sum(
                x, axis=(0, 1)
            )
        else:
            y = [z for z in x]
        return y
last = 1'''
LINES = TEXT.split("\n")


def test_any_line_may_be_cut_short():
    for index, line in enumerate(LINES[1:-1], 1):
        for end in range(len(line)):
            typed = [*LINES[:index], line[:end], *LINES[index + 1 :]]
            valid, _ = repair(typed)
            ast.parse("\n".join(valid))
            assert len(valid) == len(LINES) and (valid[0], valid[-1]) == (LINES[0], LINES[-1])


def test_several_errors_cost_only_their_lines():
    lines = ["a = (", "b = 1", "def f(x", "    c = 2", "    if c", "        d = 3 +", "e = 4"]
    valid, error = repair(lines)
    assert error.lineno in (1, 2)
    assert [valid[index] for index in (1, 3, 6)] == ["b = 1", "    c = 2", "e = 4"]
    assert valid[0].startswith("a = ") and valid[2].startswith("def f(")


@pytest.mark.parametrize("wrong", ["return é", "if é: return", "yield é", "nonlocal é", "continue"])
def test_what_does_not_compile_costs_only_its_line(wrong):
    valid, error = repair(["a = 1", wrong, "b = 2"])
    assert valid == ["a = 1", "pass", "b = 2"]
    assert (error.lineno, error.end_offset) == (2, len(wrong) + 1)


def test_a_cell_may_hold_what_only_ipython_compiles():
    lines = ["a = await b", "global a", "from __future__ import annotations"]
    assert repair(lines, is_cell=True) == (lines, None)


@pytest.mark.parametrize("magic", ["!pip a", "%env a", "x = !ls", "x = %env a", "%run s.py"])
def test_a_continued_magic_keeps_the_lines_below_in_place(magic):
    lines = as_python(f"{magic} \\\n  b \\\n  c\ny = 1\n{magic} \\\n  b\nz = 2").split("\n")
    assert (lines.index("y = 1"), lines.index("z = 2")) == (3, 6)
    assert repair(lines, is_cell=True)[1] is None
