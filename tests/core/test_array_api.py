"""The namespace that other libraries get, and tensors as Python indices."""

import inspect
import operator
from typing import Annotated

import einops.array_api as einops
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.special
import scipy.stats

import tfdsl as td

ARRAY = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)
X = td.asarray(ARRAY)
xp = X.__array_namespace__()


def test_it_has_the_standards_names_and_no_others():
    assert xp is td.array_api is X.__array_namespace__(api_version="2023.12")
    assert all(hasattr(xp, name) for name in xp.__all__) and not hasattr(xp, "pad")
    # NumPy has the whole standard.
    assert {name for name in xp.__all__ if not hasattr(np, name)} <= {"isin"}
    assert (xp.bool, xp.float32, xp.sin, xp.linalg) == (td.Bool, td.Float32, td.sin, td.linalg)
    assert xp.finfo(xp.float64).eps == 2**-52 and X[xp.newaxis].shape == (1, 4, 6)
    with pytest.raises(ValueError, match="api_version must be one of"):
        X.__array_namespace__(api_version="1999.12")


def test_the_info_describes_what_creation_gives():
    info = xp.__array_namespace_info__()
    assert info.default_dtypes() == {
        "real floating": xp.asarray(1.0).dtype,
        "complex floating": xp.asarray(1j).dtype,
        "integral": xp.asarray(1).dtype,
        "indexing": xp.argmax(X).dtype,
    }
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert "CPU:0" in info.devices() and xp.ones(2).device is info.default_device()


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, (2,)) for name in ("zeros", "ones", "empty", "eye", "fft.fftfreq")),
        *((f"{name}_like", (X,)) for name in ("zeros", "ones", "empty")),
        ("full", (2, 1.5)),
        ("full_like", (X, 1.5)),
        ("arange", (2.0,)),
        ("linspace", (0, 1, 3)),
        ("asarray", ([1.5],)),
    ],
)
def test_creation_takes_the_standards_defaults_and_a_device(name, args):
    create, ours = (operator.attrgetter(name)(module) for module in (xp, td))
    assert "device" in inspect.signature(create).parameters
    assert create(*args, dtype=None, device=None).dtype is td.Float32
    assert ours(*args, dtype=None).dtype is td.Float32
    placed = create(*args, dtype=xp.float64, device="CPU:0")
    assert (placed.dtype, placed.device) == (td.Float64, "CPU:0")
    np.testing.assert_array_equal(placed, ours(*args))


def test_copy():
    assert xp.asarray(X, copy=False) is xp.astype(X, xp.float32, copy=False) is X
    assert xp.from_dlpack(X, copy=False) is X and xp.reshape(X, (-1,), copy=False).shape == (24,)
    assert xp.asarray(X, dtype=xp.float64).dtype is td.Float64
    np.testing.assert_array_equal(xp.from_dlpack(ARRAY, copy=True, device=None), ARRAY)
    for call in [
        lambda: xp.asarray(ARRAY, copy=False),
        lambda: xp.asarray(X, dtype=xp.float64, copy=False),
        lambda: xp.from_dlpack(ARRAY, copy=False),
    ]:
        with pytest.raises(ValueError, match="copy=False"):
            call()


def test_einops_and_devices_work_in_a_trace_and_under_grad():
    def mix(x, library, ones):
        y = library.rearrange(x, "n (a b) -> b (a n)", a=2)
        y = library.repeat(y * y, "b m -> (b r) m", r=2)
        packed, _ = library.pack([y, ones(y.shape[:1])], "b *")
        return library.reduce(packed, "(b r) m -> r", "sum", r=2)

    @td.function
    def total(x: Annotated[td.F32, "n 6"]) -> Annotated[td.F32, ""]:
        return td.sum(mix(x.to_device("CPU:0"), einops, lambda n: xp.ones(n, device="CPU:0")))

    for rows in (4, 3):
        value, gradient = td.value_and_grad(total)(X[:rows])
        np.testing.assert_allclose(value, mix(ARRAY[:rows], einops, np.ones).sum(), rtol=1e-5)
        np.testing.assert_allclose(gradient, 4 * ARRAY[:rows], rtol=1e-5)


def test_scipy_still_takes_a_tensor_as_an_array():
    for call in [
        scipy.special.logsumexp,
        scipy.stats.zscore,
        lambda x: scipy.stats.pearsonr(x[0], x[1]).pvalue,
        lambda x: scipy.linalg.block_diag(x, x),
        lambda x: scipy.signal.lfilter([1, 2], [1], x),
    ]:
        np.testing.assert_array_equal(call(X), call(ARRAY), strict=True)


def test_an_integer_scalar_is_a_python_index():
    best = td.argmax(td.asarray([0, 1, 5]))
    assert (["a", "b", "c"][best], "abc"[:best], list(range(best))) == ("c", "ab", [0, 1])
    np.testing.assert_array_equal(ARRAY[td.asarray([2])], ARRAY[[2]], strict=True)
    for other in (td.asarray(1.0), td.asarray(True), td.asarray([1])):
        with pytest.raises(TypeError, match="Only an integer scalar"):
            operator.index(other)
    with pytest.raises(TypeError, match="Cannot use a traced tensor in a Python index"):
        td.function(lambda i: [X, X][i])(best)
