"""Special functions, named and defined as in `scipy.special`."""

from collections.abc import Callable
from typing import Any

from tfdsl.core.dtypes import Floating, FloatingT
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import Op
from tfdsl.core.operands import operands, tensor
from tfdsl.core.tensor import Built, Of, Operand
from tfdsl.ops.elementwise import binary, elementwise_op, unary
from tfdsl.ops.lowering import incomplete_functions as incomplete
from tfdsl.ops.lowering import special_functions as kernels
from tfdsl.ops.lowering.dtypes import in_float32
from tfdsl.shapes.broadcasting import broadcast
from tfdsl.shapes.relations import value_of
from tfdsl.shapes.symbolic import as_size

# Above this order, the factorial in `polygamma` overflows.
_MAX_ORDER = 170


def _in_float64(name: str, kernel: Callable[..., Any], **options: Any) -> Op:
    """An op that rounds only its result, since these formulas subtract large logarithms."""

    def lower(tf: Any, *inputs: Any, **params: Any) -> Any:
        wide = [tf.cast(x, tf.float64) for x in inputs]
        return tf.cast(kernel(tf, *wide, **options, **params), inputs[0].dtype)

    return elementwise_op(name)(lower)


_erf = elementwise_op("erf")(in_float32(kernels.erf))
_erfc = _in_float64("erfc", kernels.erfc)
_erfinv = _in_float64("erfinv", kernels.erfinv)
_ndtr = _in_float64("ndtr", kernels.ndtr)
_log_ndtr = _in_float64("log_ndtr", kernels.log_ndtr)
_ndtri = _in_float64("ndtri", kernels.ndtri)
_logit = _in_float64("logit", kernels.logit)
_gamma = _in_float64("gamma", kernels.gamma)
_gammaln = _in_float64("gammaln", kernels.gammaln)
_digamma = _in_float64("digamma", kernels.polygamma, n=0)
_i0 = _in_float64("i0", kernels.bessel, order=0, scaled=False)
_i0e = _in_float64("i0e", kernels.bessel, order=0, scaled=True)
_i1 = _in_float64("i1", kernels.bessel, order=1, scaled=False)
_i1e = _in_float64("i1e", kernels.bessel, order=1, scaled=True)
_beta = _in_float64("beta", kernels.beta)
_betaln = _in_float64("betaln", kernels.betaln)
_gammainc = _in_float64("gammainc", incomplete.incomplete_gamma, upper=False)
_gammaincc = _in_float64("gammaincc", incomplete.incomplete_gamma, upper=True)
_zeta = _in_float64("zeta", kernels.zeta)
_xlogy = _in_float64("xlogy", kernels.times_log, shifted=False)
_xlog1py = _in_float64("xlog1py", kernels.times_log, shifted=True)
_polygamma = _in_float64("polygamma", kernels.polygamma)
_betainc = _in_float64("betainc", incomplete.betainc)


def erf(x: Of[FloatingT], /) -> Built[FloatingT]:
    """The error function.

    >>> td.special.erf(td.asarray([0.0, 1.0])).numpy().round(4)
    array([0.    , 0.8427], dtype=float32)
    """
    return unary(_erf, Floating, x)


def erfc(x: Of[FloatingT], /) -> Built[FloatingT]:
    """`1 - erf(x)`, accurate for large `x`."""
    return unary(_erfc, Floating, x)


def erfinv(x: Of[FloatingT], /) -> Built[FloatingT]:
    """The inverse of `erf`, for `x` from -1 to 1."""
    return unary(_erfinv, Floating, x)


def ndtr(x: Of[FloatingT], /) -> Built[FloatingT]:
    """The cumulative distribution function of the standard normal distribution."""
    return unary(_ndtr, Floating, x)


def log_ndtr(x: Of[FloatingT], /) -> Built[FloatingT]:
    """`log(ndtr(x))`, accurate far into both tails."""
    return unary(_log_ndtr, Floating, x)


def ndtri(x: Of[FloatingT], /) -> Built[FloatingT]:
    """The inverse of `ndtr`: the quantile at the probability `x`."""
    return unary(_ndtri, Floating, x)


def logit(x: Of[FloatingT], /) -> Built[FloatingT]:
    """`log(x / (1 - x))`, the inverse of `td.nn.sigmoid`."""
    return unary(_logit, Floating, x)


