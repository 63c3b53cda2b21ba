"""`Tensor`: an immutable reference to one output of a node, with its shape and dtype."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from functools import cache
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from tfdsl.core import dtypes, forks
from tfdsl.core.annotations.hints import is_concrete, tensor_hint
from tfdsl.core.dtypes import BitsT, Bool, DType, InexactT, NumericT, RealT
from tfdsl.core.ir.nodes import Node, is_traced
from tfdsl.core.ir.ops import DATA
from tfdsl.core.kinds import Build, Kind
from tfdsl.core.operator_names import COMPARISONS, OPERATORS, UNARY
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import value_of
from tfdsl.shapes.sizes import Shape, product
from tfdsl.shapes.symbolic import public_shape, public_size
from tfdsl.shapes.text import show
from tfdsl.shapes.unranked import known_axes

if TYPE_CHECKING:
    from tfdsl.ops.updates import At

K_co = TypeVar("K_co", bound=Kind, covariant=True, default=Kind)
D = TypeVar("D", bound=DType, default=Any)

Host: TypeAlias = complex | np.generic | NDArray[Any]
"""A non-tensor operand. A scalar adopts the tensor's dtype; an array keeps its own."""

HostData: TypeAlias = Host | str | bytes | Sequence[Any]

_PREVIEW_ITEMS = 60


@cache
def _ops() -> Any:
    from tfdsl.ops import operators

    return operators


def _read(x: Tensor[Kind, Any], usage: str) -> NDArray[Any]:
    from tfdsl.runtime.run import read_value

    return read_value(x, usage)


def html(tree: object) -> str:
    """The `_repr_html_` of tensors, lists and records."""
    from tfdsl.notebook.descriptions import describe

    return describe(tree)._repr_html_()


