"""Variables under a strategy. Each worker keeps one copy, written once for all its replicas."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from attrs import evolve

from tfdsl.core.dtypes import Bool, Floating
from tfdsl.core.ir.axis_rules import AxisRule, ShardedCall
from tfdsl.core.ir.build import OpCall
from tfdsl.core.ir.graph import Capture
from tfdsl.core.ir.ops import Op
from tfdsl.core.ir.resources import READ, Stateful, is_handle
from tfdsl.core.ir.rewriting import Rewriter
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.operands import size_tensor
from tfdsl.core.tensor import AnyTensor
from tfdsl.ops.creation import zeros_like
from tfdsl.ops.selection import where
from tfdsl.sharding.collectives import REDUCED, Sharding
from tfdsl.transforms.grad import GRADIENT


def _per_replica_value(sharding: Sharding, x: AnyTensor) -> AnyTensor | None:
    """Rebuild `x` from each replica's own rows, as TensorFlow would. None if it uses a gradient."""

    def is_rewritable(y: AnyTensor) -> bool:
        return sharding.axis(y) is None and not y._node.op.effect

    found = toposort(
        [x], lambda y: y._node.inputs if is_rewritable(y) and y._node.op is not REDUCED else ()
    )
    if any(y._node.op is GRADIENT for y in found):
        return None
    nodes = {y._node for y in found if is_rewritable(y)}
    own = {node: node.inputs[1]._node for node in nodes if node.op is REDUCED}
    return Rewriter(own).rewrite([x], nodes.__contains__)[0]


def _variable_error(variable: Stateful, reason: str) -> ValueError:
    return ValueError(
        f"Cannot use the variable made at {variable.where} under a strategy: {reason}"
    )


def _aggregate(sharding: Sharding, call: OpCall) -> AnyTensor:
    handle, x = call.inputs
    variable: Stateful = handle._node.payload
    assert variable.traits is not None
    aggregation = variable.traits.aggregation
    if aggregation == "none":
        if variable.traits.synchronization == "on_read":
            raise _variable_error(
                variable,
                'synchronization="on_read" needs an aggregation, or it could never be read.\n'
                'Pass aggregation="sum", "mean" or "only_first_replica".',
            )
        return x
    if aggregation == "mean" and not issubclass(x._dtype, Floating):
        raise _variable_error(variable, f'aggregation="mean" needs floats (got {x._dtype})')
    if aggregation == "sum" and x._dtype is Bool:
        raise _variable_error(variable, 'aggregation="sum" needs numbers (got Bool)')
    own = _per_replica_value(sharding, x)
    if own is None:
        # As in TensorFlow's optimizers, a gradient is already aggregated over all rows.
        return x
    if aggregation == "only_first_replica":
        return sharding.sum(where(size_tensor(sharding.replica.size) == 0, own, zeros_like(own)))
    return sharding.sum(own) / sharding.replicas if aggregation == "mean" else sharding.sum(own)


@cache
def _on_first_replica(op: Op) -> Op:
    def lower(tf: Any, *inputs: Any, **params: Any) -> Any:
        replica = tf.distribute.get_replica_context()
        own = tf.get_static_value(replica.replica_id_in_sync_group)
        # Replicas are lowered in turn between merge calls, and TensorFlow keeps the uses of a
        # variable in that order. So every replica's earlier reads come before the write.
        first = replica.merge_call(lambda s, ids: s.experimental_local_results(ids)[0], args=(own,))
        assert op.lower is not None
        return op.lower(tf, *inputs, **params) if own == first else tf.no_op()

    return evolve(op, lower=lower)


def _shard_assignment(c: ShardedCall) -> Sequence[AnyTensor]:
    c.sharding.check_outermost(c.call)
    inputs = (c.inputs[0], _aggregate(c.sharding, c.call))
    return c.build(c.call._replace(op=_on_first_replica(c.call.op), inputs=inputs))


ASSIGNMENT = AxisRule(lambda c: True, rewrite=_shard_assignment)


def check_variables(captured: Capture) -> None:
    read = {step.inputs[0][0] for step in captured.graph.steps if step.op is READ}
    numbers = [i for i, step in enumerate(captured.graph.steps) if step.op.lower is None]
    for number, x in zip(numbers, captured.arguments, strict=True):
        traits = x._node.payload.traits if is_handle(x) else None
        if traits and traits.synchronization == "none":
            raise _variable_error(
                x._node.payload,
                'TensorFlow\'s strategies refuse synchronization="none".\nLeave it at "auto".',
            )
        if traits and traits.synchronization == "on_read" and number in read:
            raise _variable_error(
                x._node.payload,
                'with synchronization="on_read", each replica would read another value.\n'
                'Read it outside the function, or use "on_write".',
            )
