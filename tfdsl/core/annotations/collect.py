"""Collects the annotations of a function or a record, parsed into forms."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, Self, get_args, get_origin

from attrs import evolve

from tfdsl.core.annotations.forms import (
    ANY,
    Form,
    HostArrayForm,
    RecordForm,
    TensorForm,
    VariableForm,
    check_resolved,
    dims_of,
    walk,
)
from tfdsl.core.annotations.namespaces import raw_annotations
from tfdsl.core.annotations.parsing import Context, Reader
from tfdsl.core.dtypes import ALL_DTYPES
from tfdsl.core.ir.nodes import user_line
from tfdsl.core.trees.flatten import field_names
from tfdsl.shapes.errors import ShapeError

# Yields each annotation's name, its type hint, and the reader that parses it.
_Source = Callable[[Context], Iterator[tuple[str, Any, Reader]]]


class Annotations:
    """Lazily parsed annotations. They are parsed again once a missing name has been defined."""

    def __init__(self, source: _Source) -> None:
        self._source = source
        self._warned: set[str] = set()
        self._last: tuple[dict[str, Form], Context] | None = None

    def validate(self) -> None:
        """Report a malformed shape string now, where it is written, and not at the first call."""
        self._read()

    @property
    def forms(self) -> dict[str, Form]:
        if self._last is None or any(each.has_new_names() for each in self._last[1].namespaces):
            _, context = self._last = self._read()
            for form, warning in context.comments:
                if form == ANY or _may_hold_arrays(form, set()):
                    _warn_once(self._warned, warning)
        return self._last[0]

    def _read(self) -> tuple[dict[str, Form], Context]:
        warn = partial(_warn_once, self._warned)
        forms = self._read_in(context := Context(warn))
        if context.comments:
            # Whether a string is a comment also depends on the size names in later annotations.
            forms = self._read_in(context := Context(warn, context.sizes))
        return forms, context

    def _read_in(self, context: Context) -> dict[str, Form]:
        forms = {}
        for name, hint, reader in self._source(context):
            try:
                forms[name] = reader.read(hint)
            except ShapeError as error:
                raise ShapeError(f"{error.message} (in {reader.location})", error.hint) from None
        return forms


def _warn_once(warned: set[str], message: str) -> None:
    if message not in warned:
        warned.add(message)
        warnings.warn_explicit(message, UserWarning, *user_line())


def _may_hold_arrays(form: Form, seen: set[type]) -> bool:
    for part in walk(form):
        if isinstance(part, TensorForm | HostArrayForm | VariableForm):
            return True
        if isinstance(part, RecordForm) and part.cls not in seen:
            seen.add(part.cls)
            if any(_may_hold_arrays(each, seen) for each in field_forms(part.cls).values()):
                return True
    return False


def _describe_location(name: str, owner: str) -> str:
    subject = "the result" if name == "return" else f'"{name}"'
    return f"the annotation of {subject} of {owner}"


def read(hint: Any) -> Form:
    context = Context(warnings.warn)
    return Reader(context, context.namespace(None), f"the type {hint!r}").read(hint)


def function_annotations(
    function: Callable[..., Any], owner: str, local_names: Mapping[str, Any]
) -> Annotations:
    def source(context: Context) -> Iterator[tuple[str, Any, Reader]]:
        namespace = context.namespace(function, local_names)
        for name, hint in raw_annotations(function).items():
            yield name, hint, Reader(context, namespace, _describe_location(name, owner))

    return Annotations(source)


def _field_hints(cls: type, context: Context) -> Iterator[tuple[str, Any, Reader]]:
    context.sizes.update(symbol.name for symbol in dims_of(cls))
    names = field_names(cls) or ()
    # A generic base is parsed with the type arguments that its subclass passed to it.
    readers: dict[Any, Reader] = {}
    for base in cls.__mro__:
        reader = readers.get(base) or Reader(context, context.namespace(base), cls.__name__)
        readers[base] = reader
        for parent in vars(base).get("__orig_bases__", ()):
            if get_origin(parent) in cls.__mro__ and field_names(get_origin(parent)):
                readers[get_origin(parent)] = reader.within(get_origin(parent), get_args(parent))
    for base in reversed(cls.__mro__):
        arguments = {**readers[base].arguments, Self: RecordForm(cls)}
        for name, hint in raw_annotations(base).items():
            if name in names:
                location = _describe_location(name, base.__name__)
                yield name, hint, evolve(readers[base], location=location, arguments=arguments)


@lru_cache(maxsize=1024)
def record_annotations(cls: type) -> Annotations:
    return Annotations(partial(_field_hints, cls))


def field_forms(cls: type) -> dict[str, Form]:
    """Return the declared form of each field of a record, including inherited fields."""
    return record_annotations(cls).forms


def tensor_fields(cls: type) -> dict[str, TensorForm]:
    """Return the field forms of a record to read data into. Each must be a tensor of one dtype."""
    names = field_names(cls) if isinstance(cls, type) else None
    if not names:
        raise TypeError(
            f"Data is read into an attrs class, a dataclass or a named tuple (got {cls!r})"
        )
    forms = {}
    for name in names:
        check_resolved(form := field_forms(cls).get(name))
        dtype = form.dtype if isinstance(form, TensorForm) else None
        dtype = dtype[0] if isinstance(dtype, tuple) and len(dtype) == 1 else dtype
        if not isinstance(form, TensorForm) or dtype not in ALL_DTYPES:
            raise TypeError(
                f'The field "{name}" of {cls.__name__} must be a tensor of one dtype, '
                'as Annotated[F32, "n 3"] is'
            )
        forms[name] = form._replace(dtype=dtype)
    return forms
