"""Models of rendering, variables, states and queues."""

from attrs import evolve

import tfdsl as td
from tfdsl.core.operands import operands
from tfdsl.effects.queues import member_subject
from tfdsl.effects.variables import check_assigned_dtype, check_assignment, describe_new_value
from tfdsl.mypy.adapter.fullnames import STATE
from tfdsl.mypy.domain.instances import instantiate, type_keys
from tfdsl.mypy.domain.trees import map_leaves
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    FixedSeq,
    NameEnv,
    QueueValue,
    Record,
    UnionValue,
    Value,
    non_none,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.matching import Matcher
from tfdsl.mypy.semantics.registry import compare_leaves, known_shape, model
from tfdsl.mypy.semantics.rules import apply_op
from tfdsl.shapes.sizes import Shape


@model(td.render, td.expr, td.value)
def _identity(frame: Frame, x: Value) -> Value:
    x = non_none(x)
    return evolve(x, host=False) if isinstance(x, Array) else apply_op(frame, td.asarray, x)


@model(td.variable)
def _variable(frame: Frame, initial: Value) -> Value:
    return _identity(frame, initial)


@model(td.initial_value)
def _initial_value(frame: Frame, ref: Value) -> Value:
    return UnionValue((ref, None)) if isinstance(ref, Array) else UNKNOWN


@model(td.uninitialized_variable)
def _uninitialized(frame: Frame, shape: Value, dtype: Value) -> Value:
    return apply_op(frame, td.zeros, shape, dtype)


def _assignment(frame: Frame, op: str, ref: Value, new: Value) -> Value:
    old, given = known_shape(frame, ref), known_shape(frame, new)
    if isinstance(ref, Array) and isinstance(new, Array) and ref.dtype and new.dtype:
        check_assigned_dtype(describe_new_value(op), ref.dtype, new.dtype)
    frame.demand()
    if old is not None and given is not None:
        check_assignment(describe_new_value(op), old, given)
    elif isinstance(ref, Array) and isinstance(new, int | float):
        apply_op(frame, lambda *both: operands(op, both), ref, new)
    else:
        frame.doubt(f"the variable and the value of {op} have one shape")
    return UNKNOWN


model(td.assign)(lambda frame, ref, new: _assignment(frame, "assign", ref, new))
model(td.assign_add)(lambda frame, ref, amount: _assignment(frame, "assign_add", ref, amount))


def _tree_of(value: Value) -> Value:
    """Return the tree that a `td.State` holds, or any other value as it is."""
    value = non_none(value)
    if isinstance(value, Record) and value.info.fullname == STATE:
        return value.names.types.get(type_keys(value.info)[0], UNKNOWN)
    return value


@model(td.gradients)
def _gradients(frame: Frame, xs: Value) -> Value:
    return _tree_of(xs)


@model(td.optim.apply_gradients)
def _apply_gradients(frame: Frame, grads: Value, variables: Value) -> Value:
    def check(path: str, old: Shape, new: Shape) -> None:
        check_assignment(f'The grads for "{path}"', old, new)

    compare_leaves(frame, check, "params", _tree_of(variables), grads)
    return UNKNOWN


@model(td.State.assign)
def _assign_state(frame: Frame, self: Record, tree: Value) -> Value:
    def check(path: str, old: Shape, new: Shape) -> None:
        check_assignment(describe_new_value("assign", path), old, new)

    compare_leaves(frame, check, "state", _tree_of(self), tree)
    return UNKNOWN


@model(td.State.read)
def _read_state(frame: Frame, self: Record) -> Value:
    return map_leaves(lambda path, leaf: evolve(leaf, host=False), "state", _tree_of(self))


@model(td.Queue.enqueue)
def _enqueue(frame: Frame, self: QueueValue, item: Value) -> Value:
    if isinstance(item := non_none(item), FixedSeq) and len(item.items) == len(self.members):
        matcher = Matcher(frame)
        for i, (form, member) in enumerate(zip(self.members, item.items, strict=True)):
            matcher.match(form, member, member_subject(i))
        matcher.names.binding.finish()
    return UNKNOWN


@model(td.Queue.dequeue)
def _dequeue(frame: Frame, self: QueueValue) -> Value:
    names = NameEnv()
    return FixedSeq(tuple(instantiate(form, names) for form in self.members))


model(td.Queue.size)(lambda frame: Array((), td.Int32))
model(td.Tensor.numpy)(lambda frame, self: evolve(self, host=True))
