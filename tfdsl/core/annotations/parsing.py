"""Parses a Python type hint into a form."""

from __future__ import annotations

import collections
import types
import typing
from collections.abc import Callable, ItemsView, Iterable, Mapping
from functools import cache
from typing import Annotated, Any, ForwardRef, Literal, Self, TypeVar, get_args, get_origin

import numpy as np
import typing_extensions
from attrs import evolve, field, frozen

from tfdsl.core.annotations import forms
from tfdsl.core.annotations.comments import apply_string, names_in
from tfdsl.core.annotations.forms import ANY, Form, classes_in, type_parameters, walk
from tfdsl.core.annotations.hints import TensorHint
from tfdsl.core.annotations.namespaces import Namespace, Unresolved, raw_annotations
from tfdsl.core.annotations.stacking import stacked_form
from tfdsl.core.dtypes import ALL_DTYPES
from tfdsl.core.kinds import Kind
from tfdsl.core.listof import ListOf
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import field_names
from tfdsl.shapes.grammar import parse
from tfdsl.shapes.symbolic import Size, Stacked

_QUALIFIERS = (typing.Final, typing.Required, typing.NotRequired, typing_extensions.ReadOnly)
_UNPACK = (typing.Unpack, typing_extensions.Unpack)
_GUARDS = (typing.TypeGuard, typing_extensions.TypeIs)
_STANDARD = ("builtins", "collections", "collections.abc")


@frozen
class Context:
    """The state shared by all annotations of one function or class."""

    warn: Callable[[str], None]
    # The size names in their shape strings.
    sizes: set[str] = field(factory=set)
    # A form and a warning for each string that parses as a shape but was treated as a comment.
    comments: list[tuple[Form, str]] = field(factory=list)
    # The namespaces in which names were looked up.
    namespaces: list[Namespace] = field(factory=list)

    def namespace(self, owner: Any, local_names: Mapping[str, Any] = {}) -> Namespace:
        self.namespaces.append(found := Namespace(owner, local_names))
        return found


def _is_alias(hint: Any) -> bool:
    return type(hint).__name__ == "TypeAliasType"


