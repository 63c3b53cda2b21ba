"""Every row of the table with zeros, NaN, infinities and extreme magnitudes, on both backends."""

import numpy as np
import pytest
from attrs import evolve

import tfdsl as td
from tests.ops import harness
from tests.ops.extremes import (
    BACKENDS,
    SPECIAL,
    is_close,
    mismatch,
    on_each_backend,
    quietly,
)
from tests.ops.table import CASES, FAMILIES, SIZES


def _floats(case):
    return [name for name, x in case.inputs.items() if x.dtype is td.Float32]


def _is_elementwise(case):
    shapes = {x.shape for x in case.inputs.values()}
    is_family = case in FAMILIES["elementwise"] and set(case.shapes) <= shapes <= {"a", "a b", "b"}
    is_loss = case in FAMILIES["nn"] and {*case.shapes, *shapes} == {"a b"}
    is_all_floats = len(_floats(case)) == len(case.inputs) and not case.sizes
    return (is_family or (is_loss and "softmax" not in case.source)) and is_all_floats


def _in_domain(case):
    """A label is from 0 to 1. The table's short formula is NaN at an infinite logit."""
    if "sigmoid_cross_entropy" not in case.source:
        return case
    reference = "sum(np.where(p == 0, 0, p * np.logaddexp(0, z)) for p, z in [(1 - y, x), (y, -x)])"
    return evolve(
        case,
        source="td.nn.sigmoid_cross_entropy(x, td.clip(y, 0, 1))",
        reference=f"(lambda x, y: {reference})(x, np.clip(y, 0, 1))",
    )


ELEMENTWISE = [_in_domain(case) for case in CASES if _is_elementwise(case)]
GRID = dict(zip("xy", np.meshgrid(SPECIAL, SPECIAL), strict=True))


def _results(case, inputs):
    return harness.as_tuple(harness.evaluate(case.source, inputs | SIZES))


def _native(case, arrays):
    """NumPy's results in the inputs' own precision, in which a step on the way may overflow."""
    result = quietly(harness.evaluate, case.reference, arrays | SIZES)
    return result if case.many else [result]


def _assert_none(problems):
    assert not (found := [f"{where}: {problem}" for where, problem in problems if problem]), (
        "\n".join(found)
    )


def _check_values(cases, arrays, atol=lambda case: 1e-37):
    runs = on_each_backend(lambda inputs: [_results(case, inputs) for case in cases], arrays)
    for i, case in enumerate(cases):
        references = zip(harness.expected_of(case, arrays), _native(case, arrays), strict=True)
        for j, (wanted, native) in enumerate(references):
            for backend in BACKENDS:
                got = runs[backend][i][j]
                ok = is_close(got, wanted, atol=atol(case)) | is_close(got, native, atol=atol(case))
                yield f"{case.source}[{j}] {backend}", mismatch(got, wanted, arrays.values(), ok)


def test_elementwise_values():
    # Far to the left, `1 + erf(x)` has no digits left.
    _assert_none(
        _check_values(ELEMENTWISE, GRID, lambda case: 1e-6 if "gelu" in case.source else 1e-37)
    )


def test_elementwise_values_of_complex_numbers():
    finite = SPECIAL[abs(SPECIAL) < 1e30]
    x = (finite[:, None] + 1j * finite).astype(np.complex64)
    cases = [c for c in ELEMENTWISE if c.admits and issubclass(td.Complex64, c.admits)]
    cases = [c for c in cases if "pow" not in c.source]
    # NumPy's own `log1p` adds 1 first.
    inputs = {"x": x, "y": x.T[::-1].copy()}
    _assert_none(
        _check_values(cases, inputs, lambda case: 1e-7 if "log1p" in case.source else 1e-37)
    )


def _pullbacks(cases, inputs, cotangent):
    def pullback(case):
        def first(inputs):
            return [y for y in _results(case, inputs) if y.dtype is td.Float32]

        ys, backward = td.vjp(first, inputs)
        return backward([cotangent] * len(ys))

    return [pullback(case) for case in cases]


