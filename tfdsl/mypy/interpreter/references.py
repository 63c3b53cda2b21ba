"""Resolves names to abstract values, and refines values with the types that mypy inferred."""

import math

from attrs import evolve
from mypy.nodes import Context, Expression, NameExpr, RefExpr, SymbolNode, TypeAlias, TypeInfo, Var
from mypy.types import Instance, get_proper_type

from tfdsl.mypy.domain.forms import (
    ANY,
    ArrayForm,
    DictForm,
    RecordForm,
    UnionForm,
    class_value,
    patterns_in,
    read_type,
)
from tfdsl.mypy.domain.instances import fill_dims, instantiate
from tfdsl.mypy.domain.joins import join_unlinked
from tfdsl.mypy.domain.objects import version_of
from tfdsl.mypy.domain.state import Slot
from tfdsl.mypy.domain.values import UNKNOWN, Array, NameEnv, Record, UnionValue, Value
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.host import DTYPES_BY_NAME
from tfdsl.mypy.semantics.keys import is_key, with_new_keys
from tfdsl.mypy.semantics.matching import may_match
from tfdsl.mypy.semantics.registry import MODELS
from tfdsl.mypy.semantics.signatures import constant, named_here, typed_function
from tfdsl.shapes.binding import Binding

_CONSTANTS = {
    "builtins.None": None,
    "builtins.True": True,
    "builtins.False": False,
    "builtins.Ellipsis": ...,
    "numpy.newaxis": None,
    **dict.fromkeys(("math.inf", "numpy.inf"), math.inf),
}
_NUMPY_DTYPES = {f"numpy.{name}": dtype for name, dtype in DTYPES_BY_NAME.items()}


def reference(frame: Frame, expression: RefExpr) -> Value:
    node = expression.node
    if node is None:
        return UNKNOWN
    if (slot := frame.slot_of(node)) is not None:
        return _read_variable(frame, slot, expression)
    name = node.fullname
    if name.startswith("numpy.") and (exported := _numpy_name(frame, node)):
        name = exported
    if name in MODELS:
        return MODELS[name]
    if name in _NUMPY_DTYPES:
        return _NUMPY_DTYPES[name]
    if node.fullname in _CONSTANTS:
        return _CONSTANTS[node.fullname]
    frame.target.reads.add(node.fullname)
    is_known, value = _outer_value(frame, node)
    if is_known:
        return value if isinstance(node, Var) else named_here(frame, value)
    if isinstance(node, Var):
        return constant(frame, node)
    if isinstance(node, TypeAlias):
        target = get_proper_type(node.target)
        node = target.type if isinstance(target, Instance) else None
    return class_value(node) if isinstance(node, TypeInfo) else typed_function(frame, node)


def _numpy_name(frame: Frame, node: SymbolNode) -> str | None:
    """Return the name under which NumPy exports something, since its private modules change."""
    for name in (f"numpy.{node.name}", f"numpy.random.{node.name}"):
        symbol = frame.target.lookup(name)
        if symbol is not None and symbol.node is node:
            return name
    return None


def _read_variable(frame: Frame, slot: Slot, expression: Expression) -> Value:
    """Read a variable. What is unknown of it gets a name, so that each reading is the same."""
    values, variable = frame.state.values, slot[1]
    value = values[slot]
    if value is UNKNOWN and isinstance(variable, Var):
        if not variable.is_inferred and not variable.is_argument:
            names = NameEnv(Binding(frame.state.names))
            value = (
                instantiate(read_type(variable.type), names)
                if patterns_in(read_type(variable.type))
                else value
            )
        value = refine_by_type(frame, expression, value)
        if not _is_volatile(frame, slot):
            values[slot] = value
    elif is_key(value) and value.derivation is None and not value.reshaped:
        values[slot] = value = with_new_keys(value)
    return value if isinstance(variable, Var) else named_here(frame, value)


def _is_volatile(frame: Frame | None, slot: Slot) -> bool:
    while frame is not None and frame.serial != slot[0]:
        frame = frame.parent
    return frame is None or slot[1] in frame.volatile()


def _outer_value(frame: Frame, node: SymbolNode) -> tuple[bool, Value]:
    """Find a variable that is not in this state: an enclosing function's, or a module's."""
    is_known, value = frame.target.outer(node)
    parent = frame.parent
    while parent is not None and not is_known:
        # A closure that the top level made and stored has its variables in that check's state.
        state, slot = parent.target.state, (parent.serial, node)
        if parent.function is not None and slot in state.values:
            return True, state.snapshot(state.values[slot])
        parent = parent.parent
    return (True, value) if is_known else frame.target.program.global_value(frame, node)


def as_settings(frame: Frame, expression: Expression) -> Value:
    """Take a variable of unknown type that is indexed by a string for a dict of settings."""
    node = expression.node if isinstance(expression, NameExpr) else None
    slot = frame.slot_of(node) if node else None
    if slot is None or _is_volatile(frame, slot):
        return UNKNOWN
    frame.state.values[slot] = instantiate(DictForm({}, ANY), NameEnv())
    return frame.state.values[slot]


def record_value(frame: Frame, node: Context, value: Value) -> None:
    """Keep the value of an expression or an assigned name, joined over the times it is reached."""
    values = frame.findings.values
    # A record is shown by its sizes, which what it contains cannot change.
    value = value if isinstance(value, Record) else frame.state.snapshot(value)
    values[node] = join_unlinked(values[node], value) if node in values else value


def refine_by_type(frame: Frame, expression: Expression, value: Value) -> Value:
    lacks_dtype = isinstance(value, Array) and value.dtype is None
    if not (value is UNKNOWN or isinstance(value, UnionValue | Record) or lacks_dtype):
        return value
    typ = frame.source.types.get(expression)
    if typ is None:
        return value
    form = read_type(typ, declared=False)
    if value is UNKNOWN:
        return instantiate(form, NameEnv())
    if isinstance(value, UnionValue):
        members = form.members if isinstance(form, UnionForm) else (form,)
        kept = [option for option in value.options if any(may_match(m, option) for m in members)]
        if len(kept) != 1:
            return UnionValue(tuple(kept)) if kept else value
        (value,) = kept
    if isinstance(value, Array) and isinstance(form, ArrayForm) and form.dtype is not value.dtype:
        return value.replace(dtype=form.dtype) if form.dtype else value
    bases = form.info.mro[1:] if isinstance(form, RecordForm) else []
    if (
        isinstance(value, Record)
        and isinstance(form, RecordForm)
        and value.info in bases
        and not value.exact
    ):
        # `isinstance` has narrowed it.
        fill_dims(form.info, value.names)
        return version_of(value, evolve(value, info=form.info))
    return value
