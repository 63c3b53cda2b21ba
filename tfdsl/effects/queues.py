"""`Queue`: a first-in, first-out queue of `ListOf`s, which threads share through a session."""

from __future__ import annotations

import types
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVarTuple

from tfdsl.context import context
from tfdsl.core.annotations.collect import read
from tfdsl.core.annotations.forms import TensorForm, check_resolved
from tfdsl.core.annotations.matching import Matcher
from tfdsl.core.dtypes import AnyDType, Int32, as_dtype
from tfdsl.core.ir.axis_rules import UNBATCHED
from tfdsl.core.ir.effects import ControlNode, apply_control, apply_rendered
from tfdsl.core.ir.nodes import user_line
from tfdsl.core.ir.ops import Op
from tfdsl.core.ir.rendering import check_name
from tfdsl.core.ir.resources import Stateful, new_handle
from tfdsl.core.kinds import Kind, Value
from tfdsl.core.listof import ListOf
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import Tensor
from tfdsl.effects.variables import check_not_tracing
from tfdsl.ops.declared import bind_size_sources, declared_shapes, static_sizes
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import ShapeError

Ts = TypeVarTuple("Ts")


def _create(tf: Any, name: str, *, dtypes: list[AnyDType], capacity: int) -> Any:
    types = [dtype.name for dtype in dtypes]
    return tf.raw_ops.FIFOQueueV2(component_types=types, capacity=capacity, shared_name=name)


def _enqueue(tf: Any, handle: Any, *members: Any) -> Any:
    return tf.raw_ops.QueueEnqueueV2(handle=handle, components=members)


def _dequeue(tf: Any, handle: Any, *, dtypes: tuple[AnyDType, ...], shapes: Any) -> Any:
    members = tf.raw_ops.QueueDequeueV2(handle=handle, component_types=[d.name for d in dtypes])
    # Another `Queue` with the same shared name may have enqueued an item of another shape.
    return [tf.ensure_shape(x, shape) for x, shape in zip(members, shapes, strict=True)]


def _close(tf: Any, handle: Any, *, cancels: bool = True) -> Any:
    return tf.raw_ops.QueueCloseV2(handle=handle, cancel_pending_enqueues=cancels)


_queue_op = partial(Op, axes=UNBATCHED, xla=False, effect=True)
_ENQUEUE = _queue_op("enqueue", _enqueue, blocks=True)
_DEQUEUE = _queue_op("dequeue", _dequeue, blocks=True)
_CLOSE = _queue_op("close", _close, blocks=True)
_SIZE = _queue_op("size", lambda tf, handle: tf.raw_ops.QueueSizeV2(handle=handle))


def _parse_member(number: int, hint: Any) -> TensorForm:
    check_resolved(form := read(hint))
    if not isinstance(form, TensorForm):
        raise TypeError(f"Member {number} of a Queue must be a tensor type (got {hint!r})")
    if form.pattern is None or any(a.variadic or a.broadcastable for a in form.pattern.axes):
        raise ShapeError(
            f"Member {number} of a Queue must have a shape, with one plain size for each axis",
            'Write it as in Annotated[F32, "n 3"]. A name may differ from one item to the next.',
        )
    is_single = isinstance(form.dtype, tuple) and len(form.dtype) == 1
    return TensorForm(Kind, as_dtype(form.dtype[0] if is_single else form.dtype), form.pattern)


class _QueueAlias(types.GenericAlias):
    """The run-time value of `Queue[...]`, which passes its type arguments to the constructor."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        queue: Any = object.__new__(Queue)
        queue._members = [_parse_member(i, hint) for i, hint in enumerate(self.__args__)]
        queue.__init__(*args, **options)
        return queue


class Queue(Generic[*Ts]):
    """A queue whose items are `ListOf`s of the given types. Each session has its own contents.

    `capacity` limits the items; None is unbounded. Queues with the same `shared_name` are one.

    >>> queue = td.Queue[Annotated[I32, ""], Annotated[F32, "n"]](capacity=2)
    >>> td.run(queue.enqueue(td.ListOf(td.asarray(7), td.ones(3))))
    >>> td.run(queue.dequeue())
    ListOf(<Tensor[Value, Int32] "" 7>, <Tensor[Value, Float32] "3" [1., 1., 1.]>)
    """

    __module__ = "tfdsl"

    _members: list[TensorForm]

    if not TYPE_CHECKING:
        __class_getitem__ = classmethod(lambda cls, members: _QueueAlias(cls, members))

    def __init__(self, *, capacity: int | None = None, shared_name: str | None = None) -> None:
        if not getattr(self, "_members", None):
            raise TypeError(
                "A Queue must be given the types of its members, as in "
                'td.Queue[Annotated[F32, "784"], Annotated[I32, ""]](capacity=8)'
            )
        if capacity is not None and (type(capacity) is not int or not 0 < capacity < 2**31):
            raise ValueError(f"capacity must be a positive 32-bit int, or None (got {capacity!r})")
        check_not_tracing("a queue")
        dtypes = [member.dtype for member in self._members]
        create = partial(_create, dtypes=dtypes, capacity=capacity or -1)
        site = context.placement.site()._replace(waits=0)
        stateful = Stateful(create, site, user_line(), check_name(shared_name), close=_close)
        self._handle = new_handle(stateful)
        self._shapes()

    def enqueue(self, item: tuple[*Ts], /) -> ControlNode:
        """Return an effect that adds an item. It blocks while the queue is full."""
        count = len(self._members)
        if not isinstance(item, tuple) or len(item) != count:
            found = f"{len(item)} members" if isinstance(item, tuple) else type(item).__name__
            raise TypeError(f"An item of this queue must be a ListOf {count} (got {found})")
        members, matcher = [tensor("enqueue", x) for x in item], Matcher()
        for i, (form, x) in enumerate(zip(self._members, members, strict=True)):
            matcher.match(form, x, member_subject(i), f"[{i}]")
        matcher.binding.finish()
        return apply_control(_ENQUEUE, (self._handle, *members))

    def _shapes(self) -> Any:
        return declared_shapes([member.pattern for member in self._members], Binding())

    def dequeue(self) -> ListOf[*Ts]:
        """Return tensors that remove the oldest item when run. That blocks while there is none."""
        shapes, dtypes = self._shapes(), tuple(member.dtype for member in self._members)
        fixed = tuple(map(static_sizes, shapes))
        results = list(zip(shapes, dtypes, strict=True))
        members = apply_rendered(_DEQUEUE, (self._handle,), results, dtypes=dtypes, shapes=fixed)
        bind_size_sources(members)
        return ListOf(*members)  # type: ignore[arg-type]

    def size(self) -> Annotated[Tensor[Value, Int32], ""]:
        """Return a tensor that counts the items when run."""
        return apply_rendered(_SIZE, (self._handle,), [((), Int32)])[0]

    def close(self, *, cancel_pending: bool = False) -> ControlNode:
        """Return an effect after which `enqueue` fails, as does `dequeue` once the queue is empty.

        It waits for any blocked `enqueue`, unless `cancel_pending` makes those fail instead.
        """
        return apply_control(_CLOSE, (self._handle,), cancels=bool(cancel_pending))

    def __repr__(self) -> str:
        members = ", ".join(f"{member.dtype} {member.pattern}" for member in self._members)
        return f"<td.Queue of {members}>"


def member_subject(number: int) -> Subject:
    return Subject(f"Member {number}", " of the item for this queue")
