"""The gradient of a large table, and a step along it, where a batch looks up a few rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from attrs import evolve

from tfdsl.core.ir.graph import Graph, Step
from tfdsl.ops.lowering.shapes import size_of
from tfdsl.runtime.backend.batching import is_vectorizing
from tfdsl.runtime.backend.passes import graph_ops
from tfdsl.runtime.backend.passes.state import OpPassState

if TYPE_CHECKING:
    from tfdsl.runtime.backend.lowering import Target

# A smaller table is updated whole in less time than it takes to sort the ids.
MIN_ELEMENTS = 2**18
# The table must have this many times as many rows as there are ids.
_MIN_ROWS_PER_ID = 8
_DTYPES = ("float32", "float64")


def _unscale(update: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The tensor that `update` is a scalar multiple of, and a function that scales another."""
    factors: list[Any] = []
    while update.op.type in ("Mul", "Neg"):
        update, *factor = sorted(update.op.inputs, key=lambda x: x.shape.rank == 0)
        if factor and factor[0].shape.rank != 0:
            return None, lambda x: x
        factors.append(factor[0] if factor else -1)

    def scale(x: Any) -> Any:
        for factor in reversed(factors):
            x = x * factor
        return x

    return update, scale


def _sum_duplicates(tf: Any, ids: Any, rows: Any) -> tuple[Any, Any, Any]:
    """Sort `ids`. Say which is the first with its value, and give that the sum of their `rows`."""
    order = tf.argsort(ids, stable=True)
    ids, rows, count = tf.gather(ids, order), tf.gather(rows, order), size_of(tf, ids, 0)
    is_first = tf.not_equal(ids, tf.concat([ids[:1] - 1, ids[:-1]], 0))
    runs = tf.cumsum(tf.cast(is_first, tf.int32)) - 1
    return ids, is_first, tf.gather(tf.math.unsorted_segment_sum(rows, runs, count), runs)


def update_touched_rows(target: Target, graph: Graph, index: int, step: Step) -> Step:
    """In `table + rate * gradient`, where the gradient is of a lookup, write only those rows.

    Inside a loop that happens in place.
    """
    combine: Any = step.op.lower

    def lower(tf: Any, table: Any, update: Any) -> Any:
        is_large = (table.shape.num_elements() or 0) >= MIN_ELEMENTS
        if not is_large or target.exported or target.eager or is_vectorizing():
            return combine(tf, table, update)
        gradient, scale = _unscale(update)
        if not _is_sparse(gradient, table) or target.gradient_depth():
            return combine(tf, table, update)
        rows, ids, _ = gradient.op.inputs

        def sparse() -> Any:
            ordered, is_first, sums = _sum_duplicates(tf, ids, rows)
            # Adding -0.0 changes no number, not even a zero.
            nothing = tf.constant(-0.0, table.dtype)
            is_first = tf.reshape(is_first, [-1, *[1] * (table.shape.rank - 1)])
            changes = tf.where(is_first, combine(tf, nothing, scale(sums)), nothing)
            if target.xla:
                return tf.tensor_scatter_nd_add(table, ordered[:, None], changes)
            # The graph backend's kernel for the op above always copies the table.
            return tf.raw_ops.ScatterNdNonAliasingAdd(
                input=table, indices=ordered[:, None], updates=changes
            )

        def dense() -> Any:
            sums = tf.math.unsorted_segment_sum(rows, ids, table.shape[0])
            return combine(tf, table, scale(sums))

        # An infinite rate turns the other rows to NaN. A segment sum skips a negative id.
        applies = tf.equal(scale(tf.zeros((), table.dtype)), 0) & tf.reduce_all(ids >= 0)
        applies &= size_of(tf, ids, 0) <= table.shape[0] // _MIN_ROWS_PER_ID
        return tf.cond(applies & tf.reduce_all(ids < table.shape[0]), sparse, dense)

    return step._replace(op=evolve(step.op, lower=lower))


def add_rows_in_place(state: OpPassState, op: Any, *terms: Any) -> Any:
    """A loop that looks up rows would add a table of mostly zeros to its gradient each time."""
    tf, y = state.tf, op.outputs[0]
    if (y.shape.num_elements() or 0) < graph_ops.MIN_ELEMENTS or is_vectorizing():
        return None
    sparse, dense = graph_ops.split_terms(terms, lambda x: _is_sparse(x, y))
    if not (sparse and dense):
        return None
    total = tf.add_n(dense)
    for rows, ids, _ in (x.op.inputs for x in sparse):
        # A segment sum skips a negative id.
        is_used = tf.reshape(ids >= 0, [-1, *[1] * (y.shape.rank - 1)])
        total = tf.raw_ops.ScatterNdNonAliasingAdd(
            input=total,
            indices=tf.maximum(ids, 0)[:, None],
            updates=tf.where(is_used, rows, tf.zeros((), y.dtype)),
        )
    return total


def _is_sparse(gradient: Any, table: Any) -> bool:
    if (
        gradient is None
        or gradient.op.type != "UnsortedSegmentSum"
        or table.dtype.name not in _DTYPES
    ):
        return False
    ids = gradient.op.inputs[1]
    is_few = ids.shape.rank == 1 and (ids.shape[0] or 0) * _MIN_ROWS_PER_ID <= table.shape[0]
    return bool(is_few and gradient.shape == table.shape)
