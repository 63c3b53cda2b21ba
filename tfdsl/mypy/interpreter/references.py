"""Resolves names to abstract values, and refines values with the types that mypy inferred."""

import math

from attrs import evolve
from mypy.nodes import Expression, RefExpr, TypeAlias, TypeInfo, Var
from mypy.types import Instance, get_proper_type

from tfdsl.mypy.domain.forms import ArrayForm, RecordForm, UnionForm, class_value, read_type
from tfdsl.mypy.domain.instances import fill_dims, instantiate
from tfdsl.mypy.domain.values import UNKNOWN, Array, NameEnv, Record, UnionValue, Value
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.matching import may_match
from tfdsl.mypy.semantics.registry import MODELS
from tfdsl.mypy.semantics.signatures import constant, typed_function

_CONSTANTS = {
    "builtins.None": None,
    "builtins.True": True,
    "builtins.False": False,
    "builtins.Ellipsis": ...,
    "numpy.newaxis": None,
    **dict.fromkeys(("math.inf", "numpy.inf"), math.inf),
}


def reference(frame: Frame, expression: RefExpr) -> Value:
    node = expression.node
    if node is None:
        return UNKNOWN
    if node in frame.state.values:
        return frame.state.values[node]
    if node.fullname in MODELS:
        return MODELS[node.fullname]
    if node.fullname in _CONSTANTS:
        return _CONSTANTS[node.fullname]
    frame.target.reads.add(node.fullname)
    is_known, value = frame.outer(node)
    if is_known:
        return value
    if isinstance(node, Var):
        return constant(frame, node)
    if isinstance(node, TypeAlias):
        target = get_proper_type(node.target)
        node = target.type if isinstance(target, Instance) else None
    return class_value(node) if isinstance(node, TypeInfo) else typed_function(frame, node)


def refine_by_type(frame: Frame, expression: Expression, value: Value) -> Value:
    lacks_dtype = isinstance(value, Array) and value.dtype is None
    if not (value is UNKNOWN or isinstance(value, UnionValue | Record) or lacks_dtype):
        return value
    typ = frame.target.types.get(expression)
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
        return evolve(value, dtype=form.dtype or value.dtype)
    bases = form.info.mro[1:] if isinstance(form, RecordForm) else []
    if isinstance(value, Record) and isinstance(form, RecordForm) and value.info in bases:
        # `isinstance` has narrowed it.
        fill_dims(form.info, value.names)
        return evolve(value, info=form.info)
    return value
