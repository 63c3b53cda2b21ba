"""Discrete Fourier transforms. The n-dimensional ones transform one axis at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, TypeAlias, overload

from tfdsl.core.dtypes import AnyDType, Complex, Complex64, Complex128, ComplexT, Float32, Float64
from tfdsl.core.ir.axis_rules import along
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import Op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops.elementwise import real_dtype
from tfdsl.ops.lowering.dtypes import to_dtype
from tfdsl.ops.lowering.shapes import permute, sizes_of
from tfdsl.ops.parts import conj
from tfdsl.shapes.axes import check_min_rank, normalize_axes, normalize_axis, replace_axis
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most
from tfdsl.shapes.sizes import Dim
from tfdsl.shapes.symbolic import as_dim, as_dims
from tfdsl.shapes.text import show

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Ints: TypeAlias = Sequence[int] | None

# A forward transform is scaled by `n ** exponent`. TensorFlow scales only the inverse.
_NORM_EXPONENTS = {"backward": 0.0, "ortho": -0.5, "forward": -1.0}
_FLOATS = (Float32, Float64)


def _resize_last_axis(tf: Any, x: Any, size: Any) -> Any:
    *rest, old = sizes_of(tf, x)
    if isinstance(size, int) and isinstance(old, int) and size == old:
        return x
    return tf.concat([x, tf.zeros([*rest, tf.maximum(size - old, 0)], x.dtype)], -1)[..., :size]


def _lower(tf: Any, x: Any, *, kind: str, axis: int, n: Any, exponent: float) -> Any:
    last = x.shape.rank - 1
    swap = [last if i == axis else axis if i == last else i for i in range(last + 1)]
    x = _resize_last_axis(tf, permute(tf, x, swap), n // 2 + 1 if kind == "irfft" else n)
    y = getattr(tf.signal, kind)(x, *([[n]] if kind.endswith("rfft") else []))
    if exponent:
        y *= to_dtype(tf, tf.cast(n, tf.float64) ** exponent, y.dtype)
    return permute(tf, y, swap)


@cache
def _fft_op(name: str) -> Op:
    return Op(name, _lower, axes=along(), xla=True)


def _norm_exponent(op: str, kind: str, norm: str, hermitian: bool) -> float:
    if norm not in _NORM_EXPONENTS:
        raise ValueError(
            f'The norm of {op} must be "backward", "ortho" or "forward" (got {norm!r})'
        )
    # A Hermitian transform runs TensorFlow's kernel for the opposite direction.
    exponent = -1 - _NORM_EXPONENTS[norm] if hermitian else _NORM_EXPONENTS[norm]
    return -exponent if kind.startswith("i") else exponent


def _transform(
    op: str, kind: str, x: Any, n: Dim | None, axis: int, norm: str, *, hermitian: bool = False
) -> Built[Any]:
    x = tensor(op, x, _FLOATS if kind == "rfft" else Complex)
    axis = normalize_axis(op, x._shape, axis)
    size = x._shape[axis]
    n = as_dim(n, f"The n of {op}") if n is not None else 2 * size - 2 if kind == "irfft" else size
    if not at_most(1, n):
        raise ShapeError(
            f"Cannot apply {op} on axis {axis} of {show(x._shape)}: "
            f"it needs at least 1 point, and has {n}"
        )
    dtype: AnyDType = real_dtype(x._dtype) if kind == "irfft" else x._dtype
    if kind == "rfft":
        dtype = Complex64 if x._dtype is Float32 else Complex128
    shape = replace_axis(x._shape, axis, (n // 2 + 1 if kind == "rfft" else n,))
    exponent = _norm_exponent(op, kind, norm, hermitian)
    return apply(_fft_op(op), (x,), shape, dtype, kind=kind, axis=axis, n=n, exponent=exponent)


def _transform_many(last: str, other: str, x: Any, s: Ints, axes: Ints, norm: str) -> Built[Any]:
    """Apply the transform `last` on the last of `axes`, and `other` on the rest."""
    op = f"{last}n"
    result: AnyTensor = tensor(op, x, _FLOATS if last == "rfft" else Complex)
    prefix = f"Cannot apply {op} to {show(result._shape)}"
    check_min_rank(op, result._shape, 1)
    if s is not None and axes is None:
        raise ShapeError(f"{prefix}: s needs axes, to say which axis has each size")
    indices = normalize_axes(op, result._shape, axes)
    sizes = (-1,) * len(indices) if s is None else as_dims(s, f"The s of {op}")
    if len(sizes) != len(indices) or not indices:
        raise ShapeError(f"{prefix}: it needs at least one axis, and one size in s for each")
    lengths = [result._shape[i] if n == -1 else n for n, i in zip(sizes, indices, strict=True)]
    steps = [(other, n, axis) for n, axis in zip(lengths[:-1], indices[:-1], strict=True)]
    # The real axis is the first to be transformed, and the last to be transformed back.
    steps.insert(0 if last == "rfft" else len(steps), (last, lengths[-1], indices[-1]))
    for kind, n, axis in steps:
        result = built = _transform(op, kind, result, None if s is None else n, axis, norm)
    return built


def fft(
    x: Of[ComplexT], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[ComplexT]:
    """The discrete Fourier transform along `axis`, which is first truncated or zero-padded to `n`.

    `norm` names the direction that is scaled by `1/n`: "backward" for the inverse, or "forward".
    "ortho" scales both by `1/sqrt(n)`. `n` and `norm` mean the same in the other transforms.

    >>> td.fft.fft(td.ones(2, td.Complex64)).numpy()
    array([2.+0.j, 0.+0.j], dtype=complex64)
    """
    return _transform("fft", "fft", x, n, axis, norm)


def ifft(
    x: Of[ComplexT], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[ComplexT]:
    """The inverse of `fft`."""
    return _transform("ifft", "ifft", x, n, axis, norm)


@overload
def rfft(
    x: Of[Float32], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Complex64]: ...
@overload
def rfft(
    x: Of[Float64], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Complex128]: ...
def rfft(
    x: Of[Any], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Any]:
    """`fft` of real input. Only the `n//2 + 1` non-negative frequencies are returned.

    >>> td.fft.rfft(td.ones((3, 8))).shape
    (3, 5)
    """
    return _transform("rfft", "rfft", x, n, axis, norm)


@overload
def irfft(
    x: Of[Complex64], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Float32]: ...
@overload
def irfft(
    x: Of[Complex128], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Float64]: ...
def irfft(
    x: Of[Any], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Any]:
    """The inverse of `rfft`. `n` is the size of the result, and must be given if that is odd."""
    return _transform("irfft", "irfft", x, n, axis, norm)


@overload
def hfft(
    x: Of[Complex64], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Float32]: ...
@overload
def hfft(
    x: Of[Complex128], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Float64]: ...
def hfft(
    x: Of[Any], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Any]:
    """`fft` of a Hermitian-symmetric signal of size `n`, given its first half. It is real."""
    return _transform(
        "hfft", "irfft", conj(tensor("hfft", x, Complex)), n, axis, norm, hermitian=True
    )


@overload
def ihfft(
    x: Of[Float32], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Complex64]: ...
@overload
def ihfft(
    x: Of[Float64], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Complex128]: ...
def ihfft(
    x: Of[Any], /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Built[Any]:
    """The inverse of `hfft`."""
    return conj(_transform("ihfft", "rfft", x, n, axis, norm, hermitian=True))


def fftn(
    x: Of[ComplexT], /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Built[ComplexT]:
    """`fft` along each of `axes`, or all axes. `s` gives the `n` for each, or -1 for its size."""
    return _transform_many("fft", "fft", x, s, axes, norm)


def ifftn(
    x: Of[ComplexT], /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Built[ComplexT]:
    """The inverse of `fftn`."""
    return _transform_many("ifft", "ifft", x, s, axes, norm)


@overload
def rfftn(
    x: Of[Float32], /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Built[Complex64]: ...
@overload
def rfftn(
    x: Of[Float64], /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Built[Complex128]: ...
def rfftn(
    x: Of[Any], /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Built[Any]:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    return _transform_many("rfft", "fft", x, s, axes, norm)


@overload
def irfftn(
    x: Of[Complex64], /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Built[Float32]: ...
@overload
def irfftn(
    x: Of[Complex128], /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Built[Float64]: ...
def irfftn(
    x: Of[Any], /, *, s: Ints = None, axes: Ints = None, norm: Norm = "backward"
) -> Built[Any]:
    """The inverse of `rfftn`."""
    return _transform_many("irfft", "ifft", x, s, axes, norm)
