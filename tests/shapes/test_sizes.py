import operator
import random

import pytest

from tfdsl import ShapeError
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.broadcasting import broadcast
from tfdsl.shapes.grammar import parse
from tfdsl.shapes.relations import same
from tfdsl.shapes.reshaping import infer_reshape
from tfdsl.shapes.sizes import Symbol, evaluate, substitute
from tfdsl.shapes.text import show

SYMBOLS = {name: Symbol(name) for name in "abchknt"}


def shape(text):
    pattern = parse(text)
    names = {variable: SYMBOLS[variable.name].size for variable in pattern.variables}
    return tuple(substitute(axis.size, names) for axis in pattern.axes)


def test_the_normal_form_keeps_the_value_and_reads_back():
    draw = random.Random(0)

    def expression(depth, values):
        if depth == 0:
            name = draw.choice([*"abc", 1, 2, 3, 4])
            return (name, name) if isinstance(name, int) else (SYMBOLS[name].size, values[name])
        (x, x_value), (y, y_value) = (expression(draw.randrange(depth), values) for _ in range(2))
        choices = [operator.add, operator.sub, operator.mul]
        function = draw.choice(choices + [operator.floordiv, operator.mod] * (y_value != 0))
        return function(x, y), function(x_value, y_value)

    for _ in range(3000):
        values = {name: draw.randint(1, 50) for name in "abc"}
        size, value = expression(4, values)
        assert evaluate(size, lambda symbol, v=values: v[symbol.name]) == value
        assert eval(str(size), values) == value


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [("a", "b", False), ("a", "32", False), ("a", "a+1", False), ("h", "2*(h//2)", True)],
)
def test_which_sizes_are_the_same(a, b, verdict):
    assert same(*shape(a), *shape(b)) is verdict


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [("t 1", "1 t", "t t"), ("b k", "k", "b k"), ("n 1", "n", None), ("b k", "b", None)],
)
def test_broadcasting(a, b, result):
    if result is None:
        with pytest.raises(ShapeError, match=f'Cannot add "{a}" and "{b}"'):
            broadcast("add", shape(a), shape(b))
    else:
        assert broadcast("add", shape(a), shape(b)) == shape(result)


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        ("b t h k", "b t h*k", True),
        ("b t c", "b*t h c//h", True),
        ("b h t k", "b t h*k", False),
        ("2 3", "3 2", False),
        ("a b", "a c", False),
    ],
)
def test_reshape_only_splits_and_merges_neighbours(old, new, allowed):
    if allowed:
        assert infer_reshape(shape(old), shape(new)) == shape(new)
    else:
        with pytest.raises(ShapeError, match="Cannot reshape"):
            infer_reshape(shape(old), shape(new))


@pytest.mark.parametrize(
    ("given", "pattern", "result"),
    [
        ({"2*n+1": "11"}, "n", "5"),
        ({"h*k": "a*b", "h": "b"}, "k", "a"),
        ({"*lead d": "a b c"}, "d *lead", "c a b"),
        ({"#n": "1", "n": "a"}, "n", "a"),
    ],
)
def test_unification_solves_for_names(given, pattern, result):
    binding = Binding()
    for text, sizes in given.items():
        binding.match(parse(text), shape(sizes), Subject("It"))
    binding.finish()
    assert show(binding.shape_of(parse(pattern), pytest.fail)) == f'"{result}"'