def _slope(case, name):
    """The derivative by differences, and where two steps agree on it."""
    wide = {key: x.astype(np.float64) for key, x in GRID.items()}

    def total(step):
        results = harness.expected_of(case, wide | {name: wide[name] + step})
        return sum(y for y, dtype in zip(results, case.dtypes, strict=True) if dtype is td.Float32)

    def differences():
        step = 1e-5 * np.minimum(abs(wide[name]), 1)
        after, before = (total(step) - total(0)) / step, (total(0) - total(-step)) / step
        is_resolved = abs(after * step) > 1e-11 * np.maximum(abs(total(0)), abs(wide[name] * after))
        is_resolved &= abs(after) < 1e37
        return after, is_resolved & (abs(after - before) < 1e-3 * abs(after)) & (
            abs(total(0)) < 3e38
        )

    return quietly(differences)


@pytest.fixture(scope="module")
def gradients():
    cases = [case for case in ELEMENTWISE if case.gradient and td.Float32 in case.dtypes]
    compiled = {
        name: td.function(lambda *given: _pullbacks(cases, *given), backend=name)
        for name in BACKENDS
    }

    def run(cotangent):
        seed = np.full_like(GRID["x"], cotangent)
        runs = {name: td.tree.map(np.asarray, f(GRID, seed)) for name, f in compiled.items()}
        for i, case in enumerate(cases):
            for name in case.inputs:
                yield case, name, {backend: runs[backend][i][name] for backend in BACKENDS}

    return run


def test_a_cotangent_of_zero_stays_zero(gradients):
    _assert_none(
        (f"{case.source} d{name} {backend}", mismatch(got, 0 * got, GRID.values(), got == 0))
        for case, name, runs in gradients(0.0)
        for backend, got in runs.items()
    )


@pytest.mark.parametrize("cotangent", [1.0, np.inf])
def test_the_backends_agree_on_gradients_at_singular_points(gradients, cotangent):
    def problem(graph, xla):
        return mismatch(xla, graph, GRID.values(), is_close(xla, graph, 1e-3, 1e-6))

    _assert_none((f"{c.source} d{name}", problem(**runs)) for c, name, runs in gradients(cotangent))


def test_gradients_at_extreme_magnitudes(gradients):
    def problem(case, name, got):
        wanted, is_known = _slope(case, name)
        return mismatch(got, wanted, GRID.values(), ~is_known | is_close(got, wanted, 1e-2, 1e-6))

    _assert_none(
        (f"{case.source} d{name} {backend}", problem(case, name, got))
        for case, name, runs in gradients(1.0)
        # A step of the differences would pass over very many of their jumps.
        if not case.source.startswith(("td.floor_divide", "td.remainder"))
        for backend, got in runs.items()
    )


def _planted(x, value):
    x = x.copy()
    x.flat[x.size // 2 : x.size // 2 + 1] = value
    return x


PLANTINGS = {
    "zeros": lambda x: 0 * x,
    "nan": lambda x: _planted(x, np.nan),
    "inf": lambda x: _planted(x, np.inf),
    "-inf": lambda x: _planted(x, -np.inf),
    "all -inf": lambda x: np.full_like(x, -np.inf),
    "huge": lambda x: x * np.float32(1e25),
    "tiny": lambda x: x * np.float32(1e-25),
}


def _with_gradient(case, inputs):
    name = _floats(case)[0]

    def total(x):
        ys = [y for y in _results(case, inputs | {name: x}) if y.dtype is td.Float32]
        return sum((td.sum(y * _weights(y)) for y in ys), td.zeros(()))

    return *_results(case, inputs), td.grad(total)(inputs[name]) if case.gradient else td.zeros(())


def _weights(y):
    return td.asarray(harness.random_array("weights", y.shape, td.Float32), td.Float32)


def _has_reference(case, kind):
    """Some rows give their answer outright. LAPACK has none for what is not finite."""
    is_literal = case.reference == "x" or case.reference.startswith("[")
    is_finite = kind in ("zeros", "huge", "tiny")
    return (
        not is_literal
        and "td.Int16" not in case.source
        and (is_finite or "linalg" not in case.source)
    )


def _difference(got, wanted, is_sum, least=1e-33):
    """In a sum of products, the order of the terms decides between an infinity and a NaN."""
    finite = abs(wanted[np.isfinite(wanted)]) if wanted.dtype.kind in "fc" else np.zeros(0)
    ok = is_close(got, wanted, 1e-3, 1e-4 * np.clip(finite.max(initial=0), least, 3e38))
    if is_sum and got.dtype.kind in "fc":
        ok |= ~np.isfinite(got) & ~np.isfinite(quietly(wanted.astype, got.dtype))
    return mismatch(got, wanted, [], ok)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "elementwise"])
