"""Every case against NumPy, on both backends, and at the edges of shapes and values."""

import re
from functools import partial

import numpy as np
import pytest
from attrs import evolve

import tfdsl as td
from tests.ops import harness
from tests.ops.table import CASES, FAILURES, FAMILIES, SIZES
from tfdsl.core.dtypes import HOST_DTYPES

backends = pytest.mark.parametrize("backend", ["graph", "xla"])
families = pytest.mark.parametrize("family", FAMILIES)

ELEMENTWISE = [case for case in CASES if case.elementwise]


@families
@backends
def test_values_shapes_and_dtypes_match_numpy(family, backend):
    harness.check_values(FAMILIES[family], backend)


@families
def test_placeholders_and_kernels_with_unknown_sizes(family):
    def check(batch):
        built = [
            harness.as_tuple(harness.evaluate(c.source, harness.placeholders_of(c))) for c in batch
        ]
        for sizes, run in harness.run_until_general(built, partial(harness.feeds_of, batch)):
            for case, tensors, results in zip(batch, built, run, strict=True):
                expected = harness.expected_of(case, harness.arrays_of(case, sizes), sizes)
                yield case, harness.compare(tensors, results, expected)

    harness.check_together(FAMILIES[family], check)


@families
def test_inside_an_unannotated_function(family):
    def check(batch):
        def body(inputs, sized):
            sizes = dict(zip(SIZES, sized.shape, strict=True))
            pairs = zip(batch, inputs, strict=True)
            return [harness.as_tuple(harness.evaluate(c.source, x | sizes)) for c, x in pairs]

        inputs = [harness.tensors_of(case) for case in batch]
        run = td.function(body, backend="graph")(inputs, np.zeros(tuple(SIZES.values())))
        for case, results in zip(batch, run, strict=True):
            expected = harness.expected_of(case, harness.arrays_of(case))
            yield case, harness.compare(results, results, expected)

    harness.check_together(FAMILIES[family], check)


@backends
def test_elementwise_ops_take_scalars(backend):
    scalars = [harness.with_inputs(c, lambda _, x: evolve(x, shape="")) for c in ELEMENTWISE]
    harness.check_values(scalars, backend)


@backends
def test_elementwise_ops_treat_nan_and_infinities_as_numpy_does(backend):
    special = "np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 50.0])"

    def every_pair(name, x):
        return evolve(x, shape="8 8", values=special + ("[:, None]" if name == "y" else ""))

    cases = [case for case in ELEMENTWISE if harness.first_dtype(case) is td.Float32]
    harness.check_values([harness.with_inputs(case, every_pair) for case in cases], backend)


def _has_answer_without(case, name):
    """Whether the case uses the size `name`, and NumPy has an answer when that is 0."""
    shapes = " ".join(x.shape for x in case.inputs.values())
    if not case.empty or name not in (*case.sizes, *re.findall(r"\w+", shapes)):
        return False
    try:
        harness.expected_of(case, harness.arrays_of(case, SIZES | {name: 0}), SIZES | {name: 0})
    except (ValueError, IndexError, ZeroDivisionError):
        return False
    return True


@families
@pytest.mark.parametrize(("name", "backend"), [("a", "graph"), ("b", "graph"), ("a", "xla")])
def test_empty_tensors(family, name, backend):
    cases = [case for case in FAMILIES[family] if _has_answer_without(case, name)]
    assert cases
    harness.check_values(cases, backend, SIZES | {name: 0})


def _in_dtype(case, dtype):
    old = harness.first_dtype(case)
    return harness.with_inputs(case, lambda _, x: evolve(x, dtype=dtype) if x.dtype is old else x)


@families
@backends
def test_every_admitted_dtype_has_a_kernel(family, backend):
    cases = [
        _in_dtype(case, dtype)
        for case in FAMILIES[family]
        for dtype in HOST_DTYPES
        if case.admits and issubclass(dtype, case.admits) and dtype is not harness.first_dtype(case)
    ]
    assert cases
    # XLA has no strings.
    strings = [case for case in cases if harness.first_dtype(case) is td.String]
    harness.check_values([c for c in cases if backend == "graph" or c not in strings], backend)


@pytest.mark.parametrize("case", [case for case in CASES if case.admits], ids=str)
def test_every_other_dtype_is_refused(case):
    assert issubclass(harness.first_dtype(case), case.admits)
    for dtype in HOST_DTYPES:
        if not issubclass(dtype, case.admits):
            with pytest.raises(td.DTypeError):
                harness.evaluate(case.source, harness.placeholders_of(_in_dtype(case, dtype)))


@backends
@pytest.mark.parametrize("row", FAILURES, ids=str)
def test_both_backends_fail_in_the_same_words(row, backend):
    result = harness.evaluate(row.source, harness.tensors_of(row) | SIZES)
    with pytest.raises(td.RunError) as caught:
        td.run(result, backend=backend)
    assert str(caught.value) == f"<string>:1: {row.message}"


def test_a_wrong_value_is_noticed():
    wrong = evolve(
        next(case for case in CASES if case.source == "td.sin(x)"), reference="np.cos(x)"
    )
    with pytest.raises(AssertionError, match="in place of"):
        harness.check_values([wrong], "graph")
    assert harness.difference(np.zeros(2), np.zeros(3))
