"""The few forms of annotation that say something of tensors and sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tfdsl.shapes.grammar import Pattern
from tfdsl.shapes.sizes import Symbol

DIMS = "__tfdsl_dims__"


class TensorForm(NamedTuple):
    kind: Any
    # A dtype, a family, a tuple of them, or Any.
    dtype: Any
    pattern: Pattern | None = None
    # The type variable that was written for the dtype, which is then its bound.
    variable: TypeVar | None = None


class HostArrayForm(NamedTuple):
    """An array that is not a tensor."""

    cls: Any
    # NumPy's scalar types, one of which its dtype must be. Empty for any.
    scalars: tuple[type, ...] = ()
    pattern: Pattern | None = None


class SizeForm(NamedTuple):
    pattern: Pattern | None = None


class RecordForm(NamedTuple):
    cls: type
    type_arguments: tuple[Form, ...] = ()
    sizes: Pattern | None = None


class TypedDictForm(NamedTuple):
    cls: type
    entries: Mapping[str, Form]
    required: frozenset[str]


class ContainerForm(NamedTuple):
    cls: type
    items: tuple[Form, ...]
    # Whether the one item stands for all of them. Of a mapping, it stands for the values.
    repeats: bool
    keys: Form | None = None


class VariadicForm(NamedTuple):
    """A tuple in which the item at `position` stands for any number."""

    cls: type
    items: tuple[Form, ...]
    position: int


class UnionForm(NamedTuple):
    members: tuple[Form, ...]
    hint: Any


class VariableForm(NamedTuple):
    """A type variable, or `Self`."""

    variable: Any
    bound: Form


class ShapedForm(NamedTuple):
    """A shape string on a type such as `Any`, where only the value tells what it means."""

    form: Form
    text: str


class UnpackedForm(NamedTuple):
    """`*tuple[...]`, `*Ts` or `Unpack[...]`."""

    form: Form


class RecursiveForm(NamedTuple):
    """Where a type refers to itself. It is read only as deep as a value goes."""

    expand: Callable[[], Form]


class UnresolvedForm(NamedTuple):
    name: str
    # Names the annotation, and the cause.
    problem: str
    # The form that it has if `name` means this class.
    resolve: Callable[[type], Form]
    # Gives a warning, unless it has been given.
    warn: Callable[[str], None]
    has_shape: bool = False


class PlainForm(NamedTuple):
    """Anything else. beartype checks it."""

    hint: Any


Form: TypeAlias = (
    TensorForm
    | HostArrayForm
    | SizeForm
    | RecordForm
    | TypedDictForm
    | ContainerForm
    | VariadicForm
    | UnionForm
    | VariableForm
    | ShapedForm
    | UnpackedForm
    | RecursiveForm
    | UnresolvedForm
    | PlainForm
)
ANY = PlainForm(Any)


def dims_of(cls: type) -> tuple[Symbol, ...]:
    return getattr(cls, DIMS, ())


def type_parameters(cls: Any) -> tuple[Any, ...]:
    # A subclass of `dict[str, T]` is generic without saying so.
    bases = getattr(cls, "__dict__", {}).get("__orig_bases__", ())
    inherited = dict.fromkeys(p for base in bases for p in getattr(base, "__parameters__", ()))
    return getattr(cls, "__type_params__", ()) or getattr(cls, "__parameters__", (*inherited,))


def walk(form: Form) -> Iterator[Form]:
    """`form` and the forms in it, without a record's fields."""
    yield form
    inner: tuple[Form, ...] = ()
    match form:
        case ContainerForm(items=inner) | VariadicForm(items=inner) | UnionForm(members=inner):
            pass
        case RecordForm():
            inner = form.type_arguments
        case TypedDictForm():
            inner = tuple(form.entries.values())
        case VariableForm():
            inner = (form.bound,)
        case ShapedForm() | UnpackedForm():
            inner = (form.form,)
    for part in inner:
        yield from walk(part)


def classes_in(form: Form) -> Any:
    """A type argument of `Tensor` or of an array, as something that `issubclass` takes, or Any."""
    if isinstance(form, VariableForm):
        return classes_in(form.bound)
    if isinstance(form, UnionForm):
        members = tuple(map(classes_in, form.members))
        return Any if Any in members else members
    return form.hint if isinstance(form, PlainForm) and isinstance(form.hint, type) else Any


def check_resolved(form: Form | None) -> None:
    """For a caller that needs the whole of an annotation, and has no value to go by."""
    for part in () if form is None else walk(form):
        if isinstance(part, UnresolvedForm):
            raise UnresolvedError(part.problem)


class UnresolvedError(TypeError):
    def __str__(self) -> str:
        return (
            f"{self.args[0]}. Its shapes and dtypes would go unchecked.\n"
            "Define or import what it names at run time, at the top level of its module."
        )