def gamma(x: Of[FloatingT], /) -> Built[FloatingT]:
    """The gamma function. For a positive integer it is `(x - 1)!`.

    >>> float(td.special.gamma(td.asarray(5.0)))
    24.0
    """
    return unary(_gamma, Floating, x)


def gammaln(x: Of[FloatingT], /) -> Built[FloatingT]:
    """`log(abs(gamma(x)))`, without overflow."""
    return unary(_gammaln, Floating, x)


def digamma(x: Of[FloatingT], /) -> Built[FloatingT]:
    """The derivative of `gammaln`."""
    return unary(_digamma, Floating, x)


def i0(x: Of[FloatingT], /) -> Built[FloatingT]:
    """The modified Bessel function of the first kind, of order 0."""
    return unary(_i0, Floating, x)


def i0e(x: Of[FloatingT], /) -> Built[FloatingT]:
    """`i0(x) * exp(-abs(x))`, without overflow."""
    return unary(_i0e, Floating, x)


def i1(x: Of[FloatingT], /) -> Built[FloatingT]:
    """The modified Bessel function of the first kind, of order 1."""
    return unary(_i1, Floating, x)


def i1e(x: Of[FloatingT], /) -> Built[FloatingT]:
    """`i1(x) * exp(-abs(x))`, without overflow."""
    return unary(_i1e, Floating, x)


def polygamma(n: int, x: Of[FloatingT], /) -> Built[FloatingT]:
    """The derivative of `digamma` of order `n`, which is a Python integer from 0 to 170."""
    x, order = tensor("polygamma", x, Floating), value_of(as_size(n, "The n of polygamma"))
    if order > _MAX_ORDER:
        raise ValueError(f"The n of polygamma must be at most {_MAX_ORDER} (got {order})")
    return apply(_polygamma, (x,), x._shape, x._dtype, n=order)


def beta(a: Operand[FloatingT], b: Operand[FloatingT], /) -> Built[FloatingT]:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`."""
    return binary(_beta, Floating, a, b)


def betaln(a: Operand[FloatingT], b: Operand[FloatingT], /) -> Built[FloatingT]:
    """`log(abs(beta(a, b)))`, without overflow."""
    return binary(_betaln, Floating, a, b)


def gammainc(a: Operand[FloatingT], x: Operand[FloatingT], /) -> Built[FloatingT]:
    """The regularized lower incomplete gamma function: the CDF at `x` of a gamma with shape `a`."""
    return binary(_gammainc, Floating, a, x)


def gammaincc(a: Operand[FloatingT], x: Operand[FloatingT], /) -> Built[FloatingT]:
    """`1 - gammainc(a, x)`, accurate for large `x`."""
    return binary(_gammaincc, Floating, a, x)


def zeta(x: Operand[FloatingT], q: Operand[FloatingT], /) -> Built[FloatingT]:
    """The Hurwitz zeta function: the sum of `(q + k) ** -x` from `k = 0`, for `x > 1`, `q > 0`."""
    return binary(_zeta, Floating, x, q)


def xlogy(x: Operand[FloatingT], y: Operand[FloatingT], /) -> Built[FloatingT]:
    """`x * log(y)`, but 0 where `x` is 0, unless `y` is NaN.

    >>> td.special.xlogy(td.asarray([0.0, 2.0]), td.asarray([0.0, 1.0])).numpy()
    array([0., 0.], dtype=float32)
    """
    return binary(_xlogy, Floating, x, y)


def xlog1py(x: Operand[FloatingT], y: Operand[FloatingT], /) -> Built[FloatingT]:
    """`x * log1p(y)`, but 0 where `x` is 0, unless `y` is NaN."""
    return binary(_xlog1py, Floating, x, y)


def betainc(
    a: Operand[FloatingT], b: Operand[FloatingT], x: Operand[FloatingT], /
) -> Built[FloatingT]:
    """The regularized incomplete beta function: the CDF at `x` of a beta with positive `a` and `b`.

    For `0 < x < 1`, it is NaN if `a` or `b` exceeds 100,000.
    It has a derivative only by `x`. Those by `a` and `b` are NaN.
    """
    inputs = operands("betainc", (a, b, x), Floating)
    shape = broadcast("apply betainc to", *(each._shape for each in inputs))
    return apply(_betainc, inputs, shape, inputs[0]._dtype)
