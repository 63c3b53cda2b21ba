"""A small new expression runs op by op, with the values and errors of the compiled graph."""

import numpy as np
import pytest
import tensorflow as tf

import tfdsl as td
from tests.ops import harness
from tests.ops.extremes import SPECIAL
from tests.ops.table import FAMILIES, SIZES
from tfdsl.runtime.backend import cache


@pytest.fixture
def executables(monkeypatch):
    monkeypatch.setattr("tfdsl.runtime.run.executables", fresh := cache.ExecutableCache())
    return fresh


def test_an_expression_is_compiled_only_once_it_has_recurred(executables):
    x = td.asarray([1.0, 2.0])
    for _ in range(cache.EAGER_RUNS):
        assert float(td.mean(td.sqrt(x * x)) + x[1]) == 3.5
    assert executables.compile_count == 0
    assert float(td.mean(td.sqrt(x * x)) + x[1]) == 3.5 and executables.compile_count == 1


def test_the_eager_mode_compiles_nothing_for_plain_ops(executables):
    with td.debug.eager():
        y = td.nn.softmax(td.ones((2, 3)) @ td.ones((3, 4)))
    assert y.numpy().tolist() == [[0.25] * 4] * 2 and executables.compile_count == 0


def test_an_error_names_its_line(executables):
    y = td.arange(3)[td.asarray(7)]
    with pytest.raises(td.RunError, match=r"test_eager.py:\d+: .*the index 7 is out of range"):
        td.run(y)


def test_sums_and_products_stay_accurate(executables):
    tenths = td.asarray(np.full((2**21, 2), 0.1, np.float32))
    np.testing.assert_allclose(td.mean(tenths, axis=0), [0.1, 0.1], 1e-4)
    assert float(td.sum(td.ones((1024, 2), td.BFloat16), axis=0)[0]) == 1024
    assert float(td.prod(td.asarray([1e30, 1e30, 1e-30, 1e-30]))) == pytest.approx(1)


def _with_special_values(arrays):
    rng = np.random.default_rng(0)
    return {
        name: np.where(rng.random(x.shape) < 0.2, rng.choice(SPECIAL[[0, 1, 12, 24]], x.shape), x)
        if x.dtype == np.float32
        else x
        for name, x in arrays.items()
    }


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("spoil", [dict, _with_special_values])
def test_every_op_gives_what_its_graph_gives(family, spoil, executables):
    problems = []
    for case in harness.sample(FAMILIES[family], 8):
        inputs = td.tree.map(td.asarray, spoil(harness.arrays_of(case, SIZES)))
        built, results = harness.as_tuple(harness.evaluate(case.source, inputs | SIZES)), []
        for backend in ("auto", "graph"):
            try:
                results.append([np.asarray(x) for x in td.run(built, backend=backend)])
            except td.RunError as error:
                results.append([np.array(str(error))])
        for a, b in zip(*results, strict=True):
            is_float = a.dtype.kind in "fc"
            same = (
                np.allclose(a, b, 1e-4, 1e-5, True)
                if is_float
                else a.tobytes() == b.tobytes() or np.array_equal(a, b)
            )
            if not (same and (a.shape, a.dtype) == (b.shape, b.dtype)):
                problems.append(f"{case}: {a} != {b}")
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("backend", ["auto", "graph"])
def test_reading_inside_a_tf_function_leaves_the_data_whole(backend):
    x = td.asarray([1.0, 2.0])
    f = tf.function(
        lambda a: a + float(td.run(td.sum(x * x + 4), backend=backend)), autograph=False
    )
    assert float(f(1.0)) == 14 and x.numpy().tolist() == [1, 2]
