"""Decoding with the weights in variables that the function captures."""

import tensorflow as tf

from benchmarks.speed.with_tensorflow.layers import xp


def decode(work, mode):
    variables = {}

    @tf.function(jit_compile="xla" in mode)
    def compiled(token, place, caches):
        return work.step(xp, variables, token, place, caches)

    def step(p, *inputs):
        # As arguments, the weights would be flattened and matched by every call.
        while p:
            name, w = p.popitem()
            variables[name] = tf.Variable(w)
        return compiled(*inputs)

    return work.prepare(step, tf.constant, lambda token: token.numpy().item())
