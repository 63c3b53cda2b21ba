"""What rendering, variables, sessions and queues do with shapes."""

from __future__ import annotations

from attrs import evolve

import tfdsl
from tfdsl.core.build import operands
from tfdsl.effects.queues import member_subject
from tfdsl.effects.variables import check_assigned_dtype, check_assignment, new_value_of
from tfdsl.mypy.frame import Frame
from tfdsl.mypy.instances import instantiate, type_keys
from tfdsl.mypy.matching import Matcher
from tfdsl.mypy.models import Models, compare_leaves, known_shape, modelled
from tfdsl.mypy.rules import operate
from tfdsl.mypy.tfdsl_models import run
from tfdsl.mypy.trees import map_leaves
from tfdsl.mypy.values import UNKNOWN, Array, Channel, Choice, Items, Names, Record, Value, present

MODELS = Models()
model = MODELS.of

_STATE = "tfdsl.effects.variables.State"
_SESSION = "tfdsl.runtime.sessions.Session"


@model(
    *(f"tfdsl.effects.building.{name}" for name in ("render", "expr", "value")),
    "tfdsl.effects.variables.variable",
)
def _same(frame: Frame, x: Value, /, **options: Value) -> Value:
    x = present(x)
    return evolve(x, host=False) if isinstance(x, Array) else operate(frame, tfdsl.asarray, x)


@model("tfdsl.effects.variables.initial_value")
def _initial_value(frame: Frame, ref: Value, /) -> Value:
    return Choice((ref, None)) if isinstance(ref, Array) else UNKNOWN


@model("tfdsl.effects.variables.uninitialized_variable")
def _uninitialized(frame: Frame, shape: Value, dtype: Value, /, *, name: Value = None) -> Value:
    return operate(frame, tfdsl.zeros, shape, dtype)


def _assignment(op: str) -> None:
    @model(f"tfdsl.effects.variables.{op}")
    def assign(frame: Frame, ref: Value, new: Value, /, *, name: Value = None) -> Value:
        old, given = known_shape(frame, ref), known_shape(frame, new)
        if isinstance(ref, Array) and isinstance(new, Array) and ref.dtype and new.dtype:
            check_assigned_dtype(new_value_of(op), ref.dtype, new.dtype)
        if old is not None and given is not None:
            check_assignment(new_value_of(op), old, given)
        elif isinstance(ref, Array) and isinstance(new, int | float):
            operate(frame, lambda *both: operands(op, both), ref, new)
        return UNKNOWN


_assignment("assign")
_assignment("assign_add")


def _held(state: Record) -> Value:
    return state.names.types.get(type_keys(state.info)[0], UNKNOWN)


def _tree_of(value: Value) -> Value:
    value = present(value)
    return _held(value) if isinstance(value, Record) and value.info.fullname == _STATE else value


@model("tfdsl.effects.gradients.gradients")
def _gradients(frame: Frame, y: Value, xs: Value, /) -> Value:
    return _tree_of(xs)


@model("tfdsl.optim._minimize.apply_gradients")
def _apply_gradients(
    frame: Frame, optimizer: Value, grads: Value, variables: Value, /, *, state: Value = None
) -> Value:
    def check(place: str, old: Value, new: Value) -> None:
        check_assignment(f'The grads for "{place}"', old, new)

    compare_leaves(frame, check, "params", _tree_of(variables), grads)
    return UNKNOWN


def state_method(record: Record, name: str) -> Value:
    """A method of a `Session` or a `State` whose signature does not say it all, or None."""
    if (record.info.fullname, name) == (_SESSION, "run"):
        return modelled(run)
    if record.info.fullname != _STATE or name not in ("read", "assign"):
        return None

    def check(place: str, old: Value, new: Value) -> None:
        check_assignment(new_value_of("assign", place), old, new)

    def assign(frame: Frame, tree: Value, /) -> Value:
        compare_leaves(frame, check, "state", _held(record), tree)
        return UNKNOWN

    def read(frame: Frame) -> Value:
        return map_leaves(lambda place, leaf: evolve(leaf, host=False), "state", _held(record))

    return modelled(assign if name == "assign" else read)


def queue_method(queue: Channel, name: str) -> Value:
    def enqueue(frame: Frame, item: Value, /) -> Value:
        if isinstance(item := present(item), Items) and len(item.items) == len(queue.members):
            matcher = Matcher(frame)
            for i, (form, member) in enumerate(zip(queue.members, item.items, strict=True)):
                matcher.match(form, member, member_subject(i))
            matcher.names.binding.finish()
        return UNKNOWN

    def dequeue(frame: Frame) -> Value:
        names = Names()
        return Items(tuple(instantiate(form, names) for form in queue.members))

    methods = {"enqueue": enqueue, "dequeue": dequeue, "size": lambda frame: Array((), tfdsl.Int32)}
    return modelled(methods[name]) if name in methods else UNKNOWN  # type: ignore[arg-type]
