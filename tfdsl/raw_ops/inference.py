"""The shapes and dtypes of a raw op's results, from TensorFlow's own inference.

TensorFlow has no symbolic sizes, so inference is repeated with probe values in their place. An axis
that equals an input size in every probe is assumed to be that size, which is checked at run time.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import frozen

from tfdsl.core.dtypes import AnyDType, Integer
from tfdsl.core.ir.ops import DATA
from tfdsl.core.ir.resources import is_handle
from tfdsl.core.operands import literal_value
from tfdsl.core.tensor import AnyTensor, host_copy
from tfdsl.raw_ops.attributes import EmbeddedArray
from tfdsl.raw_ops.definitions import Definition
from tfdsl.raw_ops.lowering import AttributeValues, Counts, emit
from tfdsl.raw_ops.quantized import BY_NAME
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Dim, Expr, Symbol, evaluate, symbols_of
from tfdsl.shapes.text import show_all
from tfdsl.shapes.unranked import UNRANKED, known_axes

# Integer inputs of up to this many elements may be sizes or axes, so inference sees their values.
MAX_CONSTANT = 256
_LARGE_PROBES = ((1009, 102), (2503, 214))
_NODE = re.compile(r" for '\{\{node.*", re.DOTALL)

# None for an unknown size, and for an unknown rank.
Inferred: TypeAlias = tuple[Dim | None, ...] | None


class Input(NamedTuple):
    tensor: AnyTensor
    is_ref: bool = False
    # Set if the input was a list of sizes, some of them symbolic.
    sizes: tuple[Dim, ...] | None = None


class _Spec(NamedTuple):
    dtype: AnyDType
    shape: tuple[int | None, ...] | None
    is_ref: bool
    # Creates the input, if its value or resource is known as well as its shape.
    make: Callable[[Any], Any] | None


@frozen
class _Handle:
    create: Callable[[Any, str], Any]

    def __call__(self, tf: Any) -> Any:
        return self.create(tf, "handle")


def _spec(given: Input, values: Mapping[Symbol, int] | None) -> _Spec:
    def number(size: Dim) -> int | None:
        if isinstance(size, int):
            return size
        return None if values is None else evaluate(size, values.__getitem__)

    x, make = given.tensor, None
    shape = None if x._shape is UNRANKED else tuple(map(number, x._shape))
    if is_handle(x) and not given.is_ref:
        return _Spec(x._dtype, shape, False, _Handle(x._node.payload.create))
    if given.sizes is not None and values is not None:
        make = EmbeddedArray(np.reshape(list(map(number, given.sizes)), x.shape), x._dtype)
    elif issubclass(x._dtype, Integer) and x._node.op is DATA and x.size <= MAX_CONSTANT:
        make = EmbeddedArray(host_copy(x), x._dtype)
    elif literal_value(x) is not None:
        make = EmbeddedArray(np.array(literal_value(x), x._dtype.type), x._dtype)
    return _Spec(x._dtype, shape, given.is_ref, make)


@lru_cache(maxsize=4096)
def _infer_static(
    op: Definition, specs: tuple[_Spec, ...], counts: Counts, settings: AttributeValues
) -> tuple[tuple[tuple[Inferred, AnyDType], ...], ...]:
    tf = tensorflow()

    def make_input(spec: _Spec) -> Any:
        if spec.is_ref:
            return tf.raw_ops.VariableV2(shape=spec.shape, dtype=spec.dtype.name)
        if spec.make is not None:
            return spec.make(tf)
        return tf.raw_ops.Placeholder(dtype=spec.dtype.name, shape=spec.shape)

    def read(y: Any) -> tuple[Inferred, AnyDType]:
        return None if y.shape.rank is None else tuple(y.shape), BY_NAME[y.dtype.base_dtype.name]

    with tf.Graph().as_default():
        result = emit(tf, op, list(map(make_input, specs)), counts, settings, lambda f: f.key)
    groups = [] if isinstance(result, tf.Operation) else [tf.nest.flatten(ys) for ys in result]
    return tuple(tuple(read(y) for y in ys if tf.is_tensor(y)) for ys in groups)


def _probe_sizes(symbols: Sequence[Symbol]) -> list[dict[Symbol, int]]:
    """Two sets of large sizes, and small ones to expose a result such as `min(n, 3)`."""
    large = [{s: start + step * i for i, s in enumerate(symbols)} for start, step in _LARGE_PROBES]
    return [*large, dict.fromkeys(symbols, 1), dict.fromkeys(symbols, 0)]


def _match_size(
    found: Sequence[tuple[Any, Mapping[Symbol, int]]], sizes: Sequence[Dim]
) -> Dim | None:
    for size in (found[0][0], *sizes):
        if size is not None and all(evaluate(size, at.__getitem__) == n for n, at in found):
            return size
    return None


def infer(
    op: Definition, inputs: Sequence[Input], counts: Counts, settings: AttributeValues
) -> list[list[tuple[Inferred, AnyDType]]]:
    """Return the shape and dtype of each tensor in each output of `op`."""

    def infer_at(values: Mapping[Symbol, int] | None) -> Any:
        return _infer_static(op, tuple(_spec(given, values) for given in inputs), counts, settings)

    try:
        static = infer_at(None)
    except (TypeError, ValueError) as error:
        shapes = f" to {show_all(given.tensor._shape for given in inputs)}" if inputs else ""
        reason = _NODE.sub("", str(error)).strip()
        raise ShapeError(f"Cannot apply {op.name}{shapes}: {reason}") from None
    axes = [n for given in inputs for n in (*known_axes(given.tensor._shape), *(given.sizes or ()))]
    sizes = [size for size in dict.fromkeys(axes) if isinstance(size, Expr)]
    probed = []
    for number, values in enumerate(_probe_sizes(symbols_of(sizes)) if sizes else ()):
        try:
            probed.append((infer_at(values), values))
        except (ValueError, ZeroDivisionError):
            if number < len(_LARGE_PROBES):
                probed = []
                break

    def with_symbols(shape: Inferred, output: int, item: int) -> Inferred:
        tried = [(result[output][item][0], values) for result, values in probed]
        if shape is None or not tried or any(len(s or ()) != len(shape) for s, _ in tried):
            return shape
        return tuple(
            _match_size([(s[axis], at) for s, at in tried], sizes) if size is None else size
            for axis, size in enumerate(shape)
        )

    return [
        [(with_symbols(shape, i, j), dtype) for j, (shape, dtype) in enumerate(group)]
        for i, group in enumerate(static)
    ]
