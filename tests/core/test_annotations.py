"""Postponed annotations, which are strings until they are needed."""

from __future__ import annotations

import decimal
from typing import TYPE_CHECKING, Annotated, NotRequired, TypedDict

import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32
from tfdsl.core.annotations.collect import tensor_fields

if TYPE_CHECKING:
    from collections.abc import Sequence
    from decimal import Decimal

    from not_installed import Length, Vector

    from tfdsl import I32

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TWO, THREE = td.ones(2), td.ones(3)


@td.checked
def uses_a_later_class(x: Annotated[Later, "2"], price: Decimal) -> Annotated[F32, "2"]:
    return x.w


@td.dims("n")
@frozen
class Later:
    w: Annotated[F32, "n"]
    child: Annotated[Later, "n"] | None = None


def test_later_definitions_and_imports_for_type_checkers():
    price = decimal.Decimal(1)
    assert uses_a_later_class(Later(td.ones(2)), price).shape == (2,)
    with pytest.raises(td.ShapeError, match=r'"x\.w" of "uses_a_later_class"'):
        uses_a_later_class(Later(td.ones(3)), price)


def test_a_record_that_names_itself():
    with pytest.raises(td.ShapeError, match=r'"child\.w" of "Later"'):
        Later(td.ones(2), Later(td.ones(3)))


@pytest.mark.parametrize("decorator", [td.checked, td.function, td.function(backend="graph")])
def test_local_names(decorator):
    Pair = Annotated[F32, "2"]

    @td.dims("n")
    @frozen
    class Local:
        pair: Pair
        w: Annotated[F32, "n"]

    @decorator
    def f(x: Pair, record: Annotated[Local, "3"]) -> Pair:
        return x

    record = Local(td.ones(2), td.ones(3))
    assert f(td.ones(2), record).shape == (2,)
    for call in (
        lambda: f(td.ones(3), record),
        lambda: f(td.ones(2), Local(td.ones(2), td.ones(4))),
        lambda: Local(td.ones(3), td.ones(3)),
    ):
        with pytest.raises(td.ShapeError):
            call()


def test_an_import_for_type_checkers_is_found_in_a_loaded_module():
    @td.checked
    def f(xs: Sequence[Annotated[I32, "2"]]):
        return len(xs)

    assert f([td.arange(2)]) == 1
    with pytest.raises(td.DTypeError, match=r'"xs\[0\]" of "f" must have dtype Int32'):
        f([TWO])


def test_the_rest_of_an_unresolved_annotation_is_checked_and_the_gap_is_reported_once():
    @td.checked
    def f(pair: tuple[Annotated[F32, "2"], Length | None]):
        return pair[1]

    assert f((TWO, None)) is None
    said = '"pair" of f: "Length" is imported only for type checkers'
    with pytest.warns(UserWarning, match=said) as caught:
        assert f((TWO, 1)) + f((TWO, 2)) == 3
    assert len(caught) == 1 and caught[0].filename == __file__
    with pytest.raises(td.ShapeError):
        f((THREE, 1))


@pytest.mark.parametrize("decorator", [td.checked, td.function])
@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        ("Vector", TWO, '"Vector" is imported only for type checkers'),
        ("Vector | None", TWO, '"Vector" is imported only for type checkers'),
        ("Annotated[Length, 'n']", 2, '"Length" is imported only for type checkers'),
        ("Annotated[F23, 'n']", TWO, 'the name "F23" is not defined'),
        ("td.Tensor[td.Kind, Half]", TWO, 'the name "Half" is not defined'),
        ("Many[F32]", [TWO], 'the name "Many" is not defined'),
        ("td.F23", TWO, "'td.F23' cannot be evaluated: .*F23"),
    ],
)
def test_a_demand_that_would_be_lost_is_an_error(decorator, annotation, value, cause):
    def f(x): ...

    f.__annotations__ = {"x": annotation}
    with pytest.raises(TypeError, match=f'^Cannot resolve the annotation of "x" of f: {cause}'):
        decorator(f)(value)


def test_records_and_readers_name_what_they_cannot_resolve():
    @td.dims("n")
    @frozen
    class Item:
        x: Vector

    @td.pure_op("Softsign")
    def softsign(x: F32) -> Vector: ...

    for use in (lambda: Item(TWO), lambda: tensor_fields(Item), lambda: softsign(TWO)):
        with pytest.raises(TypeError, match='"Vector" is imported only for type checkers'):
            use()


def test_a_name_that_is_defined_after_the_first_call(monkeypatch):
    @td.checked
    def f(x: Soon | None):  # noqa: F821
        return x

    assert f(None) is None
    monkeypatch.setitem(globals(), "Soon", Annotated[F32, "2"])
    assert f(TWO) is TWO
    with pytest.raises(td.ShapeError):
        f(THREE)


def _local_classes():
    Pair = Annotated[F32, "2"]

    @frozen
    class Inner:
        x: Pair

    @td.checked
    def first(inner: Inner):
        return inner.x

    class Outer:
        Triple = Annotated[F32, "3"]

        @td.checked
        def join(self, other: Outer, x: Pair, y: Triple) -> Outer:
            return other

    return Inner, first, Outer()


def test_local_classes_after_their_function_has_returned():
    Inner, first, outer = _local_classes()
    assert first(Inner(TWO)) is TWO and outer.join(outer, TWO, THREE) is outer
    for call in (
        lambda: first(Inner(THREE)),
        lambda: outer.join(outer, THREE, THREE),
        lambda: outer.join(outer, TWO, TWO),
    ):
        with pytest.raises(td.ShapeError):
            call()


def test_the_locals_of_an_unrelated_caller_are_not_used():
    def wrap(f):
        Later = int  # noqa: F841
        return td.checked(f)

    def f(x: Later):
        return x.w

    assert wrap(f)(Later(TWO)) is TWO


def test_code_that_no_module_holds():
    names = {"__name__": "unregistered", "td": td, "frozen": frozen, "Pair": Annotated[F32, "2"]}
    exec("@td.dims('n')\n@frozen\nclass Item:\n    x: Pair", names)
    assert names["Item"](TWO).x is TWO
    with pytest.raises(td.ShapeError):
        names["Item"](THREE)


class Example(TypedDict):
    x: Annotated[F32, "n"]
    y: NotRequired[Annotated[F32, "n"]]


def test_a_typed_dict_names_its_sizes_in_a_trace():
    @td.function
    def total(example: Example):
        return td.sum(example["x"])

    assert [float(total({"x": td.ones(n)})) for n in (2, 3, 4)] == [2, 3, 4]
    assert total.trace_count == 1
    with pytest.raises(td.ShapeError):
        total({"x": TWO, "y": THREE})
