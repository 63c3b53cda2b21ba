"""Decides whether the string in an `Annotated` is a shape string or a comment, and applies it."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal, Self

from tfdsl.core.annotations import forms
from tfdsl.core.annotations.forms import Form, dims_of, walk
from tfdsl.core.annotations.stacking import with_sizes
from tfdsl.core.listof import ListOf
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import parse, parse_arguments, parse_size

if TYPE_CHECKING:
    from tfdsl.core.annotations.parsing import Reader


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


def apply_string(reader: Reader, form: Form, text: str, *, is_shape: bool = False) -> Form:
    """Add the shape `text` to `form`, or ignore it as a comment, or raise if it is misplaced."""
    sizes = reader.context.sizes
    if _always_takes_shape(form):
        sizes.update(names_in(text))
        is_shape = True
    elif not parses(text):
        return form
    is_shape = is_shape or is_surely_shape(text, sizes)
    match form:
        case forms.TensorForm():
            return form._replace(pattern=parse(text))
        case forms.SizeForm():
            return forms.SizeForm(parse_size(text))
        case forms.RecordForm(cls=cls) if dims_of(cls):
            return form._replace(sizes=parse_arguments(text, cls.__name__, dims_of(cls)))
        case forms.StackedForm():
            return with_sizes(form, text)
        case forms.UnionForm() if is_shape and any(map(_is_array_like, walk(form))):
            return forms.ShapedForm(form, text)
        case forms.UnionForm() if is_shape and any(map(_may_take_shape, form.members)):
            # As in `F32 | float | None`, where a scalar has no shape to check.
            members = (
                m if _is_scalar(m) else apply_string(reader, m, text, is_shape=True)
                for m in form.members
            )
            return form._replace(members=tuple(members))
        case forms.UnresolvedForm(resolve=resolve):
            return form._replace(
                resolve=lambda cls: apply_string(reader, resolve(cls), text), has_shape=is_shape
            )
        case forms.HostArrayForm() if is_shape:
            return form._replace(pattern=parse(text))
        case forms.VariableForm() if is_shape or form.variable is Self:
            return forms.ShapedForm(form, text)
    if is_shape and _may_take_shape(form):
        return forms.ShapedForm(form.form if isinstance(form, forms.ShapedForm) else form, text)
    if is_shape and (not _is_scalar(form) or _is_meant_as_shape(form, text, sizes)):
        raise _shape_string_error(form, text)
    warning = (
        f'"{text}" is taken for a comment, and not for a shape, in {reader.location}. '
        "Only a tensor, a Size and a record with @td.dims always take a shape string."
    )
    reader.context.comments.append((form, warning))
    return form


def _is_meant_as_shape(scalar: Form, text: str, sizes: set[str]) -> bool:
    """A single word on a scalar may be a unit, as in `Annotated[float, "s"]`."""
    names = names_in(text)
    is_size = forms.PlainForm(int) in walk(scalar) and bool(names) and names <= sizes
    return is_size or len(parse(text).axes) > 1


def _always_takes_shape(form: Form) -> bool:
    if isinstance(form, forms.UnionForm):
        return any(map(_always_takes_shape, form.members))
    if isinstance(form, forms.VariableForm):
        return _always_takes_shape(form.bound)
    has_dims = isinstance(form, forms.RecordForm) and bool(dims_of(form.cls))
    return has_dims or isinstance(form, forms.TensorForm | forms.SizeForm | forms.StackedForm)


def _is_array_like(form: Form) -> bool:
    """Whether `form` is a class with `__array__`: a data frame, or `ArrayLike`'s protocol."""
    return isinstance(form, forms.PlainForm) and hasattr(form.hint, "__array__")


def _may_take_shape(form: Form) -> bool:
    open_forms = (
        forms.HostArrayForm
        | forms.VariableForm
        | forms.ShapedForm
        | forms.UnresolvedForm
        | forms.RecursiveForm
    )
    if isinstance(form, forms.UnionForm):
        return any(map(_may_take_shape, form.members))
    is_open = isinstance(form, open_forms) or form in (forms.ANY, forms.PlainForm(object))
    return is_open or _always_takes_shape(form) or _is_array_like(form)


def _is_scalar(form: Form) -> bool:
    """Whether `form` is neither a tensor nor a container."""
    if isinstance(form, forms.UnionForm):
        return all(map(_is_scalar, form.members))
    return (
        isinstance(form, forms.PlainForm)
        and not _may_take_shape(form)
        and form.hint not in (list, tuple, dict, ListOf)
    )


def _shape_string_error(form: Form, text: str) -> ShapeError:
    first = form.members[0] if isinstance(form, forms.UnionForm) else form
    head = first.hint if isinstance(first, forms.PlainForm) else getattr(first, "cls", first)
    name = getattr(head, "__name__", "This type")
    if isinstance(first, forms.RecordForm):
        return misplaced_shape(name, text, "record")
    return misplaced_shape(name, text, "other" if _is_scalar(first) else "container")
