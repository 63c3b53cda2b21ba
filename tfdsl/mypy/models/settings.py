"""Models of the objects that hold settings: argparse's parser, namespaces and `vars`."""

from attrs import evolve
from mypy.nodes import TypeInfo

from tfdsl.mypy.domain.instances import family_size, field_names, field_of
from tfdsl.mypy.domain.merges import register
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    UNKNOWN,
    Arguments,
    DictValue,
    Function,
    Real,
    Record,
    Value,
    non_none,
)
from tfdsl.mypy.semantics.attributes import attribute
from tfdsl.mypy.semantics.fields import set_field
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.mutation import attributes_of, forget_contents, mutate
from tfdsl.mypy.semantics.registry import MODELS, model

_PARSER, _NAMESPACE = "argparse.ArgumentParser", "argparse.Namespace"


def _new_record(frame: Frame, name: str, fields: dict[str, Value]) -> Value:
    symbol = frame.target.lookup(name)
    if symbol is None or not isinstance(symbol.node, TypeInfo):
        return UNKNOWN
    record = Record(symbol.node, fields=fields)
    register(frame.state, record)
    return record


def _namespace(name: str) -> Function:
    def construct(frame: Frame, arguments: Arguments) -> Value:
        return _new_record(frame, name, dict(arguments.keywords))

    return Function(construct)


MODELS[_NAMESPACE] = _namespace(_NAMESPACE)
MODELS["types.SimpleNamespace"] = _namespace("types.SimpleNamespace")
model(_PARSER)(lambda frame, /, *args, **options: _new_record(frame, _PARSER, {}))


@model("argparse._ActionsContainer.add_argument")
def _add_argument(frame: Frame, parser: Record, /, *flags: Value, **options: Value) -> Value:
    """Keep the option's value in a field of the parser, under its name with dashes in front."""
    names = sorted(
        (flag for flag in flags if isinstance(flag, str)),
        key=lambda flag: not flag.startswith("--"),
    )
    name = options.get("dest") or (names[0].lstrip("-").replace("-", "_") if names else None)
    if not isinstance(name, str):
        return UNKNOWN
    kind, default = options.get("type"), options.get("default")
    # An option with no default is None unless it is given.
    is_number = "nargs" not in options and (default is not None or options.get("required") is True)
    value: Value = UNKNOWN
    if options.get("action") in ("store_true", "store_false"):
        value = ANY_BOOL
    elif kind is MODELS["builtins.int"] and is_number:
        known = default if type(default) is int else None
        value = family_size(name, parser.families[1], plain=True, default=known, loaded=True)
    elif kind is MODELS["builtins.float"] and is_number:
        value = Real(object(), name)
    fields = parser.fields if value is UNKNOWN else parser.fields | {f"--{name}": value}
    mutate(frame, parser, evolve(parser, fields=fields))
    return UNKNOWN


@model(f"{_PARSER}.parse_args")
def _parse_args(frame: Frame, parser: Record, /, args: Value = None) -> Value:
    fields = {name[2:]: value for name, value in parser.fields.items() if name.startswith("--")}
    return _new_record(frame, _NAMESPACE, fields)


@model("builtins.vars")
def _vars(frame: Frame, record: Value, /) -> Value:
    return attributes_of(record) if isinstance(record := non_none(record), Record) else UNKNOWN


@model("dataclasses.asdict", "attr.asdict")
def _as_dict(frame: Frame, record: Value, /) -> Value:
    if not isinstance(record := non_none(record), Record):
        return UNKNOWN
    names = field_names(record.info)
    entries = {name: field_of(record, name) for name in names or record.fields}
    # `asdict` turns the records inside into dicts too.
    entries = {name: UNKNOWN if isinstance(x, Record) else x for name, x in entries.items()}
    return DictValue(entries, complete=names is not None)


@model("builtins.getattr")
def _getattr(frame: Frame, owner: Value, name: Value, /, *default: Value) -> Value:
    is_there = isinstance(owner, Record) and isinstance(name, str) and name in owner.fields
    return (
        attribute(frame, owner, name)
        if isinstance(name, str) and (is_there or not default)
        else UNKNOWN
    )


@model("builtins.setattr", "builtins.object.__setattr__")
def _setattr(frame: Frame, owner: Value, name: Value, value: Value, /) -> Value:
    if isinstance(name, str):
        set_field(frame, owner, name, value)
    else:
        forget_contents(frame, [owner, value])
    return None
