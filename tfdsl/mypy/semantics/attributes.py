"""The attributes of tensors, dicts, records and classes."""

from __future__ import annotations

import operator

from tfdsl.mypy.adapter.fullnames import QUEUE, TENSOR
from tfdsl.mypy.domain.joins import join, join_all
from tfdsl.mypy.domain.values import (
    ANY_DTYPE,
    UNKNOWN,
    Array,
    Channel,
    Choice,
    Class,
    Items,
    Many,
    Record,
    Table,
    Updater,
    Value,
    many,
    present,
)
from tfdsl.mypy.semantics.calls import member, replace_fields
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.registry import method_model, modelled
from tfdsl.mypy.semantics.rules import operate
from tfdsl.mypy.semantics.sequences import entry, table_values
from tfdsl.shapes.sizes import Dim, product, unknown_size


def attribute(frame: Frame, value: Value, name: str) -> Value:
    value = present(value)
    if isinstance(value, Choice):
        return join_all(attribute(frame, option, name) for option in value.options)
    if isinstance(value, Array):
        return _of_array(frame, value, name)
    if isinstance(value, Record) and name == "_replace":
        return modelled(lambda frame, **changes: replace_fields(frame, value, **changes))
    if isinstance(value, Channel):
        return method_model(QUEUE, name, value) or UNKNOWN
    if isinstance(value, Record) and (method := method_model(value.info.fullname, name, value)):
        return method
    if isinstance(value, Record | Class):
        return member(frame, value, name)
    if isinstance(value, Updater) and value.index:
        return modelled(lambda frame, new: _update(frame, value, name, new))
    if isinstance(value, Items) and name in value.fields:
        return value.items[value.fields.index(name)]
    if isinstance(value, Items | Many | Table) and name == "copy":
        return modelled(lambda frame: value)
    return _of_table(value, name) if isinstance(value, Table) else UNKNOWN


def _of_array(frame: Frame, array: Array, name: str) -> Value:
    if name == "shape":
        return _open_shape(array) if array.open else Items(array.shape, is_shape=True)
    if name in ("ndim", "size") and not array.open:
        return len(array.shape) if name == "ndim" else product(array.shape)
    if array.host:
        return UNKNOWN
    if name == "dtype":
        return array.dtype or ANY_DTYPE
    if name in ("T", "mT"):
        return operate(frame, operator.attrgetter(name), array)
    return Updater(array) if name == "at" else method_model(TENSOR, name, array) or UNKNOWN


def _open_shape(array: Array) -> Many:
    rank = unknown_size()

    def at(index: Dim) -> Dim:
        back = rank - index
        if isinstance(back, int) and 0 < back <= len(array.shape):
            return array.shape[-back]
        return unknown_size()

    return Many(at, rank, counts=True)


def _update(frame: Frame, updater: Updater, name: str, new: Value) -> Value:
    result = operate(
        frame, lambda x, i, v: getattr(x.at[i], name)(v), updater.array, *updater.index, new
    )
    # Whatever is put in, the shape stays.
    return result if isinstance(result, Array) and not result.open else updater.array


def _of_table(table: Table, name: str) -> Value:
    if name == "get":
        return modelled(lambda frame, key, default=None: join(entry(table, key), default))
    if name == "values":
        values = Items(tuple(table.entries.values()))
        return modelled(lambda frame: values if table.complete else many(table_values(table)))
    if name == "items":
        pairs = Items(tuple(map(Items, table.entries.items())))
        typical = many(Items((UNKNOWN, table_values(table))))
        return modelled(lambda frame: pairs if table.complete else typical)
    return UNKNOWN
