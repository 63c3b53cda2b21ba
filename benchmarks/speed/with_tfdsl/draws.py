"""Draws from `td.random`, with one key or with a key for each row."""

import tfdsl as td
from benchmarks.speed.workloads.draws import DROPOUT_RATE, with_check


def _repeat(draw, *inputs):
    key, inputs = td.run((td.random.key(0), inputs))

    @td.function
    def step(key, inputs):
        key, used = td.random.split(key)
        return key, draw(used, *inputs)

    def run():
        nonlocal key
        key, drawn = step(key, inputs)
        return drawn

    return with_check(run)


def _keys(key, count):
    return td.vmap(lambda i: td.random.fold_in(key, i))(td.arange(count))


def _dropout(key, x):
    return td.nn.dropout(key, x, DROPOUT_RATE)


def dropout(shape, mode):
    return _repeat(_dropout, td.ones(shape))


def dropout_each(shape, mode):
    def draw(key, x):
        return td.vmap(_dropout)(_keys(key, shape[0]), x)

    return _repeat(draw, td.ones(shape))


def normal(shape, mode):
    return _repeat(lambda key: td.random.normal(key, shape))


def normal_each(shape, mode):
    draw = td.vmap(lambda key: td.random.normal(key, shape[1:]))
    return _repeat(lambda key: draw(_keys(key, shape[0])))
