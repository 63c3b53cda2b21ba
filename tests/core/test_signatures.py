# jaxtyping's shape strings look like forward references.
# ruff: noqa: F722, F821
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NewType,
    NotRequired,
    Optional,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeGuard,
    TypeVar,
    Unpack,
)

import jaxtyping
import numpy as np
import pytest
from attrs import frozen
from beartype import beartype
from beartype.vale import Is
from numpy.typing import ArrayLike, DTypeLike, NDArray

import tfdsl as td
from tfdsl import F32, Kind, Size, Tensor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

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


@frozen
class Gain(Generic[D]):
    g: Tensor[Kind, D]

    @td.checked
    def __call__(self, x: Tensor[Kind, D]):
        return x


@frozen
class BoxOfTwo(Box[Annotated[F32, "2"]]):
    pass


class Row(TypedDict, Generic[T]):
    x: T
    label: NotRequired["Row[T]"]


class Named(dict[str, T]):
    pass


class Layer(Protocol):
    def __call__(self, x: F32) -> F32: ...


Logits = NewType("Logits", Vector)
Tree = Vector | list["Tree"]
Single = TypeVar("Single", bound=F32)
SINGLES, DOUBLES, HALF = np.ones(2, np.float32), np.ones(2), td.ones(2, td.Float16)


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
    (td.random.Key, td.random.key(0), td.random.Key(TWO), td.DTypeError),
    (td.optim.OptState[Vector], *(td.optim.adam(0.1).init(w) for w in (TWO, THREE)), td.ShapeError),
    (NDArray[np.float32], SINGLES, DOUBLES, TypeError),
    (NDArray[np.float32], SINGLES, TWO, TypeError),
    (NDArray[np.floating[Any] | np.bool_], np.ones((2, 2)), np.arange(2), TypeError),
    (NDArray[np.int64], np.ones(2, np.longlong), DOUBLES, TypeError),
    (NDArray[Any], np.array("text"), [1.0], TypeError),
    (NDArray, DOUBLES, [1.0], TypeError),
    (np.ndarray[tuple[int, Literal[3]], Any], np.ones((2, 3)), np.ones((3, 2)), td.ShapeError),
    (Annotated[NDArray[np.float64], "n"], DOUBLES, np.ones(3), td.ShapeError),
    (ArrayLike, [[1.0, 2.0]], object(), TypeError),
    (DTypeLike, np.float32, 1.5, TypeError),
    (Logits, TWO, THREE, td.ShapeError),
    (Tree, [TWO, [[TWO]]], [TWO, [[THREE]]], td.ShapeError),
    (Row[Vector], {"x": TWO}, {"x": TWO, "label": {"x": THREE}}, td.ShapeError),
    (Row[Vector], {"x": TWO}, {}, TypeError),
    (Named[Vector], Named(a=TWO), Named(a=THREE), td.ShapeError),
    (Counter[str], Counter("ab"), {"a": 1}, TypeError),
    (Iterable[str], {"a": 1}, [1], TypeError),
    (tuple[int, *tuple[Vector, ...], str], (1, TWO, TWO, ""), (1, TWO, THREE, ""), td.ShapeError),
    (tuple[int, *tuple[Vector, ...], str], (1, ""), (1,), TypeError),
    (tuple[()], (), (1,), TypeError),
    (Annotated[Size | None, "n"], None, 3, td.ShapeError),
    (Annotated[F32 | float, "n"], 1.5, THREE, td.ShapeError),
    (Annotated[Any, "n"], TWO, THREE, td.ShapeError),
    (Annotated[Any, "n"], Bias(TWO), [TWO], td.ShapeError),
    (Annotated[Single, "n"], TWO, THREE, td.ShapeError),
    (Single, TWO, HALF, td.DTypeError),
    (Gain[td.Float32], Gain(TWO), Gain(HALF), td.DTypeError),
    (list[Gain], [Gain(TWO), Gain(HALF)], [Gain(td.arange(2))], td.DTypeError),
    (BoxOfTwo, BoxOfTwo(TWO), BoxOfTwo(THREE), td.ShapeError),
    (Layer, td.exp, 1, TypeError),
    (Annotated[int, "some doc"], 1, "1", TypeError),
    (Annotated[float, "s"], 1.5, "1", TypeError),
    (Annotated[int, Is[lambda n: n > 0]], 1, 0, TypeError),
    (TypeGuard[int], True, "yes", TypeError),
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


