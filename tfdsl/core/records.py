"""`@td.dims`, which makes a record generic in sizes."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

from tfdsl.context import context
from tfdsl.core.annotations.collect import field_forms, record_annotations
from tfdsl.core.annotations.forms import (
    DIMS,
    Form,
    HostArrayForm,
    RecordForm,
    SizeForm,
    StackedForm,
    TensorForm,
    UnresolvedForm,
    walk,
)
from tfdsl.core.annotations.matching import Matcher
from tfdsl.core.annotations.namespaces import LOCALS, mentioned_locals
from tfdsl.core.annotations.plain import holds_tensors
from tfdsl.core.boundary import attach_conditions, caller_frame, public
from tfdsl.core.kinds import Build, Ref
from tfdsl.core.tensor import html
from tfdsl.core.trees.flatten import Structure, container_classes, field_names, unflatten
from tfdsl.shapes.binding import Subject
from tfdsl.shapes.grammar import parse_names

T = TypeVar("T")


def dims(names: str, /) -> Callable[[type[T]], type[T]]:
    """Make an attrs class or a dataclass generic in the sizes `names`, separated by spaces.

    Its fields and methods share these names, and `Annotated[Dense, "784 10"]` gives them values.
    Its constructor checks the fields' shapes against each other.

    >>> @td.dims("i o")
    ... @frozen
    ... class Dense:
    ...     w: Annotated[F32, "i o"]
    ...     b: Annotated[F32, "o"]
    >>> Dense(td.zeros((784, 10)), td.zeros(10)).w.shape
    (784, 10)
    """
    variables = parse_names(names)

    def decorate(cls: type[T]) -> type[T]:
        if not isinstance(cls, type) or field_names(cls) is None:
            raise TypeError(
                f"@td.dims must decorate an attrs class or a dataclass (got {cls!r}).\n"
                "Put it above @frozen or @dataclass."
            )
        setattr(cls, DIMS, variables)
        setattr(cls, LOCALS, mentioned_locals(cls, caller_frame()))
        record: type = cls
        record_annotations(record).validate()
        if not issubclass(cls, tuple):
            cls.__init__ = _wrap_init(cls, cls.__init__)  # type: ignore[method-assign]
        if not hasattr(cls, "_repr_html_"):
            cls._repr_html_ = html  # type: ignore[attr-defined]
        return cls

    return decorate


def _reject_sizes(cls: type) -> None:
    """Catch `Dense(3, 4)`, which is how other libraries construct a layer."""
    first = next(iter(field_forms(cls).values()), None)
    takes_weights = isinstance(first, TensorForm | RecordForm | StackedForm)
    if takes_weights and callable(getattr(cls, "init", None)):
        raise TypeError(
            f"{cls.__name__}(...) takes weights, not sizes.\n"
            f"To make new weights, call {cls.__name__}.init(...)."
        )


def _has_non_tensor_shape(form: Form) -> bool:
    """Whether `form` has a shape string on an integer or a NumPy array, and contains no tensor."""
    parts = list(walk(form))
    return not any(isinstance(part, TensorForm | RecordForm) for part in parts) and any(
        (isinstance(part, SizeForm | HostArrayForm) and part.pattern is not None)
        or (isinstance(part, UnresolvedForm) and part.has_shape)
        for part in parts
    )


def _wrap_init(cls: type, initialize: Callable[..., None]) -> Callable[..., None]:
    @wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if args and type(args[0]) is int:
            _reject_sizes(cls)
        initialize(self, *args, **kwargs)
        matcher = Matcher()
        for name, form in field_forms(cls).items():
            value = getattr(self, name, None)
            # A record of arrays or of booleans is a valid tree too, so only tensors are checked.
            if holds_tensors(value) or _has_non_tensor_shape(form):
                subject = Subject(f'Argument "{name}"', f' of "{cls.__name__}"')
                matcher.match(form, value, subject, name)
        matcher.binding.finish()
        if context.conditions:
            # A `Value` tensor keeps its identity, so that it can be fed.
            fields = {name: getattr(self, name, None) for name in field_forms(cls)}
            tensors = {name: value for name, value in fields.items() if holds_tensors(value)}
            for name, value in attach_conditions(tensors, [Build]).items():
                object.__setattr__(self, name, value)

    return public(__init__)


@lru_cache(maxsize=1024)
def _fixed_kind_field(cls: type) -> tuple[str, str] | None:
    for name, form in field_forms(cls).items() if field_names(cls) else ():
        if isinstance(form, TensorForm) and form.kind in (Build, Ref):
            return name, form.kind.__name__
    return None


def check_field_kinds(caller: str, structure: Structure) -> None:
    """Reject records with a `Build` or `Ref` field, for a caller that changes tensors' kinds."""
    for cls in container_classes(structure):
        if fixed := _fixed_kind_field(cls):
            raise TypeError(
                f'{caller} cannot return a {cls.__name__}: its field "{fixed[0]}" is declared '
                f"as a {fixed[1]} tensor, and the result would not be one.\n"
                "Declare the field with Kind, as F32 does."
            )


def checked_record(cls: type[T], fields: dict[str, Any], subject: Subject | None = None) -> T:
    """Build and check a record from all its `fields`, in order, without calling `__init__`."""
    record: T = unflatten((cls, None, (None,) * len(fields)), fields.values())
    check_fields(record, subject or Subject(f'The record "{cls.__name__}"'))
    return record


def check_fields(record: object, subject: Subject) -> None:
    matcher = Matcher(converts_arrays=True)
    matcher.fields(record, subject, "")
    matcher.binding.finish()
