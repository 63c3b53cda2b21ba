import random

import pytest

from tests.shapes.strings import random_string
from tfdsl import ShapeError
from tfdsl.shapes.grammar import MAX_LENGTH, MAX_NESTING, parse


def test_any_string_gives_a_pattern_or_a_clear_error():
    draw, parsed = random.Random(0), 0
    for _ in range(20_000):
        text = random_string(draw)
        try:
            pattern = parse(text)
        except ShapeError as error:
            assert str(error).startswith(("Malformed shape string", "A shape string must"))
            assert str(error).isprintable()
        else:
            parsed += 1
            assert len(pattern.axes) == len(text.split())
    assert parsed > 2000


@pytest.mark.parametrize(
    ("a", "b"),
    [("a+b", "b+a"), ("2*(a+1)", "a+a+2"), ("(a*b)//b", "a"), ("a//2//2", "a//4"), ("n=a", "a")],
)
def test_equal_arithmetic_has_one_form(a, b):
    assert parse(a).axes == parse(b).axes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a, b", "separate axes with spaces"),
        ("a + b", "write arithmetic without spaces"),
        ("a/2", "write // to divide"),
        ("a//0", "divides by zero"),
        ("-1", "cannot be negative"),
        ("{n}", "not Python variables"),
        ("__import__('os')", "cannot be used in arithmetic"),
        ("... *b", "only one"),
        ("a " * MAX_LENGTH, f"at most {MAX_LENGTH} characters"),
        ("(" * 17 + "a" + ")" * 17, f"at most {MAX_NESTING} deep"),
    ],
)
def test_an_error_names_its_cause(text, cause):
    with pytest.raises(ShapeError, match=cause):
        parse(text)
