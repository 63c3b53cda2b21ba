"""Decides whether the string in an `Annotated` is a shape string or a comment, and applies it."""

import re
from collections.abc import Collection
from typing import Literal

from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import parse


def parses(text: str) -> bool:
    try:
        parse(text)
    except ShapeError:
        return False
    return True


def names_in(text: str) -> set[str]:
    return {name.name for name in parse(text).variables}


def is_surely_shape(text: str, known: Collection[str] = ()) -> bool:
    """Prose also parses as a shape, so each name must be a letter, a `*name` or a `known` size."""
    return parses(text) and all(
        name in known or re.fullmatch(r"\*.*|[^\W\d]\d*", name) for name in names_in(text)
    )


def misplaced_shape(
    name: str, text: str, sort: Literal["record", "container", "other"]
) -> ShapeError:
    """Make the error for a shape string on the type `name`, which cannot have a shape."""
    advice = "Only a tensor, an array, a Size and a record with @td.dims have a shape."
    if sort == "record":
        advice = f"Declare the sizes of {name} with @td.dims."
    elif sort == "container":
        advice = f'Put the shape on the items, as in list[Annotated[F32, "{text}"]].'
    elif name == "int" and len(parse(text).axes) == 1:
        advice = f'An integer that is a size is written Annotated[td.Size, "{text}"].'
    return ShapeError(f'{name} cannot take the shape string "{text}"', advice)
