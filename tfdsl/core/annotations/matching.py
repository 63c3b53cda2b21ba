"""Checks values against annotations, and solves for the sizes that those name."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from tfdsl.context import context
from tfdsl.core.annotations import forms
from tfdsl.core.annotations.collect import field_forms
from tfdsl.core.annotations.forms import Form, UnresolvedError, classes_in, dims_of, type_parameters
from tfdsl.core.annotations.plain import (
    describe_hint,
    fits_hint,
    holds_tensors,
    type_error,
    warn_once,
)
from tfdsl.core.annotations.stacking import (
    ANY_SHAPE,
    array_leaves,
    length_axis,
    prepend_axes,
    stack_hint,
)
from tfdsl.core.dtypes import AnyDType
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import field_names
from tfdsl.core.trees.opaque import is_array
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import DTypeError, RuleError, ShapeError
from tfdsl.shapes.grammar import Axis, Pattern, parse, parse_arguments
from tfdsl.shapes.sizes import Dim, Shape, Symbol
from tfdsl.shapes.symbolic import as_dim, is_integer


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
        # The leading axes of the enclosing `Stacked` annotations, outermost first.
        self._leading: tuple[Axis, ...] = ()
        self._explains_stacks = True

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
                    raise type_error(subject, int, value)
                if form.pattern is not None:
                    self.found[path] = pattern = names.translate(form.pattern)
                    self.binding.match(pattern, (as_dim(value, "A size"),), subject, scalar=True)
            case forms.RecordForm():
                if not isinstance(value, form.cls):
                    raise type_error(subject, form.cls, value)
                self.record(value, subject, path, names_inside(form, names))
            case forms.StackedForm():
                self._match_stack(form, value, subject, path, names)
            case forms.ContainerForm() | forms.VariadicForm():
                self._match_items(form, value, subject, path, names)
            case forms.UnionForm():
                self._match_union(form, value, subject, path, names)
            case forms.PlainForm():
                if not fits_hint(value, form.hint, subject):
                    raise type_error(subject, form.hint, value)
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

    def record(self, record: Any, subject: Subject, path: str, names: Names = _OUTSIDE) -> None:
        """`fields`, with a hint if the record fails because it is a stack of records."""
        try:
            self.fields(record, subject, path, names)
        except ShapeError as error:
            cls, outer = type(record), len(self._leading)
            depths = range(3) if self._explains_stacks else ()
            if depth := next((n for n in depths if self._is_stack(record, outer + n)), 0):
                error.hint = stack_hint(cls.__name__, dims_of(cls), outer + depth)
                error.args = (error.message, error.hint)
            raise

    def _is_stack(self, record: Any, depth: int) -> bool:
        """Whether `record` fits its own fields as a stack with `depth` leading axes."""
        form: Form = forms.RecordForm(type(record))
        for _ in range(depth):
            form = forms.StackedForm(form)
        trial, deferred = Matcher(converts_arrays=self._converts_arrays), context.conditions
        trial._explains_stacks = False
        try:
            trial.match(form, record, Subject(""), "")
        except (TypeError, ValueError):
            return False
        finally:
            context.conditions = deferred
        return True

    @contextmanager
    def stacking(self, form: forms.StackedForm, names: Names) -> Iterator[None]:
        """In this block, each shape is expected to start with the leading axis of `form`."""
        outer = self._leading
        self._leading = (*outer, length_axis(form.length and names.translate(form.length)))
        try:
            yield
        finally:
            self._leading = outer

    def with_leading_axes(self, pattern: Pattern) -> Pattern:
        return prepend_axes(self._leading, pattern)

    def _match_stack(
        self, form: forms.StackedForm, value: Any, subject: Subject, path: str, names: Names
    ) -> None:
        with self.stacking(form, names):
            self.match(form.form, value, subject, path, names)
            pattern = self.with_leading_axes(ANY_SHAPE)
        # A leaf has the leading axis even if no annotation gives the rest of its shape.
        for step, leaf in array_leaves(value):
            self.found.setdefault(path + step, pattern)
            self.binding.match(pattern, _shape_of(leaf), subject.within(step) if step else subject)

    def _shape(self, pattern: Pattern, array: Any, subject: Subject, path: str) -> None:
        self.found[path] = pattern = self.with_leading_axes(pattern)
        self.binding.match(pattern, _shape_of(array), subject)

    def _tensor(
        self, form: forms.TensorForm, value: AnyTensor, subject: Subject, names: Names
    ) -> None:
        if not isinstance(value, Tensor):
            raise type_error(subject, Tensor, value)
        if not issubclass(value.kind, _allowed(form.kind)):
            raise type_error(subject, f"a {describe_hint(_allowed(form.kind))} tensor", value)
        allowed, variable = _allowed(form.dtype), form.variable
        while variable in names.types and issubclass(value.dtype, allowed):
            argument, names = names.types[variable]
            allowed = _allowed(classes_in(argument))
            variable = argument.variable if isinstance(argument, forms.VariableForm) else None
        if variable is not None and issubclass(value.dtype, allowed):
            allowed = self._dtypes.setdefault((names.instance, variable), value.dtype)
        if not issubclass(value.dtype, allowed):
            raise DTypeError(
                f"{subject} must have dtype {describe_hint(allowed)} (got {value.dtype})",
                "Dtypes are never promoted. Use td.astype, or td.asarray(data, dtype=...).",
            )

    def _match_array(self, form: forms.HostArrayForm, value: Any, subject: Subject) -> None:
        array = value
        if self._converts_arrays and isinstance(value, Tensor):
            array = np.empty(0, value.dtype.type)
        if not fits_hint(array, form.cls, subject):
            raise type_error(subject, form.cls, value)
        if form.scalars and not any(_has_scalar_type(array, each) for each in form.scalars):
            raise type_error(subject, f"an array of {describe_hint(form.scalars)}", value)

    def _match_typevar(
        self, form: forms.VariableForm, value: Any, subject: Subject, path: str, names: Names
    ) -> None:
        if form.variable in names.types:
            argument, outer = names.types[form.variable]
            self.match(argument, value, subject, path, outer)
        elif form.variable is not Self:
            self.match(form.bound, value, subject, path, names)
        elif (cls := self.self_class) is None:
            warn_once(f"{subject} is not checked: Self means nothing outside a method")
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
            raise type_error(subject, form.cls, value)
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
            raise type_error(subject, form.cls, value)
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
            trial = type(self)(converts_arrays=self._converts_arrays)
            trial.self_class, trial._leading = self.self_class, self._leading
            trial._explains_stacks = self._explains_stacks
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
        raise next(near_misses, type_error(subject, form.hint, value))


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


def _shape_of(array: Any) -> Shape:
    return array._shape if isinstance(array, Tensor) else tuple(array.shape)


def _allowed(argument: Any) -> Any:
    return object if argument is Any else argument


def _has_scalar_type(array: Any, scalar: type) -> bool:
    # One dtype may have two scalar types, such as `long` and `longlong`.
    candidates = (array.dtype.type, np.dtype(array.dtype.str).type)
    return any(issubclass(candidate, scalar) for candidate in candidates)


def names_inside(form: forms.RecordForm, outer: Names) -> Names:
    sizes: dict[Symbol, Dim] = {}
    if form.sizes is not None:
        applied = zip(dims_of(form.cls), outer.translate(form.sizes).axes, strict=True)
        sizes = {name: axis.size for name, axis in applied if axis.size is not None}
    arguments = zip(type_parameters(form.cls), form.type_arguments, strict=False)
    types = {variable: (argument, outer) for variable, argument in arguments}
    return Names(sizes, types, instance=object())
