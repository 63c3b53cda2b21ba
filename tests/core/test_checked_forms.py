"""Annotations whose shapes are easy to pass over."""

import asyncio
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import ArrayLike
from typing_extensions import TypeAliasType, TypeVar

import tfdsl as td

Vector = Annotated[td.F32, "3"]
T = TypeVar("T", default=Vector)
Many = TypeAliasType("Many", list[T], type_params=(T,))


def test_the_default_of_a_type_parameter():
    @td.checked
    def count(xs: Many) -> int:
        return len(xs)

    assert count([td.ones(3)]) == 1
    with pytest.raises(td.ShapeError):
        count([td.ones(4)])


def test_a_shape_on_array_like():
    @td.checked
    def count(x: Annotated[ArrayLike, "3"]) -> int:
        return len(x)

    assert count(np.ones(3)) == count([1, 2, 3]) == 3
    for wrong in np.ones(4), [1, 2]:
        with pytest.raises(td.ShapeError):
            count(wrong)


def test_the_result_of_a_coroutine():
    @td.checked
    async def serve(n: int) -> Vector:
        return td.ones(n)

    assert asyncio.run(serve(3)).shape == (3,)
    with pytest.raises(td.ShapeError):
        asyncio.run(serve(4))
