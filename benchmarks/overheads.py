"""What tfdsl costs besides the maths: building, the first call, and memory over many calls."""

import gc
import time

import numpy as np
import psutil

import tfdsl as td
from tfdsl.runtime.backend.loader import tensorflow


def chain(x, ops, sin):
    for _ in range(ops // 2):
        x = sin(x) + x
    return x


def seconds(f):
    start = time.perf_counter()
    f()
    return time.perf_counter() - start


def growth(calls):
    """The megabytes that the last nine tenths of some calls add."""
    readings = []
    for part in (calls[: len(calls) // 10], calls[len(calls) // 10 :]):
        for call in part:
            call()
        gc.collect()
        readings.append(psutil.Process().memory_info().rss / 1e6)
    return readings[1] - readings[0]


def first_calls(ops):
    tf, x = tensorflow(), td.run(td.ones(4))
    build = min(seconds(lambda: chain(x, ops, td.sin)) for _ in range(5))
    ours = seconds(lambda: td.function(lambda x: chain(x, ops, td.sin))(x))
    theirs = seconds(lambda: tf.function(lambda x: chain(x, ops, tf.sin))(tf.ones(4)))
    print(f"{ops} ops: {build / ops * 1e6:.1f} µs each to build; first call {ours:.1f} s", end="")
    print(f", and tf.function's {theirs:.1f} s")


if __name__ == "__main__":
    for ops in (10, 1000, 10_000):
        first_calls(ops)
    f, x = td.function(lambda x: td.sum(x * 2 + 1)), td.run(td.ones(4))
    # Until "auto" has tried XLA, which takes memory once.
    while f.compile_count < 2:
        f(x)
    print(f"100,000 calls: {growth([lambda: f(x)] * 100_000):+.1f} MB")
    sizes = [lambda n=n: f(np.ones(n, np.float32)) for n in range(2, 1002)]
    print(f"1,000 batch sizes: {growth(sizes):+.1f} MB")