@frozen
class Reader:
    context: Context
    namespace: Namespace
    # For messages, such as `the annotation of "x" of f`.
    location: str
    # The values of the type variables of a generic alias or base class.
    arguments: Mapping[Any, Form] = {}
    # The aliases, strings and classes being expanded, to detect recursive types.
    expanding: tuple[Any, ...] = ()

    def read(self, hint: Any) -> Form:
        origin, arguments = get_origin(hint), get_args(hint)
        head = origin or hint
        if isinstance(hint, str | ForwardRef):
            return self._expand(hint, lambda reader: reader.read(self.namespace.evaluate(hint)))
        if isinstance(hint, Unresolved):
            return self._unresolved(hint)
        if origin is Annotated:
            return self._annotated(hint)
        if hint is Size:
            return forms.SizeForm()
        if head is Stacked:
            return stacked_form(self.read(arguments[0]) if arguments else ANY)
        if origin in _UNPACK:
            return forms.UnpackedForm(self.read(arguments[0]))
        if isinstance(hint, types.GenericAlias) and hint.__unpacked__:
            return forms.UnpackedForm(self.read(types.GenericAlias(head, arguments)))
        if _is_alias(head):
            return self._alias(head, arguments)
        if head in _QUALIFIERS:
            return self.read(arguments[0]) if arguments else ANY
        if isinstance(hint, typing.NewType):
            return self.read(hint.__supertype__)
        if hint is Self or isinstance(hint, TypeVar | typing.TypeVarTuple):
            return self.arguments.get(hint) or self._variable(hint)
        if isinstance(hint, typing.ParamSpecArgs | typing.ParamSpecKwargs):
            return ANY
        if origin in (typing.Union, types.UnionType):
            return forms.UnionForm(tuple(map(self.read, arguments)), hint)
        if isinstance(hint, TensorHint):
            return self._tensor(hint.kind, hint.dtype)
        if head is Tensor:
            return self._tensor(*(arguments or (Kind, Any)))
        if isinstance(head, type):
            return self._class(head, arguments, hint)
        return forms.PlainForm(bool if origin in _GUARDS else type(None) if hint is None else hint)

    def _expand(self, key: Any, read: Callable[[Reader], Form]) -> Form:
        if key in self.expanding:
            return forms.RecursiveForm(cache(lambda: read(evolve(self, expanding=(key,)))))
        return read(evolve(self, expanding=(*self.expanding, key)))

    def within(self, generic: Any, arguments: tuple[Any, ...]) -> Reader:
        """Return a reader for the body of a generic alias or class, given its type arguments."""
        parameters, given = type_parameters(generic), self._items(arguments)
        for i, parameter in enumerate(parameters if arguments else ()):
            if isinstance(parameter, typing.TypeVarTuple):
                end = i + len(given) - len(parameters) + 1
                given[i:end] = [_tuple(tuple, given[i:end])]
        bound = dict(zip(parameters, given, strict=False))
        inside = evolve(self, namespace=self.context.namespace(generic), arguments=bound)
        # An omitted parameter takes its default, or else any type within its bound.
        for parameter in parameters[len(given) :]:
            if isinstance(parameter, TypeVar) and getattr(parameter, "has_default", bool)():
                default = inside.namespace.lazy_attribute(parameter, "__default__")
                bound[parameter] = inside.read(default)
            else:
                bound[parameter] = self._variable(parameter).bound
        return inside

    def _alias(self, alias: Any, arguments: tuple[Any, ...]) -> Form:
        inside = self.within(alias, arguments)
        value = inside.namespace.lazy_attribute(alias, "__value__")
        return inside._expand(alias, lambda reader: reader.read(value))

    def _variable(self, variable: Any) -> forms.VariableForm:
        if not isinstance(variable, TypeVar):
            return forms.VariableForm(variable, ANY if variable is Self else _repeated(tuple, ANY))
        # A type variable declared with PEP 695 syntax has no module of its own.
        is_inline = variable.__module__ == "typing"
        namespace = self.namespace if is_inline else self.context.namespace(variable)

        def read_bound(reader: Reader) -> Form:
            options = namespace.lazy_attribute(variable, "__constraints__")
            if not isinstance(options, tuple):
                return reader.read(options)
            if options:
                return forms.UnionForm(tuple(map(reader.read, options)), options)
            return reader.read(namespace.lazy_attribute(variable, "__bound__") or Any)

        bound = evolve(self, namespace=namespace)._expand(variable, read_bound)
        return forms.VariableForm(variable, bound)

    def _unresolved(self, hint: Unresolved) -> forms.UnresolvedForm:
        def resolve(cls: Any) -> Form:
            given = hint._arguments
            return self.read(cls if given is None else types.GenericAlias(cls, given))

        problem = f"Cannot resolve {self.location}: {hint._cause}"
        return forms.UnresolvedForm(hint.__name__, problem, resolve, self.context.warn)

    def _tensor(self, kind: Any, dtype: Any) -> Form:
        kind, dtype = self.read(kind), self.read(dtype)
        for part in (*walk(kind), *walk(dtype)):
            if isinstance(part, forms.UnresolvedForm):
                return part._replace(name="")
        variable = dtype.variable if isinstance(dtype, forms.VariableForm) else None
        return forms.TensorForm(classes_in(kind), classes_in(dtype), None, variable)

    def _class(self, cls: Any, arguments: tuple[Any, ...], hint: Any) -> Form:
        if hasattr(cls, "dim_str") and hasattr(cls, "array_type"):
            return self._jaxtyping(cls)
        if issubclass(cls, np.ndarray):
            return self._array(cls, *arguments)
        if typing_extensions.is_typeddict(cls):
            return self.within(cls, arguments)._expand(cls, lambda reader: reader._typed_dict(cls))
        if field_names(cls) is not None:
            return forms.RecordForm(cls, tuple(map(self.read, arguments)))
        if cls is type and arguments:
            allowed = classes_in(self.read(arguments[0]))
            return forms.PlainForm(type if allowed is Any else _subclass_hint(allowed))
        if cls is ListOf or cls.__module__ in _STANDARD:
            is_bare = not arguments and hint not in (tuple[()], ListOf[()])
            return forms.PlainForm(cls) if is_bare else self._container(cls, arguments)
        return self._subclass(cls, arguments)

    def _subclass(self, cls: type, arguments: tuple[Any, ...]) -> Form:
        """A class's type arguments describe its items only if a container base class says so."""
        bases = [b for b in getattr(cls, "__orig_bases__", ()) if isinstance(get_origin(b), type)]
        if issubclass(cls, Iterable) and bases and not typing_extensions.is_protocol(cls):

            def read_bases(reader: Reader) -> Form:
                for form in map(reader.read, bases):
                    if isinstance(form, forms.ContainerForm | forms.VariadicForm):
                        return form._replace(cls=cls)
                return forms.PlainForm(cls)

            return self.within(cls, arguments)._expand(cls, read_bases)
        return forms.PlainForm(cls)

    def _items(self, arguments: Iterable[Any]) -> list[Form]:
        """Parse tuple items, splicing in each unpacked tuple of fixed length."""
        items: list[Form] = []
        for form in map(self.read, arguments):
            inner = form.form if isinstance(form, forms.UnpackedForm) else None
            is_fixed = isinstance(inner, forms.ContainerForm) and not inner.repeats
            items += inner.items if isinstance(inner, forms.ContainerForm) and is_fixed else [form]
        return items

    def _container(self, cls: type, arguments: tuple[Any, ...]) -> Form:
        if issubclass(cls, tuple) and arguments[-1:] != (...,):
            return _tuple(cls, self._items(arguments))
        if not issubclass(cls, Iterable):
            return forms.PlainForm(cls)
        first = self.read(arguments[0])
        if cls is ItemsView:
            return _repeated(cls, _tuple(tuple, self._items(arguments)))
        if issubclass(cls, Mapping):
            item = forms.PlainForm(int) if cls is collections.Counter else self.read(arguments[-1])
            return forms.ContainerForm(cls, (item,), repeats=True, keys=first)
        return _repeated(cls, first)

    def _typed_dict(self, cls: Any) -> Form:
        entries, required = {}, set(cls.__required_keys__)
        for key, hint in raw_annotations(cls).items():
            entries[key] = self.read(hint)
            # Python cannot see the qualifier in a postponed annotation.
            hint = self.namespace.evaluate(hint) if isinstance(hint, str | ForwardRef) else hint
            while get_origin(hint) in (Annotated, typing_extensions.ReadOnly):
                hint = get_args(hint)[0]
            if get_origin(hint) is typing.Required:
                required.add(key)
            elif get_origin(hint) is typing.NotRequired or isinstance(hint, Unresolved):
                required.discard(key)
        return forms.TypedDictForm(cls, entries, frozenset(required))

    def _array(self, cls: type, shape: Any = Any, dtype: Any = Any) -> Form:
        allowed = classes_in(self.read(get_args(dtype)[0])) if get_args(dtype) else Any
        axes, pattern = self.read(shape), None
        if isinstance(axes, forms.ContainerForm) and not axes.repeats:
            pattern = parse(" ".join(map(_axis_text, axes.items)))
        return forms.HostArrayForm(
            cls, () if allowed is Any else _flatten_classes(allowed), pattern
        )

    def _jaxtyping(self, hint: Any) -> Form:
        array = self.read(hint.array_type)
        if isinstance(array, forms.UnresolvedForm):
            return array._replace(name="", has_shape=True)
        if not isinstance(array, forms.TensorForm):
            array = forms.HostArrayForm(hint.dtype[hint.array_type, "..."])
        elif isinstance(hint.dtypes, tuple):
            allowed = tuple(dtype for dtype in ALL_DTYPES if dtype.name in hint.dtypes)
            array = forms.TensorForm(array.kind, allowed)
        self.context.sizes.update(names_in(hint.dim_str))
        return array._replace(pattern=parse(hint.dim_str))

    def _annotated(self, hint: Any) -> Form:
        form = self.read(hint.__origin__)
        validators = [m for m in hint.__metadata__ if type(m).__module__.startswith("beartype")]
        if validators and isinstance(form, forms.PlainForm):
            form = forms.PlainForm(Annotated[form.hint, *validators])
        elif validators and isinstance(form, forms.HostArrayForm):
            form = form._replace(cls=Annotated[form.cls, *validators])
        texts = [item for item in hint.__metadata__ if isinstance(item, str)]
        return apply_string(self, form, texts[-1]) if texts else form


