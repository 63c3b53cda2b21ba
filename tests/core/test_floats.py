import math

import numpy as np
import pytest

import tfdsl as td

RATES = [0.5, 0.25, 2.0, 3.5, 0.125]


@pytest.mark.parametrize(
    "compute",
    [
        lambda r: r,
        lambda r: 1 - r**2 / (3 + r),
        lambda r: -abs(r) * 2**r % 7,
        lambda r: r if r > 0 and isinstance(r, float) else 0.0,
        lambda r: max(r, 0.0),
    ],
)
def test_arithmetic_needs_no_new_trace(compute):
    f = td.function(lambda x, rate: (x * compute(rate), compute(rate)))
    for rate in RATES:
        product, number = f(td.ones((), td.Float64), rate)
        assert type(number) is float and float(product) == number == compute(rate)
    assert (f.trace_count, f.compile_count) == (2, 2)


@pytest.mark.parametrize(
    "compute",
    [
        math.sqrt,
        np.exp,
        int,
        round,
        math.floor,
        lambda r: 1.0 if r > 1 else r,
        lambda r: float(r.is_integer()),
        lambda r: len(f"{r}"),
        lambda r: divmod(r, 0.3)[1],
        lambda r: np.float64(2) * r,
        lambda r: float(np.sum(np.ones(2) * r)),
        lambda r: abs(r * 1j),
    ],
)
def test_any_other_use_gets_the_real_value(compute):
    f = td.function(lambda x, rate: x * compute(rate))
    assert [float(f(td.ones((), td.Float64), rate)) for rate in RATES] == [*map(compute, RATES)]


def test_each_value_must_fit():
    f = td.function(lambda x, rate: x * rate)
    for rate in RATES:
        f(td.ones(2, td.Float16), rate)
    with pytest.raises(td.DTypeError, match="does not fit Float16"):
        f(td.ones(2, td.Float16), 1e6)


def test_an_error_in_the_arithmetic_is_raised():
    f = td.function(lambda x, rate: x * (1 / rate))
    for rate in RATES:
        f(td.ones(()), rate)
    with pytest.raises(ZeroDivisionError):
        f(td.ones(()), 0.0)
