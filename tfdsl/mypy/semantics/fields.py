"""Assignment to the fields of records."""

from attrs import evolve
from mypy import nodes

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.domain.forms import read_type
from tfdsl.mypy.domain.instances import field_variable, instantiate, is_annotated
from tfdsl.mypy.domain.joins import join
from tfdsl.mypy.domain.meets import meet
from tfdsl.mypy.domain.values import NameEnv, Record, Value, non_none, options_of
from tfdsl.mypy.semantics.calls import check_value, member
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.mutation import forget_contents, mutate
from tfdsl.shapes.binding import Binding, Subject

INITIALIZERS = ("__init__", "__attrs_post_init__", "__post_init__")


def set_field(frame: Frame, owner: Value, name: str, value: Value) -> None:
    options = options_of(non_none(owner))
    for record in map(frame.state.latest, options):
        if not isinstance(record, Record):
            forget_contents(frame, [value])
            continue
        symbol = record.info.get(name)
        if symbol is not None and isinstance(symbol.node, nodes.OverloadedFuncDef):
            # A property's setter may assign any field.
            forget_contents(frame, [record])
            continue
        stored = check_field(frame, record, name, value)
        stored = stored if len(options) == 1 else join(member(frame, record, name), stored)
        mutate(frame, record, evolve(record, fields=record.fields | {name: stored}))


def check_field(frame: Frame, record: Record, name: str, value: Value) -> Value:
    variable = field_variable(record.info, name)
    if variable is None or not is_annotated(variable) or record.reshaped:
        return value
    form, names = read_type(variable.type), record.names
    is_initializing = getattr(frame.function, "name", None) in INITIALIZERS
    if not is_initializing:
        # A name that is not one of its `dims` may take a new size.
        names = NameEnv(types=names.types)
        sizes = record.names.binding.sizes
        names.binding.sizes = {n: sizes[n] for n in dims_of(record.info) if n in sizes}
    subject = Subject(f'The field "{name}"', f' of "{record.info.name}"')
    solved = check_value(frame, form, frame.state.snapshot(value), subject, names)
    if is_initializing and record.exact:
        record.names.binding.sizes |= solved.sizes
    return meet(value, instantiate(form, NameEnv(Binding(solved), types=names.types)))
