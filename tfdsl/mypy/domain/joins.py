"""The join of abstract values: the value of a variable where two control-flow paths meet."""

from collections.abc import Iterable, Mapping
from functools import reduce

from attrs import evolve

from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    ANY_DTYPE,
    ANY_FLOAT,
    UNKNOWN,
    Array,
    ClassValue,
    DictValue,
    FixedSeq,
    NameEnv,
    Predicate,
    Record,
    Seq,
    SymbolicSeq,
    UnionValue,
    Unknown,
    Value,
    is_dim,
    options_of,
    uniform_seq,
)
from tfdsl.shapes.sizes import Dim, Expr, Symbol, is_loose, substitute, unknown_size

MAX_OPTIONS = 8


class Join:
    """Joins two values. Returns `a` itself if it covers `b`, which signals a loop's fixpoint."""

    def __init__(
        self,
        equal_in_a: Mapping[Symbol, Dim] = {},
        equal_in_b: Mapping[Symbol, Dim] = {},
        *,
        in_loop: bool = False,
    ) -> None:
        """With `in_loop`, a size may change between iterations without counting as lost."""
        self._in_loop = in_loop
        self._equal_in_a = equal_in_a
        self._equal_in_b = equal_in_b

    def size(self, a: Dim, b: Dim) -> Dim:
        if a == b or substitute(a - b, self._equal_in_b) == 0:
            return a
        if substitute(a - b, self._equal_in_a) == 0:
            return b
        symbol = a.symbol if isinstance(a, Expr) else None
        return a if symbol and symbol.loose and not symbol.unlike else unknown_size()

    def __call__(self, a: Value, b: Value) -> Value:
        if a is b or a is UNKNOWN:
            return a
        if b is UNKNOWN:
            return b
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
        if isinstance(a, Seq) and isinstance(b, Seq):
            return self._sequences(a, b)
        if isinstance(a, DictValue) and isinstance(b, DictValue):
            return self._dicts(a, b)
        if isinstance(a, Record) and isinstance(b, Record):
            return self._records(a, b)
        if type(a) is type(b) and isinstance(a, float | bool | str | slice) and a == b:
            return a
        return category if isinstance(category := _category(a), Unknown) else UNKNOWN

    def _arrays(self, a: Array, b: Array) -> Array:
        rank = min(len(a.shape), len(b.shape))
        pairs = list(zip(a.shape[::-1], b.shape[::-1], strict=False))[::-1]
        shape = tuple(self.size(*pair) for pair in pairs)
        is_open = a.open or b.open or rank < max(len(a.shape), len(b.shape))
        dtype = a.dtype if a.dtype is b.dtype else None
        if (shape, is_open, dtype) == (a.shape, a.open, a.dtype):
            return a
        disagree = is_open > (a.open or b.open) or any(
            is_loose(size) and not (is_loose(m) or is_loose(n) or self._in_loop)
            for size, (m, n) in zip(shape, pairs, strict=True)
        )
        widened = a.widened or b.widened or disagree
        return Array(shape, dtype, is_open, a.host, widened, a.origin or b.origin)

    def _sequences(self, a: Seq, b: Seq) -> Value:
        if isinstance(a, FixedSeq) and isinstance(b, FixedSeq) and len(a.items) == len(b.items):
            items = tuple(map(self, a.items, b.items))
            return a if identical(items, a.items) else evolve(a, items=items)
        members = [*seq_members(a), *seq_members(b)]
        item, length = reduce(self, members), self.size(length_of(a), length_of(b))
        unchanged = item is members[0] and length == length_of(a)
        if unchanged and isinstance(a, SymbolicSeq) and not a.indexed:
            return a
        return uniform_seq(item, length, mutable=a.mutable or b.mutable)

    def _dicts(self, a: DictValue, b: DictValue) -> DictValue:
        entries = {key: self(v, b.entries[key]) for key, v in a.entries.items() if key in b.entries}
        others = [t.rest for t in (a, b) if not t.complete]
        others += [v for t in (a, b) for key, v in t.entries.items() if key not in entries]
        rest = reduce(self, others) if others else a.rest
        unchanged = rest is a.rest and a.complete != bool(others)
        if unchanged and identical(entries.values(), a.entries.values()):
            return a
        return DictValue(entries, rest, not others)

    def _records(self, a: Record, b: Record) -> Record:
        sizes, others = a.names.binding.sizes, b.names.binding.sizes
        names = NameEnv()
        names.binding.sizes = {n: self.size(s, others[n]) for n, s in sizes.items() if n in others}
        types = a.names.types
        names.types = {v: self(t, b.names.types.get(v, UNKNOWN)) for v, t in types.items()}
        reshaped = a.reshaped or b.reshaped
        # An omitted field is read again from its annotation, unless the record is reshaped.
        fields = {
            name: self(value, b.fields.get(name, UNKNOWN))
            for name, value in a.fields.items()
            if name in b.fields or reshaped
        }
        unchanged = (
            reshaped == a.reshaped
            and all(names.binding.sizes.get(n) == s or is_loose(s) for n, s in sizes.items())
            and identical(names.types.values(), types.values())
            and identical(fields.values(), a.fields.values())
        )
        return a if unchanged else Record(a.info, names, fields, reshaped)


join = Join()


def join_all(values: Iterable[Value]) -> Value:
    values = list(values)
    return reduce(join, values) if values else UNKNOWN


def length_of(sequence: Seq) -> Dim:
    return len(sequence.items) if isinstance(sequence, FixedSeq) else sequence.length


def seq_members(sequence: Seq) -> tuple[Value, ...]:
    return sequence.items if isinstance(sequence, FixedSeq) else (sequence.item,)


def identical(a: Iterable[Value], b: Iterable[Value]) -> bool:
    return list(map(id, a)) == list(map(id, b))


def _category(value: Value) -> object:
    """Return a key that is equal for values that join without forming a union."""
    if is_dim(value):
        return int
    if isinstance(value, bool | Predicate) or value is ANY_BOOL:
        return ANY_BOOL
    if isinstance(value, float) or value is ANY_FLOAT:
        return ANY_FLOAT
    if isinstance(value, type) or value is ANY_DTYPE:
        return ANY_DTYPE
    if isinstance(value, Record | ClassValue):
        return type(value), value.info
    if isinstance(value, Array):
        return Array, value.host
    return SymbolicSeq if isinstance(value, FixedSeq) else type(value)