class Tensor(Generic[K_co, D]):
    """An immutable tensor expression. Nothing is computed until it is run or read.

    >>> x = td.asarray([[1.0, 2.0], [3.0, 4.0]])
    >>> x @ x + 1
    <Tensor[Build, Float32] "2 2" from add>
    >>> (x @ x + 1).numpy()
    array([[ 8., 11.],
           [16., 23.]], dtype=float32)
    """

    __slots__ = ("__weakref__", "_dtype", "_index", "_kind", "_node", "_shape")
    # Makes `array + tensor` dispatch to `__radd__`.
    __array_priority__ = 100
    __pandas_priority__ = 5000

    _node: Node
    _index: int
    _shape: Shape
    _dtype: type[D]
    _kind: type[K_co]

    def __init__(self, *args: NoReturn) -> None:
        raise TypeError("Tensor cannot be called; make one with td.asarray(data)")

    if not TYPE_CHECKING:

        def __class_getitem__(cls, arguments):
            pair = arguments if isinstance(arguments, tuple) else (arguments, Any)
            if len(pair) == 2 and all(map(is_concrete, pair)):
                return tensor_hint(cls, *pair)
            return super().__class_getitem__(pair)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. A symbolic size acts as an `int`, and is never None."""
        return public_shape(self._shape)

    @property
    def dtype(self) -> type[D]:
        return self._dtype

    @property
    def kind(self) -> type[K_co]:
        return self._kind

    @property
    def name(self) -> str | None:
        """The name scopes followed by the name, by default the op's. None until it is rendered."""
        site = self._node.site
        return site and site.scope + (site.name or self._node.op.name)

    @property
    def device(self) -> str | None:
        """The device that holds the data, or that was requested when the tensor was rendered.

        It is None for data from the host that no run has used yet.
        """
        site, payload = self._node.site, self._node.payload
        if self._node.op is DATA and hasattr(payload, "backing_device"):
            return str(payload.backing_device).rpartition("/device:")[2]
        return site and site.device

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return public_size(product(self._shape))

    @property
    def T(self) -> Tensor[Build, D]:
        """The transpose of a matrix. For more axes, use `mT` or `permute_dims`."""
        return _ops().transpose(self)  # type: ignore[no-any-return]

    @property
    def mT(self) -> Tensor[Build, D]:
        """The same tensor with its last two axes swapped."""
        return _ops().matrix_transpose(self)  # type: ignore[no-any-return]

    @property
    def at(self) -> At[D]:
        """Pure updates: `x.at[i].set(v)` is a copy of `x` with `v` in place of `x[i]`."""
        return _ops().At(self)  # type: ignore[no-any-return]

    # The operators' signatures. They are implemented by the functions that `OPERATORS` names.
    if TYPE_CHECKING:
        # fmt: off
        def __add__(self: Of[NumericT], other: Operand[NumericT], /) -> Built[NumericT]: ...
        def __radd__(self: Of[NumericT], other: Host, /) -> Built[NumericT]: ...
        def __sub__(self: Of[NumericT], other: Operand[NumericT], /) -> Built[NumericT]: ...
        def __rsub__(self: Of[NumericT], other: Host, /) -> Built[NumericT]: ...
        def __mul__(self: Of[NumericT], other: Operand[NumericT], /) -> Built[NumericT]: ...
        def __rmul__(self: Of[NumericT], other: Host, /) -> Built[NumericT]: ...
        def __truediv__(self: Of[InexactT], other: Operand[InexactT], /) -> Built[InexactT]: ...
        def __rtruediv__(self: Of[InexactT], other: Host, /) -> Built[InexactT]: ...
        def __floordiv__(self: Of[RealT], other: Operand[RealT], /) -> Built[RealT]: ...
        def __rfloordiv__(self: Of[RealT], other: Host, /) -> Built[RealT]: ...
        def __mod__(self: Of[RealT], other: Operand[RealT], /) -> Built[RealT]: ...
        def __rmod__(self: Of[RealT], other: Host, /) -> Built[RealT]: ...
        def __pow__(self: Of[NumericT], other: Operand[NumericT], /) -> Built[NumericT]: ...
        def __rpow__(self: Of[NumericT], other: Host, /) -> Built[NumericT]: ...
        def __matmul__(self: Of[NumericT], other: Of[NumericT] | NDArray[Any], /) -> Built[NumericT]: ...  # noqa: E501
        def __rmatmul__(self: Of[NumericT], other: NDArray[Any], /) -> Built[NumericT]: ...
        def __and__(self: Of[BitsT], other: Operand[BitsT], /) -> Built[BitsT]: ...
        def __rand__(self: Of[BitsT], other: Host, /) -> Built[BitsT]: ...
        def __or__(self: Of[BitsT], other: Operand[BitsT], /) -> Built[BitsT]: ...
        def __ror__(self: Of[BitsT], other: Host, /) -> Built[BitsT]: ...
        def __xor__(self: Of[BitsT], other: Operand[BitsT], /) -> Built[BitsT]: ...
        def __rxor__(self: Of[BitsT], other: Host, /) -> Built[BitsT]: ...
        def __lshift__(self: Of[dtypes.IntegerT], other: Operand[dtypes.IntegerT], /) -> Built[dtypes.IntegerT]: ...  # noqa: E501
        def __rlshift__(self: Of[dtypes.IntegerT], other: Host, /) -> Built[dtypes.IntegerT]: ...
        def __rshift__(self: Of[dtypes.IntegerT], other: Operand[dtypes.IntegerT], /) -> Built[dtypes.IntegerT]: ...  # noqa: E501
        def __rrshift__(self: Of[dtypes.IntegerT], other: Host, /) -> Built[dtypes.IntegerT]: ...
        def __lt__(self: Of[RealT], other: Operand[RealT], /) -> Built[Bool]: ...
        def __le__(self: Of[RealT], other: Operand[RealT], /) -> Built[Bool]: ...
        def __gt__(self: Of[RealT], other: Operand[RealT], /) -> Built[Bool]: ...
        def __ge__(self: Of[RealT], other: Operand[RealT], /) -> Built[Bool]: ...
        def __eq__(self, other: Operand[D] | str | bytes, /) -> Built[Bool]: ...  # type: ignore[override]
        def __ne__(self, other: Operand[D] | str | bytes, /) -> Built[Bool]: ...  # type: ignore[override]
        def __neg__(self: Of[NumericT]) -> Built[NumericT]: ...
        def __pos__(self: Of[NumericT]) -> Built[NumericT]: ...
        @overload
        def __abs__(self: Of[RealT]) -> Built[RealT]: ...
        @overload
        def __abs__(self: Of[dtypes.Complex64]) -> Built[dtypes.Float32]: ...
        @overload
        def __abs__(self: Of[dtypes.Complex128]) -> Built[dtypes.Float64]: ...
        def __abs__(self) -> Built[Any]: ...
        def __invert__(self: Of[BitsT]) -> Built[BitsT]: ...
        # fmt: on

    def __hash__(self) -> int:
        return id(self) >> 4

    def __getitem__(self, index: Index | tuple[Index, ...], /) -> Tensor[Build, D]:
        return _ops().getitem(self, index)  # type: ignore[no-any-return]

    if not TYPE_CHECKING:

        def __setitem__(self, index, value):
            raise TypeError(
                "Tensors are immutable, so they do not support item assignment.\n"
                "Write x = x.at[index].set(value), or .add(value)."
            )

        def __getattr__(self, name):
            advice = ""
            if name in ("item", "tolist"):
                advice = f". Write x.numpy().{name}()."
            elif name in sys.modules["tfdsl"].__all__:
                advice = f". Ops are functions: write td.{name}(x, ...)."
            raise AttributeError(f"'Tensor' object has no attribute {name!r}{advice}")

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("A scalar tensor has no length, and cannot be iterated")
        return value_of(self._shape[0])

    def __iter__(self) -> Iterator[Tensor[Build, D]]:
        return (self[i] for i in range(len(self)))

    def numpy(self) -> NDArray[Any]:
        """A copy of the value. An expression is run first."""
        return _read(self, ".numpy()")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A tensor is immutable, so NumPy can only have a copy of it")
        return np.asarray(_read(self, "a NumPy function"), dtype)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """`td.array_api`, for libraries that are written to the array API standard."""
        (namespace := sys.modules["tfdsl"].array_api)._check_version(api_version)
        return namespace

    def to_device(self, device: str | None, /, *, stream: None = None) -> Tensor[Kind, D]:
        """The array API standard's method. Unlike `td.to_device`, it runs nothing yet."""
        if stream is not None:
            raise ValueError(f"TensorFlow chooses the stream, so it must be None (got {stream!r})")
        return self.__array_namespace__().asarray(self, device=device)  # type: ignore[no-any-return]

    def __dlpack__(self, **options: Any) -> Any:
        return _read(self, "DLPack").__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        # A DLPack consumer may write to the buffer, so it always gets a copy on the host.
        return np.empty(0).__dlpack_device__()

    def _item(self, usage: str) -> Any:
        if self._node.scope is None and any(size != 1 for size in known_axes(self._shape)):
            raise ShapeError(
                f"Cannot use a tensor of shape {show(self._shape)} in {usage}: it is not one value",
                "Reduce it first, as with td.all, td.any or td.mean.",
            )
        return _read(self, usage).item()

    def __bool__(self) -> bool:
        return bool(self._item("`if` or bool()"))

    def __int__(self) -> int:
        return int(self._item("int()"))

    def __index__(self: Of[dtypes.IntegerT]) -> int:
        # NumPy tries this first on any index, and needs a TypeError to go on.
        if self._shape or not issubclass(self._dtype, dtypes.Integer):
            found = f"{self._dtype} {show(self._shape)}"
            raise TypeError(f"Only an integer scalar can be used as a Python index (got {found})")
        return int(self._item("a Python index"))

    def __float__(self) -> float:
        return float(self._item("float()"))

    def __complex__(self) -> complex:
        return complex(self._item("complex()"))

    def __format__(self, spec: str) -> str:
        return format(self._item("a format"), spec) if spec else str(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _ops().asarray, (_read(self, "pickle"),)

    _repr_html_ = html

    def __repr__(self) -> str:
        head = f"Tensor[{self._kind.__name__}, {self._dtype}] {show(self._shape)}"
        node, value = self._node, concrete_value(self)
        if value is None or self._dtype.type is np.void:
            traced = f", traced in {node.scope.name}" if node.scope and is_traced(node) else ""
            return f"<{head} from {node.op.name}{traced}>"
        text = np.array2string(host_copy(value), threshold=_PREVIEW_ITEMS, separator=", ")
        return f"<{head}\n{text}>" if "\n" in text else f"<{head} {text}>"


def _binary(name: str, *, reflected: bool = False) -> Any:
    def method(self: Any, other: Any) -> Any:
        ops = _ops()
        # Let the op reject a list with advice. Python would evaluate `x == [1, 2]` to False.
        if not isinstance(other, ops.OPERAND_TYPES) and not isinstance(other, list | tuple):
            return NotImplemented
        return getattr(ops, name)(other, self) if reflected else getattr(ops, name)(self, other)

    return method


def _unary(name: str) -> Any:
    return lambda self: getattr(_ops(), name)(self)


for _method, _name in (OPERATORS | COMPARISONS).items():
    setattr(Tensor, f"__{_method}__", _binary(_name))
for _method, _name in OPERATORS.items():
    setattr(Tensor, f"__r{_method}__", _binary(_name, reflected=True))
for _method, _name in UNARY.items():
    setattr(Tensor, f"__{_method}__", _unary(_name))

AnyTensor: TypeAlias = Tensor[Kind, Any]
Of: TypeAlias = Tensor[Kind, D]
"""An op's argument: a tensor of any kind."""
Built: TypeAlias = Tensor[Build, D]
"""A pure op's result."""
Operand: TypeAlias = Tensor[Kind, D] | Host
Index: TypeAlias = (
    int | slice | EllipsisType | AnyTensor | Sequence[int] | np.integer | NDArray[Any] | None
)

F16: TypeAlias = Tensor[Kind, dtypes.Float16]
BF16: TypeAlias = Tensor[Kind, dtypes.BFloat16]
F32: TypeAlias = Tensor[Kind, dtypes.Float32]
F64: TypeAlias = Tensor[Kind, dtypes.Float64]
I32: TypeAlias = Tensor[Kind, dtypes.Int32]
I64: TypeAlias = Tensor[Kind, dtypes.Int64]
U8: TypeAlias = Tensor[Kind, dtypes.UInt8]
Mask: TypeAlias = Tensor[Kind, Bool]


def concrete_value(x: AnyTensor) -> AnyTensor | None:
    """Return the data tensor for `x`, if `x` is data or was built under `td.debug.eager`."""
    node = x._node
    if node.op is DATA:
        return x
    return None if node.op.lower is None or node.payload is None else node.payload[x._index]


def _readable_payload(x: AnyTensor) -> Any:
    # A forked child has its own copy of the host's memory, but cannot reach a GPU's.
    payload = x._node.payload
    if forks.is_tensorflow_stale() and "CPU" not in getattr(payload, "backing_device", "CPU"):
        forks.check_not_forked()
    return payload


def host_copy(x: AnyTensor) -> NDArray[Any]:
    """Copy the contents of a data tensor to a NumPy array."""
    if x._dtype.type is np.void:
        raise TypeError(f"A {x._dtype} tensor cannot be converted to a NumPy array")
    payload = _readable_payload(x)
    # TensorFlow's `numpy()` already copies, and returns a bare scalar for rank 0.
    return np.asarray(
        payload.copy() if isinstance(payload, np.ndarray) else payload.numpy(), x._dtype.type
    )


def new_tensor(
    node: Node, shape: Shape, dtype: dtypes.AnyDType, kind: type[Kind], index: int = 0
) -> Tensor[Any, Any]:
    tensor: Tensor[Any, Any] = object.__new__(Tensor)
    tensor._node = node
    tensor._index = index
    tensor._shape = shape
    tensor._dtype = dtype
    tensor._kind = kind
    return tensor


def host_view(x: AnyTensor) -> NDArray[Any]:
    """Like `host_copy`, but avoids the copy where possible. The result must not be mutated."""
    return np.asarray(_readable_payload(x), x._dtype.type)
