"""Dilated and grouped convolutions, as plain ones.

On a CPU, TensorFlow has no gradient for either, and `tf.nn.convolution` refuses to combine a stride
with a dilation.
"""

import math
from collections.abc import Callable
from typing import Any

from tfdsl.ops.lowering.shapes import at_least, shape_vector, size_of, sizes_of

Lowering = Callable[..., Any]


def with_dilation(plain: Lowering) -> Lowering:
    """Give a lowering the parameter `dilations`, with no multiplication by inserted zeros.

    Along an axis, output `j` reads the inputs `j*stride + m*dilation`. Let `g` be the gcd of the
    two. The outputs `p`, `p + dilation/g`, ... are then a plain convolution, with stride
    `stride/g`, of the inputs `p*stride`, `p*stride + dilation`, ... These phases join the batch.
    """

    def lower(
        tf: Any,
        x: Any,
        kernel: Any,
        *,
        dilations: Any,
        strides: Any,
        pads: Any,
        shape: Any,
        **rest: Any,
    ) -> Any:
        if set(dilations) == {1}:
            return plain(tf, x, kernel, strides=strides, pads=pads, shape=shape, **rest)
        rank, (batch, *outputs, channels) = len(strides), shape
        phases = [d // math.gcd(s, d) for s, d in zip(strides, dilations, strict=True)]
        steps = [s // math.gcd(s, d) for s, d in zip(strides, dilations, strict=True)]
        counts = [at_least(tf, (n - 1) // p + 1, 1) for n, p in zip(outputs, phases, strict=True)]
        widths, places = [], []
        for i, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
            size, taps = size_of(tf, x, i + 1), size_of(tf, kernel, i)
            missing = (outputs[i] - 1) * stride + (taps - 1) * dilation + 1 - size
            before = at_least(tf, missing, 0) // 2 if pads is None else pads[i]
            length = (counts[i] - 1) * steps[i] + taps
            end = (phases[i] - 1) * stride + (length - 1) * dilation + 1
            widths.append([before, at_least(tf, end - before - size, 0)])
            places.append(tf.range(phases[i])[:, None] * stride + tf.range(length) * dilation)
        x = tf.pad(x, [[0, 0], *widths, [0, 0]])
        for i in reversed(range(rank)):
            x = tf.gather(x, places[i], axis=i + 1)
        x = tf.transpose(x, [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1])
        rows = batch * math.prod(phases)
        x = tf.reshape(x, shape_vector(tf, [rows, *sizes_of(tf, x)[rank + 1 :]]))
        y = plain(
            tf, x, kernel, strides=steps, pads=[0] * rank, shape=(rows, *counts, channels), **rest
        )
        y = tf.reshape(y, shape_vector(tf, [batch, *phases, *counts, channels]))
        pairs = [axis for i in range(1, rank + 1) for axis in (rank + i, i)]
        covered = [count * phase for count, phase in zip(counts, phases, strict=True)]
        y = tf.transpose(y, [0, *pairs, 2 * rank + 1])
        y = tf.reshape(y, shape_vector(tf, [batch, *covered, channels]))
        return tf.slice(y, [0] * len(shape), shape_vector(tf, shape))

    return lower


def with_groups(plain: Lowering, depthwise: Lowering) -> Lowering:
    """Give a lowering the parameter `groups`. `depthwise` serves groups of one channel, in 2-D."""

    def lower(
        tf: Any, x: Any, kernel: Any, *, groups: int, strides: Any, pads: Any, shape: Any
    ) -> Any:
        if groups == 1:
            return plain(tf, x, kernel, strides=strides, pads=pads, shape=shape)
        width = shape[-1] // groups
        # TensorFlow's depthwise kernel takes only equal strides.
        if kernel.shape[-2] != 1 or len(strides) > 2 or len(set(strides)) > 1:
            pairs = zip(tf.split(x, groups, -1), tf.split(kernel, groups, -1), strict=True)
            params = {"strides": strides, "pads": pads, "shape": (*shape[:-1], width)}
            return tf.concat([plain(tf, *pair, **params) for pair in pairs], -1)
        kernel = tf.reshape(kernel, shape_vector(tf, [*sizes_of(tf, kernel)[:-2], groups, width]))
        if len(strides) == 2:
            return depthwise(tf, x, kernel, strides=strides, pads=pads, shape=shape)
        pads, shape = pads and (0, *pads), (shape[0], 1, *shape[1:])
        y = depthwise(tf, x[:, None], kernel[None], strides=[*strides] * 2, pads=pads, shape=shape)
        return y[:, 0]

    return lower
