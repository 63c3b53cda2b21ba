"""Assignment to the fields of records."""

from attrs import evolve
from mypy import nodes
from mypy.nodes import TypeInfo

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.domain.forms import read_type
from tfdsl.mypy.domain.instances import field_variable, instantiate, is_annotated
from tfdsl.mypy.domain.joins import join
from tfdsl.mypy.domain.meets import meet
from tfdsl.mypy.domain.values import Array, NameEnv, Record, Value, non_none, options_of
from tfdsl.mypy.semantics.calls import check_value, member
from tfdsl.mypy.semantics.classes import has_hooks
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.mutation import forget_contents, mutate
from tfdsl.shapes.binding import Binding, Subject

INITIALIZERS = ("__init__", "__attrs_post_init__", "__post_init__")


def set_field(frame: Frame, owner: Value, name: str, value: Value) -> None:
    options = options_of(non_none(owner))
    for record in map(frame.state.latest, options):
        if isinstance(record, Array) and name == "shape":
            forget_shape(record)
        if not isinstance(record, Record):
            forget_contents(frame, [value])
            continue
        if (
            _is_intercepted(record.info, name)
            and getattr(frame.function, "name", "") not in INITIALIZERS[1:]
        ):
            forget_contents(frame, [record])
            continue
        stored = check_field(frame, record, name, value)
        stored = stored if len(options) == 1 else join(member(frame, record, name), stored)
        mutate(frame, record, evolve(record, fields=record.fields | {name: stored}))


def forget_shape(array: Array) -> None:
    """NumPy can change an array's shape in place, which every alias sees."""
    array.shape, array.open = (), True


def _is_intercepted(info: TypeInfo, name: str) -> bool:
    """Whether an assignment may do more than store its value under this name."""
    symbol = info.get(name)
    fields = (f for base in info.mro for f in base.metadata.get("attrs", {}).get("attributes", ()))
    is_mangled = name.startswith("__") and not name.endswith("__") and len(info.mro) > 2
    return (
        (symbol is not None and isinstance(symbol.node, nodes.OverloadedFuncDef))
        or any(field["name"] == name and field["has_converter"] for field in fields)
        or is_mangled
        or has_hooks(info)
    )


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
