"""Abstract values: what the plugin knows about a Python value.

A constant represents itself, and a symbolic integer is a `Dim`. These classes cover the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

from attrs import define, evolve, field, frozen
from mypy.nodes import Context, FuncDef, TypeInfo

from tfdsl.core.dtypes import AnyDType
from tfdsl.shapes.binding import Binding
from tfdsl.shapes.sizes import Dim, Expr, Shape, Symbol, next_serial, symbols_of, unknown_size

if TYPE_CHECKING:
    from tfdsl.mypy.adapter.findings import Site
    from tfdsl.mypy.domain.forms import CallableForm, Form
    from tfdsl.mypy.semantics.frame import Frame

# A longer sequence is represented by one summary item.
MAX_ITEMS = 64


class Unknown(Enum):
    VALUE = "value"
    FLOAT = "float"
    BOOL = "bool"
    DTYPE = "dtype"


UNKNOWN = Unknown.VALUE
ANY_FLOAT = Unknown.FLOAT
ANY_BOOL = Unknown.BOOL
ANY_DTYPE = Unknown.DTYPE


@frozen(eq=False)
class Real:
    """A float. Two with equal keys were computed the same way from the same values."""

    key: Hashable
    text: str
    symbols: tuple[Symbol, ...] = ()
    # Its numerator and denominator, if it is an exact ratio of sizes.
    ratio: tuple[Dim, Dim] | None = None


@define(eq=False)
class Lead:
    """The leading axes of an array of unknown rank, and the sizes of those that have been read."""

    rank: Dim | None = None
    sizes: dict[Hashable, Dim] = field(factory=dict)


@define(eq=False)
class Array:
    """A tensor or, if `host`, a NumPy array. If `open`, any number of axes precede `shape`."""

    shape: Shape = ()
    dtype: AnyDType | None = None
    open: bool = False
    host: bool = False
    # If `open`: where the leading axes became unknown, and those axes, which arrays may share.
    origin: Site | None = None
    lead: Lead | None = field(default=None, init=False)

    @property
    def lost(self) -> bool:
        return self.open and not self.shape

    def leading(self) -> Lead:
        if self.lead is None:
            self.lead = Lead()
        return self.lead

    def replace(self, **changes: Any) -> Array:
        """Return an array with the same leading axes."""
        changed = evolve(self, **changes)
        changed.lead = self.leading() if self.open else None
        return changed


@define(eq=False)
class Identity:
    """What the versions of one mutable object share. A state's heap maps it to the latest one."""

    initial: Value
    # The objects that this one, the result of a join, may be; and the joins that may be this one.
    covers: list[Identity] = field(factory=list)
    covered_by: list[Identity] = field(factory=list)
    # Whether it is in the heap from its creation, so that a path without it never created it.
    local: bool = False


@define(eq=False)
class Object:
    # Not an argument, so that `evolve` makes a different object.
    identity: Identity | None = field(default=None, init=False)


@define(eq=False)
class FixedSeq(Object):
    """A tuple, a list or an iterator whose items are known individually."""

    items: tuple[Value, ...]
    mutable: bool = False
    is_shape: bool = False
    # The field names, if an op returned this as a named tuple.
    fields: tuple[str, ...] = ()
    # Whether it is an iterator, which reading uses up.
    once: bool = False

    @property
    def sizes(self) -> Shape:
        return tuple(filter(is_dim, self.items))


class Varying(NamedTuple):
    """The sizes that differ from item to item: those created from `since` on, except `fixed`."""

    since: int
    fixed: frozenset[Symbol] = frozenset()
    only_loose: bool = False

    def covers(self, symbol: Symbol) -> bool:
        is_new = symbol.key[1][0] >= self.since and symbol not in self.fixed
        return is_new and (symbol.loose or not self.only_loose)


@define(eq=False)
class SymbolicSeq(Object):
    """Any other iterable. `at` returns the item at an index, which may be symbolic."""

    at: Callable[[Dim], Value]
    length: Dim
    mutable: bool = False
    # Whether the items depend on the index, as those of `range` do.
    indexed: bool = False
    once: bool = False
    # If set, each item is a copy of `template` with sizes of its own.
    varying: Varying | None = None
    template: Value = None
    is_shape: bool = False

    @property
    def item(self) -> Value:
        """One value that stands for all the items."""
        if self.varying is not None:
            return self.template
        return self.at(unknown_size()) if self.indexed else self.at(0)


Seq: TypeAlias = FixedSeq | SymbolicSeq


def uniform_seq(item: Value, length: Dim | None = None, *, mutable: bool = False) -> SymbolicSeq:
    """A sequence whose items all have the very same sizes."""
    return SymbolicSeq(lambda _: item, unknown_size() if length is None else length, mutable)


@define(eq=False)
class DictValue(Object):
    """A dict. `rest` is the value at any key not in `entries`. A `complete` one has no others."""

    entries: Mapping[Any, Value]
    rest: Value = UNKNOWN
    complete: bool = True
    # Returns the value at a constant key that is not in `entries`, the same one each time.
    lookup: Callable[[Any], Value] | None = None
    # The function of a `defaultdict`, and the object whose `__dict__` this is.
    factory: Value = None
    owner: Record | None = field(default=None, init=False)


NO_ITEMS = FixedSeq(())


@frozen(eq=False)
class UnionValue:
    """One of several values that have no more precise join, such as a tensor or None."""

    options: tuple[Value, ...]


