"""Keeps Grappler from losing an epsilon or a NaN in a graph that others will run.

Our own calls turn its arithmetic off. An export cannot, so the few patterns that it would rewrite
get a `PlaceholderWithDefault`, which it does not see through and which converters drop.
"""

from __future__ import annotations

from typing import Any

_COMPARISONS = ("Less", "LessEqual", "Greater", "GreaterEqual")


def hidden(tf: Any, x: Any) -> Any:
    return tf.raw_ops.PlaceholderWithDefault(input=x, shape=x.shape)


def keep_order(tf: Any, op: Any) -> Any:
    """What stands for the output of `op`, or None to keep that."""
    if op.type == "LogicalNot" and op.inputs[0].op.type in _COMPARISONS:
        # It would take `~(a < b)` for `a >= b`.
        return tf.equal(op.inputs[0], False)
    if op.type == "AddV2" and op.outputs[0].dtype.is_floating:
        # It would add the scalars of a chain first.
        is_chain = any(x.op.type == "AddV2" for x in op.inputs)
        if is_chain and any(x.shape.rank == 0 for x in op.inputs):
            return tf.add(*(hidden(tf, x) if x.op.type == "AddV2" else x for x in op.inputs))
    return None
