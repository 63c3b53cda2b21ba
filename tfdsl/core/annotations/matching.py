"""Checks values against annotations: beartype for ordinary types, and our solver for sizes."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Never, NoReturn, Self

import numpy as np
from typing_extensions import get_protocol_members, is_protocol

from tfdsl.context import context
from tfdsl.core.annotations import forms
from tfdsl.core.annotations.collect import field_forms
from tfdsl.core.annotations.forms import Form, UnresolvedError, classes_in, dims_of, type_parameters
from tfdsl.core.dtypes import AnyDType
from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.ir.nodes import user_line
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import field_names
from tfdsl.core.trees.opaque import is_array
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import DTypeError, RuleError, ShapeError
from tfdsl.shapes.grammar import Pattern, parse, parse_arguments
from tfdsl.shapes.relations import has_value, peek
from tfdsl.shapes.sizes import Dim, Shape, Symbol
from tfdsl.shapes.symbolic import SymbolicSize, as_dim, is_integer


class Names(NamedTuple):
    """Maps the size names and type variables in a record's fields to those of the call."""

    # None outside any record, where names are not translated.
    sizes: dict[Symbol, Dim] | None = None
    types: Mapping[Any, tuple[Form, Names]] = {}
    # Identifies the record instance that owns the other type variables. None if the call does.
    instance: object = None

    def translate(self, pattern: Pattern) -> Pattern:
        if self.sizes is None:
            return pattern
        for name in pattern.variables:
            # A name that the annotation gave no value is private to this instance.
            self.sizes.setdefault(name, Symbol(name.name, variable=True, loose=True).size)
        return pattern.renamed(self.sizes)


_OUTSIDE = Names()


@cache
def _load_beartype() -> Any:
    # Importing beartype takes longer than the rest of tfdsl together.
    from beartype import BeartypeConf
    from beartype.door import is_bearable

    return partial(is_bearable, conf=BeartypeConf(is_pep484_tower=True))


@cache
def _warn_once(message: str) -> None:
    warnings.warn_explicit(message, UserWarning, *user_line())


def _describe(hint: Any) -> str:
    if isinstance(hint, tuple):
        return " or ".join(map(_describe, hint))
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def _type_error(subject: Subject, hint: Any, value: object) -> TypeError:
    found = type(value).__name__
    if isinstance(value, Tensor):
        found = f"Tensor[{value.kind.__name__}, {value.dtype}]"
    elif hasattr(value, "dtype"):
        found = f"{found} of {value.dtype}"
    advice = ".\nMake one with td.asarray." if hint is Tensor else ""
    return TypeError(f"{subject} must be {_describe(hint)} (got {found}){advice}")


