"""Converts mypy's types to forms, which keep only what a type says about tensors and sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from attrs import evolve, frozen
from mypy import types
from mypy.nodes import ArgKind, TypeInfo
from mypy.types import CallableType, Instance, Type, get_proper_type

from tfdsl.core.dtypes import AnyDType
from tfdsl.mypy.adapter.annotations import (
    LIBRARY,
    NDARRAY,
    dims_of,
    is_size,
    shape_text,
    union_members,
)
from tfdsl.mypy.adapter.fullnames import (
    COMPILED,
    DTYPE_BASE,
    DTYPES,
    LIST_OF,
    QUEUE,
    STACKED,
    TENSOR,
)
from tfdsl.mypy.adapter.internals import expand_alias
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    ANY_DTYPE,
    ANY_FLOAT,
    UNKNOWN,
    ClassValue,
    QueueValue,
    Value,
)
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import Pattern, parse, parse_arguments, parse_size, parse_stacked
from tfdsl.shapes.sizes import Symbol

T = TypeVar("T")

# How many times a recursive alias is unfolded.
_MAX_UNFOLDINGS = 4
_SCALARS = {"builtins.bool": ANY_BOOL, "builtins.float": ANY_FLOAT, "numpy.float64": ANY_FLOAT}


@frozen
class ArrayForm:
    dtype: AnyDType | None
    pattern: Pattern | None = None
    host: bool = False


@frozen
class SizeForm:
    """An integer. It has a pattern if it is an `Annotated[Size, "n"]`."""

    pattern: Pattern | None = None


@frozen
class RecordForm:
    info: TypeInfo
    arguments: tuple[Form, ...] = ()
    pattern: Pattern | None = None


@frozen
class StackedForm:
    """A tree like `member`, in which each leaf has one more axis, whose size is `pattern`."""

    member: Form
    pattern: Pattern | None = None


@frozen
class TupleForm:
    items: tuple[Form, ...]


@frozen
class IterableForm:
    item: Form
    mutable: bool = False
    # Whether it may be an iterator, which reading uses up.
    once: bool = False


@frozen
class DictForm:
    entries: Mapping[str, Form]
    rest: Form


@frozen
class UnionForm:
    members: tuple[Form, ...]


class Parameter(NamedTuple):
    name: str | None
    kind: ArgKind
    form: Form


@frozen
class CallableForm:
    parameters: tuple[Parameter, ...]
    result: Form


@frozen
class TypeVarForm:
    key: tuple[str, str]
    bound: Form


@frozen
class ConstantForm:
    """A type whose instances all have the same abstract value."""

    value: Value


Form: TypeAlias = (
    ArrayForm
    | SizeForm
    | RecordForm
    | StackedForm
    | TupleForm
    | IterableForm
    | DictForm
    | UnionForm
    | CallableForm
    | TypeVarForm
    | ConstantForm
)
ANY = ConstantForm(UNKNOWN)


# What each type or form has been read as, by its id, with the object so that the id stays taken.
_READ: dict[tuple[int, object], tuple[object, Any]] = {}


def remembered(key: object, how: object, compute: Callable[[], T]) -> T:
    if (id(key), how) not in _READ:
        _READ[id(key), how] = key, compute()
    found: T = _READ[id(key), how][1]
    return found


def forget_types() -> None:
    """The daemon changes classes and aliases in place, so what was read of them may be stale."""
    _READ.clear()


def read_type(typ: Type | None, *, declared: bool = True, depth: int = 0) -> Form:
    """Return the form of a type. Shape strings are ignored if it is inferred, not `declared`."""
    if depth or not declared:
        return _read_type(typ, declared, depth)
    return remembered(typ, "form", lambda: _read_type(typ, True, 0))


def _read_type(typ: Type | None, declared: bool, depth: int) -> Form:
    while isinstance(typ, types.TypeAliasType):
        text = shape_text(typ) if declared else None
        if text is not None:
            return with_shape(typ.args[0], text, depth)
        if declared and typ.args and typ.alias and typ.alias.fullname == STACKED:
            return StackedForm(read_type(typ.args[0], depth=depth))
        if typ.is_recursive:
            if not declared or depth >= _MAX_UNFOLDINGS or not _has_shapes(typ, set()):
                return ANY
            depth += 1
        typ = expand_alias(typ)
    assert typ is None or isinstance(typ, types.ProperType)
    read = partial(read_type, declared=declared, depth=depth)
    if isinstance(typ, Instance):
        return _instance(typ, declared, depth)
    if isinstance(typ, types.TupleType):
        fallback = typ.partial_fallback
        if fallback.type.is_named_tuple:
            return _instance(fallback, declared, depth)
        if any(isinstance(item, types.UnpackType) for item in typ.items):
            return ANY
        return TupleForm(tuple(map(read, typ.items)))
    if isinstance(typ, types.UnionType):
        return UnionForm(tuple(map(read, typ.items)))
    if isinstance(typ, types.NoneType):
        return ConstantForm(None)
    if isinstance(typ, types.LiteralType) and isinstance(typ.value, int | float | str):
        return ANY if typ.is_enum_literal() else ConstantForm(typ.value)
    if isinstance(typ, types.TypeVarType):
        has_shapes = declared and _has_shapes(typ.upper_bound, set())
        bound = read_type(typ.upper_bound, declared=has_shapes, depth=depth)
        return TypeVarForm((typ.id.namespace, typ.name), bound)
    if isinstance(typ, types.TypedDictType):
        return DictForm({k: read(t) for k, t in typ.items.items()}, ANY)
    if isinstance(typ, types.TypeType):
        item = read_type(typ.item, declared=False, depth=depth)
        item = item.bound if isinstance(item, TypeVarForm) else item
        return ConstantForm(class_value(item.info)) if isinstance(item, RecordForm) else ANY
    if isinstance(typ, CallableType) and declared and not typ.is_type_obj():
        return signature(typ, typ.ret_type, depth)
    return ANY


def _has_shapes(typ: Type, seen: set[object]) -> bool:
    if isinstance(typ, types.TypeAliasType) and typ.alias is not None:
        if shape_text(typ) is not None:
            return True
        inner = [*typ.args, *([] if typ.alias in seen else [typ.alias.target])]
        seen.add(typ.alias)
    else:
        parts = getattr(typ, "args", None) or getattr(typ, "items", ())
        # The only item of a callable type is itself.
        inner = [x for x in (parts.values() if isinstance(parts, dict) else parts) if x is not typ]
    return any(_has_shapes(part, seen) for part in inner)


def class_value(info: TypeInfo) -> Value:
    if info.has_base(DTYPE_BASE):
        return DTYPES.get(info.fullname, ANY_DTYPE)
    # A queue's members come from its type arguments, not from its constructor's arguments.
    return UNKNOWN if info.fullname == QUEUE else ClassValue(info)


def signature(typ: CallableType | types.Parameters, result: Type, depth: int = 0) -> CallableForm:
    forms = (read_type(argument, depth=depth) for argument in typ.arg_types)
    parameters = map(Parameter, typ.arg_names, typ.arg_kinds, forms)
    return CallableForm(tuple(parameters), read_type(result, depth=depth))


def _instance(typ: Instance, declared: bool, depth: int) -> Form:
    info, name = typ.type, typ.type.fullname
    if info.is_newtype and info.bases:
        return read_type(info.bases[0], declared=declared, depth=depth)
    if name == TENSOR:
        dtype = get_proper_type(typ.args[1])
        return ArrayForm(DTYPES.get(dtype.type.fullname) if isinstance(dtype, Instance) else None)
    if name == NDARRAY:
        return ArrayForm(None, host=True)
    if typ.last_known_value is not None:
        return read_type(typ.last_known_value)
    if name == "builtins.int":
        return SizeForm()
    if name in _SCALARS:
        return ConstantForm(_SCALARS[name])
    if name == QUEUE:
        # A queue's member types never change, so they hold even in an inferred type.
        is_fixed = not any(isinstance(member, types.UnpackType) for member in typ.args)
        members = (read_type(member, depth=depth) for member in typ.args)
        return ConstantForm(QueueValue(tuple(members))) if is_fixed else ANY
    if name == COMPILED:
        given = get_proper_type(typ.args[0])
        if declared and isinstance(given, types.Parameters):
            return signature(given, typ.args[1], depth)
        return ANY
    arguments = tuple(read_type(argument, declared=declared, depth=depth) for argument in typ.args)
    if not name.startswith(LIBRARY):
        return ANY if name == LIST_OF else RecordForm(info, arguments)
    if info.has_base("typing.Mapping"):
        return DictForm({}, arguments[1]) if len(arguments) == 2 else ANY
    # The type argument of `enumerate` is not its item type.
    is_iterable = info.has_base("typing.Iterable") and name != "builtins.enumerate"
    if is_iterable and (len(arguments) == 1 or name == "typing.Generator"):
        is_iterator = info.has_base("typing.Iterator")
        return IterableForm(arguments[0], info.has_base("typing.MutableSequence"), is_iterator)
    return ANY


def with_shape(base: Type, text: str, depth: int = 0) -> Form:
    """Return the form of `Annotated[base, text]`. Malformed strings were reported earlier."""
    try:
        if not any(map(is_size, members := list(union_members(base)))):
            return _apply(read_type(base, depth=depth), text)
        size = SizeForm(parse_size(text))
        forms = tuple(size if is_size(m) else read_type(m, depth=depth) for m in members)
        return UnionForm(forms) if len(forms) > 1 else size
    except ShapeError:
        return read_type(base, depth=depth)


def _apply(form: Form, text: str) -> Form:
    if isinstance(form, ArrayForm):
        return evolve(form, pattern=parse(text))
    if isinstance(form, RecordForm) and dims_of(form.info):
        return evolve(form, pattern=parse_arguments(text, form.info.name, dims_of(form.info)))
    if isinstance(form, StackedForm):
        return _apply_stacked(form, text)
    if isinstance(form, UnionForm):
        return UnionForm(tuple(_apply(member, text) for member in form.members))
    if isinstance(form, TypeVarForm) and (shaped := _apply(form.bound, text)) != form.bound:
        return shaped
    return form


def _apply_stacked(form: StackedForm, text: str) -> Form:
    depth, member = 1, form.member
    while isinstance(member, StackedForm) and member.pattern is None:
        depth, member = depth + 1, member.member
    dims = dims_of(member.info) if isinstance(member, RecordForm) and not member.pattern else ()
    lengths, sizes = parse_stacked(text, "", dims, depth)
    if isinstance(member, RecordForm) and dims:
        member = evolve(member, pattern=sizes)
    for length in reversed(lengths):
        member = StackedForm(member, length)
    return member


def parts_of(form: Form) -> tuple[Form, ...]:
    match form:
        case RecordForm(arguments=inner) | TupleForm(items=inner) | UnionForm(members=inner):
            return inner
        case TypeVarForm(bound=part) | StackedForm(member=part) | IterableForm(item=part):
            return (part,)
        case DictForm():
            return (*form.entries.values(), form.rest)
        case CallableForm():
            return (*(parameter.form for parameter in form.parameters), form.result)
    return ()


def walk(form: Form, *, callables: bool = True) -> Iterator[Form]:
    """Yield `form` and every form nested in it."""
    yield form
    for part in parts_of(form) if callables or not isinstance(form, CallableForm) else ():
        yield from walk(part, callables=callables)


def patterns_in(form: Form, *, callables: bool = True) -> list[Pattern]:
    def find() -> list[Pattern]:
        found = (getattr(part, "pattern", None) for part in walk(form, callables=callables))
        return [pattern for pattern in found if pattern is not None]

    return [] if isinstance(form, ConstantForm) else remembered(form, callables, find)


def names_in(form: Form, *, callables: bool = True) -> set[Symbol]:
    return {name for p in patterns_in(form, callables=callables) for name in p.variables}


def input_names(form: CallableForm) -> set[Symbol]:
    return {name for parameter in form.parameters for name in names_in(parameter.form)}
