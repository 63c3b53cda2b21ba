"""Checks values against annotations: beartype for ordinary types, and our solver for sizes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from tfdsl.core.annotations import (
    ContainerForm,
    Form,
    HostArrayForm,
    PlainForm,
    RecordForm,
    SizeForm,
    TensorForm,
    UnionForm,
    dims_of,
    field_forms,
    type_parameters,
)
from tfdsl.core.dtypes import AnyDType
from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import DTypeError, RuleError
from tfdsl.shapes.grammar import Pattern
from tfdsl.shapes.relations import has_value, peek
from tfdsl.shapes.sizes import Dim, Shape, Symbol
from tfdsl.shapes.symbolic import SymbolicSize, as_dim, is_integer


class Names(NamedTuple):
    """What the names and type variables inside a record's fields mean to the call."""

    # None outside any record: there a name means itself.
    sizes: dict[Symbol, Dim] | None = None
    types: Mapping[Any, tuple[Form, Names]] = {}

    def translate(self, pattern: Pattern) -> Pattern:
        if self.sizes is None:
            return pattern
        for name in pattern.variables:
            # A name that the annotation did not apply belongs to this one instance.
            self.sizes.setdefault(name, Symbol(name.name, variable=True, loose=True).size)
        return pattern.renamed(self.sizes)


_OUTSIDE = Names()


@cache
def _bearable() -> Any:
    # Importing beartype takes longer than the rest of tfdsl together.
    from beartype import BeartypeConf
    from beartype.door import is_bearable
    from beartype.roar import BeartypeDecorHintException

    configuration = BeartypeConf(is_pep484_tower=True)

    def bearable(value: Any, hint: Any) -> bool:
        try:
            return is_bearable(value, hint, conf=configuration)
        except BeartypeDecorHintException:
            # Some hints, such as `Self` and `P.args`, say nothing that one value could show.
            return True

    return bearable


def _describe(hint: Any) -> str:
    if isinstance(hint, tuple):
        return " or ".join(map(_describe, hint))
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def _wrong_type(subject: Subject, hint: Any, value: object) -> TypeError:
    found = type(value).__name__
    if isinstance(value, Tensor):
        found = f"Tensor[{value.kind.__name__}, {value.dtype}]"
    elif hasattr(value, "dtype"):
        found = f"{found} of {value.dtype}"
    advice = ".\nMake one with td.asarray." if hint is Tensor else ""
    return TypeError(f"{subject} must be {_describe(hint)} (got {found}){advice}")


class Matcher:
    """Matches the values of one call. `found` tells which pattern the atom at each path has."""

    def __init__(self) -> None:
        self.binding = Binding()
        self.found: dict[str, Pattern] = {}
        self._dtypes: dict[TypeVar, AnyDType] = {}

    def match(
        self, form: Form, value: Any, subject: Subject, path: str, names: Names = _OUTSIDE
    ) -> None:
        match form:
            case TensorForm():
                self._tensor(form, value, subject)
                if form.pattern is not None:
                    self._shape(names.translate(form.pattern), value._shape, subject, path)
            case HostArrayForm():
                if not isinstance(value, form.unshaped):
                    raise _wrong_type(subject, form.unshaped, value)
                self._shape(names.translate(form.pattern), tuple(value.shape), subject, path)
            case SizeForm():
                if not is_integer(value):
                    raise _wrong_type(subject, int, value)
                self.found[path] = pattern = names.translate(form.pattern)
                self.binding.match(pattern, (as_dim(value, "A size"),), subject, scalar=True)
            case RecordForm():
                if not isinstance(value, form.cls):
                    raise _wrong_type(subject, form.cls, value)
                self.fields(value, subject, path, names_inside(form, names))
            case ContainerForm():
                self._container(form, value, subject, path, names)
            case UnionForm():
                self._union(form, value, subject, path, names)
            case PlainForm(hint=TypeVar() as variable) if variable in names.types:
                inner, outer_names = names.types[variable]
                self.match(inner, value, subject, path, outer_names)
            case PlainForm():
                if not _is_bearable(value, form.hint):
                    raise _wrong_type(subject, form.hint, value)

    def fields(self, record: Any, subject: Subject, path: str, names: Names = _OUTSIDE) -> None:
        cls: type = type(record)
        for name, form in field_forms(cls).items():
            step = f".{name}"
            self.match(form, getattr(record, name), subject.within(step), path + step, names)

    def _shape(self, pattern: Pattern, shape: Shape, subject: Subject, path: str) -> None:
        self.found[path] = pattern
        self.binding.match(pattern, shape, subject)

    def _tensor(self, form: TensorForm, value: AnyTensor, subject: Subject) -> None:
        if not isinstance(value, Tensor):
            raise _wrong_type(subject, Tensor, value)
        if not issubclass(value.kind, _allowed(form.kind)):
            raise _wrong_type(subject, f"a {_describe(_allowed(form.kind))} tensor", value)
        allowed = _allowed(form.dtype)
        if isinstance(form.dtype, TypeVar) and issubclass(value.dtype, allowed):
            allowed = self._dtypes.setdefault(form.dtype, value.dtype)
        if not issubclass(value.dtype, allowed):
            raise DTypeError(
                f"{subject} must have dtype {_describe(allowed)} (got {value.dtype})",
                "Dtypes are never promoted. Use td.astype, or td.asarray(data, dtype=...).",
            )

    def _container(
        self, form: ContainerForm, value: Any, subject: Subject, path: str, names: Names
    ) -> None:
        if not isinstance(value, form.cls):
            raise _wrong_type(subject, form.cls, value)
        # Looking inside an iterator would use it up.
        if not isinstance(value, Collection) or isinstance(value, Tensor):
            return
        if not form.repeats and len(value) != len(form.items):
            raise TypeError(f"{subject} must have {len(form.items)} items (got {len(value)})")
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in items:
            step = f"[{key!r}]"
            item_form = form.items[0 if form.repeats else key]
            self.match(item_form, item, subject.within(step), path + step, names)

    def _union(
        self, form: UnionForm, value: Any, subject: Subject, path: str, names: Names
    ) -> None:
        errors: list[Exception] = []
        for member in form.members:
            trial = Matcher()
            trial.binding, trial._dtypes = Binding(self.binding), dict(self._dtypes)
            try:
                trial.match(member, value, subject, path, names)
            except (TypeError, RuleError) as error:
                errors.append(error)
            else:
                return self.match(member, value, subject, path, names)
        near_misses = (error for error in errors if isinstance(error, RuleError))
        raise next(near_misses, _wrong_type(subject, form.hint, value))


def _allowed(argument: Any) -> Any:
    """A type argument of `Tensor` as something that `issubclass` takes."""
    if isinstance(argument, TypeVar):
        return argument.__constraints__ or argument.__bound__ or object
    return object if argument is Any else argument


def _is_bearable(value: Any, hint: Any) -> bool:
    if type(value) is SymbolicFloat:
        value = value.value
    elif isinstance(value, SymbolicSize):
        value = peek(value.dim) if has_value(value.dim) else 1
    return bool(_bearable()(value, hint))


def names_inside(form: RecordForm, outer: Names) -> Names:
    sizes: dict[Symbol, Dim] = {}
    if form.sizes is not None:
        applied = zip(dims_of(form.cls), outer.translate(form.sizes).axes, strict=True)
        sizes = {name: axis.size for name, axis in applied if axis.size is not None}
    arguments = zip(type_parameters(form.cls), form.type_arguments, strict=False)
    return Names(sizes, {variable: (argument, outer) for variable, argument in arguments})
