"""Op definitions from TensorFlow's registry, with the parameter names that `tf.raw_ops` uses."""

import difflib
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from attrs import frozen

from tfdsl.core.dtypes import AnyDType, Resource, String
from tfdsl.raw_ops.quantized import BY_NAME
from tfdsl.runtime.backend.loader import tensorflow


@frozen
class ArgDef:
    """An input or an output of an op."""

    name: str
    # Exactly one of these three is set.
    dtype: AnyDType | None
    type_attr: str
    type_list_attr: str
    number_attr: str
    is_ref: bool

    @property
    def is_list(self) -> bool:
        return bool(self.type_list_attr or self.number_attr)

    @property
    def is_variable(self) -> bool:
        """Legacy ops take a variable as a reference. A string reference is a queue's handle."""
        return self.is_ref and self.dtype is not String


@frozen
class Attribute:
    # The name in the registry, which `ArgDef`s refer to. `name` is the one in `tf.raw_ops`.
    key: str
    name: str
    # Such as "int" or "list(shape)".
    type: str
    is_required: bool
    # The allowed dtypes or strings. Empty if any is allowed.
    allowed: tuple[Any, ...]
    default_dtype: AnyDType | None


@frozen(eq=False)
class Definition:
    name: str
    inputs: tuple[ArgDef, ...]
    outputs: tuple[ArgDef, ...]
    # Every attribute by key, and by name those that cannot be inferred from the inputs.
    attributes: Mapping[str, Attribute]
    settings: Mapping[str, Attribute]
    is_effect: bool

    @property
    def makes_variable(self) -> bool:
        return not self.inputs and any(arg.is_variable for arg in self.outputs)

    @property
    def makes_handle(self) -> bool:
        """Whether the op only creates a handle to a resource, which a session must own."""
        return (
            not self.inputs
            and "shared_name" in self.settings
            and [arg.dtype is Resource or arg.is_ref for arg in self.outputs] == [True]
            and all(attribute.type != "func" for attribute in self.settings.values())
        )


@cache
def _op_defs() -> dict[str, Any]:
    tf = tensorflow()
    graph, version = tf.Graph(), tf.version.GRAPH_DEF_VERSION
    found = (graph.op_def_for_type(name) for name in dir(tf.raw_ops) if name[0] != "_")
    return {op.name: op for op in found if not 0 < op.deprecation.version <= version}


def op_names() -> list[str]:
    """The names of the ops that the current graph version accepts."""
    return sorted(_op_defs())


def _dtypes(numbers: Any) -> Iterator[AnyDType]:
    for number in numbers:
        with suppress(KeyError):
            yield BY_NAME[tensorflow().as_dtype(number).name]


def _arg_def(arg: Any, name: str) -> ArgDef:
    dtype = next(_dtypes([arg.type])) if arg.type else None
    return ArgDef(name, dtype, arg.type_attr, arg.type_list_attr, arg.number_attr, arg.is_ref)


def _attribute(attr: Any, name: str) -> Attribute:
    allowed, default = attr.allowed_values.list, attr.default_value.type
    return Attribute(
        attr.name,
        name,
        attr.type,
        not attr.HasField("default_value"),
        (*dict.fromkeys(_dtypes(allowed.type)), *(text.decode() for text in allowed.s)),
        next(_dtypes([default]), None) if default else None,
    )


@cache
def definition(name: str) -> Definition:
    op = _op_defs().get(name)
    if op is None:
        if hasattr(tensorflow().raw_ops, name) and name[0] != "_":
            why = tensorflow().Graph().op_def_for_type(name).deprecation.explanation
            raise LookupError(f'TensorFlow has removed the op "{name}": {why}')
        lower = {known.lower(): known for known in _op_defs()}
        close = difflib.get_close_matches(name.lower().replace("_", ""), lower, 1)
        hint = f'. Did you mean "{lower[close[0]]}"?' if close else ""
        raise LookupError(f'TensorFlow has no op "{name}"{hint}')
    inferred = {a for x in op.input_arg for a in (x.type_attr, x.type_list_attr, x.number_attr)}
    free = [attr for attr in op.attr if attr.name not in inferred]
    free.sort(key=lambda attr: attr.HasField("default_value"))
    # `tf.raw_ops` has its parameters in this order, and renames a few.
    names = iter(inspect.signature(getattr(tensorflow().raw_ops, name)).parameters)
    inputs = tuple(_arg_def(arg, next(names)) for arg in op.input_arg)
    settings = [_attribute(attr, next(names)) for attr in free]
    others = [_attribute(attr, attr.name) for attr in op.attr if attr.name in inferred]
    has_state = any(arg.is_ref or arg.dtype is Resource for arg in inputs)
    return Definition(
        name,
        inputs,
        tuple(_arg_def(arg, arg.name) for arg in op.output_arg),
        {attribute.key: attribute for attribute in (*others, *settings)},
        {attribute.name: attribute for attribute in settings},
        op.is_stateful or has_state or not op.output_arg,
    )
