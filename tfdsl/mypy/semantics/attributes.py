"""Attribute access on tensors, dicts, records and classes."""

import operator

from tfdsl.mypy.adapter.fullnames import QUEUE, TENSOR
from tfdsl.mypy.domain.joins import join, join_all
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
    uniform_seq,
)
from tfdsl.mypy.semantics.calls import member, replace_fields
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.registry import as_function, method_model
from tfdsl.mypy.semantics.rules import apply_op
from tfdsl.mypy.semantics.sequences import dict_values, get_entry
from tfdsl.shapes.sizes import Dim, product, unknown_size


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
    if isinstance(value, Record) and (method := method_model(value.info.fullname, name, value)):
        return method
    if isinstance(value, Record | ClassValue):
        return member(frame, value, name)
    if isinstance(value, AtIndexer) and value.index:
        return as_function(lambda frame, new: _update(frame, value, name, new))
    if isinstance(value, FixedSeq) and name in value.fields:
        return value.items[value.fields.index(name)]
    if isinstance(value, Seq | DictValue) and name == "copy":
        return as_function(lambda frame: value)
    return _dict_attribute(value, name) if isinstance(value, DictValue) else UNKNOWN


def _array_attribute(frame: Frame, array: Array, name: str) -> Value:
    if name == "shape":
        return _open_shape(array) if array.open else FixedSeq(array.shape, is_shape=True)
    if name in ("ndim", "size") and not array.open:
        return len(array.shape) if name == "ndim" else product(array.shape)
    if array.host:
        return UNKNOWN
    if name == "dtype":
        return array.dtype or ANY_DTYPE
    if name in ("T", "mT"):
        return apply_op(frame, operator.attrgetter(name), array)
    return AtIndexer(array) if name == "at" else method_model(TENSOR, name, array) or UNKNOWN


def _open_shape(array: Array) -> SymbolicSeq:
    rank = unknown_size()

    def at(index: Dim) -> Dim:
        back = rank - index
        if isinstance(back, int) and 0 < back <= len(array.shape):
            return array.shape[-back]
        return unknown_size()

    return SymbolicSeq(at, rank, indexed=True)


def _update(frame: Frame, updater: AtIndexer, name: str, new: Value) -> Value:
    operands = updater.array, *updater.index, new
    result = apply_op(frame, lambda x, i, v: getattr(x.at[i], name)(v), *operands)
    # An update keeps the shape, even if the new value is unknown.
    return result if isinstance(result, Array) and not result.open else updater.array


def _dict_attribute(mapping: DictValue, name: str) -> Value:
    if name == "get":
        return as_function(lambda frame, key, default=None: join(get_entry(mapping, key), default))
    if name == "values":
        values = FixedSeq(tuple(mapping.entries.values()))
        summary = uniform_seq(dict_values(mapping))
        return as_function(lambda frame: values if mapping.complete else summary)
    if name == "items":
        pairs = FixedSeq(tuple(map(FixedSeq, mapping.entries.items())))
        summary = uniform_seq(FixedSeq((UNKNOWN, dict_values(mapping))))
        return as_function(lambda frame: pairs if mapping.complete else summary)
    return UNKNOWN
