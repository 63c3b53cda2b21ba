"""Turns the arguments of a raw op into tensors of the dtypes that it asks for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfdsl.core.dtypes import AnyDType, Resource
from tfdsl.core.ir.ops import HANDLE
from tfdsl.core.ir.resources import READ
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import flatten
from tfdsl.effects.variables import check_variable, handle_of
from tfdsl.ops.inputs import asarray
from tfdsl.ops.joining import stack
from tfdsl.raw_ops.attributes import need_allowed
from tfdsl.raw_ops.definitions import Definition, Port
from tfdsl.raw_ops.inference import Input
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.symbolic import SymbolicSize, as_dim, is_integer
from tfdsl.shapes.text import join_with_and


def _items(op: Definition, port: Port, value: Any) -> list[Any]:
    if not port.is_list:
        return [value]
    if not isinstance(value, list | tuple):
        raise TypeError(
            f'"{port.name}" of {op.name} must be a list of tensors (got {type(value).__name__})'
        )
    atoms = flatten(value)[0]
    return atoms if atoms and all(isinstance(x, Tensor) for x in atoms) else list(value)


def _guard_lengths(op: Definition, lists: Sequence[Sequence[Any]]) -> None:
    tied = defaultdict(list)
    for port, items in zip(op.inputs, lists, strict=True):
        if port.is_list:
            tied[port.number_attr or port.type_list_attr].append((port.name, len(items)))
    for attribute, lengths in tied.items():
        if len({length for _, length in lengths}) > 1:
            found = join_with_and(f'{length} in "{name}"' for name, length in lengths)
            raise ShapeError(
                f'The lists of {op.name} that share the attribute "{attribute}" must be equally '
                f"long (got {found})"
            )


def _from_python(value: Any, dtype: AnyDType | None) -> Input:
    def convert(item: Any) -> AnyTensor:
        return asarray(item) if dtype is None else asarray(item, dtype)

    atoms = flatten(value)[0]
    if not any(isinstance(atom, SymbolicSize) for atom in atoms):
        return Input(convert(value))
    sizes = tuple(as_dim(n, "A size") for n in atoms) if all(map(is_integer, atoms)) else None

    def nested(item: Any) -> AnyTensor:
        return stack(list(map(nested, item))) if isinstance(item, list | tuple) else convert(item)

    return Input(nested(value), sizes=sizes)


class _Binder:
    """Gives each type attribute one dtype."""

    def __init__(self, op: Definition) -> None:
        self._op = op
        self._bound: dict[Any, tuple[AnyDType, str]] = {}

    def take(self, port: Port, position: int, value: Any) -> Input:
        op, key = self._op, port.type_attr or (port.type_list_attr, position)
        subject = f'"{port.name}" of {op.name}'
        attribute = op.attributes.get(port.type_attr or port.type_list_attr)
        wanted, source = self._bound.get(key, (port.dtype, ""))
        if port.is_variable:
            check_variable(subject, value)
        if port.dtype is Resource and isinstance(value, Tensor) and value._node.op is READ:
            value = handle_of(check_variable(subject, value))
        given = None
        if isinstance(value, Tensor | np.ndarray | np.generic):
            given = Input(asarray(value), port.is_ref)
        elif wanted is None and attribute and attribute.default_dtype:
            with suppress(DTypeError):
                given = _from_python(value, attribute.default_dtype)
        given = given or _from_python(value, wanted)
        dtype = given.tensor._dtype
        if wanted not in (None, dtype):
            raise DTypeError(
                f"{subject} must have dtype {wanted}{source} (got {dtype})",
                f"Dtypes are never promoted. Use td.astype(x, td.{wanted}).",
            )
        if attribute is not None:
            need_allowed(f"The dtype of {subject}", attribute, dtype)
            self._bound.setdefault(key, (dtype, f', as "{port.name}" has'))
        return given


def convert_inputs(op: Definition, values: Sequence[Any]) -> list[list[Input]]:
    """One list for each input. Python numbers take the dtype that the tensors beside them have."""
    lists = [_items(op, port, value) for port, value in zip(op.inputs, values, strict=True)]
    _guard_lengths(op, lists)
    binder = _Binder(op)
    places = [(i, j) for i, items in enumerate(lists) for j in range(len(items))]
    places.sort(key=lambda at: not hasattr(lists[at[0]][at[1]], "dtype"))
    for i, j in places:
        lists[i][j] = binder.take(op.inputs[i], j, lists[i][j])
    return lists


def is_variable_handle(x: AnyTensor) -> bool:
    return x._node.op is HANDLE and bool(x._node.payload.is_variable)
