import numpy as np
import pytest

import tfdsl as td


def test_limits():
    assert td.finfo(td.Complex128) == td.finfo(td.ones(1, td.Float64))
    assert td.finfo(td.Float32).smallest_normal == 2.0**-126
    assert (td.finfo(td.BFloat16).eps, td.finfo(td.BFloat16).dtype) == (2.0**-7, td.BFloat16)
    assert td.iinfo(td.UInt64) == (64, 2**64 - 1, 0, td.UInt64)
    for info, dtype in [(td.finfo, td.Int32), (td.iinfo, td.Bool), (td.finfo, np.float32)]:
        with pytest.raises(td.DTypeError):
            info(dtype)


def test_kinds():
    assert td.isdtype(td.UInt8, "integral") and not td.isdtype(td.UInt8, "signed integer")
    assert td.isdtype(td.Bool, ("numeric", td.Bool)) and not td.isdtype(td.Bool, "numeric")
    with pytest.raises(ValueError, match="got 'float'"):
        td.isdtype(td.Float32, "float")


def test_nothing_is_promoted():
    assert td.can_cast(td.ones(1), td.Float32) and not td.can_cast(td.Int8, td.Int16)
    assert td.result_type(td.Int8, td.ones(1, td.Int8), 3) is td.Int8
    for others in (td.Int16, 0.5):
        with pytest.raises(td.DTypeError):
            td.result_type(td.Int8, others)


def test_from_dlpack_copies():
    array = np.ones(2)
    x = td.from_dlpack(array)
    array[0] = 5
    assert (x.dtype, x.numpy().tolist()) == (td.Float64, [1, 1])
    with pytest.raises(TypeError, match="__dlpack__"):
        td.from_dlpack([1])
