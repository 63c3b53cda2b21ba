"""Converts the arguments of a raw op to tensors of the dtypes that it requires."""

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
from tfdsl.raw_ops.attributes import check_allowed
from tfdsl.raw_ops.definitions import ArgDef, Definition
from tfdsl.raw_ops.inference import Input
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.symbolic import SymbolicSize, as_dim, is_integer
from tfdsl.shapes.text import join_with_and


def _items(op: Definition, arg: ArgDef, value: Any) -> list[Any]:
    if not arg.is_list:
        return [value]
    if not isinstance(value, list | tuple):
        raise TypeError(
            f'"{arg.name}" of {op.name} must be a list of tensors (got {type(value).__name__})'
        )
    leaves = flatten(value)[0]
    return leaves if leaves and all(isinstance(x, Tensor) for x in leaves) else list(value)


def _check_list_lengths(op: Definition, lists: Sequence[Sequence[Any]]) -> None:
    by_attribute = defaultdict(list)
    for arg, items in zip(op.inputs, lists, strict=True):
        if arg.is_list:
            by_attribute[arg.number_attr or arg.type_list_attr].append((arg.name, len(items)))
    for attribute, lengths in by_attribute.items():
        if len({length for _, length in lengths}) > 1:
            found = join_with_and(f'{length} in "{name}"' for name, length in lengths)
            raise ShapeError(
                f'The lists of {op.name} that share the attribute "{attribute}" must be equally '
                f"long (got {found})"
            )


def _from_python(value: Any, dtype: AnyDType | None) -> Input:
    def convert(item: Any) -> AnyTensor:
        return asarray(item) if dtype is None else asarray(item, dtype)

    leaves = flatten(value)[0]
    if not any(isinstance(leaf, SymbolicSize) for leaf in leaves):
        return Input(convert(value))
    sizes = tuple(as_dim(n, "A size") for n in leaves) if all(map(is_integer, leaves)) else None

    def nested(item: Any) -> AnyTensor:
        return stack(list(map(nested, item))) if isinstance(item, list | tuple) else convert(item)

    has_tensor = any(isinstance(leaf, Tensor) for leaf in leaves)
    return Input(nested(value) if has_tensor else convert(value), sizes=sizes)


class _DTypeBinder:
    """Binds each type attribute to one dtype, across the inputs that share it."""

    def __init__(self, op: Definition) -> None:
        self._op = op
        self._bound: dict[Any, tuple[AnyDType, str]] = {}

    def bind(self, arg: ArgDef, position: int, value: Any) -> Input:
        op, key = self._op, arg.type_attr or (arg.type_list_attr, position)
        subject = f'"{arg.name}" of {op.name}'
        attribute = op.attributes.get(arg.type_attr or arg.type_list_attr)
        expected, source = self._bound.get(key, (arg.dtype, ""))
        if arg.is_variable:
            check_variable(subject, value)
        if arg.dtype is Resource and isinstance(value, Tensor) and value._node.op is READ:
            value = handle_of(check_variable(subject, value))
        given = None
        if isinstance(value, Tensor | np.ndarray | np.generic):
            given = Input(asarray(value), arg.is_ref)
        elif expected is None and attribute and attribute.default_dtype:
            with suppress(DTypeError):
                given = _from_python(value, attribute.default_dtype)
        given = given or _from_python(value, expected)
        dtype = given.tensor._dtype
        if expected not in (None, dtype):
            raise DTypeError(
                f"{subject} must have dtype {expected}{source} (got {dtype})",
                f"Dtypes are never promoted. Use td.astype(x, td.{expected}).",
            )
        if attribute is not None:
            check_allowed(f"The dtype of {subject}", attribute, dtype)
            self._bound.setdefault(key, (dtype, f', as "{arg.name}" has'))
        return given


def convert_inputs(op: Definition, values: Sequence[Any]) -> list[list[Input]]:
    """Return a list for each input. Python numbers adopt the dtype of the tensor inputs."""
    lists = [_items(op, arg, value) for arg, value in zip(op.inputs, values, strict=True)]
    _check_list_lengths(op, lists)
    binder = _DTypeBinder(op)
    positions = [(i, j) for i, items in enumerate(lists) for j in range(len(items))]
    positions.sort(key=lambda at: not hasattr(lists[at[0]][at[1]], "dtype"))
    for i, j in positions:
        lists[i][j] = binder.bind(op.inputs[i], j, lists[i][j])
    return lists


def is_variable_handle(x: AnyTensor) -> bool:
    return x._node.op is HANDLE and bool(x._node.payload.is_variable)
