"""Forward and second derivatives in double precision, against differences of the NumPy reference.

They are also checked where inputs are 0, 1 or equal, if the reference is smooth there.
"""

import re

import numpy as np
import pytest
from attrs import evolve

import tfdsl as td
from tests.ops import harness
from tests.ops.table import FAMILIES, SIZES

_DOUBLE = {td.Float32: td.Float64, td.Complex64: td.Complex128}
_STEP = 1e-4


def _some(value, step):
    def change(x):
        x = x.copy()
        x.flat[::step] = value
        return x

    return change


POINTS = {
    "random": lambda x: x,
    "a few zeros": _some(0, 7),
    "many zeros": _some(0, 2),
    "all zeros": np.zeros_like,
    "some ones": _some(1, 2),
    "all ones": np.ones_like,
    "the identity": lambda x: 0 * x + np.eye(*x.shape[-2:]) if x.ndim > 1 else x,
}


def _inexact(dtype):
    return issubclass(dtype, td.Inexact)


def _floats(case):
    return [name for name, x in case.inputs.items() if _inexact(x.dtype)]


def _cases(family):
    found = [
        case
        for case in FAMILIES[family]
        if case.gradient and _floats(case) and any(map(_inexact, case.dtypes))
    ]
    doubled = [
        harness.with_inputs(case, lambda _, x: evolve(x, dtype=_DOUBLE.get(x.dtype, x.dtype)))
        for case in found
    ]
    admitting = [c for c in found if c.admits and issubclass(td.Complex128, c.admits)]
    return doubled + [harness.in_dtype(case, td.Complex128) for case in admitting]


def _points(case):
    """The inputs at each point: with all of them changed, and with only one."""
    arrays, names = harness.arrays_of(case), _floats(case)
    for label, change in POINTS.items():
        for chosen in [names, *([name] for name in names if len(names) > 1)]:
            yield f"{label} in {chosen}", arrays | {name: change(arrays[name]) for name in chosen}


def _direction(case):
    arrays = harness.arrays_of(case)
    return {
        name: harness.random_array(f"along {name}", arrays[name].shape, case.inputs[name].dtype)
        for name in _floats(case)
    }


def _differences(case, arrays, direction):
    """The first and second derivatives of the reference, flattened, and where it is smooth."""

    def at(steps):
        moved = {name: arrays[name] + steps * _STEP * v for name, v in direction.items()}
        results = zip(harness.expected_of(case, arrays | moved), case.dtypes, strict=True)
        return np.concatenate([y.ravel() for y, dtype in results if _inexact(dtype)])

    with np.errstate(all="ignore"):
        ys = np.stack([at(steps) for steps in range(-2, 3)])
        left, second, right = np.diff(ys, 2, axis=0) / _STEP**2
        is_smooth = np.isclose(left, second, 1e-2, 1e-2) & np.isclose(right, second, 1e-2, 1e-2)
        return (ys[3] - ys[1]) / (2 * _STEP), second, is_smooth & np.isfinite(second)


def _derivatives(case, arrays):
    direction = _direction(case)

    def flat(inputs):
        results = harness.as_tuple(harness.evaluate(case.source, SIZES | arrays | inputs))
        return [y for y in results if _inexact(y.dtype)]

    def slope(inputs):
        return td.jvp(flat, inputs, direction)[1]

    return td.jvp(slope, {name: arrays[name] for name in direction}, direction)


def _is_documented_limit(case, label, arrays):
    if ".det(" in case.source:
        return not np.linalg.det(arrays["x"]).all()
    if ".eigvals(" in case.source or ".eig(" in case.source:
        return (abs(np.diff(np.sort(np.linalg.eigvals(arrays["x"])))) < 1e-12).any()
    return "gammainc" in case.source or ("'nuc'" in case.source and "identity" in label)


