"""Faster forms of a convolution and of its gradients, for the graph backend on a CPU."""

import math
from typing import Any

import numpy as np

from tfdsl.ops.lowering.shapes import shape_vector
from tfdsl.runtime.backend.corrections.convolutions import KERNEL_GRADIENT
from tfdsl.runtime.backend.corrections.pooling import window_slices
from tfdsl.runtime.backend.passes.state import OpPassState

INPUT_GRADIENT = "Conv2DBackpropInput"
# With at most this many output pixels, and at least this many channels, oneDNN spends its time on
# laying out the kernel. A matrix product reads the kernel as it is.
_FEW_PIXELS, _MANY_CHANNELS = 16, 128
# oneDNN pads the channels to a vector, so with fewer its gradient for the input is the slower one.
_MIN_CHANNELS = 8
# With a stride it is the slower one too, if one image and the kernel have at most so many elements.
_SMALL_IMAGE, _SMALL_KERNEL = 2**15, 2**17


def _shapes(tf: Any, op: Any) -> list[Any] | None:
    """The shapes of the image, the kernel and the result. None for an unusual convolution."""
    tensors = [*op.inputs, *op.outputs]
    order = {INPUT_GRADIENT: (3, 1, 2), KERNEL_GRADIENT: (0, 3, 2)}.get(op.type, (0, 1, 2))
    image, kernel, result = shapes = [tensors[i].shape for i in order]
    is_usual = op.get_attr("data_format") == b"NHWC" and set(op.get_attr("dilations")) == {1}
    is_known = image.rank == result.rank == 4 and kernel.is_fully_defined()
    is_usual &= op.outputs[0].dtype == tf.float32
    return shapes if is_usual and is_known and image[3] == kernel[2] else None


def _pixel_numbers(op: Any, image: Any, kernel: Any, result: Any) -> Any:
    """For each output pixel and each element of the kernel: the pixel read, or -1 for padding."""
    padding, slices = window_slices(op, image, kernel[:2], result)
    pixels = np.arange(image[1] * image[2], dtype=np.int32).reshape(image[1:3])
    pixels = np.pad(pixels, padding[1:3], constant_values=-1)
    return np.stack([pixels[index[1:]] for index in slices], -1).ravel()


def multiply_small_images(state: OpPassState, op: Any, first: Any, second: Any, *rest: Any) -> Any:
    """On small images with many channels, use one matrix product with a row for each patch."""
    tf, shapes = state.tf, _shapes(state.tf, op)
    if shapes is None or not all(shape.num_elements() for shape in shapes):
        return None
    image, kernel, result = shapes
    if result[1] * result[2] > _FEW_PIXELS or min(kernel[2:]) < _MANY_CHANNELS:
        return None
    numbers, (count, *_, channels) = _pixel_numbers(op, *shapes), image
    pixels, rows = image[1] * image[2], math.prod(result[:3])
    if op.type == INPUT_GRADIENT:
        cotangent, weights = tf.reshape(rest[0], (rows, -1)), tf.reshape(second, (-1, kernel[3]))
        patches = tf.reshape(tf.matmul(cotangent, weights, transpose_b=True), (-1, channels))
        # The sum skips a negative id.
        ids = tf.where(numbers < 0, -1, tf.range(count)[:, None] * pixels + numbers)
        sums = tf.math.unsorted_segment_sum(patches, tf.reshape(ids, [-1]), count * pixels)
        return tf.reshape(sums, image)
    padded = tf.pad(tf.reshape(first, (count, pixels, channels)), [[0, 0], [1, 0], [0, 0]])
    patches = tf.reshape(tf.gather(padded, numbers + 1, axis=1), (rows, -1))
    if op.type == KERNEL_GRADIENT:
        return tf.reshape(tf.matmul(patches, tf.reshape(rest[0], (rows, -1)), True), kernel)
    return tf.reshape(tf.matmul(patches, tf.reshape(second, (-1, kernel[3]))), result)


def unpad_gradient(state: OpPassState, op: Any, first: Any, second: Any, cotangent: Any) -> Any:
    """oneDNN has no gradient with explicit padding, and TensorFlow's is up to 50 times slower."""
    tf, shapes = state.tf, _shapes(state.tf, op)
    if shapes is None or op.get_attr("padding") != b"EXPLICIT":
        return None
    strides, explicit = op.get_attr("strides"), op.get_attr("explicit_paddings")
    widths = [explicit[i : i + 2] for i in (0, 2, 4, 6)]
    is_same = set(strides) == {1} and widths[1:3] == [[(k - 1) // 2, k // 2] for k in shapes[1][:2]]
    options = {"out_backprop": cotangent, "strides": strides}
    options["padding"] = "SAME" if is_same else "VALID"
    if op.type == KERNEL_GRADIENT:
        image = first if is_same else tf.pad(first, widths)
        return tf.raw_ops.Conv2DBackpropFilter(input=image, filter_sizes=second, **options)
    image_size, kernel_size = shapes[0][1:].num_elements() or math.inf, shapes[1].num_elements()
    is_small = max(strides) > 1 and image_size <= _SMALL_IMAGE and kernel_size <= _SMALL_KERNEL
    if is_small or shapes[1][2] < _MIN_CHANNELS:
        return None
    if is_same:
        return tf.raw_ops.Conv2DBackpropInput(input_sizes=first, filter=second, **options)
    sizes = [first[i] if n is None else n for i, n in enumerate(shapes[0])]
    padded = shape_vector(tf, [n + sum(width) for n, width in zip(sizes, widths, strict=True)])
    y = tf.raw_ops.Conv2DBackpropInput(input_sizes=padded, filter=second, **options)
    return tf.slice(y, [before for before, _ in widths], shape_vector(tf, sizes))