@define(eq=False)
class NameEnv:
    """The bindings of the size names and type variables of one signature or one record."""

    binding: Binding = field(factory=Binding)
    # Whether an unbound name gets a fresh size, distinct from all others, or an unknown one.
    is_new: Callable[[Symbol], bool] = lambda name: False
    # How many axes to give an unbound `*name`. None leaves the rank unknown.
    pack_rank: int | None = None
    types: dict[tuple[str, str], Value] = field(factory=dict)
    # Whether a plain `int` gets a fresh size, and not an unknown one.
    exact_ints: bool = False
    # For a record's fields: the set that each new size joins. See `Symbol.family`.
    family: set[Symbol] | None = None
    # Whether such sizes come from outside the program, and not from a caller.
    is_loaded: bool = False
    # For each `*name` that matched an array of unknown rank: that array, with the axes it covers.
    leads: dict[Symbol, Array] = field(factory=dict)


@define(eq=False)
class Record(Object):
    """An instance of a class. A field that is not in `fields` is read from its annotation."""

    info: TypeInfo
    names: NameEnv = field(factory=NameEnv)
    fields: dict[str, Value] = field(factory=dict)
    # Whether the fields no longer match their annotations, as under `vmap`. Then `names` is void.
    reshaped: bool = False
    # Whether its constructor was seen, so that it is not an instance of a subclass.
    exact: bool = False
    # For a random key, or batches shuffled by one: how the key was derived.
    derivation: tuple[Hashable, ...] | None = None
    # The families of the names in its fields, and of its fields that are plain integers.
    families: tuple[set[Symbol], set[Symbol]] = field(factory=lambda: (set(), set()))
    # Whether unknown code may have assigned its fields, perhaps to equal numbers.
    is_stale: bool = False
    serial: int = field(factory=next_serial, init=False)


class Arguments(NamedTuple):
    positional: tuple[Value, ...] = ()
    keywords: Mapping[str, Value] = {}
    # The summary item of a `*xs` of unknown length, which comes after `positional`.
    more: tuple[Value, ...] = ()


@frozen(eq=False)
class Function:
    call: Callable[[Frame, Arguments], Value]
    # The frame that defined it, if it is a lambda.
    closure: Frame | None = None


@frozen(eq=False)
class TypedFunction:
    """A function with its signature, or the signatures of its overloads."""

    name: str
    forms: tuple[CallableForm, ...]
    # The names shared with the enclosing signature, record or function.
    outer: NameEnv | None = None
    # Whether the first argument is a record whose `dims` are in scope, and that record if bound.
    is_method: bool = False
    bound: tuple[Value, ...] = ()
    # Whether a name that appears only in the result is a fresh size, and not an unknown one.
    fresh_sizes: bool = True
    # Whether all values of one type variable have the same shapes, as in tfdsl's own functions.
    keeps_shapes: bool = False
    # Its definition, unless it is known only as a `Callable`; and whether a call runs just that.
    definition: FuncDef | None = None
    transparent: bool = False
    # Whether `td.function` wraps it, and so turns NumPy arrays into tensors.
    compiled: bool = False
    # Whether it belongs to an installed package.
    library: bool = False
    # The frame that defined it and the values of its defaults, if it is nested.
    closure: Frame | None = None
    defaults: dict[str, Value] | None = None
    # The expression that named it.
    site: Context | None = None


@frozen(eq=False)
class AtIndexer:
    """`x.at`, or `x.at[i]` if `index` is set."""

    array: Array
    index: tuple[Value, ...] = ()


@frozen
class QueueValue:
    """A `td.Queue`. The size names in its members are scoped to one item."""

    members: tuple[Form, ...]


@frozen(eq=False)
class ClassValue:
    info: TypeInfo


@frozen(eq=False)
class Predicate:
    """A bool, with the pairs of sizes that are equal if it is true and if it is false."""

    if_true: tuple[tuple[Dim, Dim], ...] = ()
    if_false: tuple[tuple[Dim, Dim], ...] = ()


Constant: TypeAlias = int | float | complex | str | bytes | slice | EllipsisType | AnyDType | None
_Scalar: TypeAlias = Expr | Real | Predicate | Unknown
_Container: TypeAlias = Seq | DictValue | Record | QueueValue
_Callee: TypeAlias = Function | TypedFunction | ClassValue
Value: TypeAlias = Constant | _Scalar | Array | AtIndexer | UnionValue | _Container | _Callee


def is_dim(value: Value) -> TypeGuard[Dim]:
    return type(value) is int or type(value) is Expr


def all_dims(values: Sequence[Value]) -> TypeGuard[Sequence[Dim]]:
    return all(map(is_dim, values))


def is_untyped(value: Value) -> bool:
    """Whether nothing is known of a value, except perhaps its size if it is an integer."""
    return value is UNKNOWN or (type(value) is Expr and any(s.untyped for s in value.symbols))


def mark_integer(size: Dim) -> None:
    """Note that the settings in `size` are integers, since they are used as such."""
    for symbol in symbols_of([size]):
        symbol.untyped = False


def is_float(value: Value) -> bool:
    return isinstance(value, float | Real) or value is ANY_FLOAT


def is_mutable(value: Value) -> TypeGuard[DictValue | Seq]:
    return isinstance(value, DictValue) or (isinstance(value, Seq) and value.mutable)


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, UnionValue) else (value,)


def non_none(value: Value) -> Value:
    """Remove None from a union, where mypy has already checked that the value is not None."""
    if not isinstance(value, UnionValue):
        return value
    rest = tuple(option for option in value.options if option is not None)
    return rest[0] if len(rest) == 1 else UnionValue(rest)
