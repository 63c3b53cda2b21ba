"""Combines two descriptions of one value: what was inferred, and what an annotation states."""

from attrs import evolve

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.domain.joins import identical
from tfdsl.mypy.domain.objects import version_of
from tfdsl.mypy.domain.values import (
    Array,
    FixedSeq,
    NameEnv,
    Record,
    SymbolicSeq,
    UnionValue,
    Unknown,
    Value,
    is_dim,
    is_untyped,
    non_none,
)
from tfdsl.shapes.binding import Binding
from tfdsl.shapes.sizes import Dim, is_loose


def _size(inferred: Dim, stated: Dim) -> Dim:
    return stated if is_loose(inferred) and not is_loose(stated) else inferred


def meet(inferred: Value, stated: Value) -> Value:
    """Return `inferred`, with what it leaves unknown taken from `stated`."""
    if isinstance(inferred, Unknown):
        return inferred if isinstance(stated, Unknown) else stated
    if is_untyped(inferred) and not is_dim(stated):
        return inferred if is_untyped(stated) else stated
    stated = non_none(stated)
    if isinstance(inferred, UnionValue):
        options = tuple(meet(option, stated) for option in inferred.options)
        return inferred if identical(options, inferred.options) else UnionValue(options)
    if is_dim(inferred) and is_dim(stated):
        return _size(inferred, stated)
    if isinstance(inferred, Array) and isinstance(stated, Array):
        return _arrays(inferred, stated)
    if isinstance(inferred, Record) and isinstance(stated, Record):
        return _records(inferred, stated)
    if isinstance(inferred, FixedSeq) and isinstance(stated, FixedSeq):
        items = tuple(map(meet, inferred.items, stated.items))
        is_same = len(items) != len(inferred.items) or identical(items, inferred.items)
        return inferred if is_same else evolve(inferred, items=items)
    if isinstance(inferred, SymbolicSeq) and not inferred.mutable:
        if isinstance(stated, FixedSeq):
            return FixedSeq(tuple(meet(inferred.at(i), x) for i, x in enumerate(stated.items)))
        if isinstance(stated, SymbolicSeq) and is_untyped(inferred.item):
            return evolve(stated, length=inferred.length)
    return inferred


def _arrays(inferred: Array, stated: Array) -> Array:
    dtype = inferred.dtype or stated.dtype
    if inferred.open and (not stated.open or len(stated.shape) > len(inferred.shape)):
        known = inferred.shape[len(inferred.shape) - min(len(inferred.shape), len(stated.shape)) :]
        extra = len(stated.shape) - len(known)
        shape = (*stated.shape[:extra], *map(_size, known, stated.shape[extra:]))
        return Array(shape, dtype, stated.open, inferred.host, inferred.origin)
    shape = inferred.shape
    if len(shape) == len(stated.shape) and not inferred.open:
        shape = tuple(map(_size, shape, stated.shape))
    is_same = identical(shape, inferred.shape) and dtype is inferred.dtype
    return inferred if is_same else evolve(inferred, shape=shape, dtype=dtype)


def _records(inferred: Record, stated: Record) -> Record:
    ours, theirs = inferred.names.binding.sizes, stated.names.binding.sizes
    shared = [name for name in dims_of(inferred.info) if name in ours and name in theirs]
    better = {
        name: theirs[name] for name in shared if _size(ours[name], theirs[name]) != ours[name]
    }
    if not better or inferred.reshaped:
        return inferred
    # The fields that were read have the unknown sizes, so they are read again.
    names = NameEnv(Binding(), types=inferred.names.types)
    names.binding.sizes = {name: ours[name] for name in shared} | better
    refined = Record(inferred.info, names)
    return version_of(inferred, refined) if inferred.identity else refined
