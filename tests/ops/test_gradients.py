"""Gradients in double precision, against finite differences of the NumPy reference."""

import numpy as np
import pytest
from attrs import evolve

import tfdsl as td
from tests.ops import harness
from tests.ops.table import FAMILIES, SIZES

_DOUBLE = {td.Float32: td.Float64, td.Complex64: td.Complex128}
_STEP = 1e-6


def _inexact(dtype):
    return issubclass(dtype, td.Inexact)


def _differentiable(family):
    return [
        harness.with_inputs(case, lambda _, x: evolve(x, dtype=_DOUBLE.get(x.dtype, x.dtype)))
        for case in FAMILIES[family]
        if case.gradient
        and any(map(_inexact, case.dtypes))
        and any(_inexact(x.dtype) for x in case.inputs.values())
    ]


def _weight(number, shape, dtype):
    return harness.random_array(f"weight {number}", shape, dtype)


def _gradient(case, names, weigh):
    """The gradient of a weighted sum of the results, for each inexact input."""

    def loss(inputs):
        results = harness.as_tuple(harness.evaluate(case.source, names | inputs))
        terms = [td.sum(y * weigh(i, y)) for i, y in enumerate(results) if _inexact(y.dtype)]
        terms = [td.real(t) if issubclass(t.dtype, td.Complex) else t for t in terms]
        return sum(terms[1:], terms[0])

    return td.grad(loss)(
        {name: names[name] for name, x in case.inputs.items() if _inexact(x.dtype)}
    )


def _problem(case, gradients, sizes):
    arrays = harness.arrays_of(case, sizes)

    def loss(inputs):
        results = enumerate(zip(harness.expected_of(case, inputs, sizes), case.dtypes, strict=True))
        return sum(np.sum(y * _weight(i, y.shape, d)).real for i, (y, d) in results if _inexact(d))

    for name, gradient in gradients.items():
        x, got = arrays[name], gradient.numpy()
        if got.shape != x.shape:
            return f"the gradient for {name} has the shape {got.shape}"
        for seed in ("one direction", "another"):
            step = _STEP * harness.random_array(seed, x.shape, gradient.dtype)
            wanted = (loss(arrays | {name: x + step}) - loss(arrays | {name: x - step})) / 2 / _STEP
            slope = np.vdot(got, step).real / _STEP
            if not np.isclose(slope, wanted, rtol=1e-4, atol=1e-5):
                return f"the slope for {name} is {slope}, not {wanted}"
    return None


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_under_xla(family):
    def gradient(case):
        shapes = [y.shape for y in harness.expected_of(case, harness.arrays_of(case))]
        names = harness.tensors_of(case) | SIZES
        return _gradient(case, names, lambda i, y: _weight(i, shapes[i], y.dtype))

    def check(batch):
        results = td.run([gradient(case) for case in batch], backend="xla")
        for case, gradients in zip(batch, results, strict=True):
            yield case, _problem(case, gradients, SIZES)

    harness.check_together([c for c in _differentiable(family) if harness.runs_on(c, "xla")], check)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_in_a_graph_with_unknown_sizes(family):
    def check(batch):
        weights = {}

        def gradient(number, case):
            def weigh(i, y):
                weights[number, i] = td.placeholder(" ".join("_" * y.ndim), y.dtype)
                return weights[number, i]

            return _gradient(case, harness.placeholders_of(case), weigh)

        built = [gradient(*pair) for pair in enumerate(batch)]

        def feeds(sizes):
            yield from harness.feeds_of(batch, sizes)
            for (number, i), x in weights.items():
                arrays = harness.arrays_of(batch[number], sizes)
                shape = harness.expected_of(batch[number], arrays, sizes)[i].shape
                yield td.feed(x, _weight(i, shape, x.dtype))

        for sizes, results in harness.run_until_general(built, feeds):
            for case, gradients in zip(batch, results, strict=True):
                yield case, _problem(case, gradients, sizes)

    harness.check_together(_differentiable(family), check)
