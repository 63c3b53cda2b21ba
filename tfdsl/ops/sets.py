"""Membership, and the distinct elements of a tensor. No NaN is equal to another."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple

from tfdsl.core.dtypes import Bool, D, Int32, Real
from tfdsl.core.operands import operands, tensor
from tfdsl.core.tensor import AnyTensor, Built, Of, Operand
from tfdsl.ops.conversion import astype
from tfdsl.ops.cumulative import cumulative_sum
from tfdsl.ops.gathering import nonzero, take
from tfdsl.ops.manipulation import roll, with_shape
from tfdsl.ops.ranges import arange
from tfdsl.ops.sorting import argsort, searchsorted, sort
from tfdsl.shapes.sizes import product


def _flatten(x: AnyTensor) -> AnyTensor:
    return with_shape(x, (product(x._shape),))


def _sortable(x: AnyTensor) -> AnyTensor:
    return astype(x, Int32) if x._dtype is Bool else x


def isin(x1: Operand[D], x2: Operand[D], /, *, invert: bool = False) -> Built[Bool]:
    """Whether each element of `x1` is anywhere in `x2`, or with `invert`, is not.

    >>> td.isin(td.asarray([1, 2, 3]), td.asarray([3, 1])).numpy()
    array([ True, False,  True])
    """
    x, members = map(_sortable, operands("isin", (x1, x2), (Real, Bool)))
    table = sort(_flatten(members))
    is_found = (searchsorted(table, x) < searchsorted(table, x, side="right")) & (x == x)
    return ~is_found if invert else is_found


class UniqueAllResult(NamedTuple, Generic[D]):
    values: Of[D]
    indices: Of[Int32]
    inverse_indices: Of[Int32]
    counts: Of[Int32]


class UniqueCountsResult(NamedTuple, Generic[D]):
    values: Of[D]
    counts: Of[Int32]


class UniqueInverseResult(NamedTuple, Generic[D]):
    values: Of[D]
    inverse_indices: Of[Int32]


def _unique(op: str, x: Any) -> UniqueAllResult[Any]:
    x = tensor(op, x, (Real, Bool))
    flat = _flatten(x)
    order = argsort(_sortable(flat))
    ordered = take(flat, order)
    is_first = (ordered != roll(ordered, 1, axis=0)) | (arange(flat.shape[0]) == 0)
    (starts,) = nonzero(is_first)
    groups = cumulative_sum(astype(is_first, Int32)) - 1
    return UniqueAllResult(
        take(ordered, starts),
        take(order, starts),
        with_shape(take(groups, argsort(order)), x._shape),
        searchsorted(groups, take(groups, starts), side="right") - starts,
    )


def unique_all(x: Of[D], /) -> UniqueAllResult[D]:
    """The distinct `values` of `x` in ascending order, whose number is known only at run time.

    `indices` has the first position of each in the flattened `x`, and `counts` how often it occurs.
    `inverse_indices` has the shape of `x`, and gives each element's position in `values`.

    >>> [part.numpy().tolist() for part in td.unique_all(td.asarray([7, 5, 7]))]
    [[5, 7], [1, 0], [1, 0, 1], [1, 2]]
    """
    return _unique("unique_all", x)


def unique_counts(x: Of[D], /) -> UniqueCountsResult[D]:
    """The `values` and `counts` of `unique_all`."""
    found = _unique("unique_counts", x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: Of[D], /) -> UniqueInverseResult[D]:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = _unique("unique_inverse", x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: Of[D], /) -> Of[D]:
    """The `values` of `unique_all`."""
    return _unique("unique_values", x).values
