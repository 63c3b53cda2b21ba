"""Models of NumPy's common constructors, random draws and rearrangements, which keep shapes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from attrs import evolve

import tfdsl as td
from tfdsl.core.dtypes import AnyDType, Bool, Float64, Int64
from tfdsl.mypy.adapter.annotations import NDARRAY
from tfdsl.mypy.domain.values import (
    ANY_FLOAT,
    UNKNOWN,
    Array,
    FixedSeq,
    Seq,
    Value,
    all_dims,
    is_dim,
    is_untyped,
    mark_integer,
)
from tfdsl.mypy.semantics import host
from tfdsl.mypy.semantics.fields import forget_shape
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.host import DTYPES_BY_NAME, as_array, by_rule, unknown_array
from tfdsl.mypy.semantics.numbers import is_number
from tfdsl.mypy.semantics.registry import MODELS, model
from tfdsl.mypy.semantics.sequences import iterate, known_items
from tfdsl.shapes.sizes import unknown_size

Model = Callable[..., Value]


def numpy_model(*names: str, method: str | None = None) -> Callable[[Model], Model]:
    """Register a model under the names that `numpy` exports, and for a method of its arrays."""
    return model(*(f"numpy.{name}" for name in names), *([f"{NDARRAY}.{method}"] if method else []))


def _dtype(given: Value, default: AnyDType | None = None) -> AnyDType | None:
    if given is None:
        return default
    name = given if isinstance(given, str) else getattr(getattr(given, "info", None), "name", "")
    for builtin, dtype in (("float", Float64), ("int", Int64), ("bool", Bool)):
        if given is MODELS[f"builtins.{builtin}"]:
            return dtype
    return given if isinstance(given, type) else DTYPES_BY_NAME.get(name)


def _with_shape(frame: Frame, shape: Value, dtype: AnyDType | None) -> Array:
    sizes = (shape,) if is_dim(shape) and not is_untyped(shape) else None
    sizes = known_items(iterate(frame, shape)) if isinstance(shape, Seq) else sizes
    if sizes is None:
        return unknown_array(dtype)
    dims = tuple(size if is_dim(size) else unknown_size() for size in sizes)
    for dim in dims:
        mark_integer(dim)
    return Array(dims, dtype, host=True)


@numpy_model("zeros", "ones", "empty")
def _zeros(frame: Frame, /, shape: Value, dtype: Value = None) -> Value:
    return _with_shape(frame, shape, _dtype(dtype, Float64))


@numpy_model("full")
def _full(frame: Frame, /, shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    return _with_shape(frame, shape, _dtype(dtype))


@numpy_model(
    "array",
    "asarray",
    "ascontiguousarray",
    "copy",
    "zeros_like",
    "ones_like",
    "empty_like",
    method="copy",
)
def _array(frame: Frame, value: Value, /, dtype: Value = None, *, copy: Value = None) -> Value:
    array = as_array(value)
    return array.replace(dtype=_dtype(dtype, array.dtype))


@numpy_model(method="astype")
def _astype(frame: Frame, array: Value, /, dtype: Value, *, copy: Value = True) -> Value:
    return as_array(array).replace(dtype=_dtype(dtype))


@numpy_model("eye", "identity")
def _eye(
    frame: Frame, rows: Value, columns: Value = None, /, *, k: Value = 0, dtype: Value = None
) -> Value:
    shape = FixedSeq((rows, rows if columns is None else columns))
    return _with_shape(frame, shape, _dtype(dtype, Float64))


@numpy_model("arange")
def _arange(frame: Frame, /, *bounds: Value, dtype: Value = None) -> Value:
    if not all_dims(bounds):
        return Array((unknown_size(),), _dtype(dtype), host=True)
    return by_rule(frame, td.arange, *bounds, dtype=_dtype(dtype, Int64))


@numpy_model("linspace", "logspace", "geomspace")
def _linspace(
    frame: Frame,
    /,
    start: Value,
    stop: Value,
    num: Value = 50,
    endpoint: Value = True,
    *,
    dtype: Value = None,
) -> Value:
    is_flat = is_number(start) and is_number(stop)
    return (
        _with_shape(frame, FixedSeq((num,)), _dtype(dtype, Float64)) if is_flat else unknown_array()
    )


@numpy_model("reshape", method="reshape")
def _reshape(frame: Frame, array: Value, /, *sizes: Value, shape: Value = None) -> Value:
    given = shape or (sizes[0] if len(sizes) == 1 else FixedSeq(sizes))
    wanted = _with_shape(frame, given, None)
    return unknown_array() if wanted.open else host.reshape(as_array(array), wanted.shape)


model(f"{NDARRAY}.resize")(lambda frame, array, /, *sizes, **options: forget_shape(array))
model("numpy.ravel", f"{NDARRAY}.ravel", f"{NDARRAY}.flatten")(
    lambda frame, array, /: host.reshape(as_array(array), (-1,))
)


@numpy_model("transpose", "permute_dims", method="transpose")
def _transpose(frame: Frame, array: Value, /, *order: Value, axes: Value = None) -> Value:
    axes = axes or (FixedSeq(order) if len(order) > 1 else order[0] if order else None)
    return host.transpose(frame, as_array(array), axes)


def _rearrange(
    op: Callable[..., Any], frame: Frame, value: Value, /, *args: Value, **options: Value
) -> Value:
    array = as_array(value)
    return by_rule(frame, op, array, *args, dtype=array.dtype, agrees=False, **options)


def _swapaxes(x: Any, a: int, b: int) -> Any:
    order = list(range(x.ndim))
    order[a], order[b] = order[b], order[a]
    return td.permute_dims(x, tuple(order))


def _repeat(x: Any, repeats: int, axis: int | None = None) -> Any:
    return td.repeat(td.reshape(x, (-1,)) if axis is None else x, repeats, axis=axis or 0)


def _tile(x: Any, reps: Any) -> Any:
    counts = tuple(reps) if isinstance(reps, tuple | list) else (reps,)
    x = x[(None,) * (len(counts) - x.ndim)]
    return td.tile(x, (1,) * (x.ndim - len(counts)) + counts)


def _pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: object = 0) -> Any:
    is_pair = isinstance(pad_width, tuple | list) and not isinstance(pad_width[0], tuple | list)
    return td.pad(x, [pad_width] * x.ndim if is_pair else pad_width)


numpy_model("expand_dims")(partial(_rearrange, lambda x, axis: td.expand_dims(x, axis)))
numpy_model("moveaxis")(partial(_rearrange, td.moveaxis))
numpy_model("swapaxes", method="swapaxes")(partial(_rearrange, _swapaxes))
numpy_model("repeat", method="repeat")(partial(_rearrange, _repeat))
numpy_model("tile")(partial(_rearrange, _tile))
numpy_model("pad")(partial(_rearrange, _pad))


@numpy_model("squeeze", method="squeeze")
def _squeeze(frame: Frame, value: Value, /, axis: Value = None) -> Value:
    array = as_array(value)
    if axis is not None:
        return by_rule(frame, td.squeeze, array, axis, dtype=array.dtype, agrees=True)
    if array.open or not all(isinstance(size, int) for size in array.shape):
        return unknown_array(array.dtype)
    return evolve(array, shape=tuple(size for size in array.shape if size != 1))


def _join(
    op: Callable[..., Any], frame: Frame, arrays: Value, /, axis: Value = 0, **options: Value
) -> Value:
    sequence = iterate(frame, arrays)
    if isinstance(sequence, FixedSeq):
        sequence = FixedSeq(tuple(map(as_array, sequence.items)), mutable=True)
    dtype = None if options else as_array(sequence).dtype
    return by_rule(frame, op, sequence, axis, dtype=dtype, agrees=axis is not None)


def _at_least(rank: int, arrays: list[Any], axis: int = 0) -> list[Any]:
    return [
        x if x.ndim >= rank else td.expand_dims(_at_least(rank - 1, [x])[0], axis) for x in arrays
    ]


_JOINS: dict[str, Callable[[Any, int], Any]] = {
    "stack": lambda xs, axis: td.stack(xs, axis=axis),
    "concatenate": lambda xs, axis: td.concat(xs, axis=axis),
    "concat": lambda xs, axis: td.concat(xs, axis=axis),
    "vstack": lambda xs, _: td.concat(_at_least(2, xs), axis=0),
    "hstack": lambda xs, _: td.concat(_at_least(1, xs), axis=int(xs[0].ndim > 1)),
    "column_stack": lambda xs, _: td.concat(_at_least(2, xs, 1), axis=1),
}
for _name, _op in _JOINS.items():
    numpy_model(_name)(partial(_join, _op))


def _reduce(
    name: str,
    frame: Frame,
    value: Value,
    /,
    axis: Value = None,
    *,
    keepdims: Value = False,
    **options: Value,
) -> Value:
    array = as_array(value)
    kept = array.dtype if name in ("max", "min") else host.float_dtype(array)
    dtype = Int64 if name.startswith("arg") else Bool if name in ("any", "all") else kept
    result = by_rule(
        frame,
        td.sum,
        array,
        axis=axis,
        keepdims=keepdims,
        dtype=None if options else dtype,
        agrees=True,
    )
    # A scalar is no array, and its type says enough.
    return UNKNOWN if isinstance(result, Array) and not result.shape and not result.open else result


for _name in ("sum", "mean", "std", "var", "prod", "max", "min", "argmax", "argmin", "any", "all"):
    numpy_model(_name, method=_name)(partial(_reduce, _name))


@numpy_model(
    "sqrt",
    "exp",
    "log",
    "log2",
    "log1p",
    "cos",
    "sin",
    "tanh",
    "abs",
    "sign",
    "floor",
    "ceil",
    "square",
    "maximum",
    "minimum",
    "power",
    "clip",
    "round",
    method="clip",
)
def _elementwise(frame: Frame, /, *values: Value) -> Value:
    if all(map(is_number, values)):
        # For a Python number, NumPy's stubs give the result only as `Any`.
        return ANY_FLOAT if len(values) == 1 else UNKNOWN
    if not any(isinstance(value, Array | Seq) for value in values):
        return UNKNOWN
    given = [value for value in values if value is not None]
    return host.broadcast(*given, dtype=host.float_dtype(*given))


model("numpy.where")(
    lambda frame, test, a, b, /: host.broadcast(test, a, b, dtype=host.float_dtype(a, b))
)
model("numpy.matmul")(lambda frame, a, b, /: host.binary(frame, "@", a, b))


def _draw(
    parameters: int, dtype: AnyDType | None, frame: Frame, /, *args: Value, **options: Value
) -> Value:
    """A distribution whose `size` comes after this many `parameters`."""
    size = options.pop("size", args[parameters] if len(args) > parameters else None)
    dtype = _dtype(
        options.pop("dtype", args[parameters + 1] if len(args) > parameters + 1 else None), dtype
    )
    if size is not None:
        return _with_shape(frame, size, dtype)
    given = [value for value in (*args[:parameters], *options.values()) if value is not None]
    return UNKNOWN if all(map(is_number, given)) else host.broadcast(*given, dtype=dtype)


def _rand(frame: Frame, /, *sizes: Value) -> Value:
    return _with_shape(frame, FixedSeq(sizes), Float64) if sizes else ANY_FLOAT


def _permutation(frame: Frame, x: Value, /) -> Value:
    return _with_shape(frame, x, Int64) if is_dim(x) else as_array(x)


def _choice(
    frame: Frame, /, a: Value, size: Value = None, replace: Value = True, p: Value = None
) -> Value:
    pool = Array((0,), Int64) if is_dim(a) else as_array(a)
    drawn = _with_shape(frame, size, pool.dtype)
    if size is None or pool.open or drawn.open:
        return UNKNOWN
    return evolve(drawn, shape=(*drawn.shape, *pool.shape[1:]))


_DRAWS: dict[str, Model] = {
    **dict.fromkeys(("random", "random_sample", "standard_normal"), partial(_draw, 0, Float64)),
    **dict.fromkeys(("normal", "uniform", "gamma", "beta", "laplace"), partial(_draw, 2, Float64)),
    **dict.fromkeys(("randint", "integers", "binomial"), partial(_draw, 2, Int64)),
    **dict.fromkeys(("rand", "randn"), _rand),
    "exponential": partial(_draw, 1, Float64),
    "poisson": partial(_draw, 1, Int64),
    "permutation": _permutation,
    "choice": _choice,
}
_GENERATOR, _RANDOM_STATE = "numpy.random._generator.Generator", "numpy.random.mtrand.RandomState"


def _as_method(draw: Model) -> Model:
    return lambda frame, generator, /, *args, **options: draw(frame, *args, **options)


for _name, _model in _DRAWS.items():
    if _name != "integers":
        model(f"numpy.random.{_name}")(_model)
        model(f"{_RANDOM_STATE}.{_name}")(_as_method(_model))
    if _name not in ("rand", "randn", "randint", "random_sample"):
        model(f"{_GENERATOR}.{_name}")(_as_method(_model))
