import math

import numpy as np
import pytest

import tfdsl as td


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1, td.Int32),
        (1.5, td.Float32),
        (True, td.Bool),
        (1j, td.Complex64),
        ("é", td.String),
        ([1, 2.5], td.Float32),
        ([], td.Float32),
        (range(3), td.Int32),
        (np.float64(1), td.Float64),
        (np.zeros(2, np.uint8), td.UInt8),
        ([np.zeros(2), np.zeros(2)], td.Float64),
        (np.array(["a"]), td.String),
        (np.zeros(2, ">f4"), td.Float32),
    ],
)
def test_default_dtypes(data, dtype):
    assert td.asarray(data).dtype is dtype


def test_a_literal_is_not_rounded_on_its_way_to_float64():
    assert float(td.zeros((), td.Float64) + 0.2) == 0.2
    assert int(td.zeros((), td.Int64) + (2**62 + 1)) == 2**62 + 1


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (255, td.UInt8),
        (-128, td.Int8),
        (2**64 - 1, td.UInt64),
        (65504, td.Float16),
        (math.inf, td.Float16),
    ],
)
def test_the_edges_fit(value, dtype):
    assert (td.zeros((), dtype) + value).numpy().item() == value
    assert td.asarray([value], dtype).numpy().item() == value


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (256, td.UInt8),
        (-1, td.UInt64),
        (2**31, td.Int32),
        (2**70, td.Int64),
        (1.0, td.Int32),
        (math.nan, td.Int32),
        (7e4, td.Float16),
        (1e39, td.Float32),
        (10**400, td.Float64),
        (1j, td.Float32),
        ("1", td.Int32),
    ],
)
def test_what_does_not_fit(value, dtype):
    with pytest.raises(td.DTypeError, match=f"does not fit {dtype}"):
        td.zeros((), dtype) + value
    with pytest.raises(td.DTypeError, match=f"does not fit {dtype}"):
        td.asarray([value], dtype)


def test_large_integers_in_a_list_keep_every_digit():
    assert td.asarray([1, 2**64 - 1], td.UInt64).numpy().tolist() == [1, 2**64 - 1]


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([[1], [1, 2]], td.ShapeError, "rows of unequal length"),
        ([["a"], ["a", "b"]], td.ShapeError, "rows of unequal length"),
        ([2**31], td.DTypeError, "does not fit Int32"),
        ([1, "a"], td.DTypeError, "does not fit"),
        (["a", 1], td.DTypeError, "does not fit String"),
        (None, TypeError, r"\(got NoneType\)"),
        ({"a": 1}, TypeError, r"\(got dict\)"),
        (np.zeros(1, "M8[s]"), td.DTypeError, "no TensorFlow counterpart"),
        (np.ma.masked_array([1, 2], [0, 1]), TypeError, "masked array"),
    ],
)
def test_refusals(data, error, message):
    with pytest.raises(error, match=message):
        td.asarray(data)