def _repeated(cls: type, item: Form) -> forms.ContainerForm:
    return forms.ContainerForm(cls, (item,), repeats=True)


def _tuple(cls: type, items: list[Form]) -> Form:
    for i, item in enumerate(items):
        if isinstance(item, forms.UnpackedForm):
            inner = item.form.bound if isinstance(item.form, forms.VariableForm) else item.form
            middle: tuple[Form, ...] = (inner,)
            if isinstance(inner, forms.ContainerForm | forms.VariadicForm):
                middle = inner.items
            position = inner.position if isinstance(inner, forms.VariadicForm) else 0
            return forms.VariadicForm(cls, (*items[:i], *middle, *items[i + 1 :]), i + position)
    return forms.ContainerForm(cls, tuple(items), repeats=False)


def _flatten_classes(classes: Any) -> tuple[type, ...]:
    return sum(map(_flatten_classes, classes), ()) if isinstance(classes, tuple) else (classes,)


def _subclass_hint(classes: Any) -> Any:
    if any(map(typing_extensions.is_protocol, _flatten_classes(classes))):
        return type
    return types.GenericAlias(type, typing.Union[_flatten_classes(classes)])  # noqa: UP007


def _axis_text(form: Form) -> str:
    """Return the literal size in one item of a NumPy shape type, or "_" if it has none."""
    hint = form.hint if isinstance(form, forms.PlainForm) else None
    sizes = get_args(hint) if get_origin(hint) is Literal else ()
    return str(sizes[0]) if len(sizes) == 1 and type(sizes[0]) is int else "_"
