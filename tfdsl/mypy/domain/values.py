"""What the plugin knows of a Python value.

A constant stands for itself, and a symbolic integer is a `Dim`. The classes here are the rest.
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

# A sequence longer than this is followed by a typical item.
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
    # Whether branches disagreed about it.
    widened: bool = False
    # The expression at which its shape, or that of something it was made from, was lost.
    origin: Context | None = None

    @property
    def lost(self) -> bool:
        return self.widened or (self.open and not self.shape)


@frozen(eq=False)
class FixedSeq:
    """A tuple, or a list, of known length."""

    items: tuple[Value, ...]
    mutable: bool = False
    is_shape: bool = False
    # If it is a named tuple that an op returned.
    fields: tuple[str, ...] = ()

    @property
    def sizes(self) -> Shape:
        return tuple(filter(is_dim, self.items))


@frozen(eq=False)
class SymbolicSeq:
    """Any other iterable. `at` gives the item at an index, which may be symbolic."""

    at: Callable[[Dim], Value]
    length: Dim
    mutable: bool = False
    # Whether the items depend on the index, as those of `range` do.
    indexed: bool = False

    @property
    def item(self) -> Value:
        return self.at(unknown_size()) if self.indexed else self.at(0)


def uniform_seq(item: Value, length: Dim | None = None, *, mutable: bool = False) -> SymbolicSeq:
    return SymbolicSeq(lambda _: item, unknown_size() if length is None else length, mutable)


@frozen(eq=False)
class DictValue:
    """A dict. `rest` is the value at any key not listed, and there is none if it is `complete`."""

    entries: Mapping[Any, Value]
    rest: Value = UNKNOWN
    complete: bool = True


NO_ITEMS = FixedSeq(())
NO_ENTRIES = DictValue({})


@frozen(eq=False)
class UnionValue:
    """One of several values that have no common form, as a tensor and None have none."""

    options: tuple[Value, ...]


@define(eq=False)
class NameEnv:
    """What the size names and type variables of one signature or one record stand for."""

    binding: Binding = field(factory=Binding)
    # Whether a name that has no size yet is a size of its own, or just not known.
    is_new: Callable[[Symbol], bool] = lambda name: False
    # How many axes to give a `*name` that has none yet. None leaves the rank open.
    pack_rank: int | None = None
    types: dict[tuple[str, str], Value] = field(factory=dict)
    # Whether a plain `int` is a size of its own.
    exact_ints: bool = False
    # Whether it is reading a record's field.
    in_field: bool = False


@define(eq=False)
class Record:
    """An instance of a class. A field that is not in `fields` is read from its annotation."""

    info: TypeInfo
    names: NameEnv = field(factory=NameEnv)
    fields: dict[str, Value] = field(factory=dict)
    # Whether its fields have left their annotations, as under `vmap`. Then `names` says nothing.
    reshaped: bool = False
    # Whether it has `dims` that nothing has given sizes, and that is yet to be reported.
    lost: bool = False


class Arguments(NamedTuple):
    positional: tuple[Value, ...] = ()
    keywords: Mapping[str, Value] = {}
    # The typical item of a `*xs` of unknown length, which follows `positional`.
    more: tuple[Value, ...] = ()


@frozen(eq=False)
class Function:
    call: Callable[[Frame, Arguments], Value]
    # Whether it is known to leave the lists and dicts that it is given alone.
    pure: bool = False


@frozen(eq=False)
class TypedFunction:
    """A function that is known by its signature, or by those of its overloads."""

    name: str
    forms: tuple[CallableForm, ...]
    # The names that it shares with the signature, record or function that it stands in.
    outer: NameEnv | None = None
    # Whether its first argument is a record whose `dims` it shares, and the record if it is bound.
    is_method: bool = False
    bound: tuple[Value, ...] = ()
    # Whether a name that only its result has is a new size. If not, that size is unknown.
    fresh_sizes: bool = True
    # Whether all values of one type variable have the same shapes, as in tfdsl's own functions.
    keeps_shapes: bool = False


@frozen(eq=False)
class AtIndexer:
    """`x.at`, or with an index, `x.at[i]`."""

    array: Array
    index: tuple[Value, ...] = ()


@frozen
class QueueValue:
    """A `td.Queue`. The names in its members belong to one item."""

    members: tuple[Form, ...]


@frozen(eq=False)
class ClassValue:
    info: TypeInfo


@frozen(eq=False)
class Predicate:
    """A bool that tells, when true or when false, which sizes are equal."""

    if_true: tuple[tuple[Dim, Dim], ...] = ()
    if_false: tuple[tuple[Dim, Dim], ...] = ()


Constant: TypeAlias = int | float | complex | str | bytes | slice | EllipsisType | AnyDType | None
Value: TypeAlias = (
    Constant
    | Expr
    | Unknown
    | Array
    | FixedSeq
    | SymbolicSeq
    | DictValue
    | UnionValue
    | Record
    | Function
    | TypedFunction
    | AtIndexer
    | QueueValue
    | ClassValue
    | Predicate
)


def is_dim(value: Value) -> TypeGuard[Dim]:
    return type(value) is int or type(value) is Expr


def all_dims(values: Sequence[Value]) -> TypeGuard[Sequence[Dim]]:
    return all(map(is_dim, values))


def is_mutable(value: Value) -> TypeGuard[DictValue | FixedSeq | SymbolicSeq]:
    return isinstance(value, DictValue) or (
        isinstance(value, FixedSeq | SymbolicSeq) and value.mutable
    )


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, UnionValue) else (value,)


def non_none(value: Value) -> Value:
    """`value` where it cannot be None. mypy has made sure of that."""
    if not isinstance(value, UnionValue):
        return value
    rest = tuple(option for option in value.options if option is not None)
    return rest[0] if len(rest) == 1 else UnionValue(rest)
