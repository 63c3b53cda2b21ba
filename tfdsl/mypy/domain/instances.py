"""Creates the most general abstract value of a form, and reads the fields of records."""

from __future__ import annotations

from attrs import evolve
from mypy.nodes import TypeInfo, Var

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.domain import forms
from tfdsl.mypy.domain.forms import Form, patterns_in, read_type
from tfdsl.mypy.domain.joins import join_all
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    DictValue,
    FixedSeq,
    NameEnv,
    Record,
    TypedFunction,
    Value,
    uniform_seq,
)
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import Pattern
from tfdsl.shapes.sizes import Dim, Shape, Symbol, new_pack, unknown_size


def instantiate(form: Form, names: NameEnv, label: str = "_") -> Value:
    """Return the most general value of `form`. `label` names the size of a plain `int`."""
    match form:
        case forms.ConstantForm():
            return form.value
        case forms.ArrayForm():
            return _array(form, names)
        case forms.SizeForm():
            if form.pattern is None:
                return Symbol(label, loose=not names.exact_ints or label == "_").size
            return _sizes(form.pattern, names)[0]
        case forms.RecordForm():
            return instantiate_record(form, names)
        case forms.TupleForm():
            labels = [label if label == "_" else f"{label}[{i}]" for i in range(len(form.items))]
            return FixedSeq(tuple(map(instantiate, form.items, [names] * len(labels), labels)))
        case forms.IterableForm():
            return uniform_seq(instantiate(form.item, names), mutable=form.mutable)
        case forms.DictForm():
            entries = {key: instantiate(item, names) for key, item in form.entries.items()}
            return DictValue(entries, instantiate(form.rest, names), complete=False)
        case forms.UnionForm():
            return join_all(instantiate(member, names) for member in form.members)
        case forms.CallableForm():
            name = label if label != "_" else "the function"
            return TypedFunction(name, (form,), names, fresh_sizes=False)
        case forms.TypeVarForm():
            known = names.types.get(form.key, UNKNOWN)
            inner = names if patterns_in(form.bound) else NameEnv()
            return instantiate(form.bound, inner) if known is UNKNOWN else known


def _shape(pattern: Pattern, names: NameEnv) -> Shape | None:
    def new_size(name: Symbol) -> Dim:
        return Symbol(name.name, loose=not names.is_new(name), of_field=names.in_field).size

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
    return Array(_sizes(after_variadic(form.pattern), names), form.dtype, True, form.host)


def type_keys(info: TypeInfo) -> list[tuple[str, str]]:
    return [(variable.id.namespace, variable.name) for variable in info.defn.type_vars]


def instantiate_record(form: forms.RecordForm, names: NameEnv) -> Record:
    dims, own = dims_of(form.info), NameEnv(exact_ints=names.exact_ints)
    if form.pattern is not None:
        own.binding.sizes = dict(zip(dims, _sizes(form.pattern, names), strict=True))
    arguments = (instantiate(argument, names) for argument in form.arguments)
    own.types = dict(zip(type_keys(form.info), arguments, strict=False))
    fill_dims(form.info, own)
    return Record(form.info, own, lost=bool(dims) and form.pattern is None)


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


def field_of(record: Record, name: str) -> Value:
    if name in record.fields:
        return record.fields[name]
    variable = field_variable(record.info, name)
    if variable is None:
        return UNKNOWN
    # mypy's plugins make each field of a frozen class a property.
    frozen = variable.is_property or variable.is_final
    names = evolve(record.names, in_field=True)
    value = instantiate(variable_form(variable), names, name if frozen else "_")
    if frozen:
        record.fields[name] = value
    return value