class Matcher:
    """Matches the values of one call. `found` maps each leaf's path to its shape pattern."""

    def __init__(self, *, converts_arrays: bool = False) -> None:
        self.binding = Binding()
        self.found: dict[str, Pattern] = {}
        # What `Self` means, in a method.
        self.self_class: type | None = None
        # Whether the user's NumPy arrays have already been converted to tensors.
        self._converts_arrays = converts_arrays or bool(context.scopes)
        self._dtypes: dict[tuple[object, Any], AnyDType] = {}

    def match(
        self, form: Form, value: Any, subject: Subject, path: str, names: Names = _OUTSIDE
    ) -> None:
        match form:
            case forms.TensorForm():
                self._tensor(form, value, subject, names)
                if form.pattern is not None:
                    self._shape(names.translate(form.pattern), value, subject, path)
            case forms.HostArrayForm():
                self._match_array(form, value, subject)
                if form.pattern is not None:
                    self._shape(names.translate(form.pattern), value, subject, path)
            case forms.SizeForm():
                if not is_integer(value):
                    raise _type_error(subject, int, value)
                if form.pattern is not None:
                    self.found[path] = pattern = names.translate(form.pattern)
                    self.binding.match(pattern, (as_dim(value, "A size"),), subject, scalar=True)
            case forms.RecordForm():
                if not isinstance(value, form.cls):
                    raise _type_error(subject, form.cls, value)
                self.fields(value, subject, path, names_inside(form, names))
            case forms.ContainerForm() | forms.VariadicForm():
                self._match_items(form, value, subject, path, names)
            case forms.UnionForm():
                self._match_union(form, value, subject, path, names)
            case forms.PlainForm():
                if not _is_bearable(value, form.hint, subject):
                    raise _type_error(subject, form.hint, value)
            case forms.TypedDictForm():
                self._match_dict(form, value, subject, path, names)
            case forms.VariableForm():
                self._match_typevar(form, value, subject, path, names)
            case forms.ShapedForm():
                self.match(form.form, value, subject, path, names)
                self._match_shaped(form.text, value, subject, path, names)
            case forms.UnpackedForm():
                self.match(form.form, value, subject, path, names)
            case forms.RecursiveForm():
                self.match(form.expand(), value, subject, path, names)
            case forms.UnresolvedForm():
                self._match_unresolved(form, value, subject, path, names)

    def fields(self, record: Any, subject: Subject, path: str, names: Names = _OUTSIDE) -> None:
        cls: type = type(record)
        for name, form in field_forms(cls).items():
            step = f".{name}"
            self.match(form, getattr(record, name), subject.within(step), path + step, names)

    def _shape(self, pattern: Pattern, array: Any, subject: Subject, path: str) -> None:
        shape: Shape = array._shape if isinstance(array, Tensor) else tuple(array.shape)
        self.found[path] = pattern
        self.binding.match(pattern, shape, subject)

    def _tensor(
        self, form: forms.TensorForm, value: AnyTensor, subject: Subject, names: Names
    ) -> None:
        if not isinstance(value, Tensor):
            raise _type_error(subject, Tensor, value)
        if not issubclass(value.kind, _allowed(form.kind)):
            raise _type_error(subject, f"a {_describe(_allowed(form.kind))} tensor", value)
        allowed, variable = _allowed(form.dtype), form.variable
        while variable in names.types and issubclass(value.dtype, allowed):
            argument, names = names.types[variable]
            allowed = _allowed(classes_in(argument))
            variable = argument.variable if isinstance(argument, forms.VariableForm) else None
        if variable is not None and issubclass(value.dtype, allowed):
            allowed = self._dtypes.setdefault((names.instance, variable), value.dtype)
        if not issubclass(value.dtype, allowed):
            raise DTypeError(
                f"{subject} must have dtype {_describe(allowed)} (got {value.dtype})",
                "Dtypes are never promoted. Use td.astype, or td.asarray(data, dtype=...).",
            )

    def _match_array(self, form: forms.HostArrayForm, value: Any, subject: Subject) -> None:
        array = value
        if self._converts_arrays and isinstance(value, Tensor):
            array = np.empty(0, value.dtype.type)
        if not _is_bearable(array, form.cls, subject):
            raise _type_error(subject, form.cls, value)
        if form.scalars and not any(_has_scalar_type(array, each) for each in form.scalars):
            raise _type_error(subject, f"an array of {_describe(form.scalars)}", value)

    def _match_typevar(
        self, form: forms.VariableForm, value: Any, subject: Subject, path: str, names: Names
    ) -> None:
        if form.variable in names.types:
            argument, outer = names.types[form.variable]
            self.match(argument, value, subject, path, outer)
        elif form.variable is not Self:
            self.match(form.bound, value, subject, path, names)
        elif (cls := self.self_class) is None:
            _warn_once(f"{subject} is not checked: Self means nothing outside a method")
        else:
            own = forms.PlainForm(cls) if field_names(cls) is None else forms.RecordForm(cls)
            self.match(own, value, subject, path, names)

    def _match_shaped(
        self, text: str, value: Any, subject: Subject, path: str, names: Names
    ) -> None:
        cls: type = type(value)
        if isinstance(value, Tensor | np.ndarray):
            self._shape(names.translate(parse(text)), value, subject, path)
        elif dims_of(cls):
            sizes = parse_arguments(text, cls.__name__, dims_of(cls))
            self.match(forms.RecordForm(cls, (), sizes), value, subject, path, names)
        elif holds_tensors(value):
            raise ShapeError(
                f'{subject} must have shape "{text}" (got a {cls.__name__}, which has none)'
            )
        elif isinstance(value, list) or is_array(value):
            self._shape(names.translate(parse(text)), np.asarray(value), subject, path)

    def _match_unresolved(
        self, form: forms.UnresolvedForm, value: Any, subject: Subject, path: str, names: Names
    ) -> None:
        # A local class, or one imported for type checkers, is found through its instance.
        named = [cls for cls in type(value).__mro__ if cls.__name__ == form.name]
        if named and not isinstance(value, Tensor):
            self.match(form.resolve(named[0]), value, subject, path, names)
        elif holds_tensors(value) or (
            form.has_shape and (is_integer(value) or isinstance(value, np.ndarray))
        ):
            raise UnresolvedError(form.problem)
        else:
            form.warn(f"{form.problem}. That part of it is not checked.")

    def _match_dict(
        self, form: forms.TypedDictForm, value: Any, subject: Subject, path: str, names: Names
    ) -> None:
        if not isinstance(value, Mapping):
            raise _type_error(subject, form.cls, value)
        for key, entry in form.entries.items():
            step = f"[{key!r}]"
            if key in value:
                self.match(entry, value[key], subject.within(step), path + step, names)
            elif key in form.required:
                raise TypeError(f"{subject} must have the key {key!r} (got {list(value)})")

    def _match_items(
        self,
        form: forms.ContainerForm | forms.VariadicForm,
        value: Any,
        subject: Subject,
        path: str,
        names: Names,
    ) -> None:
        if not isinstance(value, form.cls):
            raise _type_error(subject, form.cls, value)
        # Iterating over an iterator would consume it.
        if not isinstance(value, Collection) or isinstance(value, Tensor):
            return
        items: Iterable[tuple[Any, Any]] = enumerate(value)
        if isinstance(form, forms.ContainerForm) and form.keys is not None:
            assert isinstance(value, Mapping)
            items = value.items()
            owner = str(subject)[0].lower() + str(subject)[1:]
            for key in value:
                self.match(form.keys, key, Subject(f"A key of {owner}"), "", names)
        for (key, item), each in zip(items, _item_forms(form, len(value), subject), strict=True):
            step = f"[{key!r}]"
            self.match(each, item, subject.within(step), path + step, names)

    def _match_union(
        self, form: forms.UnionForm, value: Any, subject: Subject, path: str, names: Names
    ) -> None:
        errors: list[Exception] = []
        deferred = context.conditions
        # Try unresolved members last: they would accept a value that another member can check.
        for member in sorted(form.members, key=lambda form: isinstance(form, forms.UnresolvedForm)):
            trial = Matcher(converts_arrays=self._converts_arrays)
            trial.self_class = self.self_class
            trial.binding, trial._dtypes = Binding(self.binding), dict(self._dtypes)
            try:
                trial.match(member, value, subject, path, names)
            except (TypeError, RuleError) as error:
                errors.append(error)
                continue
            finally:
                context.conditions = deferred
            return self.match(member, value, subject, path, names)
        near_misses = (error for error in errors if isinstance(error, RuleError | UnresolvedError))
        raise next(near_misses, _type_error(subject, form.hint, value))


