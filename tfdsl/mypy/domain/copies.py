"""Sequences whose items have sizes of their own, such as a `list[Annotated[Dense, "_ _"]]`."""

from collections.abc import Callable
from functools import cache

from attrs import evolve

from tfdsl.mypy.domain.objects import link
from tfdsl.mypy.domain.values import (
    Array,
    DictValue,
    FixedSeq,
    NameEnv,
    Real,
    Record,
    SymbolicSeq,
    TypedFunction,
    UnionValue,
    Value,
    Varying,
)
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Dim, Expr, Symbol, substitute, unknown_size

# A record that contains itself is copied this deep, and shared below.
_MAX_DEPTH = 12


def varying_seq(
    template: Value,
    length: Dim | None,
    varying: Varying,
    *,
    mutable: bool = False,
    index: Symbol | None = None,
) -> SymbolicSeq:
    """A sequence of copies of `template`, in which `index`, if given, is the item's position."""

    @cache
    def at(position: Dim) -> Value:
        return _Copier(varying, {index: position} if index else {}).copy(template)

    length = unknown_size() if length is None else length
    return SymbolicSeq(at, length, mutable, index is not None, False, varying, template)


def with_item(sequence: SymbolicSeq, item: Value, since: int) -> SymbolicSeq:
    """A sequence like this one of `item`, which was computed from `sequence.item` after `since`."""
    varying = sequence.varying or Varying(since)
    return varying_seq(item, sequence.length, varying, mutable=sequence.mutable)


def one_of(summary: Value) -> Value:
    """Return one of the values that `summary` stands for, with unknown sizes of its own."""
    return _Copier(Varying(0, only_loose=True), {}).copy(summary)


class _Copier:
    def __init__(self, varying: Varying, sizes: dict[Symbol, Dim]) -> None:
        self._varying = varying
        self._sizes = sizes
        self._depth = 0

    def _size(self, dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim
        for symbol in dim.symbols:
            if symbol not in self._sizes and self._varying.covers(symbol):
                new = Symbol(symbol.name, loose=True, plain=symbol.plain, untyped=symbol.untyped)
                new.origin = symbol.origin or new.origin
                self._sizes[symbol] = new.size
        try:
            return substitute(dim, self._sizes)
        except ShapeError:
            return unknown_size()

    def _names(self, names: NameEnv) -> NameEnv:
        copied = NameEnv(types={k: self.copy(v) for k, v in names.types.items()})
        copied.exact_ints = names.exact_ints
        copied.binding.sizes = {n: self._size(size) for n, size in names.binding.sizes.items()}
        packs = names.binding.packs
        copied.binding.packs = {n: tuple(map(self._size, sizes)) for n, sizes in packs.items()}
        return copied

    def copy(self, value: Value) -> Value:
        if isinstance(value, Expr):
            return self._size(value)
        if isinstance(value, Array):
            shape = tuple(map(self._size, value.shape))
            return value if shape == value.shape and not value.open else evolve(value, shape=shape)
        if isinstance(value, Real):
            return Real(object(), value.text)
        if self._depth > _MAX_DEPTH:
            return value
        self._depth += 1
        copied = self._container(value, self.copy)
        self._depth -= 1
        link(copied, value)
        return copied

    def _container(self, value: Value, copy: Callable[[Value], Value]) -> Value:
        if isinstance(value, FixedSeq):
            return evolve(value, items=tuple(map(copy, value.items)))
        if isinstance(value, SymbolicSeq):
            at, template = cache(lambda i: copy(value.at(i))), copy(value.template)
            return evolve(value, at=at, length=self._size(value.length), template=template)
        if isinstance(value, DictValue):
            entries = {key: copy(item) for key, item in value.entries.items()}
            return DictValue(entries, copy(value.rest), value.complete)
        if isinstance(value, UnionValue):
            return UnionValue(tuple(map(copy, value.options)))
        if isinstance(value, TypedFunction):
            outer = value.outer and self._names(value.outer)
            return evolve(value, outer=outer, bound=tuple(map(copy, value.bound)))
        if not isinstance(value, Record) or value.serial < self._varying.since:
            return value
        fields = {name: copy(item) for name, item in value.fields.items()}
        copied = Record(value.info, self._names(value.names), fields, value.reshaped, value.exact)
        if value.derivation is not None:
            steps = (self._size(s) if isinstance(s, Expr) else s for s in value.derivation)
            copied.derivation = tuple(steps)
        return copied
