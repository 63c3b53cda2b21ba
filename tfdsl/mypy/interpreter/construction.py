"""Creates instances of classes, with their defaults, converters and initializers."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from attrs import evolve
from mypy import nodes
from mypy.nodes import Expression, FuncDef, TypeInfo

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.domain.forms import CallableForm, IterableForm, UnionForm
from tfdsl.mypy.domain.instances import (
    field_names,
    field_variable,
    fill_dims,
    instantiate,
    variable_form,
)
from tfdsl.mypy.domain.meets import meet
from tfdsl.mypy.domain.merges import register
from tfdsl.mypy.domain.objects import is_frozen
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    DictValue,
    NameEnv,
    Record,
    TypedFunction,
    Value,
)
from tfdsl.mypy.semantics.calls import call, invoke, match_arguments, member, with_defaults
from tfdsl.mypy.semantics.classes import has_hooks
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.signatures import form_of, map_arguments, own_defaults, typed_function
from tfdsl.mypy.semantics.unknown import call_by_signature, call_library, call_unknown
from tfdsl.shapes.binding import Binding

_FIELD_FUNCTIONS = ("field", "ib", "attrib")


class FieldOptions(NamedTuple):
    default: Expression | None = None
    factory: Expression | None = None
    converter: Expression | None = None


# Returns the options of a field and a function that evaluates them, if its class's body is known.
ReadField = Callable[[TypeInfo, str], tuple[FieldOptions, Callable[[Expression], Value]] | None]


def field_options(value: Expression) -> FieldOptions:
    """Read what a class's body assigns to a field."""
    called = getattr(getattr(value, "callee", None), "fullname", "").split(".")
    if not isinstance(value, nodes.CallExpr) or called[0] not in ("attr", "attrs", "dataclasses"):
        return FieldOptions(None if isinstance(value, nodes.TempNode) else value)
    options = dict(zip(value.arg_names, value.args, strict=True))
    if called[-1] not in _FIELD_FUNCTIONS:
        return FieldOptions(factory=value.args[0] if len(value.args) == 1 else None)
    default = options.get("default") or options.get(None)
    given = field_options(default) if default else FieldOptions()
    factory = options.get("default_factory") or options.get("factory") or given.factory
    return FieldOptions(given.default, factory, options.get("converter"))


def construct(frame: Frame, info: TypeInfo, arguments: Arguments, read: ReadField) -> Value:
    symbol = info.get("__new__" if info.is_named_tuple else "__init__")
    node = symbol.node if symbol else None
    function = node.func if isinstance(node, nodes.Decorator) else node
    if symbol is None or not isinstance(function, FuncDef) or info.typeddict_type or info.is_enum:
        return _construct_unknown(frame, info, arguments)
    if has_hooks(info) and not frame.target.program.is_library(info.fullname):
        frame.findings.escaped.add(function)
        return call_unknown(frame, arguments)
    frame.target.reads.add(function.fullname)
    form = form_of(function)
    form = evolve(form, parameters=form.parameters[1:])
    if symbol.plugin_generated or info.is_named_tuple:
        record = _from_fields(
            frame, info, form, arguments, lambda _, name: read(function.info or info, name)
        )
    else:
        record = _by_initializer(frame, info, typed_function(frame, node), form, arguments)
    fill_dims(info, record.names)
    return frame.state.latest(record)


def _construct_unknown(frame: Frame, info: TypeInfo, arguments: Arguments) -> Value:
    if info.typeddict_type and not (arguments.positional or arguments.more):
        return DictValue(dict(arguments.keywords))
    return call_library(frame, arguments)


