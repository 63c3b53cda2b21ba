"""The array API standard's namespace, which `x.__array_namespace__()` gives to other libraries.

Its functions are those of `td`, with the standard's `copy=` and `device=` added. Your own code
should use `td`, which the mypy plugin checks.

>>> x = td.ones((2, 3))
>>> xp = x.__array_namespace__()
>>> xp.astype(x, xp.float64, copy=False).dtype
tfdsl.Float64
"""

import builtins
import inspect
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tfdsl as td
from tfdsl.core.boundary import public
from tfdsl.core.dtypes import AnyDType, as_dtype
from tfdsl.core.tensor import AnyTensor

__array_api_version__ = "2025.12"
# Later versions only add to these.
_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)

e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None

_DTYPES = {
    dtype.name: dtype
    for dtype in (
        *(td.Bool, td.Int8, td.Int16, td.Int32, td.Int64, td.UInt8, td.UInt16, td.UInt32),
        *(td.UInt64, td.Float32, td.Float64, td.Complex64, td.Complex128),
    )
}
# Only the standard's names. A library that found `pad`, say, would take it for NumPy's.
_UNCHANGED = """
    abs acos acosh add all any argmax argmin argsort asin asinh atan atan2 atanh bitwise_and
    bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor broadcast_arrays
    broadcast_shapes broadcast_to can_cast ceil clip concat conj copysign cos cosh count_nonzero
    cumulative_prod cumulative_sum diff divide equal exp expand_dims expm1 finfo flip floor
    floor_divide greater greater_equal hypot iinfo imag isdtype isfinite isin isinf isnan less
    less_equal linalg log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor
    matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply negative
    nextafter nonzero not_equal permute_dims positive pow prod real reciprocal remainder repeat
    result_type roll round searchsorted sign signbit sin sinh sort sqrt square squeeze stack std
    subtract sum take take_along_axis tan tanh tensordot tile tril triu trunc unique_all
    unique_counts unique_inverse unique_values unstack var vecdot where
"""
_CREATION = "arange empty empty_like eye full full_like linspace ones ones_like zeros zeros_like"


def _check_version(version: str | None) -> None:
    if version not in (None, *_VERSIONS):
        raise ValueError(f"api_version must be one of {list(_VERSIONS)} (got {version!r})")


def _place(x: AnyTensor, device: str | None) -> AnyTensor:
    """Unlike `td.to_device`, this runs nothing, so it also works in a trace."""
    if device is None or (isinstance(device, str) and device == x.device):
        return x
    with td.device(device):
        return td.render(x)


def _add_device(create: Callable[..., AnyTensor]) -> Callable[..., AnyTensor]:
    def create_on(*args: Any, device: str | None = None, **kwargs: Any) -> AnyTensor:
        return _place(create(*args, **kwargs), device)

    signature = inspect.signature(create)
    device = inspect.Parameter("device", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = [*signature.parameters.values(), device]
    vars(create_on)["__signature__"] = signature.replace(parameters=parameters)
    create_on.__name__ = create_on.__qualname__ = create.__name__
    create_on.__doc__ = f"`td.{create.__name__}`, on `device`."
    return public(create_on)


def _check_copy(caller: str, copy: builtins.bool | None, reason: str) -> None:
    if copy is False:
        raise ValueError(f"Cannot apply {caller} with copy=False: {reason}")


@public
def asarray(
    obj: Any,
    /,
    *,
    dtype: AnyDType | None = None,
    device: str | None = None,
    copy: builtins.bool | None = None,
) -> AnyTensor:
    """`td.asarray`, but `dtype` also converts a tensor. A tensor is as good as its own copy."""
    if not isinstance(obj, td.Tensor):
        _check_copy("asarray", copy, "a tensor is immutable, so it cannot share other memory")
        return _place(td.asarray(obj) if dtype is None else td.asarray(obj, dtype), device)
    if dtype is not None and as_dtype(dtype) is not obj.dtype:
        _check_copy("asarray", copy, f"it must convert {obj.dtype} to {dtype}")
        obj = td.astype(obj, dtype)
    return _place(obj, device)


@public
def astype(
    x: AnyTensor, dtype: AnyDType, /, *, copy: builtins.bool = True, device: str | None = None
) -> AnyTensor:
    """`td.astype`. With `copy=False`, a tensor that has the dtype is returned as it is."""
    return _place(x if not copy and x.dtype is dtype else td.astype(x, dtype), device)


@public
def from_dlpack(
    x: object, /, *, device: str | None = None, copy: builtins.bool | None = None
) -> AnyTensor:
    """`td.from_dlpack`, which copies anything but a tensor."""
    if isinstance(x, td.Tensor):
        return _place(x, device)
    _check_copy("from_dlpack", copy, "a tensor is immutable, so it cannot share other memory")
    return _place(td.from_dlpack(x), device)


@public
def reshape(
    x: AnyTensor, /, shape: tuple[int, ...], *, copy: builtins.bool | None = None
) -> AnyTensor:
    """`td.reshape`. Nothing can tell whether an immutable tensor was copied."""
    return td.reshape(x, shape)


class __array_namespace_info__:
    """The standard's questions about devices and dtypes. They are the same on every device."""

    def capabilities(self) -> dict[str, Any]:
        # TensorFlow slices at most 8 axes.
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 8}

    def default_device(self) -> None:
        """None: TensorFlow places each op."""

    def devices(self) -> tuple[str, ...]:
        return tuple(td.devices())

    def default_dtypes(self, *, device: str | None = None) -> dict[str, AnyDType]:
        floats = {"real floating": td.Float32, "complex floating": td.Complex64}
        return {**floats, "integral": td.Int32, "indexing": td.Int32}

    def dtypes(
        self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, AnyDType]:
        return {name: x for name, x in _DTYPES.items() if kind is None or td.isdtype(x, kind)}


fft = ModuleType(f"{__name__}.fft", td.fft.__doc__)
vars(fft).update({name: getattr(td.fft, name) for name in td.fft.__all__})
vars(fft).update(fftfreq=_add_device(td.fft.fftfreq), rfftfreq=_add_device(td.fft.rfftfreq))

# These hide `bool`, `abs`, `all` and other builtins from the functions above.
globals().update(_DTYPES)
globals().update({name: getattr(td, name) for name in _UNCHANGED.split()})
globals().update({name: _add_device(getattr(td, name)) for name in _CREATION.split()})

__all__ = ["asarray", "astype", "e", "fft", "from_dlpack", "inf", "nan", "newaxis", "pi", "reshape"]
__all__ += [*_DTYPES, *_UNCHANGED.split(), *_CREATION.split()]
