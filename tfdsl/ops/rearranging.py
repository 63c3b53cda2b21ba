"""`rearrange`: split, reorder and merge axes by name, in einops' notation."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tfdsl.core.dtypes import D
from tfdsl.core.ir.axis_rules import AxisRule, ShardedCall
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import Built, Of
from tfdsl.ops.einsum import check_text
from tfdsl.ops.lowering.shapes import permute, shape_vector
from tfdsl.ops.manipulation import mixes_shards
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, same
from tfdsl.shapes.sizes import Dim, Shape, product
from tfdsl.shapes.symbolic import as_size
from tfdsl.shapes.text import format_rank, join_with_and, show

_TOKEN = re.compile(r"\.\.\.|\w+|\S")
_DOTS = "..."

# The names that are merged into one axis. A bare `...` is a string, since it is any number of axes.
Group = tuple[str, ...] | str


def _parse_side(prefix: str, text: str) -> tuple[Group, ...]:
    groups: list[Group] = []
    inside: list[str] | None = None
    for token in _TOKEN.findall(text):
        if token == "(" and inside is None:
            inside = []
        elif token == ")" and inside is not None:
            groups.append(tuple(inside))
            inside = None
        elif token in ("(", ")"):
            raise ShapeError(f"{prefix}: brackets must be in pairs, and never nested")
        elif token not in ("1", _DOTS) and not token.isidentifier():
            hint = "Name the axis, and pass its size as a keyword." if token.isdigit() else None
            raise ShapeError(f'{prefix}: "{token}" is not a name, 1 or ...', hint)
        elif inside is not None:
            inside += [] if token == "1" else [token]
        else:
            groups.append(_DOTS if token == _DOTS else () if token == "1" else (token,))
    if inside is not None:
        raise ShapeError(f"{prefix}: brackets must be in pairs, and never nested")
    return tuple(groups)


def _names(groups: Sequence[Group]) -> list[str]:
    return [name for group in groups for name in ((group,) if isinstance(group, str) else group)]


@lru_cache(maxsize=256)
def _parse(pattern: str) -> tuple[tuple[Group, ...], tuple[Group, ...]]:
    prefix = f'Cannot read the pattern "{pattern}"'
    if pattern.count("->") != 1:
        raise ShapeError(f"{prefix}: it needs exactly one ->", 'Write it as in "b t d -> t b d".')
    left, right = (_parse_side(prefix, side) for side in pattern.split("->"))
    before, after = _names(left), _names(right)
    for name in (*before, *after):
        if before.count(name) > 1 or after.count(name) > 1:
            raise ShapeError(f"{prefix}: {name} appears twice on one side")
        if name not in before or name not in after:
            raise ShapeError(
                f"{prefix}: {name} appears on only one side",
                "To drop or add an axis, use a reduction or td.broadcast_to.",
            )
    if _DOTS in before and _DOTS not in left:
        raise ShapeError(f"{prefix}: on the left, ... must not be in brackets")
    return left, right


def _expand_ellipsis(groups: Sequence[Group], count: int) -> list[tuple[str, ...]]:
    dots = [f"{_DOTS}{i}" for i in range(count)]
    result: list[tuple[str, ...]] = []
    for group in groups:
        if isinstance(group, str):
            result += [(name,) for name in dots]
        else:
            result.append(tuple(n for name in group for n in (dots if name == _DOTS else [name])))
    return result


def _solve_group(prefix: str, group: tuple[str, ...], size: Dim, sizes: dict[str, Dim]) -> None:
    """Infer the one missing size in `group`, or check the product if none is missing."""
    label = group[0] if len(group) == 1 else f"({' '.join(group)})"
    missing = [name for name in group if name not in sizes]
    known = product(sizes[name] for name in group if name in sizes)
    if len(missing) > 1:
        raise ShapeError(
            f"{prefix}: {label} could split {size} in many ways",
            f"Pass the size of all but one of {join_with_and(missing)}, as in {missing[0]}=2.",
        )
    if not missing:
        if not same(known, size):
            raise ShapeError(f"{prefix}: {label} is {known}, but that axis has size {size}")
    elif not at_most(1, known) or not same(size, size // known * known):
        raise ShapeError(f"{prefix}: the size {size} of {label} does not divide by {known}")
    else:
        sizes[missing[0]] = size // known


def _mixes(c: ShardedCall) -> bool:
    parts = c.params["split"]
    moved = tuple(parts[i] for i in c.params["order"])
    return mixes_shards(c, c.inputs[0]._shape, parts) or mixes_shards(c, moved, c.params["shape"])


@define_op("rearrange", axes=AxisRule(_mixes, shapes=("split", "shape")), xla=True)
def _rearrange(tf: Any, x: Any, *, split: Any, order: tuple[int, ...], shape: Any) -> Any:
    parts = tf.reshape(x, shape_vector(tf, split))
    return tf.reshape(permute(tf, parts, order), shape_vector(tf, shape))


def rearrange(x: Of[D], pattern: str, /, **sizes: int) -> Built[D]:
    """Split, reorder and merge axes by an einops `pattern`. `sizes` gives the sizes of splits.

    >>> td.rearrange(td.ones((2, 5, 12)), "b t (h k) -> b h t k", h=3).shape
    (2, 3, 5, 4)
    """
    x = tensor("rearrange", x)
    check_text("rearrange", "pattern", pattern)
    left, right = _parse(pattern)
    prefix = f'Cannot rearrange {show(x._shape)} by "{pattern}"'
    named = len(left) - (_DOTS in left)
    if len(x._shape) < named or (len(x._shape) > named and _DOTS not in left):
        raise ShapeError(
            f"{prefix}: the pattern names {format_rank(named)}, but it has {len(x._shape)}"
        )
    before, after = (_expand_ellipsis(side, len(x._shape) - named) for side in (left, right))
    names = _names(before)
    for name in sizes:
        if name not in names:
            raise ShapeError(
                f"{prefix}: it is given the size of {name}, which is not in the pattern"
            )
    known = {name: as_size(size, f"The size {name}") for name, size in sizes.items()}
    for group, size in zip(before, x._shape, strict=True):
        _solve_group(prefix, group, size, known)
    # A group that is only moved keeps its own size, which reads better than `h*(d//h)`.
    moved = dict(zip(before, x._shape, strict=True))
    shape: Shape = tuple(
        moved[group]
        if len(group) > 1 and group in moved
        else product(map(known.__getitem__, group))
        for group in after
    )
    split, order = tuple(known[name] for name in names), tuple(map(names.index, _names(after)))
    return apply(_rearrange, (x,), shape, x._dtype, split=split, order=order, shape=shape)
