"""Makes data for the table's rows, runs many of them at once, and says what is wrong."""

import os
import re
import warnings
import zlib
from functools import cache

import numpy as np
import pytest
from attrs import evolve

import tfdsl as td
from tests.ops import references
from tests.ops.table import SIZES
from tfdsl.shapes.grammar import parse
from tfdsl.shapes.sizes import substitute, unknown_size

# To keep a run short, the less likely pairings and the slowest tests are run only on request.
EXHAUSTIVE = bool(os.environ.get("TFDSL_EXHAUSTIVE"))
on_request = pytest.mark.skipif(not EXHAUSTIVE, reason="set TFDSL_EXHAUSTIVE=1")

_TOLERANCES = {"float16": 5e-3, "bfloat16": 3e-2, "float32": 2e-4, "complex64": 2e-4}


def sample(items, step):
    """Every one on request, and otherwise one in each `step`."""
    return list(items) if EXHAUSTIVE else list(items)[::step]


def evaluate(source, names):
    return eval(source, {"td": td, "np": np, "ref": references, **names})


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def shape_in(text, sizes):
    pattern = parse(text)
    names = {variable: sizes[variable.name] for variable in pattern.variables}
    return tuple(
        unknown_size() if a.size is None else substitute(a.size, names) for a in pattern.axes
    )


def random_array(seed, shape, dtype):
    rng = np.random.default_rng(zlib.crc32(seed.encode()))
    real, imaginary = rng.uniform(-2, 2, (2, *shape))
    if issubclass(dtype, td.Inexact):
        return np.asarray(real + 1j * imaginary if issubclass(dtype, td.Complex) else real)
    if dtype is td.Bool:
        return np.asarray(real > 0)
    whole = np.asarray(np.round(4 * real), int)
    if dtype is td.String:
        return np.array([b"%d" % n for n in whole.flat], object).reshape(shape)
    return abs(whole) if np.dtype(dtype.type).kind == "u" else whole


@cache
def _array(name, spec, sizes):
    shape = tuple(evaluate(axis, dict(sizes)) for axis in spec.shape.split())
    with np.errstate(all="ignore"):
        values = evaluate(spec.values, {"r": random_array(name, shape, spec.dtype), **dict(sizes)})
    return np.array(np.broadcast_to(values, shape), spec.dtype.type)


def arrays_of(row, sizes=SIZES):
    return {name: _array(name, spec, tuple(sizes.items())) for name, spec in row.inputs.items()}


@cache
def _tensor(name, spec, sizes):
    return td.asarray(_array(name, spec, sizes), dtype=spec.dtype)


def tensors_of(row, sizes=SIZES):
    return {name: _tensor(name, spec, tuple(sizes.items())) for name, spec in row.inputs.items()}


@cache
def _placeholder(name, spec):
    return td.placeholder(spec.shape, spec.dtype)


# Feeding this gives every size a value, whether or not an input has it as an axis.
ALL_SIZES = td.placeholder(" ".join(SIZES), td.Bool)


def placeholders_of(row):
    """The row's inputs as placeholders, and the sizes as symbols."""
    inputs = {name: _placeholder(name, spec) for name, spec in row.inputs.items()}
    return inputs | dict(zip(SIZES, ALL_SIZES.shape, strict=True))


def feeds_of(rows, sizes):
    data = {ALL_SIZES: np.zeros(tuple(sizes.values()), bool)}
    for row in rows:
        inputs = placeholders_of(row)
        data |= {inputs[name]: x for name, x in tensors_of(row, sizes).items()}
    return [td.feed(x, value) for x, value in data.items()]


def with_inputs(case, change):
    return evolve(case, inputs={name: change(name, x) for name, x in case.inputs.items()})


def first_dtype(case):
    return next((x.dtype for x in case.inputs.values()), td.Float32)


def in_dtype(case, dtype):
    old = first_dtype(case)
    return with_inputs(case, lambda _, x: evolve(x, dtype=dtype) if x.dtype is old else x)


def runs_on(case, backend):
    return backend == "graph" or issubclass(first_dtype(case), case.xla)


def _widened(array):
    if array.dtype.kind == "c":
        return array.astype(np.complex128)
    return array.astype(np.float64) if "float" in array.dtype.name else array


def expected_of(case, arrays, sizes=SIZES):
    """The reference's results, computed in double precision."""
    with warnings.catch_warnings(action="ignore"):
        result = evaluate(case.reference, {n: _widened(x) for n, x in arrays.items()} | sizes)
    return [np.asarray(part) for part in (result if case.many else [result])]


def has_answer_without(case, name):
    """Whether the case uses the size `name`, and NumPy has an answer when that is 0."""
    shapes = " ".join(x.shape for x in case.inputs.values())
    if not case.empty or name not in (*case.sizes, *re.findall(r"\w+", shapes)):
        return False
    try:
        expected_of(case, arrays_of(case, SIZES | {name: 0}), SIZES | {name: 0})
    except (ValueError, IndexError, ZeroDivisionError):
        return False
    return True


def difference(got, wanted, tolerance=1e-9):
    """What is wrong with an array, or None."""
    if got.shape != wanted.shape:
        return f"the shape is {got.shape}, not {wanted.shape}"
    with warnings.catch_warnings(action="ignore"):
        if got.dtype.kind in "biuO":
            close = np.array_equal(got, wanted.astype(got.dtype))
        else:
            tolerance = max(tolerance, _TOLERANCES.get(got.dtype.name, 0))
            wanted = _widened(wanted.astype(got.dtype))
            close = np.allclose(_widened(got), wanted, tolerance, tolerance, equal_nan=True)
    return None if close else f"got\n{got}\nin place of\n{wanted}"


def compare(built, results, expected, tolerance=1e-9):
    """What is wrong with the results of running `built`, in their shapes, dtypes or values."""
    for tensor, result, wanted in zip(built, results, expected, strict=True):
        got = result.numpy()
        inferred = [n if type(n) is int else real for n, real in zip(tensor.shape, got.shape)]  # noqa: B905
        if (tensor.ndim, tuple(inferred)) != (got.ndim, got.shape):
            return f"the rule gave the shape {tensor.shape}, but the kernel {got.shape}"
        if got.dtype != np.dtype(tensor.dtype.type):
            return f"the rule gave {tensor.dtype}, but the kernel {got.dtype}"
        if problem := difference(got, wanted, tolerance):
            return problem
    return None


def check_together(cases, check):
    """Assert that `check(cases)`, which runs them all at once, yields no problem for any.

    Compiling is what costs, so only a run that fails is split to find the case at fault.
    """
    problems, pending = [], [list(cases)] if cases else []
    while pending:
        batch = pending.pop()
        try:
            problems += [f"{case}: {problem}" for case, problem in check(batch) if problem]
        except (td.RunError, td.ShapeError, td.DTypeError) as error:
            if len(batch) == 1:
                problems.append(f"{batch[0]}: {type(error).__name__}: {error}")
            else:
                pending += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
    assert not problems, "\n\n".join(problems)


def check_values(cases, backend, sizes=SIZES):
    def check(batch):
        built = [as_tuple(evaluate(c.source, tensors_of(c, sizes) | sizes)) for c in batch]
        for case, tensors, results in zip(
            batch, built, td.run(built, backend=backend), strict=True
        ):
            expected = expected_of(case, arrays_of(case, sizes), sizes)
            # XLA's own iterations and approximations stop at about single precision.
            yield case, compare(tensors, results, expected, 1e-9 if backend == "graph" else 1e-5)

    check_together([case for case in cases if runs_on(case, backend)], check)
