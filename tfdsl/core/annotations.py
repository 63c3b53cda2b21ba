"""Reads annotations into the few forms that say something of tensors and sizes."""

from __future__ import annotations

import collections.abc
import inspect
import re
import sys
import types
import typing
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

from tfdsl.core.dtypes import ALL_DTYPES
from tfdsl.core.hints import TensorHint
from tfdsl.core.kinds import Kind
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees import field_names
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import Pattern, parse, parse_arguments, parse_size
from tfdsl.shapes.sizes import Symbol
from tfdsl.shapes.symbolic import Size

DIMS = "__tfdsl_dims__"
LOCALS = "__tfdsl_locals__"


class TensorForm(NamedTuple):
    kind: Any
    # A dtype, a family, a union of them, a type variable, or Any.
    dtype: Any
    pattern: Pattern | None = None


class HostArrayForm(NamedTuple):
    """jaxtyping's spelling of an array that is not a tensor."""

    unshaped: Any
    pattern: Pattern


class SizeForm(NamedTuple):
    pattern: Pattern


class RecordForm(NamedTuple):
    cls: type
    type_arguments: tuple[Form, ...] = ()
    sizes: Pattern | None = None


class ContainerForm(NamedTuple):
    cls: type
    items: tuple[Form, ...]
    # Whether the one item stands for all of them. Of a mapping, it stands for the values.
    repeats: bool


class UnionForm(NamedTuple):
    members: tuple[Form, ...]
    hint: Any


class PlainForm(NamedTuple):
    """Anything else. beartype checks it."""

    hint: Any


Form: TypeAlias = (
    TensorForm | HostArrayForm | SizeForm | RecordForm | ContainerForm | UnionForm | PlainForm
)


def dims_of(cls: type) -> tuple[Symbol, ...]:
    return getattr(cls, DIMS, ())


def read(hint: Any) -> Form:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _read_annotated(hint)
    if type(hint).__name__ == "TypeAliasType":
        return read(hint.__value__)
    if type(origin).__name__ == "TypeAliasType":
        return read(origin.__value__[arguments])
    if origin in (typing.Final, typing.Required, typing.NotRequired):
        return read(arguments[0])
    if isinstance(hint, TensorHint):
        return TensorForm(hint.kind, hint.dtype)
    if Tensor in (hint, origin):
        return TensorForm(*(arguments or (Kind, Any)))
    if hasattr(hint, "dim_str") and hasattr(hint, "array_type"):
        return _read_jaxtyping(hint)
    if origin in (typing.Union, types.UnionType):
        return UnionForm(tuple(map(read, arguments)), hint)
    cls = origin or hint
    if isinstance(cls, type) and field_names(cls) is not None:
        return RecordForm(cls, tuple(map(read, arguments)))
    return _read_container(hint, origin, arguments) if isinstance(origin, type) else PlainForm(hint)


def _read_annotated(hint: Any) -> Form:
    base = hint.__origin__
    text = next((item for item in reversed(hint.__metadata__) if isinstance(item, str)), None)
    if text is not None and base is Size:
        return SizeForm(parse_size(text))
    form = read(base)
    if isinstance(form, PlainForm):
        return PlainForm(hint)
    return form if text is None else _with_shape(form, text)


def _with_shape(form: Form, text: str) -> Form:
    if isinstance(form, TensorForm):
        return form._replace(pattern=parse(text))
    if isinstance(form, RecordForm) and dims_of(form.cls):
        return form._replace(sizes=parse_arguments(text, form.cls.__name__, dims_of(form.cls)))
    if isinstance(form, UnionForm):
        return form._replace(members=tuple(_with_shape(member, text) for member in form.members))
    return form


def _read_jaxtyping(hint: Any) -> Form:
    pattern = parse(hint.dim_str)
    array = read(hint.array_type)
    if not isinstance(array, TensorForm):
        return HostArrayForm(hint.dtype[hint.array_type, "..."], pattern)
    if not isinstance(hint.dtypes, tuple):
        return array._replace(pattern=pattern)
    allowed = tuple(dtype for dtype in ALL_DTYPES if dtype.name in hint.dtypes)
    return TensorForm(array.kind, allowed, pattern)