def _item_forms(
    form: forms.ContainerForm | forms.VariadicForm, count: int, subject: Subject
) -> Sequence[Form]:
    items = form.items
    if isinstance(form, forms.VariadicForm):
        at, count_left = form.position, count - len(items) + 1
        if count_left < 0:
            raise TypeError(f"{subject} must have at least {len(items) - 1} items (got {count})")
        return (*items[:at], *[items[at]] * count_left, *items[at + 1 :])
    if not form.repeats and count != len(items):
        raise TypeError(f"{subject} must have {len(items)} items (got {count})")
    return items * count if form.repeats else items


def holds_tensors(value: Any) -> bool:
    """Whether `value` contains a tensor. Unlike `flatten`, this also accepts invalid trees."""
    seen, pending = set(), [value]
    while pending:
        if isinstance(value := pending.pop(), Tensor):
            return True
        if id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict):
                pending += value.values()
            elif isinstance(value, list | tuple | set | frozenset | deque):
                pending += value
            else:
                pending += [getattr(value, name, None) for name in field_names(type(value)) or ()]
    return False


def _allowed(argument: Any) -> Any:
    return object if argument is Any else argument


def _has_scalar_type(array: Any, scalar: type) -> bool:
    # One dtype may have two scalar types, such as `long` and `longlong`.
    candidates = (array.dtype.type, np.dtype(array.dtype.str).type)
    return any(issubclass(candidate, scalar) for candidate in candidates)


def _is_bearable(value: Any, hint: Any, subject: Subject) -> bool:
    if hint is Any:
        return True
    if type(value) is SymbolicFloat:
        value = value.value
    elif isinstance(value, SymbolicSize):
        value = peek(value.dim) if has_value(value.dim) else 1
    if is_protocol(hint):
        # `isinstance` only accepts protocols that are marked `runtime_checkable`.
        return all(hasattr(value, name) for name in get_protocol_members(hint))
    if hint is Never or hint is NoReturn:
        return False
    is_bearable = _load_beartype()
    from beartype.roar import BeartypeDecorHintException

    try:
        return bool(is_bearable(value, hint))
    except BeartypeDecorHintException:
        problem = f"{_describe(hint)} cannot be checked at run time"
        if holds_tensors(value):
            raise TypeError(f"{subject} holds tensors, but its annotation {problem}") from None
        _warn_once(f"{subject} is not checked: {problem}")
        return True


def names_inside(form: forms.RecordForm, outer: Names) -> Names:
    sizes: dict[Symbol, Dim] = {}
    if form.sizes is not None:
        applied = zip(dims_of(form.cls), outer.translate(form.sizes).axes, strict=True)
        sizes = {name: axis.size for name, axis in applied if axis.size is not None}
    arguments = zip(type_parameters(form.cls), form.type_arguments, strict=False)
    types = {variable: (argument, outer) for variable, argument in arguments}
    return Names(sizes, types, instance=object())