def _problem(case, backend):
    compiled = td.function(lambda arrays: _derivatives(case, arrays), backend=backend)
    direction = _direction(case)
    for label, arrays in _points(case):
        try:
            *wanted, is_smooth = _differences(case, arrays, direction)
            for name in direction:
                is_smooth &= _differences(case, arrays, {name: direction[name]})[2]
        except (np.linalg.LinAlgError, ValueError, IndexError):
            continue
        if not is_smooth.all() and not (case.elementwise and is_smooth.any()):
            continue
        if _is_documented_limit(case, label, arrays):
            continue
        for order, (parts, expected) in enumerate(zip(compiled(arrays), wanted, strict=True), 1):
            got = np.concatenate([y.numpy().ravel() for y in parts])[is_smooth]
            if not np.allclose(got, expected[is_smooth], 1e-3, 1e-3):
                return f"derivative {order} at {label} is\n{got}\nnot\n{expected[is_smooth]}"
    return None


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("backend", ["graph", pytest.param("xla", marks=harness.on_request)])
def test_first_and_second_derivatives(family, backend):
    cases = [case for case in _cases(family) if harness.runs_on(case, backend)]
    # These have been wrong.
    always = [
        case for case in cases if re.search(r"det\(|vector_norm\(x\)|prod\(x, axis=0", case.source)
    ]
    for case in {str(case): case for case in (*always, *harness.sample(cases, 25))}.values():
        harness.check_together([case], lambda batch: [(batch[0], _problem(batch[0], backend))])


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (td.linalg.det, np.ones((2, 2))),
        (lambda x: td.linalg.matrix_norm(x, ord="nuc"), np.eye(2)),
        (lambda x: td.sum(td.linalg.eigvalsh(x + x.T) ** 2), np.eye(2)),
        (lambda x: td.sum(td.real(td.linalg.eigvals(x) ** 2)), np.eye(2)),
        (lambda x: td.sum(td.linalg.eigh(x + x.T).eigenvalues ** 2), np.eye(2)),
        (lambda x: td.sum(td.linalg.svd(x, full_matrices=False).S ** 2), np.eye(2)),
        (lambda x: td.sum(td.linalg.eigh(x + x.T).eigenvectors[:, 0]), np.diag([0.0, 1, 1])),
        (lambda x: td.sum(td.real(td.linalg.eig(x).eigenvectors[:, 0])), np.diag([0.0, 1, 1])),
    ],
)
def test_a_second_derivative_that_is_not_known_is_nan(f, x):
    assert np.isfinite(td.grad(f)(x).numpy()).all()
    assert np.isnan(td.hessian(f)(x).numpy()).any()


def test_a_value_that_does_not_repeat_has_its_second_derivative():
    x = np.diag([0.0, 1, 1])
    lowest = td.hessian(lambda x: td.linalg.eigh((x + x.T) / 2).eigenvalues[0])(x).numpy()
    wanted = np.zeros((3, 3, 3, 3))
    for k in (1, 2):
        wanted[0, k, 0, k] = wanted[0, k, k, 0] = wanted[k, 0, 0, k] = wanted[k, 0, k, 0] = -0.5
    np.testing.assert_allclose(lowest, wanted, atol=1e-12)


def test_the_gradient_of_a_complex_eigh_under_xla():
    x = np.array([[2, 1 - 1j], [1 + 1j, 0.5]])

    def f(x):
        values, vectors = td.linalg.eigh(x + td.conj(x).mT)
        return td.sum(
            td.real((vectors * td.astype(values, td.Complex128) ** 2) @ td.conj(vectors).mT)
        )

    wanted = td.grad(lambda x: td.sum(td.real((x + td.conj(x).mT) @ (x + td.conj(x).mT))))(x)
    np.testing.assert_allclose(td.run(td.grad(f)(x), backend="xla"), wanted, atol=1e-5)


@pytest.mark.parametrize("backend", ["graph", "xla"])
@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 1, "same"), (8, 1, "valid")])
def test_the_derivative_of_a_max_pool_is_exact(window, stride, padding, backend):
    x = np.random.default_rng(0).normal(size=(2, 8, 9, 2)).astype(np.float32)

    def both(x):
        return td.jvp(lambda x: td.nn.max_pool2d(x, window, stride, padding), x, x * 2)

    y, slope = td.function(both, backend=backend)(x)
    np.testing.assert_array_equal(slope, 2 * y.numpy())


def test_a_third_derivative_through_concat_under_xla():
    def f(x):
        return td.sum(td.concat([x, 2 * x]) ** 3)

    third = td.grad(lambda x: td.sum(td.hessian(f)(x)))(td.ones(2))
    assert td.run(third, backend="xla").numpy().tolist() == [54, 54]
