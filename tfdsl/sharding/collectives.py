"""`Sharding`, and the collective ops that convert between shards and replicated tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

from tfdsl.context import context
from tfdsl.core.dtypes import Inexact
from tfdsl.core.ir.axis_rules import UNBATCHED
from tfdsl.core.ir.build import OpCall, build_node, map_sizes
from tfdsl.core.ir.graph import Graph, subgraphs_in
from tfdsl.core.ir.nodes import Scope, ScopeKind
from tfdsl.core.ir.ops import Batch, Op
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.operands import size_tensor
from tfdsl.core.tensor import AnyTensor
from tfdsl.core.trees.flatten import replace_at
from tfdsl.ops.creation import zeros_like
from tfdsl.ops.lowering.shapes import other_axes, permute, shape_vector
from tfdsl.ops.manipulation import with_shape
from tfdsl.ops.ranges import arange
from tfdsl.ops.selection import where
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import row_multiple
from tfdsl.shapes.sizes import Dim, Expr, Shape, Symbol, substitute, symbols_of
from tfdsl.shapes.text import show_all
from tfdsl.shapes.unranked import known_axes
from tfdsl.sharding.groups import sum_across_replicas

# The traces of functions that `vmap` applies to each row of a sharded axis.
row_scopes: WeakSet[Scope] = WeakSet()


class NestedEffectError(ShapeError):
    """An assignment is inside a loop or a branch, where replicas cannot be paused to order it."""


def enclosing_bodies() -> list[Scope]:
    """Return the open traces that each replica runs for its own rows, so without collectives."""
    return [scope for scope in context.scopes if scope in row_scopes]


def _run_collective(tf: Any, xs: Sequence[Any], exchange: Callable[[list[Any]], Any]) -> list[Any]:
    """Run `exchange` on `xs`, cast to and from the few dtypes that collective kernels support."""
    sent = []
    for x in xs:
        if x.dtype.is_complex:
            x = tf.stack([tf.math.real(x), tf.math.imag(x)], -1)
        elif x.dtype != tf.float64:
            x = tf.cast(x, tf.float32 if x.dtype.is_floating else tf.int64)
        sent.append(x)
    return [
        tf.complex(y[..., 0], y[..., 1]) if x.dtype.is_complex else tf.cast(y, x.dtype)
        for x, y in zip(xs, exchange(sent), strict=True)
    ]


def all_reduce_sum(tf: Any, *xs: Any) -> list[Any]:
    """Sum each of `xs` across the replicas."""

    def exchange(sent: list[Any]) -> list[Any]:
        # One call packs its tensors into one, so they must share a dtype.
        for dtype in dict.fromkeys(x.dtype for x in sent):
            group = [i for i, x in enumerate(sent) if x.dtype == dtype]
            sent = replace_at(sent, group, sum_across_replicas(tf, [sent[i] for i in group]))
        return sent

    totals = _run_collective(tf, xs, exchange)
    for x, total in zip(xs, totals, strict=True):
        total.set_shape(x.shape)
    return totals


def _all_reduce_batch(tf: Any, *xs: Any, batch: Batch) -> list[Any]:
    return all_reduce_sum(tf, *batch.broadcast(tf, xs))


def gather_replicas(tf: Any, vector: Any) -> Any:
    """Return a matrix whose rows are the replicas' values of an int64 `vector`."""
    replica = tf.distribute.get_replica_context()
    number = int(tf.get_static_value(replica.replica_id_in_sync_group))
    others = [[number, replica.num_replicas_in_sync - number - 1], [0, 0]]
    return all_reduce_sum(tf, tf.pad(vector[None], others))[0]


def first_failure_of(tf: Any, failures: Any) -> Any:
    """The first row of `failures` that is not a success, if there is one."""
    return failures[tf.argmax(tf.sign(failures[:, 0]))]


def agree_on(tf: Any, predicate: Any, failure: Any) -> tuple[Any, Any]:
    """Give every replica the first one's `predicate`, and the first failure of any.

    A predicate is replicated, but a failure or a nondeterministic kernel can make replicas differ.
    One that skipped a collective would then leave the others waiting forever.
    """
    table = gather_replicas(tf, tf.concat([failure, tf.cast(predicate, tf.int64)[None]], 0))
    return table[0, 3] > 0, first_failure_of(tf, table[:, :3])


