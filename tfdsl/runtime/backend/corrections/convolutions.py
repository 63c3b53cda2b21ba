"""Keeps oneDNN from writing past a buffer, in a convolution's gradient for its kernel.

For a kernel of one pixel and a stride, oneDNN copies the pixels that it reads into a buffer, which
it overruns if they have fewer channels than a vector holds. The process may then crash, hang or
compute wrong values.
"""

from collections.abc import Callable
from typing import Any

from tfdsl.ops.lowering.shapes import shape_vector

KERNEL_GRADIENT = "Conv2DBackpropFilter"
# A vector of AVX-512 holds 16. Depthwise, only a single channel takes that path.
_SAFE_CHANNELS = {KERNEL_GRADIENT: 16, "DepthwiseConv2dNativeBackpropFilter": 2}


def _may_overrun(op: Any) -> bool:
    if op.type not in _SAFE_CHANNELS or op.get_attr("data_format") != b"NHWC":
        return False
    channels = op.inputs[0].shape.with_rank(4)[3]
    # A kernel with groups has fewer channels than the image, and takes another path.
    is_one_pixel = op.outputs[0].shape.is_compatible_with([1, 1, channels, None])
    is_narrow = (channels or 0) < _SAFE_CHANNELS[op.type]
    return is_one_pixel and is_narrow and max(op.get_attr("strides")) > 1


def pad_channels(tf: Any, op: Any, correct: Callable[[Any], Any]) -> Any:
    """Compute the gradient with channels of zeros added. `correct` may replace that op in turn."""
    if not _may_overrun(op):
        return None

    def padded(x: Any, count: Any) -> Any:
        return tf.pad(x, [[0, 0], [0, 0], [0, 0], [0, count]])

    (image, given, cotangent), y = op.inputs, op.outputs[0]
    extra = _SAFE_CHANNELS[op.type] - (image.shape.with_rank(4)[3] or 0)
    sizes = [given[i] if n is None else n for i, n in enumerate(y.shape.with_rank(4))]
    sizes[2] += extra
    if op.type != KERNEL_GRADIENT:
        cotangent = padded(cotangent, extra * sizes[3])
    inputs = [padded(image, extra), shape_vector(tf, sizes), cotangent]
    wide = op.graph.create_op(op.type, inputs, [y.dtype], attrs=dict(op.node_def.attr))
    better = correct(wide)
    result = (wide.outputs[0] if better is None else better)[:, :, :-extra]
    result.set_shape(y.shape)
    return result
