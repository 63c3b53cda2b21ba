"""Creates the most general abstract value of a form, and reads the fields of records."""

from __future__ import annotations

from functools import cache, partial
from itertools import chain
from typing import Any

from attrs import evolve
from mypy.nodes import TypeInfo, Var

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.adapter.fullnames import KEY
from tfdsl.mypy.domain import forms
from tfdsl.mypy.domain.copies import varying_seq
from tfdsl.mypy.domain.forms import Form, patterns_in, read_type, walk
from tfdsl.mypy.domain.joins import join_all
from tfdsl.mypy.domain.values import (
    ANY_FLOAT,
    UNKNOWN,
    Array,
    DictValue,
    FixedSeq,
    NameEnv,
    Real,
    Record,
    TypedFunction,
    Value,
    Varying,
    uniform_seq,
)
from tfdsl.shapes.binding import pack_variable
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import Pattern
from tfdsl.shapes.sizes import (
    Dim,
    Expr,
    Shape,
    Symbol,
    new_pack,
    next_serial,
    symbols_of,
    unknown_size,
)


def instantiate(form: Form, names: NameEnv, label: str = "_") -> Value:
    """Return the most general value of `form`. `label` names the size of a plain `int`."""
    match form:
        case forms.ConstantForm():
            is_named_float = form.value is ANY_FLOAT and label != "_"
            return Real(object(), label) if is_named_float else form.value
        case forms.ArrayForm():
            return _array(form, names)
        case forms.SizeForm():
            if form.pattern is not None:
                return _sizes(form.pattern, names)[0]
            if label != "_" and names.family is not None and not names.exact_ints:
                return family_size(label, names.family, plain=True, loaded=names.is_loaded)
            return Symbol(label, loose=not names.exact_ints or label == "_", plain=True).size
        case forms.RecordForm():
            return instantiate_record(form, names)
        case forms.StackedForm():
            length = _sizes(form.pattern, names)[0] if form.pattern else unknown_size()
            return _stack(instantiate(form.member, names), length)
        case forms.TupleForm():
            labels = [label if label == "_" else f"{label}[{i}]" for i in range(len(form.items))]
            return FixedSeq(tuple(map(instantiate, form.items, [names] * len(labels), labels)))
        case forms.IterableForm():
            return _sequence(form, names)
        case forms.DictForm():
            return _dict(form, names, label)
        case forms.UnionForm():
            return join_all(instantiate(member, names, label) for member in form.members)
        case forms.CallableForm():
            name = label if label != "_" else "the function"
            return TypedFunction(name, (form,), names, fresh_sizes=False)
        case forms.TypeVarForm():
            known = names.types.get(form.key, UNKNOWN)
            inner = names if patterns_in(form.bound) else NameEnv()
            return instantiate(form.bound, inner) if known is UNKNOWN else known


def family_size(name: str, family: set[Symbol], **traits: Any) -> Expr:
    """Create a size that is a name against the others in `family`. See `Symbol.family`."""
    symbol = Symbol(name, family=family, **traits)
    family.add(symbol)
    return symbol.size


def _stack(member: Value, length: Dim) -> Value:
    # `trees` reads fields through this module.
    from tfdsl.mypy.domain.trees import add_leading_axis

    return add_leading_axis(member, length)


def _sequence(form: forms.IterableForm, names: NameEnv) -> Value:
    since = next_serial()
    item = instantiate(form.item, names)
    if any(isinstance(part, forms.TypeVarForm) for part in walk(form.item)):
        sequence = uniform_seq(item, mutable=form.mutable)
    else:
        binding = names.binding
        shared = symbols_of([*binding.sizes.values(), *chain(*binding.packs.values())])
        sequence = varying_seq(item, None, Varying(since, frozenset(shared)), mutable=form.mutable)
    sequence.once = form.once
    return sequence


def _dict(form: forms.DictForm, names: NameEnv, label: str) -> DictValue:
    settings = evolve(names, family=set(), exact_ints=False, is_loaded=not names.exact_ints)

    def read(item: Form, key: object) -> Value:
        if item == forms.ANY and settings.family is not None:
            return family_size(
                str(key), settings.family, plain=True, untyped=True, loaded=settings.is_loaded
            )
        return instantiate(item, names if patterns_in(item) else settings, str(key))

    entries = {key: read(item, key) for key, item in form.entries.items()}
    lookup = cache(partial(read, form.rest))
    return DictValue(entries, instantiate(form.rest, names), complete=False, lookup=lookup)


def _shape(pattern: Pattern, names: NameEnv) -> Shape | None:
    def new_size(name: Symbol) -> Dim:
        if names.family is not None:
            return family_size(name.name, names.family)
        return Symbol(name.name, loose=not names.is_new(name)).size

    def new_axes(name: Symbol | None) -> Shape | None:
        if name is None or names.pack_rank is None:
            return None
        axes = new_pack(name.name, names.pack_rank, loose=not names.is_new(name))
        return tuple(axis.size for axis in axes)

    try:
        return names.binding.shape_of(pattern, new_size, new_axes)
    except ShapeError:
        # The shape divides by a size of zero, or exceeds the limits on size expressions.
        return None


