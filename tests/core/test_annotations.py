"""Postponed annotations, which are strings until they are needed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32

if TYPE_CHECKING:
    from decimal import Decimal


@td.checked
def uses_a_later_class(x: Annotated[Later, "2"], unreadable: Decimal) -> Annotated[F32, "2"]:
    return x.w


@td.dims("n")
@frozen
class Later:
    w: Annotated[F32, "n"]
    child: Annotated[Later, "n"] | None = None


def test_later_definitions_and_imports_for_type_checkers():
    assert uses_a_later_class(Later(td.ones(2)), None).shape == (2,)
    with pytest.raises(td.ShapeError, match=r'"x\.w" of "uses_a_later_class"'):
        uses_a_later_class(Later(td.ones(3)), None)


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
