# jaxtyping's shape strings look like forward references.
# ruff: noqa: F722, F821
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Generic, Literal, Optional, ParamSpec, Self, TypeVar

import jaxtyping
import numpy as np
import pytest
from attrs import frozen
from beartype import beartype

import tfdsl as td
from tfdsl import F32, Kind, Size, Tensor

Vector = Annotated[F32, "n"]
D = TypeVar("D", bound=td.Floating)
T = TypeVar("T")
TWO, THREE = td.ones(2), td.ones(3)


@td.dims("n")
@frozen
class Bias:
    b: Vector


@frozen
class Box(Generic[T]):
    item: T


def taking(hint):
    def f(first: Vector, value): ...

    f.__annotations__["value"] = hint
    return functools.partial(td.checked(f), TWO)


# An annotation, a value that it accepts when n is 2, one that it refuses, and the error.
CASES = [
    (Vector, TWO, THREE, td.ShapeError),
    (Vector, TWO, td.arange(2), td.DTypeError),
    (Vector, TWO, [1.0, 2.0], TypeError),
    (F32, THREE, td.ones(3, td.Float64), td.DTypeError),
    (Tensor, THREE, np.ones(2), TypeError),
    (Tensor[td.Value, td.Float32], td.asarray(1.0), TWO, TypeError),
    (Tensor[Kind, td.Integer], td.arange(2), TWO, td.DTypeError),
    (Tensor[Kind, td.Float32 | td.Bool], TWO > 0, td.arange(2), td.DTypeError),
    (Annotated[F32, "2*n+1"], td.ones(5), td.ones(4), td.ShapeError),
    (Annotated[F32, "... #n"], td.ones((4, 1)), THREE, td.ShapeError),
    (Annotated[F32, "_ n"], td.ones((4, 2)), TWO, td.ShapeError),
    (Annotated[F32, ""], td.ones(()), td.ones(1), td.ShapeError),
    (Annotated[Size, "n"], 2, 3, td.ShapeError),
    (Annotated[Size, "n"], 2, 2.0, TypeError),
    (Size, 7, "7", TypeError),
    (Vector | None, None, THREE, td.ShapeError),
    (Optional[Vector], TWO, 2, TypeError),  # noqa: UP045
    (Annotated[F32 | None, "n"], None, THREE, td.ShapeError),
    (list[Vector], [TWO, TWO], [TWO, THREE], td.ShapeError),
    (Sequence[Vector], (TWO,), (THREE,), td.ShapeError),
    (Mapping[str, Vector], {"a": TWO}, {"a": THREE}, td.ShapeError),
    (tuple[Vector, int], (TWO, 1), (TWO,), TypeError),
    (tuple[Vector, ...], (), (TWO, THREE), td.ShapeError),
    (td.ListOf[Vector, td.I32], td.ListOf(TWO, td.arange(5)), td.ListOf(TWO, TWO), td.DTypeError),
    (td.ListOf[Vector], td.ListOf(TWO), (TWO,), TypeError),
    (Annotated[Bias, "n"], Bias(TWO), Bias(THREE), td.ShapeError),
    (Bias, Bias(THREE), Box(TWO), TypeError),
    (Box[Vector], Box(TWO), Box(THREE), td.ShapeError),
    (Box[Annotated[Bias, "n"]] | None, Box(Bias(TWO)), Box(Bias(THREE)), td.ShapeError),
    (jaxtyping.Float32[Tensor, "n"], TWO, THREE, td.ShapeError),
    (jaxtyping.Float[Tensor, "n"], td.ones(2, td.BFloat16), td.arange(2), td.DTypeError),
    (jaxtyping.Bool[Tensor, "n"], TWO > 0, TWO, td.DTypeError),
    (jaxtyping.Shaped[Tensor, "n"], td.arange(2), THREE, td.ShapeError),
    (jaxtyping.UInt8[np.ndarray, "n"], np.ones(2, np.uint8), np.ones(3, np.uint8), td.ShapeError),
    (jaxtyping.UInt8[np.ndarray, "n"], np.ones(2, np.uint8), np.ones(2), TypeError),
    (type[td.Floating], td.Float16, td.Int32, TypeError),
    (float, 1, "1", TypeError),
    (Literal["same", "valid"], "same", "full", TypeError),
    (Callable[[Vector], Vector], td.exp, TWO, TypeError),
    (td.random.Key, td.random.key(0), 0, TypeError),
]


