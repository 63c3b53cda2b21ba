"""Gradients in double precision, against finite differences of the NumPy reference."""

import numpy as np
import pytest
from attrs import evolve

import tfdsl as td
from tests.ops import harness
from tests.ops.table import FAMILIES, SIZES
from tfdsl.core.ir.build import apply
from tfdsl.ops.elementwise import elementwise_op
from tfdsl.shapes.sizes import Symbol
from tfdsl.shapes.symbolic import public_size

_DOUBLE = {td.Float32: td.Float64, td.Complex64: td.Complex128}
_STEP = 1e-6


def _inexact(dtype):
    return issubclass(dtype, td.Inexact)


def _families(always):
    marked = [pytest.param(f, marks=() if f in always else harness.on_request) for f in FAMILIES]
    return pytest.mark.parametrize("family", marked)


def _differentiable(family):
    return [
        case
        for case in FAMILIES[family]
        if case.gradient
        and any(map(_inexact, case.dtypes))
        and any(_inexact(x.dtype) for x in case.inputs.values())
    ]


def _in_double(family):
    return [
        harness.with_inputs(case, lambda _, x: evolve(x, dtype=_DOUBLE.get(x.dtype, x.dtype)))
        for case in _differentiable(family)
    ]


def _weight(number, y):
    shape, dtype = y.shape, td.Complex128 if np.iscomplexobj(y) else td.Float64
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
        return sum(np.sum(y * _weight(i, y)).real for i, (y, d) in results if _inexact(d))

    for name, gradient in gradients.items():
        x, got = arrays[name], gradient.numpy()
        if got.shape != x.shape:
            return f"the gradient for {name} has the shape {got.shape}"
        for seed in ("one direction", "another") if x.size else ():
            step = _STEP * harness.random_array(seed, x.shape, gradient.dtype)
            wanted = (loss(arrays | {name: x + step}) - loss(arrays | {name: x - step})) / 2 / _STEP
            slope = np.vdot(got, step).real / _STEP
            if not np.isclose(slope, wanted, rtol=1e-4, atol=1e-5):
                return f"the slope for {name} is {slope}, not {wanted}"
    return None


def _check(cases, backend, sizes=SIZES, names_of=None, prepare=lambda weight, y: weight):
    def gradient(case):
        names = names_of(case) if names_of else harness.tensors_of(case, sizes) | sizes
        expected = harness.expected_of(case, harness.arrays_of(case, sizes), sizes)

        def weigh(i, y):
            return prepare(td.asarray(_weight(i, expected[i]), y.dtype), y)

        return _gradient(case, names, weigh)

    def check(batch):
        results = td.run([gradient(case) for case in batch], backend=backend)
        for case, gradients in zip(batch, results, strict=True):
            yield case, _problem(case, gradients, sizes)

    harness.check_together([case for case in cases if harness.runs_on(case, backend)], check)


@_families(always=("reductions",))
def test_gradients_under_xla(family):
    _check(harness.sample(_in_double(family), 5), "xla")


@elementwise_op("hide")
def _hide(tf, x):
    return tf.raw_ops.PlaceholderWithDefault(input=x, shape=[None] * x.shape.rank)


def _hidden(x, shape):
    """`x` as a general kernel sees it, but without the two compiles that come before one."""
    return apply(_hide, (x,), shape, x.dtype)


def _check_with_unknown_sizes(cases, values):
    symbols = {name: Symbol(name, awaited=True) for name in values}
    sizes = {name: symbol.size for name, symbol in symbols.items()}
    source = _hidden(td.zeros(tuple(values.values())), tuple(sizes.values()))
    for axis, symbol in enumerate(symbols.values()):
        symbol.source = (source, axis)

    def names_of(case):
        return {name: public_size(size) for name, size in sizes.items()} | {
            name: _hidden(x, harness.shape_in(case.inputs[name].shape, sizes))
            for name, x in harness.tensors_of(case, values).items()
        }

    _check(cases, "graph", values, names_of, lambda weight, y: _hidden(weight, y._shape))


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_in_a_graph(family):
    _check(_in_double(family), "graph")


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_in_a_graph_with_unknown_sizes(family):
    _check_with_unknown_sizes(harness.sample(_in_double(family), 6), SIZES)


@_families(always=("products",))
@pytest.mark.parametrize("name", ["a", "b"])
def test_gradients_of_empty_tensors(family, name):
    # In single precision, for which TensorFlow has other kernels, and less careful ones.
    cases = [case for case in _differentiable(family) if harness.has_answer_without(case, name)]
    cases = harness.sample(cases, 3)
    _check(cases, "graph", SIZES | {name: 0})
    _check_with_unknown_sizes(cases, SIZES | {name: 0})


def _admitting(family, dtype):
    cases = [case for case in _differentiable(family) if case.admits]
    return [harness.in_dtype(case, dtype) for case in cases if issubclass(dtype, case.admits)]


@_families(always=("linalg", "reductions"))
def test_gradients_of_complex_numbers(family):
    _check(harness.sample(_admitting(family, td.Complex128), 2), "graph")


@_families(always=("nn",))
@pytest.mark.parametrize("dtype", [td.Float16, td.BFloat16, td.Float32])
def test_gradients_have_kernels_in_narrower_floats(family, dtype):
    def check(batch):
        built = [_gradient(c, harness.tensors_of(c) | SIZES, lambda i, y: 1) for c in batch]
        for case, gradients in zip(batch, td.run(built, backend="graph"), strict=True):
            for name, gradient in gradients.items():
                got, x = gradient.numpy(), harness.arrays_of(case)[name]
                fits = (got.shape, got.dtype) == (x.shape, x.dtype) and np.isfinite(got).all()
                yield case, None if fits else f"the gradient for {name} is {got!r}"

    harness.check_together(harness.sample(_admitting(family, dtype), 2), check)


@pytest.mark.parametrize("dtype", [td.Float16, td.BFloat16])
def test_the_gradient_of_a_remainder_in_16_bits(dtype):
    gradients = td.grad(lambda x: x[0] % x[1])(td.asarray([7.0, 2.0], dtype))
    assert gradients.numpy().tolist() == [1, -3]
