"""Layers in `tf.nn`."""

import numpy as np
import tensorflow as tf


def _heads(x, projections, heads):
    parts = (tf.reshape(xp.dense(x, *each), (*x.shape[:2], heads, -1)) for each in projections[:3])
    return [tf.transpose(part, (0, 2, 1, 3)) for part in parts]


def _mix(q, k, v, seen, out):
    scores = tf.matmul(q * q.shape[-1] ** -0.5, k, transpose_b=True)
    y = tf.transpose(tf.nn.softmax(scores + tf.where(seen, 0.0, -1e30)) @ v, (0, 2, 1, 3))
    return xp.dense(tf.reshape(y, (*y.shape[:2], -1)), *out)


def _padding(stride, padding):
    if not padding:
        return "VALID"
    # Each padded layer pads by half its kernel. With a stride, "SAME" would pad only one side.
    return "SAME" if stride == 1 else [[0, 0], [padding] * 2, [padding] * 2, [0, 0]]


class xp:
    relu, reshape, embed = tf.nn.relu, tf.reshape, tf.gather

    def gelu(x):
        return tf.nn.gelu(x, approximate=True)

    def dense(x, w, b):
        y = tf.nn.bias_add(tf.reshape(x, (-1, w.shape[0])) @ w, b)
        return tf.reshape(y, (*x.shape[:-1], w.shape[1]))

    def conv(x, kernel, b, stride=1, padding=0):
        return tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, _padding(stride, padding)), b)

    def depthwise(x, kernel, b, stride, padding):
        if isinstance(padding := _padding(stride, padding), list):
            # With explicit padding here, TensorFlow's graph optimizer aborts the process.
            x, padding = tf.pad(x, padding), "VALID"
        y = tf.nn.depthwise_conv2d(x, kernel, (1, stride, stride, 1), padding)
        return tf.nn.bias_add(y, b)

    def average(x):
        return tf.reduce_mean(x, (1, 2))

    def pool(x):
        return tf.nn.max_pool2d(x, 2, 2, "VALID")

    def norm(x, gain, b):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, b, gain, 1e-5)

    def lstm(x, w, b, recurrent):
        count, zero = x.shape[1], tf.zeros((x.shape[0], recurrent.shape[0]))
        given = tf.TensorArray(tf.float32, count).unstack(
            xp.dense(tf.transpose(x, (1, 0, 2)), w, b)
        )
        recurrent = tf.identity(recurrent)

        def step(t, h, c):
            i, f, g, o = tf.split(given.read(t) + h @ recurrent, 4, 1)
            c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
            return t + 1, tf.sigmoid(o) * tf.tanh(c), c

        start = (0, zero, zero)
        return tf.while_loop(lambda t, *_: t < count, step, start, maximum_iterations=count)[1]

    def attend(x, projections, heads):
        seen = np.tri(x.shape[1], dtype=bool)
        return _mix(*_heads(x, projections, heads), seen, projections[3])

    def attend_cached(x, projections, heads, cache, place):
        q, *new = _heads(x, projections, heads)
        places = tf.range(cache[0].shape[2])
        k, v = (tf.where(places[:, None] == place, *pair) for pair in zip(new, cache, strict=True))
        return _mix(q, k, v, places <= place, projections[3]), (k, v)

    def scores(x, table):
        return tf.matmul(x[0], table, transpose_b=True)[None]

    def argmax(x):
        return tf.argmax(x, -1, tf.int32)

    def cross_entropy(logits, y):
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
