"""Keeps Grappler from losing an epsilon or a NaN in an exported graph.

tfdsl's own calls disable Grappler's arithmetic rewrites. An export cannot, so the few affected
patterns get a `PlaceholderWithDefault`, which is opaque to Grappler and which converters drop.
"""

from typing import Any

_COMPARISONS = ("Less", "LessEqual", "Greater", "GreaterEqual")


def hide_from_grappler(tf: Any, x: Any) -> Any:
    return tf.raw_ops.PlaceholderWithDefault(input=x, shape=x.shape)


def block_reordering(tf: Any, op: Any) -> Any:
    """A replacement for the output of `op`, or None to keep the output."""
    if op.type == "LogicalNot" and op.inputs[0].op.type in _COMPARISONS:
        # Grappler would rewrite `~(a < b)` as `a >= b`, which differs for NaN.
        return tf.equal(op.inputs[0], False)
    if op.type == "AddV2" and op.outputs[0].dtype.is_floating:
        # Grappler would add the scalars in a chain of additions first.
        is_chain = any(x.op.type == "AddV2" for x in op.inputs)
        if is_chain and any(x.shape.rank == 0 for x in op.inputs):
            terms = (hide_from_grappler(tf, x) if x.op.type == "AddV2" else x for x in op.inputs)
            return tf.add(*terms)
    return None
