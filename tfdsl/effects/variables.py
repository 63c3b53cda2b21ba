"""Variables, trees of variables, and the effects that assign them."""

from __future__ import annotations

import re
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, Generic, NoReturn, TypedDict, TypeVar, Unpack, overload

from tfdsl.context import context
from tfdsl.core.dtypes import (
    AnyDType,
    Bool,
    D,
    Float32,
    Int32,
    Numeric,
    NumericT,
    as_dtype,
    check_dtype,
)
from tfdsl.core.ir.effects import ControlNode, apply_control, collect_runnables
from tfdsl.core.ir.graph import capture
from tfdsl.core.ir.nodes import FED, STATEFUL, Node, user_line
from tfdsl.core.ir.ops import LoweringContext, Op
from tfdsl.core.ir.rendering import check_name
from tfdsl.core.ir.resources import (
    READ,
    Aggregation,
    Initializer,
    Stateful,
    Synchronization,
    VariableSpec,
    after_initialization,
    is_handle,
    new_handle,
    stateful_of,
)
from tfdsl.core.kinds import Ref
from tfdsl.core.operands import operands, tensor
from tfdsl.core.records import check_field_kinds
from tfdsl.core.tensor import AnyTensor, Of, Operand, Tensor, new_tensor
from tfdsl.core.trees.flatten import (
    LEAF_TYPES,
    flatten,
    flatten_like,
    paths,
    reject_hidden_weights,
    unflatten,
)
from tfdsl.effects.aggregation import ASSIGNMENT
from tfdsl.effects.building import group
from tfdsl.ops.manipulation import broadcast_to
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.relations import has_value, same_shape, value_of
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.symbolic import as_shape
from tfdsl.shapes.text import show

T = TypeVar("T")


def check_not_tracing(what: str) -> None:
    if context.scopes:
        raise RuntimeError(
            f"Cannot make {what} while {context.scopes[-1].name} is being traced: each trace would "
            "make another.\nMake it outside, and close over it or pass it in."
        )


def resources_of(what: str, tensors: Sequence[AnyTensor]) -> tuple[Stateful, ...]:
    """Return the resources that `tensors` depend on. Raise if they depend on a placeholder."""
    scopes = {x._node.scope for x in tensors}
    if FED in scopes:
        raise ValueError(f"{what} must not depend on a placeholder, since it runs with no feeds")
    arguments = capture(tensors).arguments if scopes - {None} else ()
    return tuple(x._node.payload for x in arguments if is_handle(x))


def _create(tf: Any, name: str, *, shape: tuple[int, ...], dtype: AnyDType) -> Any:
    return tf.raw_ops.VarHandleOp(dtype=dtype.name, shape=shape, shared_name=name)


def new_variable(
    shape: Shape, dtype: AnyDType, name: str | None, initial: AnyTensor | None = None, **spec: Any
) -> Tensor[Ref, Any]:
    check_not_tracing("a variable")
    needs = () if initial is None else resources_of("A variable's initial value", [initial])
    if not all(map(has_value, shape)):
        raise ShapeError(
            f"A variable's shape must be known before it runs (got {show(shape)})",
            "Run the initial value first, with td.run.",
        )
    placement, sizes = context.placement, tuple(map(value_of, shape))
    site = placement.site(name)._replace(waits=0)
    create = partial(_create, shape=sizes, dtype=dtype)
    stateful = Stateful(create, site, user_line(), is_variable=True, initial=initial, needs=needs)
    stateful.traits = VariableSpec(sizes, dtype, **spec)
    for need in needs:
        need.dependents.append(weakref.ref(stateful))
    return build_read(stateful)


def build_read(stateful: Stateful) -> Tensor[Ref, Any]:
    assert stateful.traits is not None
    shape, dtype = stateful.traits.shape, stateful.traits.dtype
    params = {"dtype": dtype, "shape": shape, "is_set": stateful.initial is not None}
    node = Node(READ, (new_handle(stateful),), params, STATEFUL, stateful.where, site=stateful.site)
    return new_tensor(node, shape, dtype, Ref)


class _Options(TypedDict, total=False):
    name: str | None
    trainable: bool | None
    synchronization: Synchronization
    aggregation: Aggregation


