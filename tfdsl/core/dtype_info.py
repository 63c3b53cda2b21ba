"""The array API standard's questions about dtypes. tfdsl never promotes one dtype to another."""

from typing import NamedTuple

import numpy as np

from tfdsl.core import dtypes
from tfdsl.core.dtypes import AnyDType, as_dtype, float_info, from_numpy
from tfdsl.core.host import fit_scalar
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.shapes.errors import DTypeError

_KINDS: dict[str, dtypes.Family] = {
    "bool": dtypes.Bool,
    "signed integer": (dtypes.Int8, dtypes.Int16, dtypes.Int32, dtypes.Int64),
    "unsigned integer": (dtypes.UInt8, dtypes.UInt16, dtypes.UInt32, dtypes.UInt64),
    "integral": dtypes.Integer,
    "real floating": dtypes.Floating,
    "complex floating": dtypes.Complex,
    "numeric": dtypes.Numeric,
}


def _dtype_of(x: object) -> AnyDType:
    if isinstance(x, np.ndarray):
        return from_numpy(x.dtype)
    return x._dtype if isinstance(x, Tensor) else as_dtype(x)


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: AnyDType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: AnyDType


def finfo(type: AnyDType | AnyTensor, /) -> FloatInfo:
    """The limits of a float dtype, or a tensor's. For a complex dtype, those of each part.

    >>> td.finfo(td.Float16).max
    65504.0
    """
    if not issubclass(dtype := _dtype_of(type), dtypes.Inexact):
        raise DTypeError(f"Cannot apply finfo to {dtype}: it takes floats or complex numbers")
    info = float_info(dtype)
    limits = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo._make((info.bits, *limits, from_numpy(info.dtype)))


def iinfo(type: AnyDType | AnyTensor, /) -> IntegerInfo:
    """The limits of an integer dtype, or a tensor's.

    >>> td.iinfo(td.Int8).min
    -128
    """
    if not issubclass(dtype := _dtype_of(type), dtypes.Integer):
        raise DTypeError(f"Cannot apply iinfo to {dtype}: it takes integers")
    info = np.iinfo(dtype.name)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: AnyDType, kind: AnyDType | str | tuple[AnyDType | str, ...]) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name from the standard, or any of a tuple of those.

    The names are "bool", "signed integer", "unsigned integer", "integral", "real floating",
    "complex floating" and "numeric".

    >>> td.isdtype(td.BFloat16, ("integral", "real floating"))
    True
    """
    kinds = kind if isinstance(kind, tuple) else (kind,)
    for each in kinds:
        if not (each in _KINDS if isinstance(each, str) else isinstance(each, type(dtypes.DType))):
            raise ValueError(
                f"The kind of isdtype must be a dtype or one of {list(_KINDS)} (got {each!r})"
            )
    return issubclass(as_dtype(dtype), tuple(_KINDS[k] if isinstance(k, str) else k for k in kinds))


def can_cast(from_: AnyDType | AnyTensor, to: AnyDType, /) -> bool:
    """Whether an op would convert `from_` to `to` by itself, which is only if they are equal.

    >>> td.can_cast(td.Float32, td.Float64)
    False
    """
    return _dtype_of(from_) is as_dtype(to)


def result_type(*arrays_and_dtypes: AnyDType | AnyTensor | complex) -> AnyDType:
    """The dtype that the tensors and dtypes share, and that any Python scalars must fit.

    >>> td.result_type(td.ones(2, td.Float16), 1.5)
    tfdsl.Float16
    """
    scalars = [x for x in arrays_and_dtypes if isinstance(x, int | float | complex)]
    others = [x for x in arrays_and_dtypes if not isinstance(x, int | float | complex)]
    if not others:
        raise TypeError("result_type needs at least one tensor or dtype")
    dtype, *rest = dict.fromkeys(map(_dtype_of, others))
    if rest:
        raise DTypeError(
            f"Cannot apply result_type to {dtype} and {rest[0]}",
            "Dtypes are never promoted. Convert one of them with td.astype.",
        )
    for value in scalars:
        fit_scalar(value, dtype)
    return dtype