def _sizes(pattern: Pattern, names: NameEnv) -> Shape:
    return _shape(pattern, names) or tuple(unknown_size() for _ in pattern.axes)


def after_variadic(pattern: Pattern) -> Pattern:
    start = max((i + 1 for i, axis in enumerate(pattern.axes) if axis.variadic), default=0)
    return Pattern(pattern.axes[start:], pattern.text)


def _array(form: forms.ArrayForm, names: NameEnv) -> Array:
    if form.pattern is None:
        return Array((), form.dtype, open=True, host=form.host)
    shape = _shape(form.pattern, names)
    if shape is not None:
        return Array(shape, form.dtype, host=form.host)
    array = Array(_sizes(after_variadic(form.pattern), names), form.dtype, True, form.host)
    first = form.pattern.axes[0]
    if first.variadic and first.size is not None and not first.broadcastable:
        known = names.leads.setdefault(pack_variable(first), Array(open=True))
        array.shape, array.origin = (*known.shape, *array.shape), known.origin
        array.lead = known.leading()
    return array


def type_keys(info: TypeInfo) -> list[tuple[str, str]]:
    return [(variable.id.namespace, variable.name) for variable in info.defn.type_vars]


def instantiate_record(form: forms.RecordForm, names: NameEnv) -> Record:
    dims, own = dims_of(form.info), NameEnv(exact_ints=names.exact_ints)
    if form.pattern is not None:
        own.binding.sizes = dict(zip(dims, _sizes(form.pattern, names), strict=True))
    arguments = (instantiate(argument, names) for argument in form.arguments)
    own.types = dict(zip(type_keys(form.info), arguments, strict=False))
    fill_dims(form.info, own)
    record = Record(form.info, own)
    if form.info.fullname == KEY:
        record.derivation = (unknown_size(),)
    return record


def fill_dims(info: TypeInfo, names: NameEnv, *, loose: bool = True) -> None:
    for name in dims_of(info):
        if name not in names.binding.sizes:
            names.binding.sizes[name] = Symbol(name.name, loose=loose).size


def field_names(info: TypeInfo) -> list[str] | None:
    """Return the field names of an attrs class, a dataclass or a named tuple, else None."""
    for base in info.mro:
        for plugin in ("attrs", "dataclass"):
            if "attributes" in base.metadata.get(plugin, ()):
                fields = base.metadata[plugin]["attributes"]
                return [item["name"] for item in fields if not item.get("is_init_var")]
        if "namedtuple" in base.metadata:
            return list(base.metadata["namedtuple"]["fields"])
    return None


def field_variable(info: TypeInfo, name: str) -> Var | None:
    symbol = info.get(name)
    return symbol.node if symbol is not None and isinstance(symbol.node, Var) else None


def is_annotated(variable: Var) -> bool:
    return not variable.is_inferred or (variable.explicit_self_type and not variable.is_final)


def variable_form(variable: Var) -> Form:
    """Return a variable's form. Inferred shapes are dropped, except those of a function."""
    if variable.final_value is not None:
        return forms.ConstantForm(variable.final_value)
    form = read_type(variable.type)
    if not is_annotated(variable) and not isinstance(form, forms.CallableForm):
        return read_type(variable.type, declared=False)
    return form


def _is_setting(info: TypeInfo, variable: Var) -> bool:
    """Whether a field holds what its creator chose. One that is computed may equal any other."""
    if any(map(info.get, ("__post_init__", "__attrs_post_init__"))):
        return False
    initializer = info.get_method("__init__")
    return not variable.is_inferred or variable.name in getattr(initializer, "arg_names", ())


def field_of(record: Record, name: str) -> Value:
    """Return a field. One that has not been assigned is read from its annotation, only once."""
    if name in record.fields:
        return record.fields[name]
    initial = record.identity.initial if record.identity else record
    if isinstance(initial, Record) and initial is not record and initial.names is record.names:
        # All its versions share the first value, even one that `isinstance` has narrowed.
        return field_of(evolve(initial, info=record.info), name)
    variable = field_variable(record.info, name)
    shapes, settings = record.families
    if variable is None:
        if not record.info.has_base("argparse.Namespace"):
            return UNKNOWN
        size = family_size(
            name, settings, plain=True, untyped=True, loaded=not record.names.exact_ints
        )
        return record.fields.setdefault(name, size if not record.is_stale else UNKNOWN)
    form, names = variable_form(variable), record.names
    if patterns_in(form):
        # The sizes that its `dims` stand for are its own too.
        shapes.update(symbols_of(names.binding.sizes.values()))
        names = evolve(names, family=shapes)
    else:
        # mypy's plugins make each field of a frozen class a property.
        frozen = variable.is_property or variable.is_final
        is_setting = not (record.exact or record.is_stale) and _is_setting(record.info, variable)
        family, names = (
            settings if is_setting else None,
            evolve(names, is_loaded=not names.exact_ints),
        )
        names = evolve(names, family=family, exact_ints=names.exact_ints and frozen)
    return record.fields.setdefault(name, instantiate(form, names, name))