@overload
def variable(initial: Of[D], /, **options: Unpack[_Options]) -> Tensor[Ref, D]: ...
@overload
def variable(initial: bool, /, **options: Unpack[_Options]) -> Tensor[Ref, Bool]: ...  # type: ignore[overload-overlap]
@overload
def variable(initial: int, /, **options: Unpack[_Options]) -> Tensor[Ref, Int32]: ...
@overload
def variable(initial: float, /, **options: Unpack[_Options]) -> Tensor[Ref, Float32]: ...
@overload
def variable(initial: Operand[D], /, **options: Unpack[_Options]) -> Tensor[Ref, D]: ...
def variable(
    initial: Any,
    /,
    *,
    name: str | None = None,
    trainable: bool | None = None,
    synchronization: Synchronization = "auto",
    aggregation: Aggregation = "none",
) -> Tensor[Ref, Any]:
    """Make a variable that starts as `initial` in each session. An expression using it reads it.

    `minimize` updates only `trainable` variables: by default, all but those synchronized "on_read".
    Under a strategy, `synchronization` says when replicas' values are combined ("auto", "on_write"
    or "on_read"), and `aggregation` says how ("none", "sum", "mean" or "only_first_replica").

    >>> v = td.variable(td.asarray([1.0, 2.0]))
    >>> td.run(td.assign(v, v * 10))
    >>> (v + 1).numpy()
    array([11., 21.], dtype=float32)
    """
    x = tensor("variable", initial)
    trainable = synchronization != "on_read" if trainable is None else trainable
    spec = {"trainable": trainable, "synchronization": synchronization, "aggregation": aggregation}
    return new_variable(x._shape, x._dtype, name, x, **spec)


def uninitialized_variable(
    shape: int | Sequence[int], dtype: type[D], /, *, name: str | None = None
) -> Tensor[Ref, D]:
    """Make a variable that must be assigned before it is read.

    >>> td.uninitialized_variable((2, 3), td.Float32)
    <Tensor[Ref, Float32] "2 3" from variable>
    """
    return new_variable(as_shape(shape), as_dtype(dtype), name)


def initial_value(ref: Tensor[Ref, D], /) -> Of[D] | None:
    """Return a variable's initial value, or None if it is uninitialized.

    >>> int(td.initial_value(td.variable(td.asarray(42))))
    42
    """
    return stateful_of(check_variable("td.initial_value", ref)).initial


def add_initializer(effect: ControlNode, /) -> None:
    """Have each session run `effect` once, before its next use of any state that `effect` uses.

    >>> v = td.uninitialized_variable((), td.Int32)
    >>> td.add_initializer(td.assign(v, 7))
    >>> int(v)
    7
    """
    check_not_tracing("an initializer")
    if not isinstance(effect, ControlNode):
        raise TypeError(f"td.add_initializer takes a ControlNode (got {type(effect).__name__})")
    (token,) = collect_runnables("td.add_initializer", effect)
    initializer = Initializer(token, resources_of("An initializer", [token]))
    if not initializer.needs:
        raise ValueError(
            "An initializer must use a variable, a queue or a handle, or nothing would start it.\n"
            "To have this effect happen now, pass it to td.run."
        )
    for need in initializer.needs:
        need.dependents.append(lambda: initializer)


def check_variable(caller: str, ref: Any) -> AnyTensor:
    if not isinstance(ref, Tensor) or ref._kind is not Ref or ref._node.op is not READ:
        raise TypeError(
            f"{caller} takes a variable (got {ref!r}).\n"
            "Any other tensor is immutable. Make a variable with td.variable."
        )
    return ref


def handle_of(ref: AnyTensor) -> AnyTensor:
    handle: AnyTensor = ref._node.inputs[0]
    return handle


def _write(tf: Any, handle: Any, x: Any, *, adds: bool, is_set: bool, cx: LoweringContext) -> Any:
    ok = cx.success() if cx.xla else None
    if ok is not None:
        old = tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype)
        x, adds = tf.where(ok, old + x if adds else x, old), False
    if not adds:
        return tf.raw_ops.AssignVariableOp(resource=handle, value=x)
    with after_initialization(tf, handle, is_set, cx):
        return tf.raw_ops.AssignAddVariableOp(resource=handle, value=x)


_ASSIGN, _ASSIGN_ADD = (
    Op(name, _write, contextual=True, effect=True, assigns=True, axes=ASSIGNMENT, xla=True)
    for name in ("assign", "assign_add")
)


def describe_new_value(op: str, path: str = "") -> str:
    return f'The new value of "{path}"' if path else f"The value given to {op}"


def check_assigned_dtype(what: str, old: AnyDType, new: AnyDType) -> None:
    if new is not old:
        raise DTypeError(
            f"{what} must have the variable's dtype, {old} (got {new})",
            f"Dtypes are never promoted. Use td.astype(x, td.{old}).",
        )


def check_assignment(what: str, old: Shape, new: Shape) -> None:
    if not same_shape(old, new):
        raise ShapeError(
            f"{what} must have the variable's shape, {show(old)} (got {show(new)})",
            "A variable keeps its shape. To fill it, use a Python number or td.broadcast_to.",
        )