def _by_initializer(
    frame: Frame, info: TypeInfo, function: Value, form: CallableForm, arguments: Arguments
) -> Record:
    assert isinstance(function, TypedFunction)
    arguments = with_defaults(frame, function, form, arguments)
    names = match_arguments(frame, TypedFunction(info.name, (form,)), form, arguments)
    own = NameEnv(types=names.types)
    own.binding.sizes = {n: s for n, s in names.binding.sizes.items() if n in dims_of(info)}
    has_own_state = not frame.target.program.is_library(info.fullname)
    record = Record(info, own, exact=has_own_state)
    if not is_frozen(info) or has_own_state:
        register(frame.state, record)
    arguments = arguments._replace(positional=(record, *arguments.positional))
    if not frame.target.program.follow(frame, function, arguments, names)[0]:
        # What the class's body assigns is only a default, which this initializer may have replaced.
        record.exact = (
            has_own_state
            and function.definition is not None
            and function.definition.fullname == "builtins.object.__init__"
        )
        call_by_signature(
            frame, function, form, arguments._replace(positional=arguments.positional[1:])
        )
    return record


def _from_fields(
    frame: Frame, info: TypeInfo, form: CallableForm, arguments: Arguments, read: ReadField
) -> Record:
    # attrs drops a field's leading underscores from the name of its parameter.
    fields = {name.lstrip("_"): name for name in field_names(info) or ()}
    given = {name: value for _, name, value in map_arguments(form, arguments)}
    known = own_defaults(info.fullname) if info.fullname.startswith("tfdsl.") else {}
    defaults = {name: x for name, x in known.items() if name not in given and not arguments.more}
    converted = {}
    for parameter in form.parameters:
        label = parameter.name or ""
        options, evaluate = read(info, fields.get(label, label)) or (FieldOptions(), None)
        if label not in given and evaluate is not None and not arguments.more:
            if options.default is not None:
                defaults[label] = evaluate(options.default)
            elif options.factory is not None:
                defaults[label] = invoke(frame, evaluate(options.factory))
        if options.converter is not None and evaluate is not None:
            converted[label] = invoke(
                frame, evaluate(options.converter), (given | defaults).get(label, UNKNOWN)
            )
    arguments = arguments._replace(keywords={**arguments.keywords, **defaults})
    constructor = TypedFunction(info.name, (form,))
    names = match_arguments(frame, constructor, form, arguments)
    given |= defaults | converted
    declared = {
        name: variable_form(v) for name in fields.values() if (v := field_variable(info, name))
    }
    if converted:
        # It is the converter's result that must fit the field's annotation.
        stored = [
            p._replace(
                form=declared.get(fields.get(p.name or "", ""), p.form), kind=nodes.ARG_NAMED_OPT
            )
            for p in form.parameters
        ]
        names = match_arguments(
            frame, constructor, evolve(form, parameters=tuple(stored)), Arguments((), given)
        )
    record = Record(info, names, exact=True)
    for parameter in form.parameters:
        label = parameter.name or ""
        name = fields.get(label, label)
        is_hidden = read(info, name) is None and parameter.form != declared.get(name)
        if name not in declared or is_hidden:
            # A converter that cannot be seen changes the parameter's type.
            continue
        if label in given:
            stated = instantiate(declared[name], NameEnv(Binding(names.binding), types=names.types))
            record.fields[name] = (
                given[label] if _is_plain(given[label]) else meet(given[label], stated)
            )
            if given[label] is UNKNOWN:
                del record.fields[name]
        elif isinstance(parameter.form, UnionForm | IterableForm):
            # An omitted argument is probably None, so its annotation's shapes may not apply.
            record.fields[name] = UNKNOWN
    if not is_frozen(info):
        register(frame.state, record)
    _run_post_init(
        frame,
        record,
        [
            given.get(p.name or "", UNKNOWN)
            for p in form.parameters
            if p.name not in fields and p.name not in declared
        ],
    )
    return record


def _is_plain(value: Value) -> bool:
    return value is None or isinstance(value, int | float | str)


def _run_post_init(frame: Frame, record: Record, init_variables: list[Value]) -> None:
    name = next(filter(record.info.get, ("__post_init__", "__attrs_post_init__")), None)
    if name is None or frame.target.program.is_library(record.info.fullname):
        return
    register(frame.state, record)
    calls = frame.target.unknown_calls
    method = member(frame, record, name)
    call(frame, method, Arguments(tuple(init_variables)))
    definition = getattr(method, "definition", None)
    if frame.target.unknown_calls != calls and definition not in frame.findings.followed:
        # It may have replaced any field, even of a frozen class.
        record.fields.clear()
        record.exact = False