def _read_container(hint: Any, origin: type, arguments: tuple[Any, ...]) -> Form:
    if issubclass(origin, tuple) and arguments[-1:] != (...,):
        if any(typing.get_origin(a) is typing.Unpack or _is_starred(a) for a in arguments):
            return PlainForm(origin)
        return ContainerForm(origin, tuple(map(read, arguments)), repeats=False)
    if issubclass(origin, Mapping) and len(arguments) == 2:
        item = read(arguments[1])
    elif issubclass(origin, collections.abc.Iterable) and arguments:
        item = read(arguments[0])
    else:
        return PlainForm(hint)
    return ContainerForm(origin, (item,), repeats=True)


def _is_starred(hint: Any) -> bool:
    return getattr(hint, "__unpacked__", False) is True


def mentioned_locals(owner: Any, frame: types.FrameType) -> dict[str, Any]:
    """The local names that `owner`'s postponed annotations use. They are gone by its first call."""
    if frame.f_locals is frame.f_globals:
        return {}
    words = set(re.findall(r"\w+", repr(list(getattr(owner, "__annotations__", {}).values()))))
    return {name: value for name, value in frame.f_locals.items() if name in words}


def read_all(
    owner: Any, namespace: dict[str, Any], local_names: Mapping[str, Any]
) -> dict[str, Form]:
    """The forms of a function's or a class's own annotations.

    One that names something imported only for type checkers cannot be read, and is left out.
    """
    parameters = {p.__name__: p for p in getattr(owner, "__type_params__", ())}
    forms = {}
    for name, annotation in inspect.get_annotations(owner).items():
        holder = types.SimpleNamespace(__annotations__={name: annotation})
        try:
            hints = typing.get_type_hints(
                holder, namespace, {**local_names, **parameters}, include_extras=True
            )
            forms[name] = read(hints[name])
        except NameError:
            continue
        except ShapeError as error:
            place = "the result" if name == "return" else f'"{name}"'
            message = f"{error.message} (in the annotation of {place} of {owner.__name__})"
            raise ShapeError(message, error.hint) from None
    return forms


def read_own_fields(cls: type, names: tuple[str, ...]) -> dict[str, Form]:
    annotations = inspect.get_annotations(cls)
    fields = {name: annotations[name] for name in names if name in annotations}
    holder = type(cls.__name__, (), {"__annotations__": fields})
    local_names = {p.__name__: p for p in getattr(cls, "__type_params__", ())}
    local_names |= {cls.__name__: cls, **vars(cls).get(LOCALS, {})}
    return read_all(holder, getattr(sys.modules.get(cls.__module__), "__dict__", {}), local_names)


@lru_cache(maxsize=1024)
def field_forms(cls: type) -> dict[str, Form]:
    """The declared form of each field of a record, inherited ones too."""
    forms: dict[str, Form] = {}
    for base in reversed(cls.__mro__):
        forms |= read_own_fields(base, field_names(cls) or ())
    return forms


def type_parameters(cls: type) -> tuple[TypeVar, ...]:
    return getattr(cls, "__parameters__", ())


def tensor_fields(cls: type) -> dict[str, TensorForm]:
    """The fields of a record that data is read into. Each must be a tensor of one dtype."""
    names = field_names(cls) if isinstance(cls, type) else None
    if not names:
        raise TypeError(
            f"Data is read into an attrs class, a dataclass or a named tuple (got {cls!r})"
        )
    forms = {}
    for name in names:
        form = field_forms(cls).get(name)
        dtype = form.dtype if isinstance(form, TensorForm) else None
        dtype = dtype[0] if isinstance(dtype, tuple) and len(dtype) == 1 else dtype
        if not isinstance(form, TensorForm) or dtype not in ALL_DTYPES:
            raise TypeError(
                f'The field "{name}" of {cls.__name__} must be a tensor of one dtype, '
                'as Annotated[F32, "n 3"] is'
            )
        forms[name] = form._replace(dtype=dtype)
    return forms