def _build_assignment(op: Op, ref: Any, new: Any, name: str | None, path: str = "") -> ControlNode:
    ref = check_variable(f"td.{op.name}", ref)
    what = describe_new_value(op.name, path)
    if isinstance(new, LEAF_TYPES):
        x = tensor(op.name, new)
        check_assigned_dtype(what, ref._dtype, x._dtype)
        check_assignment(what, ref._shape, x._shape)
    else:
        x = broadcast_to(operands(op.name, (ref, new))[1], ref.shape)
    is_set = stateful_of(ref).initial is not None
    return apply_control(op, (handle_of(ref), x), name, adds=op is _ASSIGN_ADD, is_set=is_set)


def initial_assignment(stateful: Stateful) -> AnyTensor:
    assert stateful.initial is not None
    inputs = (new_handle(stateful), stateful.initial)
    return apply_control(_ASSIGN, inputs, adds=False, is_set=False)._token


def assign(
    ref: Tensor[Ref, D], new: Operand[D] | str | bytes, /, *, name: str | None = None
) -> ControlNode:
    """Return an effect that sets the variable `ref` to `new`, of the same shape or a Python scalar.

    >>> v = td.variable(td.zeros(2))
    >>> td.run(td.assign(v, 1.5))
    >>> v.numpy()
    array([1.5, 1.5], dtype=float32)
    """
    return _build_assignment(_ASSIGN, ref, new, name)


def assign_add(
    ref: Tensor[Ref, NumericT], amount: Operand[NumericT], /, *, name: str | None = None
) -> ControlNode:
    """Return an effect that atomically adds `amount` to the variable `ref`, so no update is lost.

    >>> v = td.variable(td.asarray(42))
    >>> td.run(td.group(td.assign_add(v, 17), td.assign_add(v, 1)))
    >>> int(v)
    60
    """
    check_dtype("assign_add", check_variable("td.assign_add", ref)._dtype, Numeric)
    return _build_assignment(_ASSIGN_ADD, ref, amount, name)


class State(Generic[T]):
    """A tree of variables. `td.variables` makes one."""

    __module__ = "tfdsl"
    __slots__ = ("_atoms", "_structure")

    _atoms: list[Any]
    _structure: Any

    def __init__(self, *args: NoReturn) -> None:
        raise TypeError("State cannot be called; make one with td.variables(tree)")

    def read(self) -> T:
        """Return the tree, with a variable in place of each tensor."""
        return unflatten(self._structure, self._atoms)  # type: ignore[no-any-return]

    def assign(self, tree: T, /) -> ControlNode:
        """Return an effect that assigns each variable the leaf at the same path in `tree`."""
        given = flatten_like(self._structure, tree, "A State and its new value", "state")
        effects, all_paths = [], paths(self._structure, "state")
        for path, old, new in zip(all_paths, self._atoms, given, strict=True):
            if isinstance(old, Tensor):
                effects.append(_build_assignment(_ASSIGN, old, new, None, path))
            elif old is not new and (isinstance(new, LEAF_TYPES) or old != new):
                raise TypeError(
                    f'"{path}" is static, and must stay {old!r} (got {new!r}).\n'
                    "Only tensors become variables. Make it one with td.asarray."
                )
        return group(effects)

    def __repr__(self) -> str:
        return f"State({self.read()!r})"


# The first overload widens a single `Value` or `Build` tensor to `Kind`.
@overload
def variables(tree: Of[D], /, *, name: str | None = None) -> State[Of[D]]: ...
@overload
def variables(tree: T, /, *, name: str | None = None) -> State[T]: ...
def variables(tree: Any, /, *, name: str | None = None) -> State[Any]:
    """Make a variable from each tensor in `tree`, named by its path under `name` or "state".

    >>> state = td.variables({"w": td.zeros(2), "step": td.asarray(0)})
    >>> td.run(state.assign(td.tree.map(lambda x: x + 1, state.read())))
    >>> td.run(state.read())
    {'w': <Tensor[Value, Float32] "2" [1., 1.]>, 'step': <Tensor[Value, Int32] "" 1>}
    """
    leaves, structure = flatten(tree)
    check_field_kinds("td.variables", structure)
    if structure is None and not isinstance(tree, LEAF_TYPES):
        raise TypeError(f"td.variables takes a tensor or a tree (got {type(tree).__name__})")
    reject_hidden_weights("td.variables", leaves, structure, "tree")
    for i, path in enumerate(paths(structure, check_name(name) or "state")):
        if isinstance(leaves[i], LEAF_TYPES):
            leaves[i] = variable(leaves[i], name="/".join(re.findall(r"(?a)[\w\-]+", path)))
    state: State[Any] = object.__new__(State)
    state._atoms, state._structure = leaves, structure
    return state
