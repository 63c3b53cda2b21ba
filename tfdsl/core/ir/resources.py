"""Descriptions of session state: variables, queues, and the resource handles of raw ops."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, TypeAlias, get_args

from attrs import define, field, frozen

from tfdsl.core.dtypes import AnyDType, Resource
from tfdsl.core.ir.axis_rules import UNBATCHED
from tfdsl.core.ir.nodes import STATEFUL, Node, Site, SourceLine, next_serial
from tfdsl.core.ir.ops import HANDLE, LoweringContext, define_op
from tfdsl.core.kinds import Value
from tfdsl.core.tensor import AnyTensor, new_tensor
from tfdsl.shapes.sizes import Shape

Synchronization: TypeAlias = Literal["auto", "none", "on_write", "on_read"]
Aggregation: TypeAlias = Literal["none", "sum", "mean", "only_first_replica"]


@frozen
class VariableSpec:
    """The fields of TensorFlow's `VariableDef`, other than the name and the initial value."""

    shape: tuple[int, ...]
    dtype: AnyDType
    trainable: bool = True
    synchronization: Synchronization = "auto"
    aggregation: Aggregation = "none"

    def __attrs_post_init__(self) -> None:
        for name, hint in (("synchronization", Synchronization), ("aggregation", Aggregation)):
            if getattr(self, name) not in get_args(hint):
                options = ", ".join(f'"{option}"' for option in get_args(hint))
                raise ValueError(f"{name} must be one of {options} (got {getattr(self, name)!r})")

    def options(self, tf: Any) -> dict[str, Any]:
        """Return the equivalent keyword arguments of `tf.Variable`."""
        return {
            "trainable": self.trainable,
            "synchronization": tf.VariableSynchronization[self.synchronization.upper()],
            "aggregation": tf.VariableAggregation[self.aggregation.upper()],
        }


@define(eq=False)
class Stateful:
    """A resource. Each session creates its own instance on first use."""

    # Creates the handle, given `tf` and a name that is unique in the session.
    create: Callable[[Any, str], Any]
    site: Site
    where: SourceLine
    # Resources with the same `shared_name` are the same resource.
    shared_name: str | None = None
    # Whether it is a variable, which is freed with its last handle.
    is_variable: bool = False
    # Unblocks any thread that waits on the resource, given `tf` and the handle.
    close: Callable[[Any, Any], Any] | None = None
    traits: VariableSpec | None = None
    initial: AnyTensor | None = None
    # The state that `initial` depends on.
    needs: tuple[Stateful, ...] = ()
    # What a session must set up before using this. Each returns None once garbage-collected.
    dependents: list[Callable[[], Setup | None]] = field(factory=list)
    serial: int = field(factory=next_serial)


@define(eq=False)
class Initializer:
    token: AnyTensor
    needs: tuple[Stateful, ...]
    serial: int = field(factory=next_serial)


Setup: TypeAlias = Stateful | Initializer


def new_handle(stateful: Stateful, shape: Shape = (), dtype: AnyDType = Resource) -> AnyTensor:
    node = Node(HANDLE, scope=STATEFUL, where=stateful.where, payload=stateful, site=stateful.site)
    return new_tensor(node, shape, dtype, Value)


def is_handle(x: AnyTensor) -> bool:
    return x._node.op is HANDLE


def after_initialization(tf: Any, handle: Any, is_set: bool, cx: LoweringContext) -> Any:
    """Guard a use of a variable. TensorFlow would read an uninitialized one as an empty vector."""
    if is_set:
        return nullcontext()
    cx.require(tf.raw_ops.VarIsInitializedOp(resource=handle), "the variable has no value yet")
    return tf.control_dependencies(cx.halt_on_failure())


def _read(
    tf: Any, handle: Any, *, dtype: AnyDType, shape: Shape, is_set: bool, cx: LoweringContext
) -> Any:
    with after_initialization(tf, handle, is_set, cx):
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype.name)
    value.set_shape(shape)
    return value


# The op behind a `Ref` tensor. Never merged, because each read has its own gradient.
READ = define_op(
    "variable", axes=UNBATCHED, xla=True, merges=False, contextual=True, vectorizes=False
)(_read)


def stateful_of(ref: AnyTensor) -> Stateful:
    stateful: Stateful = ref._node.inputs[0]._node.payload
    return stateful
