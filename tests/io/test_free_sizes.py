"""Float arithmetic on a size that has no value until the graph runs."""

import math
from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl import F32, F64
from tfdsl.runtime.backend.loader import tensorflow

FORMULAS = [
    lambda n, d: d**0.5,
    lambda n, d: d**-0.5,
    lambda n, d: d**-2,
    lambda n, d: 1 / d,
    lambda n, d: n / d,
    lambda n, d: 0.9**n,
    lambda n, d: (2.0 / (n + d)) ** 0.5 * n - 1,
    lambda n, d: abs(-(0.1 * n - d / 3)) + np.float32(0.5) * d,
    lambda n, d: n / 2 // 1 + (d + 0.25) % 2,
]


def each_formula(x: Annotated[F64, "n d"]) -> Annotated[F64, "_ n d"]:
    return td.stack([x / formula(*x.shape) for formula in FORMULAS])


@td.checked
def scaled(x: Annotated[F32, "n d"], scale: float) -> Annotated[F32, "n d"]:
    return td.where(x > scale, scale, x) * td.asarray(scale) + td.full(x.shape, scale)


def through_helpers(x: Annotated[F32, "n d"]) -> Annotated[F32, "n d"]:
    return scaled(x, x.shape[1] ** -0.5)


@pytest.mark.parametrize(("f", "dtype"), [(each_formula, "float64"), (through_helpers, "float32")])
def test_an_export_computes_what_python_does(tmp_path, f, dtype):
    td.io.export_saved_model(tmp_path / "served", f)
    served = tensorflow().saved_model.load(str(tmp_path / "served")).signatures["serving_default"]
    for shape in (2, 3), (5, 7):
        x = np.random.default_rng(0).normal(size=shape).astype(dtype)
        found = served(x=x)["value"]
        np.testing.assert_allclose(found, f(td.asarray(x)), rtol=1e-6)


def test_fed_and_data_dependent_sizes_too():
    x = td.placeholder("n", td.Float32)
    y = td.run(x / x.shape[0] ** 0.5, feeds=[td.feed(x, td.ones(4))])
    assert y.numpy().tolist() == [0.5] * 4
    share = td.function(lambda x: x[x > 0].shape[0] / x.shape[0])
    assert [share(td.arange(4.0) - n) for n in (0.0, 1.0)] == [0.75, 0.5]
    with pytest.raises(td.DTypeError, match=r"float truediv\(n, 2\) does not fit Int32"):
        td.arange(3) * (x.shape[0] / 2)


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda x: math.sqrt(x.shape[1]), "width"),
        (lambda x: np.sqrt(x.shape[1]), "width"),
        (lambda x: math.log(1 + x.shape[1] / 2), "width"),
        (lambda x: int(x.shape[1] * 0.5), "width"),
        (lambda x: max(1.0, x.shape[1] / 2), "width"),
        (lambda x: 2 ** x.shape[1], "width"),
        (lambda x: np.ones(1) * (x.shape[1] / 2), "width"),
        (lambda x: len(x), r"x\.shape\[0\]"),
    ],
)
def test_a_refusal_names_the_size(use, name):
    def f(x: Annotated[F32, "_ width"]) -> F32:
        return x * use(x)

    with pytest.raises(td.ShapeError, match=rf"{name} has no value.*\n.*Write n \*\* 0.5 for"):
        td.io.export_function(f, "F")
