"""Trivial calls, and expressions that are read outside `td.function`."""

import tfdsl as td
from benchmarks.speed.workloads.overheads import CALLS, many_leaves, new_expressions


def call(work, mode):
    f, x = td.function(lambda x: x * 2 + 1), td.run(td.ones(4))

    def run():
        for _ in range(CALLS):
            y = f(x)
        return y.numpy().sum()

    return run


def leaves(count, mode):
    f, tree = td.function(lambda t: td.tree.map(lambda x: x + 1, t)), td.run(many_leaves(count))

    def run():
        nonlocal tree
        tree = f(tree)
        return tree[-1]["d"].numpy()

    return run


def expression(work, mode):
    return new_expressions(td, td.run(td.ones((8, 8))))