def test_a_parameter_specification_takes_anything():
    P = ParamSpec("P")

    @td.checked
    def f(*args: P.args, **kwargs: P.kwargs) -> int:
        return len(args)

    assert f(TWO, 1, name=3) == 2


def test_unpacked_arguments():
    @td.checked
    def f(*args: *tuple[int, Vector], **named: Unpack[Row[Vector]]):
        return args[0]

    assert f(7, TWO, x=TWO) == 7
    with pytest.raises(td.ShapeError, match=r"""Argument "named\['x'\]" """):
        f(7, TWO, x=THREE)


def test_the_keys_of_a_mapping():
    with pytest.raises(TypeError, match=r'^A key of argument "value" of "f" must be str \(got int'):
        taking(dict[str, Vector])({1: TWO})


def test_self():
    @td.dims("n")
    @frozen
    class Chain:
        w: Vector
        rest: Annotated[Self, "n"] | None = None

        @td.checked
        def plus(self, other: Annotated[Self, "n"]) -> Self:
            return other.rest or other.w

    inner = Chain(TWO)
    assert inner.plus(Chain(TWO, inner)) is inner
    with pytest.raises(td.ShapeError, match=r'"other\.w" of "plus"'):
        inner.plus(Chain(THREE))
    with pytest.raises(TypeError, match='The result of "plus" must be Chain'):
        inner.plus(inner)
    with pytest.raises(td.ShapeError, match=r'"rest\.w" of "Chain"'):
        Chain(THREE, inner)


def test_a_method_shares_the_dtype_variable_of_its_record():
    assert Gain(HALF)(HALF) is HALF
    with pytest.raises(td.DTypeError, match="must have dtype Float16"):
        Gain(HALF)(TWO)


def test_an_array_that_a_compiled_function_has_converted():
    @td.function
    def total(a: NDArray[np.float32], b: jaxtyping.Float32[np.ndarray, "2"]) -> F32:
        return td.sum(td.asarray(a) + b)

    assert float(total(SINGLES, SINGLES)) == 4
    with pytest.raises(TypeError, match='"a" of "total" must be an array of float32'):
        total(DOUBLES, SINGLES)
    with pytest.raises(td.ShapeError, match='"b" of "total"'):
        total(SINGLES, np.ones(3, np.float32))


def test_a_constructor_checks_sizes_that_no_tensor_holds():
    @td.dims("n")
    @frozen
    class Padded:
        w: Vector
        width: Annotated[Size | None, "n"] = None
        host: jaxtyping.Float[np.ndarray, "n"] | None = None

    assert Padded(TWO, 2, SINGLES).width == 2
    for rest in ((3, None), (None, np.ones(3))):
        with pytest.raises(td.ShapeError):
            Padded(TWO, *rest)


@pytest.mark.parametrize(
    ("hint", "name", "advice"),
    [
        (Annotated[list[F32], "n"], "list", "Put the shape on the items"),
        (Annotated[F32 | list[F32], "rows"], "list", "Put the shape on the items"),
        (Annotated[Box[F32], "3"], "Box", "Declare the sizes of Box with @td.dims"),
        (Annotated[int, "n"], "int", r'Annotated\[td.Size, "n"\]'),
        (Annotated[float, "b 3"], "float", "Only a tensor"),
    ],
)
def test_a_shape_that_would_be_lost_is_refused(hint, name, advice):
    with pytest.raises(td.ShapeError, match=f'(?s)^{name} cannot take .*"value" of f.*{advice}'):
        taking(hint)


def test_a_name_from_any_other_annotation_marks_a_shape():
    with pytest.raises(td.ShapeError, match='list cannot take the shape string "batch"'):

        @td.checked
        def f(xs: Annotated[list[F32], "batch"]) -> Annotated[F32, "batch"]: ...


def test_a_comment_that_could_be_a_shape_is_reported_once():
    f = taking(Annotated[list[F32], "hidden states"])
    with pytest.warns(UserWarning, match='"hidden states" is taken for a comment') as caught:
        f([THREE]), f([TWO])
    assert len(caught) == 1


def test_a_hint_that_cannot_be_checked_is_reported():
    f = taking(3)
    with pytest.warns(UserWarning, match='"value" of "f" is not checked: 3 cannot be checked'):
        f(3)
    with pytest.raises(TypeError, match="holds tensors, but its annotation 3 cannot be checked"):
        f(THREE)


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
