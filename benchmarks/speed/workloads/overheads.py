"""Work so small that the time is the framework's own."""

import itertools

import numpy as np

# How many times one timed call of "call" calls its function.
CALLS = 1000


def many_leaves(count):
    """A tree like the state of a deep model."""
    return [{name: np.full(8, i, np.float32) for name in "abcd"} for i in range(count // 4)]


def new_expressions(xp, x):
    """Make `run`, which reads another chain of six ops each time, of 46,656 in all."""
    ops = [xp.tanh, xp.sin, xp.cos, lambda y: y * 0.5, lambda y: y + 1, lambda y: y * x]
    chains = itertools.cycle(itertools.product(ops, repeat=6))

    def run():
        y = x
        for op in next(chains):
            y = op(y)
        return float(xp.sum(y))

    return run
