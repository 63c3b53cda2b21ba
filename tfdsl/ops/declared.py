"""Applies annotated shapes to results that have sizes known only at run time."""

from collections.abc import Sequence
from typing import Any

from tfdsl.context import context
from tfdsl.core.ir.axis_rules import INDEPENDENT
from tfdsl.core.ir.build import apply, data_dependent_size, identity
from tfdsl.core.ir.effects import apply_rendered
from tfdsl.core.ir.ops import Op, define_op
from tfdsl.core.kinds import Value
from tfdsl.core.tensor import AnyTensor
from tfdsl.shapes.binding import Binding, Subject, align
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import Pattern
from tfdsl.shapes.sizes import Dim, Expr, Shape, Symbol, is_loose, symbols_of, unknown_size
from tfdsl.shapes.unranked import UNRANKED, known_axes


def declared_shapes(patterns: Sequence[Any], binding: Binding) -> list[Shape]:
    """Each `_` and each unbound name becomes a new size, to be bound by `bind_size_sources`."""
    new: list[Symbol] = []

    def new_size(name: Symbol | None = None) -> Dim:
        new.append(data_dependent_size())
        return new[-1].size

    def shape_of(pattern: Pattern) -> Shape:
        axes = [
            a._replace(size=new_size()) if a.size is None and not a.variadic else a
            for a in pattern.axes
        ]
        shape = binding.shape_of(Pattern(tuple(axes), pattern.text), new_size)
        if shape is None:
            raise ShapeError(f"The rank of {pattern} is unknown", "Give one size for each axis.")
        return shape

    shapes = list(map(shape_of, patterns))
    standalone = {size.symbol for shape in shapes for size in shape if isinstance(size, Expr)}
    if not standalone.issuperset(new):
        raise ShapeError(
            f"Each new name in {', '.join(map(str, patterns))} must be the whole size of some axis",
            "Its value is read from that axis.",
        )
    return shapes


def static_sizes(shape: Sequence[Any]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in shape)


@define_op("ensure_shape", axes=INDEPENDENT, xla=True)
def _ensure_shape(tf: Any, x: Any, *, shape: tuple[int | None, ...]) -> Any:
    return tf.ensure_shape(x, shape)


def _apply_keeping_kind(x: AnyTensor, op: Op, shape: Shape, /, **params: Any) -> AnyTensor:
    """`apply`, except that the result of an effect stays a `Value`."""
    if x._kind is Value and x._node.site is not None:
        return apply_rendered(op, (x,), [(shape, x._dtype)], **params)[0]
    return apply(op, (x,), shape, x._dtype, **params)


def with_rank(x: AnyTensor, pattern: Pattern, binding: Binding) -> AnyTensor:
    """Give a tensor of unknown rank the rank of `pattern`, which is checked at run time."""
    if x._shape is not UNRANKED:
        return x
    declared = Binding(binding).shape_of(pattern, lambda name: unknown_size())
    if declared is None:
        raise ShapeError(
            f"Cannot give {pattern} to a tensor of unknown rank", "Give one size for each axis."
        )
    shape = tuple(n if isinstance(n, int) else data_dependent_size().size for n in declared)
    result = _apply_keeping_kind(x, _ensure_shape, shape, shape=static_sizes(shape))
    bind_size_sources([result])
    return result


def as_declared(shape: Shape, pattern: Pattern, binding: Binding) -> Shape:
    """In a `shape` that matched `pattern`, replace data-dependent sizes by the declared sizes."""

    def is_data_dependent(size: Dim) -> bool:
        return any(symbol.source is not None for symbol in symbols_of([size]))

    if not any(map(is_data_dependent, shape)):
        return shape
    sizes: list[Dim] = []
    for axis, found in align(pattern, shape) or ():
        named = None if axis.size is None or axis.broadcastable else Pattern((axis,), "")
        declared = named and Binding(binding).shape_of(named, lambda name: unknown_size())
        pairs = zip(found, declared or found, strict=True)
        sizes += [b if is_data_dependent(a) and not is_loose(b) else a for a, b in pairs]
    return tuple(sizes)


def conform(x: AnyTensor, pattern: Pattern, binding: Binding, subject: Subject) -> AnyTensor:
    """Check `x` against `pattern`: now where the sizes are known, and otherwise at run time."""
    x = with_rank(x, pattern, binding)
    binding.match(pattern, x._shape, subject)
    binding.finish()
    shape = as_declared(x._shape, pattern, binding)
    return _apply_keeping_kind(x, identity, shape) if context.conditions or shape != x._shape else x


def bind_size_sources(tensors: Sequence[AnyTensor], new: Sequence[Symbol] | None = None) -> None:
    """Bind each size in `new` (by default, every unbound size) to the first axis that has it."""
    for x in tensors:
        for axis, size in enumerate(known_axes(x._shape)):
            symbol = size.symbol if isinstance(size, Expr) else None
            if symbol and symbol.source is None and (new is None or symbol in new):
                symbol.source = x, axis
