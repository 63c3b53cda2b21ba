"""Forms: parsed annotations, reduced to what they say about tensors and sizes."""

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
    # The type variable written as the dtype, if any. `dtype` is then its bound.
    variable: TypeVar | None = None


class HostArrayForm(NamedTuple):
    """An array that is not a tensor."""

    cls: Any
    # The allowed NumPy scalar types. Empty allows any.
    scalars: tuple[type, ...] = ()
    pattern: Pattern | None = None


class SizeForm(NamedTuple):
    pattern: Pattern | None = None


class RecordForm(NamedTuple):
    cls: type
    type_arguments: tuple[Form, ...] = ()
    sizes: Pattern | None = None


class StackedForm(NamedTuple):
    """A tree like `form`, in which each leaf has one more axis in front."""

    form: Form
    length: Pattern | None = None


class TypedDictForm(NamedTuple):
    cls: type
    entries: Mapping[str, Form]
    required: frozenset[str]


class ContainerForm(NamedTuple):
    cls: type
    items: tuple[Form, ...]
    # Whether the single item form applies to every item, or to every value of a mapping.
    repeats: bool
    keys: Form | None = None


class VariadicForm(NamedTuple):
    """A tuple in which the item at `position` matches any number of values."""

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
    """A shape string on a type such as `Any`, whose meaning depends on the value's own type."""

    form: Form
    text: str


class UnpackedForm(NamedTuple):
    """`*tuple[...]`, `*Ts` or `Unpack[...]`."""

    form: Form


class RecursiveForm(NamedTuple):
    """A type's reference to itself. It is expanded lazily, only as deep as a value nests."""

    expand: Callable[[], Form]


class UnresolvedForm(NamedTuple):
    name: str
    # A message that names the annotation and the cause.
    problem: str
    # Returns the form, given the class that `name` refers to.
    resolve: Callable[[type], Form]
    # Issues a warning, once for each message.
    warn: Callable[[str], None]
    has_shape: bool = False


class PlainForm(NamedTuple):
    """Any other annotation. beartype checks it."""

    hint: Any


Form: TypeAlias = (
    TensorForm
    | HostArrayForm
    | SizeForm
    | RecordForm
    | StackedForm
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
    # A subclass of `dict[str, T]` is generic even though it does not inherit from `Generic`.
    bases = getattr(cls, "__dict__", {}).get("__orig_bases__", ())
    inherited = dict.fromkeys(p for base in bases for p in getattr(base, "__parameters__", ()))
    return getattr(cls, "__type_params__", ()) or getattr(cls, "__parameters__", (*inherited,))


def walk(form: Form) -> Iterator[Form]:
    """Yield `form` and every form nested in it, without entering a record's fields."""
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
        case ShapedForm() | StackedForm() | UnpackedForm():
            inner = (form.form,)
    for part in inner:
        yield from walk(part)


def classes_in(form: Form) -> Any:
    """Convert a type argument of `Tensor` or an array to classes for `issubclass`, or to Any."""
    if isinstance(form, VariableForm):
        return classes_in(form.bound)
    if isinstance(form, UnionForm):
        members = tuple(map(classes_in, form.members))
        return Any if Any in members else members
    return form.hint if isinstance(form, PlainForm) and isinstance(form.hint, type) else Any


def check_resolved(form: Form | None) -> None:
    """Raise if `form` has an unresolved name. For callers with no value to resolve it from."""
    for part in () if form is None else walk(form):
        if isinstance(part, UnresolvedForm):
            raise UnresolvedError(part.problem)


class UnresolvedError(TypeError):
    def __str__(self) -> str:
        return (
            f"{self.args[0]}. Its shapes and dtypes would go unchecked.\n"
            "Define or import what it names at run time, at the top level of its module."
        )
