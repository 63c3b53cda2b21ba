"""The join of abstract values: the value of a variable where two control-flow paths meet."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from attrs import evolve

from tfdsl.mypy.domain.copies import varying_seq
from tfdsl.mypy.domain.objects import link
from tfdsl.mypy.domain.state import State
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    ANY_DTYPE,
    ANY_FLOAT,
    UNKNOWN,
    Array,
    ClassValue,
    DictValue,
    FixedSeq,
    Function,
    NameEnv,
    Object,
    Predicate,
    Real,
    Record,
    Seq,
    SymbolicSeq,
    TypedFunction,
    UnionValue,
    Unknown,
    Value,
    Varying,
    is_dim,
    is_float,
    is_untyped,
    options_of,
)
from tfdsl.shapes.ordering import factors_of
from tfdsl.shapes.sizes import Dim, Expr, Symbol, next_serial, symbols_of, unknown_size

MAX_OPTIONS = 8
# Records that contain themselves are joined this deep.
_MAX_DEPTH = 24
_NO_FACTS = State()


class _Items:
    """Joins those sizes of two sequences' items that differ from item to item."""

    def __init__(self, a: Varying | None, b: Varying | None) -> None:
        self._a, self._b, self._since = a, b, next_serial()
        self._sizes: dict[tuple[Dim, Dim], Dim] = {}
        # The sizes of the joined item that all items have in common.
        self.shared: set[Symbol] = set()

    def vary(self, a: Dim, b: Dim) -> bool:
        pairs = ((self._a, a), (self._b, b))
        return any(varying and any(map(varying.covers, symbols_of([x]))) for varying, x in pairs)

    def size(self, a: Dim, b: Dim) -> Dim:
        if (a, b) not in self._sizes:
            symbol = a.symbol if isinstance(a, Expr) else None
            is_free = symbol and symbol.loose and self._a and self._a.covers(symbol)
            self._sizes[a, b] = a if is_free and a not in self._sizes.values() else unknown_size()
        return self._sizes[a, b]

    def varying(self) -> Varying:
        known = [varying for varying in (self._a, self._b) if varying is not None]
        since = min([self._since, *(varying.since for varying in known)])
        return Varying(since, frozenset(self.shared).union(*(varying.fixed for varying in known)))


def _as_summary(sequence: Seq, state: State) -> SymbolicSeq:
    if isinstance(sequence, SymbolicSeq) and not sequence.indexed:
        return sequence
    return summarize([state.snapshot(sequence)], length_of(sequence), mutable=sequence.mutable)  # type: ignore[list-item]


