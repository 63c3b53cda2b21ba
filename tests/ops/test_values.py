"""Every case against NumPy, on both backends, and at the edges of shapes and values."""

from functools import partial

import numpy as np
import pytest
from attrs import evolve

import tfdsl as td
from tests.ops import harness
from tests.ops.table import CASES, FAILURES, FAMILIES, SIZES
from tfdsl.core.dtypes import HOST_DTYPES
from tfdsl.core.ir.build import apply
from tfdsl.ops.elementwise import elementwise_op

backends = pytest.mark.parametrize("backend", ["graph", "xla"])
families = pytest.mark.parametrize("family", FAMILIES)

ELEMENTWISE = [case for case in CASES if case.elementwise]


@families
@backends
def test_values_shapes_and_dtypes_match_numpy(family, backend):
    # Each factorization and each special function takes XLA most of a second to compile.
    step = 1 if backend == "graph" else 4 if family in ("linalg", "special") else 2
    harness.check_values(harness.sample(FAMILIES[family], step), backend)


def _run_until_general(tree, feeds):
    """Run with two sets of sizes. The second gets a kernel that knows none of them."""
    seen = []
    probe = elementwise_op("probe")(lambda tf, x: seen.append(x.shape.as_list()) or tf.identity(x))
    probed = apply(probe, (harness.ALL_SIZES,), harness.ALL_SIZES._shape, td.Bool)
    for sizes in ({"a": 4, "b": 6, "c": 7, "d": 3}, SIZES):
        yield sizes, td.run((tree, probed), feeds=list(feeds(sizes)), backend="graph")[0]
    assert seen[-1] == [None] * len(SIZES)


@families
def test_placeholders_and_kernels_with_unknown_sizes(family, monkeypatch):
    monkeypatch.setattr("tfdsl.runtime.backend.cache.EXACT_EXECUTABLES", 1)

    def check(batch):
        built = [
            harness.as_tuple(harness.evaluate(c.source, harness.placeholders_of(c))) for c in batch
        ]
        for sizes, run in _run_until_general(built, partial(harness.feeds_of, batch)):
            for case, tensors, results in zip(batch, built, run, strict=True):
                expected = harness.expected_of(case, harness.arrays_of(case, sizes), sizes)
                yield case, harness.compare(tensors, results, expected)

    harness.check_together(harness.sample(FAMILIES[family], 4), check)


@harness.on_request
@families
@backends
def test_under_vmap(family, backend):
    def check(batch):
        built = []
        for case in batch:
            pairs = {name: td.stack([x, x]) for name, x in harness.tensors_of(case).items()}
            mapped = td.vmap(lambda x, case=case: harness.evaluate(case.source, x | SIZES))
            built.append(harness.as_tuple(mapped(pairs)))
        for case, tensors, results in zip(
            batch, built, td.run(built, backend=backend), strict=True
        ):
            expected = [
                np.stack([y, y]) for y in harness.expected_of(case, harness.arrays_of(case))
            ]
            yield case, harness.compare(tensors, results, expected, 1e-5)

    cases = [c for c in FAMILIES[family] if c.inputs and "_" not in "".join(c.shapes)]
    harness.check_together([case for case in cases if harness.runs_on(case, backend)], check)


@harness.on_request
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


@families
@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("a", "graph"),
        pytest.param("b", "graph", marks=harness.on_request),
        pytest.param("a", "xla", marks=harness.on_request),
    ],
)
def test_empty_tensors(family, name, backend):
    cases = [case for case in FAMILIES[family] if harness.has_answer_without(case, name)]
    # No case of signals has an answer when `b` is 0.
    assert cases or (family, name) == ("signal", "b")
    harness.check_values(cases, backend, SIZES | {name: 0})


@families
@backends
def test_every_admitted_dtype_has_a_kernel(family, backend):
    # XLA has no strings.
    under_xla = (td.Numeric, td.Bool) if harness.EXHAUSTIVE else td.UInt16
    cases = [
        harness.in_dtype(case, dtype)
        for case in FAMILIES[family]
        for dtype in HOST_DTYPES
        if backend == "graph" or issubclass(dtype, under_xla)
        if case.admits and issubclass(dtype, case.admits) and dtype is not harness.first_dtype(case)
    ]
    harness.check_values(harness.sample(cases, 7), backend)


@pytest.mark.parametrize("case", [case for case in CASES if case.xla is not td.DType], ids=str)
def test_xla_refuses_clearly_what_it_cannot_compile(case):
    case = harness.in_dtype(case, td.Complex64) if case.xla else case
    result = harness.evaluate(case.source, harness.tensors_of(case) | SIZES)
    with pytest.raises(td.RunError, match="XLA cannot compile this"):
        td.run(result, backend="xla")


@pytest.mark.parametrize("case", [case for case in CASES if case.admits], ids=str)
def test_every_other_dtype_is_refused(case):
    assert issubclass(harness.first_dtype(case), case.admits)
    for dtype in HOST_DTYPES:
        if not issubclass(dtype, case.admits):
            with pytest.raises(td.DTypeError):
                harness.evaluate(
                    case.source, harness.placeholders_of(harness.in_dtype(case, dtype))
                )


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