def _all_gather(tf: Any, x: Any, *, axis: int, shape: Any) -> Any:
    replica, order = tf.distribute.get_replica_context(), [axis, *other_axes(len(shape), [axis])]
    flat = tf.reshape(permute(tf, x, order), [-1])
    # The collective crashes if it has no elements at all, so the last replica adds one.
    if tf.get_static_value(replica.replica_id_in_sync_group) == replica.num_replicas_in_sync - 1:
        flat = tf.concat([flat, tf.zeros(1, x.dtype)], 0)
    gather = partial(replica.all_gather, axis=0)
    flat = gather(flat) if x.dtype == tf.string else _run_collective(tf, [flat], gather)[0]
    whole = tf.reshape(flat[:-1], shape_vector(tf, [shape[i] for i in order]))
    return permute(tf, whole, [order.index(i) for i in range(len(order))])


def _slice_rows(tf: Any, x: Any, *, axis: int, first: Any, count: Any) -> Any:
    # Slice on the device of the full tensor, so that only the shard is copied to the replica.
    with tf.device(None):
        return x[(*[slice(None)] * axis, slice(first, first + count))]


# These are built below the interceptor, and a strategy never uses XLA.
_collective = partial(Op, axes=UNBATCHED, xla=False)


def _with_gradient(name: str, backward: Callable[[Any, Any], Any]) -> Op:
    def lower(tf: Any, x: Any, batch: Batch | None = None) -> Any:
        return tf.custom_gradient(
            lambda x: (tf.identity(x), lambda g: backward(tf, tf.convert_to_tensor(g)))
        )(x)

    return _collective(name, lower, vectorizes=False, batched=lower)


ALL_REDUCE = _collective("all_reduce", all_reduce_sum, vectorizes=False, batched=_all_reduce_batch)
_ALL_GATHER = _collective("all_gather", _all_gather, vectorizes=False)
SLICE_ROWS = _collective("own_rows", _slice_rows)
# Returns its first input, a reduction over all rows. The second is the replica's partial reduction.
REDUCED = _collective("reduced", lambda tf, total, own: total)
# Both are the identity on a replicated tensor. In the backward pass, the first divides the
# cotangent among the replicas, and the second sums their partial cotangents.
DIVIDE_COTANGENT = _with_gradient(
    "share", lambda tf, g: g / tf.distribute.get_replica_context().num_replicas_in_sync
)
SUM_COTANGENT = _with_gradient("total", lambda tf, g: all_reduce_sum(tf, g)[0])


def has_collectives(*graphs: Graph) -> bool:
    """Whether the replicas must all run these graphs, or their gradients, together."""
    steps = (step for graph in graphs for step in graph.all_steps())
    return any(step.op is ALL_REDUCE or step.op is SUM_COTANGENT for step in steps)


def is_sharded(size: Dim) -> bool:
    return any(symbol.split for symbol in symbols_of([size]))


def apply_like(op: Op, x: AnyTensor, *others: AnyTensor) -> AnyTensor:
    """Build `op`, bypassing the interceptors, with a result of the shape and dtype of `x`."""
    return build_node(OpCall(op, (x, *others), [(x._shape, x._dtype)], {}))[0]


