"""Exports programs as StableHLO, with their inputs and the results of the graph backend.

`python -m tests.gpu.write_stablehlo FILE` writes what `plain_run_stablehlo.py` reads.
"""

import gzip
import importlib
import pickle
import sys
from functools import partial

import numpy as np

import tfdsl as td
from examples.models import transformer
from tests.examples.models import MODELS
from tests.ops import harness
from tests.ops.table import CASES
from tests.ops.test_extremes import ELEMENTWISE, GRID, _floats, _results, _with_gradient


def training_step(loss, model, *batch):
    value, grads = td.value_and_grad(loss)(model, *batch)
    return value, td.tree.leaves(grads)


def draws(key):
    a, b = td.random.split(key)
    shape = (64, 3)
    uniform = td.random.uniform(a, shape), td.random.randint(a, shape, 0, 1000)
    return uniform, td.random.normal(b, shape), td.random.permutation(b, 50)


def programs():
    """A group, a name, a function and its arguments."""
    for case in CASES:
        if harness.runs_on(case, "xla"):
            f = _with_gradient if _floats(case) else _results
            yield "ops", str(case), partial(f, case), [harness.tensors_of(case)]
    for case in ELEMENTWISE:
        grid = {name: td.asarray(GRID[name]) for name in case.inputs}
        yield "special values", str(case), partial(_results, case), [grid]
    for name in MODELS:
        module = importlib.import_module(f"examples.models.{name}")
        arguments = td.run(module.example(td.random.key(0)))
        yield "models", name, partial(training_step, module.loss), arguments
    arguments = td.run(transformer.example(td.random.key(0)))
    yield "models", "generate", lambda *xs: transformer.generate(*xs, 3), arguments
    yield "models", "random draws", draws, [td.run(td.random.key(0))]


def arrays(tree):
    return [np.asarray(leaf) for leaf in td.tree.leaves(tree)]


if __name__ == "__main__":
    rows = []
    for group, name, f, arguments in programs():
        text = td.io.export_stablehlo(f, *arguments)
        results = td.function(f, backend="graph")(*arguments)
        rows.append((group, name, text, arrays(arguments), arrays(results)))
    with gzip.open(sys.argv[1], "wb") as file:
        pickle.dump(rows, file)