@pytest.mark.parametrize(("hint", "good", "bad", "error"), CASES)
def test_annotations(hint, good, bad, error):
    f = taking(hint)
    f(good)
    with pytest.raises(error, match=r'^Argument "value.* of "f" must ') as caught:
        f(bad)
    assert type(caught.value) is error


def test_the_result_is_checked():
    @td.checked
    def f(x: Vector) -> Vector:
        return td.concat([x, x])

    with pytest.raises(td.ShapeError, match=r'^The result of "f" must have shape "n" \(got "4"\)'):
        f(TWO)


def test_names_belong_to_one_call():
    @td.checked
    def halve(x: Vector) -> Annotated[F32, "m"]:
        return x if len(x) == 1 else halve(x[: len(x) // 2])

    assert halve(td.ones(8)).shape == halve(THREE).shape == (1,)


def test_a_dtype_variable_is_one_dtype():
    @td.checked
    def first(a: Tensor[Kind, D], b: Tensor[Kind, D]) -> Tensor[Kind, D]:
        return a

    assert first(TWO, THREE) is TWO
    with pytest.raises(td.DTypeError, match=r'"b" of "first" must have dtype Float32'):
        first(TWO, td.ones(2, td.Float64))


def test_starred_and_keyword_arguments():
    @td.checked
    def f(*xs: Vector, scale: float = 1.0, **named: Vector):
        return len(xs) + len(named)

    assert f(TWO, TWO, scale=2.0, z=TWO) == 3
    with pytest.raises(td.ShapeError, match=r"""Argument "named\['z'\]" """):
        f(TWO, z=THREE)


def test_symbolic_sizes_and_floats_pass_for_ints_and_floats():
    @td.checked
    def filled(count: int, value: float) -> F32:
        return td.full(count, value)

    @td.function
    def f(x: Vector, value: float) -> Vector:
        return filled(x.shape[0], value)

    assert [f(td.ones(n), n / 2).numpy().sum() for n in (1, 2, 3, 4)] == [0.5, 2, 4.5, 8]
    assert f.trace_count == 2


def test_a_size_that_depends_on_data_is_checked_in_the_run():
    @td.checked
    def first(a: Vector, b: Vector) -> Vector:
        return a

    assert first(TWO, TWO[TWO > 0]).numpy().tolist() == [1, 1]
    with pytest.raises(td.RunError, match="must be equal"):
        td.run(first(TWO, THREE[THREE > 0]))


def test_ensure_shape_shares_the_names_of_the_call():
    @td.checked
    def f(x: Vector, y: F32):
        return td.ensure_shape(y, "n")

    assert f(TWO, TWO).shape == (2,)
    with pytest.raises(td.ShapeError, match='of "ensure_shape" must have shape "n"'):
        f(TWO, THREE)


def test_hints_that_one_value_cannot_show_are_passed_over():
    P = ParamSpec("P")

    @td.checked
    def f(other: Self | None, *args: P.args, **kwargs: P.kwargs) -> int:
        return len(args)

    assert f(TWO, 1, 2, name=3) == 2


def test_methods_of_every_sort():
    class Shapes:
        @td.checked
        @staticmethod
        def static(x: Annotated[F32, "2"]):
            return x

        @td.checked
        @classmethod
        def of_class(cls, x: Annotated[F32, "2"]):
            return x

    for method in (Shapes().static, Shapes.of_class):
        assert method(TWO) is TWO
        with pytest.raises(td.ShapeError):
            method(THREE)


def test_stock_jaxtyped_with_beartype():
    @jaxtyping.jaxtyped(typechecker=beartype)
    def add(
        a: jaxtyping.Float32[Tensor, "*b n"],
        b: jaxtyping.Float[Tensor, "n"],
    ) -> jaxtyping.Float32[Tensor, "*b n"]:
        return a + b

    @td.function
    def traced(a: Annotated[F32, "m n"], b: Vector):
        return add(a, b)

    assert add(td.ones((3, 2)), TWO).shape == (3, 2)
    assert [traced(td.ones((m, 2)), TWO).shape for m in (3, 4)] == [(3, 2), (4, 2)]
    assert traced.trace_count == 1
    fed = td.placeholder("m n", td.Float32), td.placeholder("n", td.Float32)
    assert str(add(*fed).shape) == "(m, n)"
    for bad in (THREE, td.arange(2)):
        with pytest.raises(jaxtyping.TypeCheckError):
            add(td.ones((3, 2)), bad)


def test_stock_beartype_sees_dtypes():
    @beartype
    def f(x: Vector) -> F32:
        return x

    assert f(TWO) is TWO
    with pytest.raises(Exception, match="violates type hint"):
        f(td.arange(2))
