import array
import math
from collections import deque

import numpy as np
import pandas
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


class Frame:
    """As a table of pandas is: it converts to an array, and has no one `dtype`."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


WHEN = 1_700_000_001.5


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (Frame(np.array([WHEN])), td.Float64),
        (Frame(np.array([2**40])), td.Int64),
        (Frame(np.uint8([200])), td.UInt8),
        (Frame(np.array([WHEN, 3], object)), td.Float64),
        ([Frame(np.array([WHEN]))], td.Float64),
        (array.array("d", [WHEN]), td.Float64),
        (memoryview(np.int16([3])), td.Int16),
        (deque([np.array([WHEN])]), td.Float64),
        ([0.0, np.float64(WHEN)], td.Float64),
        ([[0.0], np.array([WHEN])], td.Float64),
        ([0.5, np.float32(1)], td.Float32),
        ([np.float32(1), 0.5], td.Float32),
        (deque([0.5]), td.Float32),
    ],
)
def test_data_keeps_its_dtype_whatever_holds_it(data, dtype):
    x = td.asarray(data)
    assert x.dtype is dtype and x.numpy().tolist() == np.asarray(data).tolist()


def test_a_feed_is_not_narrowed_either():
    with pytest.raises(td.DTypeError, match="got Float64"):
        td.feed(td.placeholder("n", td.Float32), Frame(np.array([WHEN])))


def test_a_frame_of_numbers_and_flags():
    frame = pandas.get_dummies(pandas.DataFrame({"a": [0.5, 1.5], "c": ["u", "v"]}))
    assert td.asarray(frame, dtype=td.Float32).numpy().tolist() == [[0.5, 1, 0], [1.5, 0, 1]]
    assert td.asarray(frame[frame.columns[::-1]]).dtype is td.Float64
