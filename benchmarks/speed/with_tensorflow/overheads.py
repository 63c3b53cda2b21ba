"""Trivial calls."""

import tensorflow as tf

from benchmarks.speed.workloads.overheads import CALLS


def call(work, mode):
    f, x = tf.function(lambda x: x * 2 + 1, jit_compile="xla" in mode), tf.ones(4)

    def run():
        for _ in range(CALLS):
            y = f(x)
        return y.numpy().sum()

    return run
