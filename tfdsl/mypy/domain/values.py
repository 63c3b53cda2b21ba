"""Abstract values: what the plugin knows about a Python value.

A constant represents itself, and a symbolic integer is a `Dim`. These classes cover the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

from attrs import define, field, frozen
from mypy.nodes import Context, TypeInfo

from tfdsl.core.dtypes import AnyDType
from tfdsl.shapes.binding import Binding
from tfdsl.shapes.sizes import Dim, Expr, Shape, Symbol, unknown_size

if TYPE_CHECKING:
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
class Array:
    """A tensor or, if `host`, a NumPy array. If `open`, any number of axes precede `shape`."""

    shape: Shape = ()
    dtype: AnyDType | None = None
    open: bool = False
    host: bool = False
    # Whether a join lost part of the shape, because branches disagreed.
    widened: bool = False
    # The expression at which this shape, or the shape of one of its inputs, was lost.
    origin: Context | None = None

    @property
    def lost(self) -> bool:
        return self.widened or (self.open and not self.shape)


@frozen(eq=False)
class FixedSeq:
    """A tuple or a list whose items are known individually."""

    items: tuple[Value, ...]
    mutable: bool = False
    is_shape: bool = False
    # The field names, if an op returned this as a named tuple.
    fields: tuple[str, ...] = ()

    @property
    def sizes(self) -> Shape:
        return tuple(filter(is_dim, self.items))


@frozen(eq=False)
class SymbolicSeq:
    """Any other iterable. `at` returns the item at an index, which may be symbolic."""

    at: Callable[[Dim], Value]
    length: Dim
    mutable: bool = False
    # Whether the items depend on the index, as those of `range` do.
    indexed: bool = False

    @property
    def item(self) -> Value:
        return self.at(unknown_size()) if self.indexed else self.at(0)


Seq: TypeAlias = FixedSeq | SymbolicSeq


def uniform_seq(item: Value, length: Dim | None = None, *, mutable: bool = False) -> SymbolicSeq:
    return SymbolicSeq(lambda _: item, unknown_size() if length is None else length, mutable)


@frozen(eq=False)
class DictValue:
    """A dict. `rest` is the value at any key not in `entries`. A `complete` one has no others."""

    entries: Mapping[Any, Value]
    rest: Value = UNKNOWN
    complete: bool = True


NO_ITEMS = FixedSeq(())
NO_ENTRIES = DictValue({})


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
    # Whether a record's field is being instantiated.
    in_field: bool = False


@define(eq=False)
class Record:
    """An instance of a class. A field that is not in `fields` is read from its annotation."""

    info: TypeInfo
    names: NameEnv = field(factory=NameEnv)
    fields: dict[str, Value] = field(factory=dict)
    # Whether the fields no longer match their annotations, as under `vmap`. Then `names` is void.
    reshaped: bool = False
    # Whether its `dims` have unknown sizes, and this has not been reported yet.
    lost: bool = False


class Arguments(NamedTuple):
    positional: tuple[Value, ...] = ()
    keywords: Mapping[str, Value] = {}
    # The summary item of a `*xs` of unknown length, which comes after `positional`.
    more: tuple[Value, ...] = ()


@frozen(eq=False)
class Function:
    call: Callable[[Frame, Arguments], Value]
    # Whether it is known not to mutate the lists and dicts passed to it.
    pure: bool = False


@frozen(eq=False)
class TypedFunction:
    """A function known only by its signature, or by the signatures of its overloads."""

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
_Container: TypeAlias = Seq | DictValue | Record | QueueValue
_Callee: TypeAlias = Function | TypedFunction | ClassValue
Value: TypeAlias = (
    Constant | Expr | Unknown | Array | AtIndexer | Predicate | UnionValue | _Container | _Callee
)


def is_dim(value: Value) -> TypeGuard[Dim]:
    return type(value) is int or type(value) is Expr


def all_dims(values: Sequence[Value]) -> TypeGuard[Sequence[Dim]]:
    return all(map(is_dim, values))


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