class Join:
    """Joins values of two states. Returns `a` itself if it covers `b`, as at a loop's fixpoint.

    Sizes that differ become one new size for each pair, so that those that agree on both paths
    still agree. A size for which `covers` is true already stands for any other.
    """

    def __init__(
        self,
        a: State = _NO_FACTS,
        b: State = _NO_FACTS,
        covers: Callable[[Symbol], bool] | None = None,
        extrapolate: Callable[[Dim, Dim], Dim | None] | None = None,
    ) -> None:
        self._a, self._b, self._covers, self._extrapolate = a, b, covers, extrapolate
        self._new: dict[tuple[Dim, Dim], Expr] = {}
        self._depth = 0
        # One for each sequence whose items are being joined.
        self._items: list[_Items] = []
        # Whether the result may be used in place of the objects, so that it is an alias of each.
        self.links = True
        # How often each new or covering size was returned, and what each covering size met.
        self.returned: Counter[Symbol] = Counter()
        self.partners: dict[Symbol, Dim] = {}

    def size(self, a: Dim, b: Dim) -> Dim:
        for items in self._items:
            if items.vary(a, b):
                return items.size(a, b)
        size = self._size(a, b)
        for items in self._items:
            items.shared.update(symbols_of([size]))
        return size

    def _size(self, a: Dim, b: Dim) -> Dim:
        symbol = a.symbol if isinstance(a, Expr) else None
        if symbol and self._covers and self._covers(symbol):
            if self.partners.setdefault(symbol, b) == b:
                self.returned[symbol] += 1
                return a
        elif a == b:
            is_reordered = isinstance(a, Expr) and a.factors and a.factors != factors_of(b)
            return Expr(a.terms) if isinstance(a, Expr) and is_reordered else a
        elif self._b.is_zero(a - b):
            return a
        elif self._a.is_zero(a - b):
            return b
        elif self._extrapolate and (guess := self._extrapolate(a, b)) is not None:
            return guess
        if (a, b) not in self._new:
            self._new[a, b] = Symbol("_", loose=True, plain=True).size
        self.returned.update(self._new[a, b].symbols)
        return self._new[a, b]

    def __call__(self, a: Value, b: Value) -> Value:
        if a is b or a is UNKNOWN:
            return a
        if is_untyped(a) or is_untyped(b) or self._depth > _MAX_DEPTH:
            return UNKNOWN
        options = list(options_of(a))
        for option in options_of(b):
            categories = list(map(_category, options))
            if _category(option) in categories:
                index = categories.index(_category(option))
                options[index] = self._same_category(options[index], option)
            else:
                options.append(option)
        if len(options) > MAX_OPTIONS or any(option is UNKNOWN for option in options):
            return UNKNOWN
        if identical(options, options_of(a)):
            return a
        return options[0] if len(options) == 1 else UnionValue(tuple(options))

    def _same_category(self, a: Value, b: Value) -> Value:
        if a is b or isinstance(a, ClassValue):
            return a
        if is_dim(a) and is_dim(b):
            return self.size(a, b)
        if isinstance(a, Array) and isinstance(b, Array):
            return self._arrays(a, b)
        if isinstance(a, Object) and isinstance(b, Object):
            if a.identity is not None and a.identity is b.identity:
                return a
            latest = self._a.latest(a)
            joined = self.contents(latest, self._b.latest(b))
            for member in (a, b) if self.links else ():
                link(joined, member)
            return a if joined is latest else joined
        if isinstance(a, TypedFunction) and isinstance(b, TypedFunction):
            bound = tuple(map(self, a.bound, b.bound))
            is_same = a.outer is b.outer and a.closure is b.closure
            return (
                (a if identical(bound, a.bound) else evolve(a, bound=bound)) if is_same else UNKNOWN
            )
        if isinstance(a, Real) and isinstance(b, Real) and a.key == b.key:
            return a
        if type(a) is type(b) and isinstance(a, float | bool | str | slice) and a == b:
            return a
        return category if isinstance(category := _category(a), Unknown) else UNKNOWN

    def contents(self, a: Value, b: Value) -> Value:
        """Join what two objects, or two versions of one object, contain."""
        self._depth += 1
        try:
            if isinstance(a, Seq) and isinstance(b, Seq):
                return self._sequences(a, b)
            if isinstance(a, DictValue) and isinstance(b, DictValue):
                return self._dicts(a, b)
            if isinstance(a, Record) and isinstance(b, Record):
                return self._records(a, b)
            return UNKNOWN
        finally:
            self._depth -= 1

    def _arrays(self, a: Array, b: Array) -> Array:
        rank = min(len(a.shape), len(b.shape))
        pairs = list(zip(a.shape[::-1], b.shape[::-1], strict=False))[::-1]
        shape = tuple(self.size(*pair) for pair in pairs)
        is_open = a.open or b.open or rank < max(len(a.shape), len(b.shape))
        dtype = a.dtype if a.dtype is b.dtype else None
        keeps_lead = a.lead is b.lead and len(a.shape) == len(b.shape)
        is_covered = identical(shape, a.shape) and (is_open, dtype) == (a.open, a.dtype)
        # In a loop, an array of unknown rank covers any other, whatever it shares its axes with.
        if is_covered and (not is_open or self._covers or (a.lead and keeps_lead)):
            return a
        joined = Array(shape, dtype, is_open, a.host, a.origin or b.origin)
        joined.lead = a.lead if keeps_lead else None
        return joined

    def _sequences(self, a: Seq, b: Seq) -> Value:
        if isinstance(a, FixedSeq) and isinstance(b, FixedSeq) and len(a.items) == len(b.items):
            items = tuple(map(self, a.items, b.items))
            return a if identical(items, a.items) else evolve(a, items=items)
        length = self.size(length_of(a), length_of(b))
        left, right = _as_summary(a, self._a), _as_summary(b, self._b)
        items = _Items(left.varying, right.varying)
        self._items.append(items)
        try:
            is_empty = [part.length == 0 for part in (left, right)]
            item = (
                left.item
                if is_empty[1]
                else right.item
                if is_empty[0]
                else self(left.item, right.item)
            )
        finally:
            self._items.pop()
        if left is a and item is left.item and length == left.length:
            return a
        joined = varying_seq(item, length, items.varying(), mutable=a.mutable or b.mutable)
        joined.once = a.once or b.once
        return joined

    def _dicts(self, a: DictValue, b: DictValue) -> DictValue:
        entries = {key: self(v, b.entries[key]) for key, v in a.entries.items() if key in b.entries}
        others = [t.rest for t in (a, b) if not t.complete]
        others += [v for t in (a, b) for key, v in t.entries.items() if key not in entries]
        rest = reduce(self, others) if others else a.rest
        lookup = a.lookup if a.lookup is b.lookup and len(others) == 2 else None
        unchanged = rest is a.rest and a.complete != bool(others) and lookup is a.lookup
        if unchanged and identical(entries.values(), a.entries.values()):
            return a
        return DictValue(entries, rest, not others, lookup, a.factory or b.factory)

    def _records(self, a: Record, b: Record) -> Record:
        sizes, others = a.names.binding.sizes, b.names.binding.sizes
        names = NameEnv()
        names.binding.sizes = {n: self.size(s, others[n]) for n, s in sizes.items() if n in others}
        types = a.names.types
        names.types = {v: self(t, b.names.types.get(v, UNKNOWN)) for v, t in types.items()}
        reshaped, exact = a.reshaped or b.reshaped, a.exact and b.exact
        ours, theirs = _read_fields(a, b), _read_fields(b, a)
        # An omitted field is read again from its annotation, unless the record is reshaped.
        fields = {
            name: self(value, theirs.get(name, UNKNOWN))
            for name, value in ours.items()
            if name in theirs or reshaped or exact or a.identity is b.identity is not None
        }
        if exact or a.identity is b.identity is not None:
            fields |= dict.fromkeys(theirs.keys() - ours.keys(), UNKNOWN)
        derivation = a.derivation if a.derivation == b.derivation else None
        # A loop's summary of a record covers one of which less has been read.
        is_summary = self._covers is not None and not (a.exact or a.reshaped)
        kept = [name for name in ours if name in fields or not is_summary]
        unchanged = (
            (reshaped, exact, derivation) == (a.reshaped, a.exact, a.derivation)
            and all(
                names.binding.sizes.get(n, s if is_summary else None) == s for n, s in sizes.items()
            )
            and identical(names.types.values(), types.values())
            and identical(fields.values(), (ours[name] for name in kept))
        )
        if unchanged and (self._covers or exact or a.identity is b.identity is not None):
            return a
        if a.names is b.names:
            return Record(a.info, a.names, fields, reshaped, exact, derivation, a.families)
        return Record(a.info, names, fields, reshaped, exact, derivation, is_stale=True)


