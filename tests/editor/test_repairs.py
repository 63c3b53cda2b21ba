"""Half-typed code is made valid, and as little of it as possible is lost."""

import ast

import pytest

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


@pytest.mark.parametrize("knows_earlier_text", [False, True])
def test_any_line_may_be_cut_short(knows_earlier_text):
    for index, line in enumerate(LINES[1:-1], 1):
        for end in range(len(line)):
            typed = [*LINES[:index], line[:end], *LINES[index + 1 :]]
            valid, _ = repair(typed, LINES if knows_earlier_text else ())
            ast.parse("\n".join(valid))
            assert len(valid) == len(LINES) and (valid[0], valid[-1]) == (LINES[0], LINES[-1])
            assert valid in (typed, LINES) or not knows_earlier_text


def test_several_errors_cost_only_their_lines():
    lines = ["a = (", "b = 1", "def f(x", "    c = 2", "    if c", "        d = 3 +", "e = 4"]
    valid, error = repair(lines)
    assert error.lineno in (1, 2)
    assert [valid[index] for index in (1, 3, 6)] == ["b = 1", "    c = 2", "e = 4"]
    assert valid[0].startswith("a = ") and valid[2].startswith("def f(")
