"""The dtypes that only raw ops take. On the host they are plain integers."""

import numpy as np

from tfdsl.core.dtypes import ALL_DTYPES, AnyDType, DType


class Quantized(DType):
    """Integers that represent floats in some range."""


class QInt8(Quantized, name="qint8", scalar=np.int8): ...


class QUInt8(Quantized, name="quint8", scalar=np.uint8): ...


class QInt16(Quantized, name="qint16", scalar=np.int16): ...


class QUInt16(Quantized, name="quint16", scalar=np.uint16): ...


class QInt32(Quantized, name="qint32", scalar=np.int32): ...


QUANTIZED: tuple[AnyDType, ...] = tuple(Quantized.__subclasses__())
BY_NAME = {dtype.name: dtype for dtype in (*ALL_DTYPES, *QUANTIZED)}