class Sharding:
    """The sharded size `rows` is a shard's size in a graph, but the global size to the user."""

    def __init__(self, rows: Symbol, replicas: int) -> None:
        rows.split = True
        self.rows, self.replicas = rows, replicas
        self.total = Symbol(rows.name, value=rows.value, trace=rows.trace)
        # The index of a replica's first row, its id, and the index of that row among those of its
        # worker. Lowering supplies the real values.
        self.first = Symbol("first", value=0)
        self.replica = Symbol("replica", value=0)
        self.first_in_worker = Symbol("first_in_worker", value=0)
        self.sizes = (self.rows, self.first, self.replica, self.first_in_worker)

    def mentions(self, value: Any) -> bool:
        """Whether a size, or any size in a tuple, depends on the sharded size."""
        sizes: list[Expr] = []
        map_sizes(value, sizes.append)
        return self.rows in symbols_of(sizes)

    def globalize(self, value: Any) -> Any:
        """Replace the size of a shard with the global size in `value`."""
        return map_sizes(value, lambda size: substitute(size, {self.rows: self.total.size}))

    def axes(self, shape: Shape) -> list[int]:
        return [i for i, size in enumerate(known_axes(shape)) if self.mentions(size)]

    def axis(self, x: AnyTensor) -> int | None:
        return next(iter(self.axes(x._shape)), None)

    def is_valid(self, shape: Shape) -> bool:
        axes = self.axes(shape)
        return len(axes) < 2 and all(row_multiple(shape[i], self.rows) is not None for i in axes)

    def error(
        self, call: OpCall, reason: str = "it mixes the rows", hint: str | None = None
    ) -> ShapeError:
        shapes = [x._shape for x in call.inputs if x._shape]
        given = f" of {show_all(shapes)}" if shapes else ""
        return ShapeError(
            f"Cannot split {self.rows} among replicas in {call.op.name}{given}: {reason}",
            hint or "Return what it needs from the function, and do it outside.",
        )

    def check_outermost(self, call: OpCall) -> None:
        """Raise if the replicas cannot all take part in `call` here."""
        if call.op.effect:
            self._check_assignment(call)
        for scope in enclosing_bodies():
            raise self.error(
                call,
                f"each call of a function that {scope.name} maps over the rows would need them all",
                f"Compute what needs all the rows before {scope.name}.",
            )

    def _check_assignment(self, call: OpCall) -> None:
        for scope in context.scopes:
            if scope.kind in (ScopeKind.CONTROL_FLOW, ScopeKind.VECTORIZED):
                reason = f"replicas cannot share an assignment inside {scope.name}"
                hint = f"Return the value from {scope.name}, and assign it outside."
                raise NestedEffectError(self.error(call, reason).message, hint)
        handle, value = call.inputs
        if handle._node.payload.traits.aggregation == "none":
            return

        # Aggregation needs each replica's own part of the last reductions, which a subgraph hides.
        def sources(x: AnyTensor) -> list[AnyTensor]:
            is_last = x._node.op in (REDUCED, ALL_REDUCE) or x._node.op.effect
            return [] if is_last else [y for y in x._node.inputs if self.axis(y) is None]

        for node in (x._node for x in toposort([value], sources)):
            if has_collectives(*subgraphs_in((node.params or {}).values())):
                raise self.error(
                    call,
                    f"its variable has an aggregation, but {node.op.name} has already reduced over "
                    "all the rows",
                    'Use aggregation="none", which writes what one device would.',
                )

    def start(self, size: Dim) -> Dim:
        """Return the offset of this replica's shard along an axis of this size."""
        return substitute(size, {self.rows: self.first.size})

    def slice_rows(self, x: AnyTensor, shape: Shape, axis: int, first: Dim) -> AnyTensor:
        params = {"axis": axis, "first": first, "count": shape[axis]}
        return build_node(OpCall(SLICE_ROWS, (x,), [(shape, x._dtype)], params))[0]

    def take_shard(self, x: AnyTensor, shape: Shape) -> AnyTensor:
        """Slice this replica's shard from the full tensor `x`. `shape` shows the sharded axis."""
        axes = self.axes(shape)
        return self.slice_rows(x, shape, axes[0], self.start(shape[axes[0]])) if axes else x

    def all_gather(self, x: AnyTensor) -> AnyTensor:
        """Concatenate the shards of all replicas, for a result of the function."""
        axis = self.axis(x)
        if axis is None:
            return x
        params = {"axis": axis, "shape": self.globalize(x._shape)}
        return build_node(OpCall(_ALL_GATHER, (x,), [(x._shape, x._dtype)], params))[0]

    def sum(self, x: AnyTensor) -> AnyTensor:
        return self.sum_all([x])[0]

    def sum_all(self, xs: Sequence[AnyTensor]) -> Sequence[AnyTensor]:
        """Sum each of `xs` across the replicas, in one all-reduce."""
        results = [(x._shape, x._dtype) for x in xs]
        return build_node(OpCall(ALL_REDUCE, tuple(xs), results, {})) if xs else []

    def apply_to_replicated(self, op: Op, xs: Sequence[AnyTensor]) -> list[AnyTensor]:
        return [apply_like(op, x) if self.is_replicated_float(x) else x for x in xs]

    def stack_replicas(self, x: AnyTensor) -> AnyTensor:
        """Stack every replica's value of `x` along a new first axis."""
        ids = with_shape(arange(self.replicas), (self.replicas, *[1] * len(x._shape)))
        is_own = ids == size_tensor(self.replica.size)
        # Booleans work too: their sum is cast back to Bool, like any sum to its dtype.
        result = self.sum(where(is_own, x[None], zeros_like(x)[None]))
        # The result needs all the replicas, so its value must not be read during the trace.
        result._node.scope = result._node.scope or context.scopes[0]
        return result

    def is_replicated_float(self, x: AnyTensor) -> bool:
        return issubclass(x._dtype, Inexact) and self.axis(x) is None