def test_every_other_op(family):
    cases = [
        case
        for case in FAMILIES[family]
        if _floats(case) and harness.runs_on(case, "xla") and not _is_elementwise(case)
        if not any(name in case.source for name in ("searchsorted", "matrix_rank", "nn.sample"))
    ]
    cases = harness.sample(cases, 12 if family == "linalg" else 7)
    compiled = [
        td.function(lambda inputs: list(map(_with_gradient, cases, inputs)), backend=backend)
        for backend in BACKENDS
    ]

    def problems(kind):
        inputs = [harness.arrays_of(case) for case in cases]
        for case, arrays in zip(cases, inputs, strict=True):
            arrays[_floats(case)[0]] = np.asarray(
                quietly(PLANTINGS[kind], arrays[_floats(case)[0]])
            )
        runs = (td.tree.map(np.asarray, f(inputs)) for f in compiled)
        for case, arrays, graph, xla in zip(cases, inputs, *runs, strict=True):
            is_sum = family in ("linalg", "products", "fft", "signal") or "prod" in case.source
            for i, pair in enumerate(zip(xla, graph, strict=True)):
                # A softmax that has saturated has a gradient of nothing but rounding errors.
                least = 1e-2 if "softmax" in case.source else 1e-33
                yield f"{case.source}[{i}] {kind}, under XLA", _difference(*pair, is_sum, least)
            if _has_reference(case, kind):
                references = zip(
                    harness.expected_of(case, arrays), _native(case, arrays), strict=True
                )
                for got, (wanted, native) in zip(graph, references, strict=False):
                    problem = _difference(got, np.asarray(native), is_sum)
                    yield f"{case.source} {kind}", problem and _difference(got, wanted, is_sum)

    # A matrix of zeros is singular, which has a test of its own.
    kinds = [kind for kind in PLANTINGS if (family, kind) != ("linalg", "zeros")]
    _assert_none(problem for kind in kinds for problem in problems(kind))


SINGULAR = np.float32([np.ones((3, 3)), np.zeros((3, 3)), [[1, 2, 3], [2, 4, 6], [0, 1, 5]]])


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_gradient_of_a_determinant_that_underflows(backend):
    x = td.asarray(np.float32([[1, 2], [3, 4]]) * 1e-25)
    gradient = td.run(td.grad(td.linalg.det)(x), backend=backend)
    np.testing.assert_allclose(gradient, np.array([[4, -3], [-2, 1]]) * 1e-25, 1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_singular_matrices(backend):
    det, (sign, size) = td.run(
        (td.linalg.det(SINGULAR), td.linalg.slogdet(SINGULAR)), backend=backend
    )
    assert [y.numpy().tolist() for y in (det, sign, size)] == [[0] * 3, [0] * 3, [-np.inf] * 3]
    for result in (td.linalg.inv(SINGULAR[0]), td.linalg.solve(SINGULAR[2], td.ones(3))):
        with pytest.raises(td.RunError, match="not invertible"):
            td.run(result, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_matrix_that_is_not_finite_spoils_only_its_own_results(backend):
    x = np.float32([2 * np.eye(2), [[1, 0], [0, np.inf]], [[np.nan, 0], [0, 1]]])
    names = ("det", "slogdet", "inv", "pinv", "qr", "eigh", "eigvalsh", "svd", "svdvals")
    results = td.run([getattr(td.linalg, name)(x) for name in names], backend=backend)
    for y in map(np.asarray, td.tree.leaves(results)):
        assert np.isfinite(y[0]).all() and np.isnan(y[1:]).all()
    with pytest.raises(td.RunError, match="has no rank"):
        td.run(td.linalg.matrix_rank(x), backend=backend)
