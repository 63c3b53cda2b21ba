"""`pure_op` and `build_op`: each form of result and of input."""

from typing import Annotated

import pytest

import tfdsl as td
from tfdsl import F32, I32, I64, ListOf

X = td.asarray([[1.0, 4.0], [3.0, 2.0]])


@td.pure_op("TopKV2")
def top(
    x: Annotated[F32, "n d"], k: int
) -> tuple[Annotated[F32, "n k"], Annotated[I64, "n k"]]: ...


@td.pure_op("Unpack")
def rows(x: Annotated[F32, "n d"], *, num: int) -> list[Annotated[F32, "d"]]: ...


@td.pure_op("Unpack")
def two_rows(x: Annotated[F32, "2 d"]) -> tuple[Annotated[F32, "d"], Annotated[F32, "d"]]: ...


@td.pure_op("IdentityN")
def same(both: ListOf[F32, I32]) -> ListOf[F32, I32]: ...


@td.pure_op("ConcatV2")
def joined(first: F32, rest: list[F32], axis: int) -> F32: ...


@td.pure_op("LeakyRelu")
def leaky(x: F32, *, alpha: float | None = None, name: str | None = None) -> F32: ...


@td.build_op("RandomUniform")
def draw(shape: list[int]) -> Annotated[F32, "n"]: ...


def plain(tree):
    return td.tree.map(lambda x: x.numpy().tolist(), tree)


def test_a_tuple_whose_dtypes_set_attributes():
    values, places = top(X, 1)
    assert (plain(values), plain(places), places.dtype) == ([[4], [3]], [[1], [0]], td.Int64)


def test_counted_lists():
    assert plain(rows(X, num=2)) == list(plain(two_rows(X))) == [[1, 4], [3, 2]]


def test_list_of():
    found = same(ListOf(X, td.arange(2)))
    assert type(found) is ListOf and plain(found[1]) == [0, 1]


def test_inputs_flatten():
    assert joined(X, [X, X], 1).shape == (2, 6)


def test_names_and_optional_attributes():
    assert plain(leaky(-td.ones(1), alpha=0.5)) == [-0.5]
    assert plain(leaky(-td.ones(1))) == [pytest.approx(-0.2)]
    assert td.render(leaky(X, name="gate")).name == "gate"
    with pytest.raises(TypeError, match="alpha"):
        leaky(X, alpha="steep")


def test_an_effect_gives_a_new_value_each_time():
    a, b = draw([8]), draw([8])
    assert (a.kind, a.shape) == (td.Value, (8,)) and not td.tree.equal(*td.run((a, b)))


def test_the_annotations_are_the_rule():
    with pytest.raises(td.ShapeError, match='Argument "x" of "two_rows"'):
        two_rows(td.ones((3, 2)))


def test_annotations_that_tensorflow_contradicts():
    @td.pure_op("Relu")
    def flipped(x: Annotated[F32, "a b"]) -> Annotated[F32, "b a"]: ...

    @td.pure_op("Relu")
    def pair(x: F32) -> tuple[F32, F32]: ...

    @td.pure_op("RandomUniform")
    def impure(shape: list[int]) -> F32: ...

    with pytest.raises(td.ShapeError, match='The result of "flipped"'):
        flipped(td.ones((2, 3)))
    with pytest.raises(TypeError, match="more or fewer than 1 tensors"):
        pair(X)
    with pytest.raises(TypeError, match=r"define it with td\.build_op"):
        impure([2])
