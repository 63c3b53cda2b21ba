"""Dtypes. Each is a class, so that it serves as a type argument and as a `dtype=` value."""

import builtins
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from tfdsl.shapes.errors import DTypeError


class _DTypeClass(type):
    def __init__(cls, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if cls.__module__ == __name__:
            cls.__module__ = "tfdsl"

    def __repr__(cls) -> str:
        # Must match how a union prints this class, or beartype rejects the hint.
        return f"{cls.__module__}.{cls.__qualname__}"

    def __str__(cls) -> str:
        return cls.__name__


class DType(metaclass=_DTypeClass):
    """Any dtype. Its abstract subclasses are bounds for a `TypeVar`."""

    name: ClassVar[str]
    """TensorFlow's name for the dtype."""
    type: ClassVar[Any]
    """NumPy's scalar type. jaxtyping reads the dtype from this."""

    def __init_subclass__(cls, name: str | None = None, scalar: Any = None) -> None:
        if name is not None:
            cls.name = name
            cls.type = scalar or getattr(np, name)


class Numeric(DType):
    """Integers, floats and complex numbers."""


class Real(Numeric):
    """Integers and floats: the ordered dtypes."""


class Inexact(Numeric):
    """Floats and complex numbers: the dtypes that support true division."""


class Integer(Real):
    """Signed and unsigned integers."""


class Floating(Real, Inexact):
    """Real floating-point numbers."""


class Complex(Inexact):
    """Complex numbers."""


class Float16(Floating, name="float16"): ...


class _BFloat16Scalar:
    """Imports ml_dtypes lazily for NumPy's bfloat16: it loads slower than all of tfdsl."""

    def __get__(self, instance: object, owner: object) -> Any:
        import ml_dtypes

        return ml_dtypes.bfloat16


class BFloat16(Floating, name="bfloat16", scalar=_BFloat16Scalar()): ...


class Float32(Floating, name="float32"): ...


class Float64(Floating, name="float64"): ...


class Int8(Integer, name="int8"): ...


class Int16(Integer, name="int16"): ...


class Int32(Integer, name="int32"): ...


class Int64(Integer, name="int64"): ...


class UInt8(Integer, name="uint8"): ...


class UInt16(Integer, name="uint16"): ...


class UInt32(Integer, name="uint32"): ...


class UInt64(Integer, name="uint64"): ...


class Complex64(Complex, name="complex64"): ...


class Complex128(Complex, name="complex128"): ...


class Bool(DType, name="bool"): ...


class String(DType, name="string", scalar=np.object_):
    """Byte strings. On the host they are `bytes` in an object array."""


class Resource(DType, name="resource", scalar=np.void):
    """A handle to state. It has no NumPy representation."""


class Variant(DType, name="variant", scalar=np.void):
    """An opaque TensorFlow value. It has no NumPy representation."""


AnyDType: TypeAlias = builtins.type[DType]
Family: TypeAlias = AnyDType | tuple[AnyDType, ...]

D = TypeVar("D", bound=DType)
NumericT = TypeVar("NumericT", bound=Numeric)
RealT = TypeVar("RealT", bound=Real)
InexactT = TypeVar("InexactT", bound=Inexact)
FloatingT = TypeVar("FloatingT", bound=Floating)
ComplexT = TypeVar("ComplexT", bound=Complex)
IntegerT = TypeVar("IntegerT", bound=Integer)
BitsT = TypeVar("BitsT", bound=Integer | Bool)

HOST_DTYPES: tuple[AnyDType, ...] = (
    *Floating.__subclasses__(),
    *Integer.__subclasses__(),
    *Complex.__subclasses__(),
    Bool,
    String,
)
ALL_DTYPES: tuple[AnyDType, ...] = (*HOST_DTYPES, Resource, Variant)

_BY_NUMPY_NAME = {"object" if dtype is String else dtype.name: dtype for dtype in HOST_DTYPES}
_FAMILY_NAMES: dict[AnyDType, str] = {
    Numeric: "numbers",
    Real: "real numbers",
    Inexact: "floats or complex numbers",
    Integer: "integers",
    Floating: "floats",
    Complex: "complex numbers",
}


@lru_cache(maxsize=64)
def from_numpy(dtype: np.dtype[Any]) -> AnyDType:
    if dtype.kind in "SUT":
        return String
    if dtype.name not in _BY_NUMPY_NAME:
        raise DTypeError(f"NumPy's dtype {dtype} has no TensorFlow counterpart")
    return _BY_NUMPY_NAME[dtype.name]


def float_info(dtype: AnyDType) -> Any:
    """Like `np.finfo`, but also supports bfloat16."""
    if dtype is not BFloat16:
        return np.finfo(dtype.type)
    import ml_dtypes

    return ml_dtypes.finfo(dtype.type)


def as_dtype(dtype: object) -> AnyDType:
    """Check a user's `dtype=` argument."""
    if isinstance(dtype, _DTypeClass) and issubclass(dtype, ALL_DTYPES):
        return dtype
    raise DTypeError(f"dtype must be one of tfdsl's, such as td.Float32 (got {dtype!r})")


def check_dtype(op: str, dtype: AnyDType, family: Family, what: str = "it takes") -> None:
    """Raise unless `dtype` is in `family`. `what` may name an argument: "its indices must be"."""
    if not issubclass(dtype, family):
        members = family if isinstance(family, tuple) else (family,)
        allowed = " or ".join(_FAMILY_NAMES.get(member, member.__name__) for member in members)
        usual: tuple[AnyDType, ...] = (Float32, Int32, *ALL_DTYPES)
        target = next(d for d in usual if issubclass(d, family))
        raise DTypeError(
            f"Cannot apply {op} to {dtype}: {what} {allowed}",
            f"Convert it first, with td.astype(x, td.{target}).",
        )
