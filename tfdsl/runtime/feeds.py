"""Feeds: the data that replaces placeholders in one run."""

from collections.abc import Iterable
from typing import Any

from tfdsl.core.dtypes import AnyDType, D
from tfdsl.core.host import own_dtype
from tfdsl.core.ir.ops import PLACEHOLDER
from tfdsl.core.kinds import Build, Kind, Ref, Value
from tfdsl.core.operands import from_host
from tfdsl.core.tensor import AnyTensor, HostData, Tensor
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.grammar import Axis, Pattern
from tfdsl.shapes.sizes import Dim, Symbol, substitute, symbols_of
from tfdsl.shapes.text import show
from tfdsl.shapes.unranked import UNRANKED, known_axes


class Feed:
    """A tensor, and the data that replaces it in a run. Make one with `td.feed`."""

    __slots__ = ("_data", "_tensor")

    def __init__(self, tensor: AnyTensor, data: AnyTensor) -> None:
        self._tensor = tensor
        self._data = data

    def __repr__(self) -> str:
        return f"<Feed of {show(self._data._shape)} to {describe(self._tensor)}>"


def describe(x: AnyTensor) -> str:
    if x._node.op is PLACEHOLDER:
        return f"the placeholder {show(x._shape)} made at {x._node.where}"
    return f"the tensor {show(x._shape)}" + (f' named "{x.name}"' if x.name else "")


def check_fed_dtype(subject: str, wanted: AnyDType, given: AnyDType) -> None:
    if given is not wanted:
        raise DTypeError(
            f"{subject} must have dtype {wanted} (got {given})",
            f"Dtypes are never promoted. Convert it with td.asarray(data, dtype=td.{wanted}).",
        )


def feed(x: Tensor[Value | Ref, D], data: Tensor[Kind, D] | HostData, /) -> Feed:
    """Replace `x` with `data` in a run. Python numbers take the dtype of `x`.

    >>> x = td.placeholder("b 2", td.Float32)
    >>> td.run(td.sum(x, axis=1), feeds=[td.feed(x, [[1, 2], [3, 4]])])
    <Tensor[Value, Float32] "2" [3., 7.]>
    """
    if not isinstance(x, Tensor) or x._kind is Build:  # type: ignore[comparison-overlap]
        raise TypeError(
            f"Only a Value tensor, such as a placeholder, can be fed (got {x!r}).\n"
            "A Build tensor is a recipe, which has no fixed identity. td.render gives it one."
        )
    if not isinstance(data, Tensor):
        keeps_dtype = own_dtype(data) is not None and not isinstance(data, list | tuple)
        data = from_host(data, None if keeps_dtype else x._dtype)
    check_fed_dtype(f"The feed for {describe(x)}", x._dtype, data._dtype)
    result = Feed(x, data)
    if not symbols_of(data._shape):
        bind_sizes([(x, data)])
    return result


def unpack_feeds(feeds: Iterable[Feed]) -> list[tuple[AnyTensor, AnyTensor]]:
    pairs: dict[Any, tuple[AnyTensor, AnyTensor]] = {}
    for item in [feeds] if isinstance(feeds, Feed) else feeds:
        if not isinstance(item, Feed):
            raise TypeError(
                f"feeds must be a list of td.feed(x, data) (got a {type(item).__name__} in it)"
            )
        x = item._tensor
        if (x._node, x._index) in pairs:
            raise ValueError(f"There are two feeds for {describe(x)}")
        pairs[x._node, x._index] = x, item._data
    for x, _ in pairs.values():
        for source, _ in (s.source for s in symbols_of(known_axes(x._shape)) if s.source):
            if (source._node, source._index) not in pairs:
                raise ShapeError(
                    f"Cannot feed {describe(x)}: one of its sizes depends on the result of "
                    f"{source._node.op.name} at {source._node.where}, which is not fed",
                    "Feed a placeholder, or a tensor that comes before the op that sets the size.",
                )
    return list(pairs.values())


def bind_sizes(pairs: list[tuple[AnyTensor, AnyTensor]]) -> dict[Symbol, Dim]:
    """The value of each named size in the placeholders' shapes. A run's feeds share these names."""
    pairs = [(x, data) for x, data in pairs if x._shape is not UNRANKED]
    symbols = symbols_of(size for x, _ in pairs for size in x._shape)
    variables = {symbol: Symbol(symbol.name, variable=True) for symbol in symbols}
    renaming = {symbol: variable.size for symbol, variable in variables.items()}
    binding = Binding()
    for x, data in pairs:
        axes = tuple(Axis(substitute(size, renaming)) for size in x._shape)
        subject = Subject(f"The feed for {describe(x)}")
        binding.match(Pattern(axes, show(x._shape)[1:-1]), data._shape, subject)
    binding.finish()
    return {s: binding.sizes[v] for s, v in variables.items() if v in binding.sizes}
