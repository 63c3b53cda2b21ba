import copy
import dataclasses
import pickle
from typing import Annotated

import attrs
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32


@td.dims("i o")
@frozen
class Dense:
    w: Annotated[F32, "i o"]
    b: Annotated[F32, "o"]

    @td.checked
    def __call__(self, x: Annotated[F32, "*batch i"]) -> Annotated[F32, "*batch o"]:
        return x @ self.w + self.b


@td.dims("i h")
@dataclasses.dataclass(frozen=True)
class Stack:
    first: Annotated[Dense, "i h"]
    rest: list[Annotated[Dense, "h h"]]
    width: Annotated[td.Size, "h"]


def dense(i, o):
    return Dense(td.ones((i, o)), td.ones(o))


def test_the_constructor_checks_the_fields():
    with pytest.raises(td.ShapeError) as caught:
        Dense(td.ones((2, 3)), td.ones(2))
    assert str(caught.value) == (
        'Argument "b" of "Dense" must have shape "o" (got "2"): '
        'o is 3 (from argument "w"), and the sizes 3 and 2 differ'
    )
    with pytest.raises(td.DTypeError, match='"b" of "Dense" must have dtype Float32'):
        attrs.evolve(dense(2, 3), b=td.arange(3))


def test_nested_records_share_names():
    assert Stack(dense(2, 3), [dense(3, 3)], 3).width == 3
    with pytest.raises(td.ShapeError, match=r'Argument "rest\[1\].w" of "Stack"'):
        Stack(dense(2, 3), [dense(3, 3), dense(2, 3)], 3)
    with pytest.raises(td.ShapeError, match='"width" of "Stack" must be the size h'):
        Stack(dense(2, 3), [], 4)


def test_methods_share_the_names_of_the_fields():
    assert dense(2, 3)(td.ones((5, 4, 2))).shape == (5, 4, 3)
    with pytest.raises(td.ShapeError, match=r'i is 2 \(from argument "self.w"\)'):
        dense(2, 3)(td.ones((5, 3)))


def test_a_record_with_a_size_field_goes_through_a_trace():
    @td.function
    def step(stack: Annotated[Stack, "i h"]) -> Annotated[Stack, "i h"]:
        return td.grad(lambda s: td.sum(s.first.b) * s.width)(stack)

    for width in (3, 4):
        result = step(Stack(dense(2, width), [], width))
        assert type(result.width) is int and result.first.b.numpy().tolist() == [width] * width
    assert step.trace_count == 1


def test_records_copy_and_pickle():
    for result in (copy.deepcopy(dense(2, 3)), pickle.loads(pickle.dumps(dense(2, 3)))):
        assert td.tree.equal(result, dense(2, 3))


def test_the_wrong_number_of_sizes():
    with pytest.raises(td.ShapeError, match="Dense"):

        @td.checked
        def f(layer: Annotated[Dense, "784"]): ...


def test_dims_must_be_above_the_class_decorator():
    with pytest.raises(TypeError, match="Put it above @frozen or @dataclass"):

        @frozen
        @td.dims("n")
        class Wrong:
            x: Annotated[F32, "n"]


@pytest.mark.parametrize("kind", [td.Build, td.Ref])
def test_run_refuses_a_field_whose_kind_it_would_change(kind):
    @frozen
    class Narrow:
        x: td.Tensor[kind, td.Float32]

    with pytest.raises(TypeError, match=f'field "x" is declared as a {kind.__name__} tensor'):
        td.run([Narrow(td.ones(2))])