def _read_fields(record: Record, other: Record) -> dict[str, Value]:
    """Return a record's fields, with the initial values of those that `other` has assigned."""
    initial = record.identity.initial if record.identity else None
    if not isinstance(initial, Record) or initial is record:
        return record.fields
    return record.fields | {
        n: v for n, v in initial.fields.items() if n not in record.fields and n in other.fields
    }


def join(a: Value, b: Value) -> Value:
    return a if a is b else Join()(a, b)


def join_unlinked(a: Value, b: Value) -> Value:
    """Join values for display, with no effect on what is inferred."""
    joining = Join()
    joining.links = False
    return joining(a, b)


def join_all(values: Iterable[Value]) -> Value:
    values = list(values)
    return reduce(join, values) if values else UNKNOWN


def summarize(parts: Sequence[Seq], length: Dim | None, *, mutable: bool) -> SymbolicSeq:
    """Return a sequence each of whose items may be any item of `parts`."""
    known = [part.varying for part in parts if isinstance(part, SymbolicSeq) and part.varying]
    since = min([next_serial(), *(varying.since for varying in known)])
    varying = Varying(since, frozenset().union(*(varying.fixed for varying in known)))
    members = [member for part in parts for member in seq_members(part)]

    def covers(symbol: Symbol) -> bool:
        return symbol.loose and varying.covers(symbol)

    item = reduce(lambda a, b: Join(covers=covers)(a, b), members) if members else UNKNOWN
    return varying_seq(item, length, varying, mutable=mutable)


def length_of(sequence: Seq) -> Dim:
    return len(sequence.items) if isinstance(sequence, FixedSeq) else sequence.length


def seq_members(sequence: Seq) -> tuple[Value, ...]:
    if isinstance(sequence, FixedSeq):
        return sequence.items
    return () if sequence.length == 0 else (sequence.item,)


def identical(a: Iterable[Value], b: Iterable[Value]) -> bool:
    return list(map(id, a)) == list(map(id, b))


def _category(value: Value) -> object:
    """Return a key that is equal for values that join without forming a union."""
    if is_dim(value):
        return int
    if isinstance(value, bool | Predicate) or value is ANY_BOOL:
        return ANY_BOOL
    if is_float(value):
        return ANY_FLOAT
    if isinstance(value, type) or value is ANY_DTYPE:
        return ANY_DTYPE
    if isinstance(value, Record | ClassValue):
        return type(value), value.info
    if isinstance(value, Array):
        return Array, value.host
    if isinstance(value, TypedFunction):
        return value.definition or value.forms
    if isinstance(value, Function):
        return value
    return SymbolicSeq if isinstance(value, FixedSeq) else type(value)
