"""Adapts an exported graph to the programs that will read it: Grappler, TFLite and tf2onnx.

tfdsl's own calls disable Grappler's arithmetic rewrites, which lose an epsilon or a NaN. An export
cannot, so the few affected patterns get a `PlaceholderWithDefault`, which is opaque to Grappler and
which converters drop.
"""

import math
from typing import Any

_COMPARISONS = ("Less", "LessEqual", "Greater", "GreaterEqual")


def hide_from_grappler(tf: Any, x: Any) -> Any:
    return tf.raw_ops.PlaceholderWithDefault(input=x, shape=x.shape)


def sum_along_last_axes(tf: Any, op: Any) -> Any:
    """Move the axes of a sum of unknown length to the end, where the kernel adds pairwise.

    Otherwise it would be computed in float64, which TFLite lacks.
    """
    if op.type not in ("Sum", "Mean") or op.outputs[0].dtype != tf.float32:
        return None
    x, static_axes = op.inputs[0], tf.get_static_value(op.inputs[1])
    if static_axes is None or not x.shape.rank:
        return None
    axes = sorted({int(axis) % x.shape.rank for axis in static_axes.ravel()})
    kept = [axis for axis in range(x.shape.rank) if axis not in axes]
    if not kept or all(x.shape[axis] is not None for axis in axes) or axes[0] > kept[-1]:
        return None
    reduce = tf.reduce_sum if op.type == "Sum" else tf.reduce_mean
    y = reduce(tf.transpose(x, kept + axes), list(range(len(kept), x.shape.rank)))
    for axis in axes if op.get_attr("keep_dims") else ():
        y = tf.expand_dims(y, axis)
    return y


def _is_exponent_mask(tf: Any, mask: Any) -> bool:
    """Whether `mask` is the bits of a float32 infinity."""
    if mask.op.type != "Bitcast" or mask.dtype != tf.int32 or mask.shape.rank != 0:
        return False
    source = mask.op.inputs[0]
    source = source.op.inputs[0] if source.op.type == "StopGradient" else source
    return bool(source.dtype == tf.float32 and tf.get_static_value(source) == math.inf)


def _use_portable_op(tf: Any, op: Any) -> Any:
    """An equal result from ops that the converters have."""
    if op.type == "ArgMax" and op.inputs[0].dtype.is_bool:
        # ONNX's takes no booleans.
        return tf.argmax(tf.cast(op.inputs[0], tf.int32), op.inputs[1], op.outputs[0].dtype)
    if op.type == "BitwiseAnd" and _is_exponent_mask(tf, op.inputs[1]):
        # A norm scales its input by this power of two, and TFLite has no BitwiseAnd.
        magnitude = tf.where(op.inputs[0] < 0, op.inputs[0] - tf.int32.min, op.inputs[0])
        return magnitude - magnitude % 2**23
    return None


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
    return _use_portable_op(tf, op)
