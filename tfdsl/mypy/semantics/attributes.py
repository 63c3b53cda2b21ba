"""Attribute access on tensors, dicts, records and classes."""

import operator

from tfdsl.mypy.adapter.annotations import NDARRAY
from tfdsl.mypy.adapter.fullnames import QUEUE, TENSOR
from tfdsl.mypy.domain.joins import join_all
from tfdsl.mypy.domain.values import (
    ANY_DTYPE,
    UNKNOWN,
    Array,
    AtIndexer,
    ClassValue,
    DictValue,
    FixedSeq,
    QueueValue,
    Record,
    Seq,
    SymbolicSeq,
    UnionValue,
    Value,
    non_none,
)
from tfdsl.mypy.semantics import host
from tfdsl.mypy.semantics.calls import member, replace_fields
from tfdsl.mypy.semantics.containers import container_method
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.registry import MODELS, as_function, inherited_model, method_model
from tfdsl.mypy.semantics.rules import apply_op
from tfdsl.shapes.sizes import Dim, product, symbols_of, unknown_size


def attribute(frame: Frame, value: Value, name: str) -> Value:
    value = non_none(value)
    if isinstance(value, UnionValue):
        return join_all(attribute(frame, option, name) for option in value.options)
    if isinstance(value, Array):
        return _array_attribute(frame, value, name)
    if isinstance(value, Record) and name == "_replace":
        return as_function(lambda frame, **changes: replace_fields(frame, value, **changes))
    if isinstance(value, QueueValue):
        return method_model(QUEUE, name, value) or UNKNOWN
    if isinstance(value, Record) and (method := inherited_model(value, name)):
        return method
    if isinstance(value, ClassValue) and f"{value.info.fullname}.{name}" in MODELS:
        return MODELS[f"{value.info.fullname}.{name}"]
    if isinstance(value, Record | ClassValue):
        return member(frame, value, name)
    if isinstance(value, AtIndexer) and value.index:
        return as_function(lambda frame, new: _update(frame, value, name, new))
    if isinstance(value, FixedSeq) and name in value.fields:
        return value.items[value.fields.index(name)]
    if isinstance(value, Seq | DictValue):
        return container_method(value, name)
    return UNKNOWN


def _array_attribute(frame: Frame, array: Array, name: str) -> Value:
    if name in ("shape", "ndim") and any(s.pack for s in symbols_of(array.shape)):
        # Slicing and unpacking a shape work alike at each rank, but counting its axes does not.
        frame.target.reads_rank |= name == "ndim"
    if name == "shape":
        return _open_shape(array) if array.open else FixedSeq(array.shape, is_shape=True)
    if name in ("ndim", "size") and not array.open:
        return len(array.shape) if name == "ndim" else product(array.shape)
    if name == "dtype":
        return array.dtype or ANY_DTYPE
    if array.host:
        if name == "T":
            return host.transpose(frame, array, None)
        return method_model(NDARRAY, name, array) or UNKNOWN
    if name in ("T", "mT"):
        return apply_op(frame, operator.attrgetter(name), array)
    return AtIndexer(array) if name == "at" else method_model(TENSOR, name, array) or UNKNOWN


def _open_shape(array: Array) -> SymbolicSeq:
    """The sizes are the same at each reading, and for all arrays that share their leading axes."""
    lead = array.leading()
    if lead.rank is None:
        lead.rank = unknown_size()
    rank = lead.rank + len(array.shape)

    def at(index: Dim) -> Dim:
        back = rank - index
        if isinstance(back, int) and 0 < back <= len(array.shape):
            return array.shape[-back]
        # Which axis this is depends on the rank, unless both arrays have as many known ones.
        return lead.sizes.setdefault((index, len(array.shape)), unknown_size())

    return SymbolicSeq(at, rank, indexed=True, is_shape=True)


def _update(frame: Frame, updater: AtIndexer, name: str, new: Value) -> Value:
    operands = updater.array, *updater.index, new
    result = apply_op(frame, lambda x, i, v: getattr(x.at[i], name)(v), *operands)
    # An update keeps the shape, even if the new value is unknown.
    return result if isinstance(result, Array) and not result.open else updater.array
