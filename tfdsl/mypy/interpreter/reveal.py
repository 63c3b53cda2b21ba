"""Formats `reveal_type` output with shapes, and without the paths of tfdsl's modules."""

import re
from collections.abc import Callable

from mypy.types import Instance, TupleType, Type, UnionType, get_proper_type

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.domain.forms import read_type
from tfdsl.mypy.domain.values import Array, FixedSeq, Record, Seq, Value, options_of
from tfdsl.mypy.semantics.matching import leading_axes, may_match
from tfdsl.mypy.semantics.sequences import summary_item
from tfdsl.shapes.sizes import Expr, is_loose
from tfdsl.shapes.text import show

_MODULES = re.compile(r"\btfdsl(\.[a-z0-9_]+)+\.(?=[A-Z])")


def describe(value: Value, typ: Type, plain: Callable[[Type], str]) -> str:
    """Format `typ` with `plain`, adding the shapes known from `value` as annotations."""
    return _MODULES.sub("", _describe(value, typ, plain))


def _describe(value: Value, typ: Type, plain: Callable[[Type], str]) -> str:
    proper, text = get_proper_type(typ), plain(typ)
    if isinstance(proper, UnionType):
        parts = []
        for item in proper.items:
            matches = [option for option in options_of(value) if may_match(read_type(item), option)]
            parts.append(_describe(matches[0], item, plain) if matches else plain(item))
        return " | ".join(dict.fromkeys(parts))
    if isinstance(value, Array) and (value.shape or not value.open):
        text = f"Tensor[Kind, {value.dtype or 'Any'}]" if text == "Any" and not value.host else text
        if value.dtype and not value.host:
            text = re.sub(r", Any\]$", f", {value.dtype}]", text)
        return _annotate(text, show((*leading_axes(value.open), *value.shape)))
    if isinstance(value, Record) and dims_of(value.info) and not value.reshaped:
        sizes = tuple(value.names.binding.sizes.get(name, 0) for name in dims_of(value.info))
        return text if all(map(is_loose, sizes)) else _annotate(text, show(sizes))
    if isinstance(value, Expr | int) and text == "int" and not is_loose(value):
        return _annotate("Size", show((value,)))
    if not isinstance(value, Seq):
        return text
    if isinstance(proper, TupleType) and isinstance(value, FixedSeq):
        types, name = proper.items, proper.partial_fallback.type.name
    elif isinstance(proper, Instance) and len(proper.args) == 1:
        types, name = list(proper.args), proper.type.name
        if name != "tuple" or not isinstance(value, FixedSeq) or not value.items:
            rest = ", ..." * (name == "tuple")
            return f"{name}[{_describe(summary_item(value), types[0], plain)}{rest}]"
        types *= len(value.items)
    else:
        return text
    if not types or len(types) != len(value.items):
        return text
    pairs = zip(value.items, types, strict=True)
    return f"{name}[{', '.join(_describe(item, t, plain) for item, t in pairs)}]"


def _annotate(text: str, shape: str) -> str:
    return f"Annotated[{text}, '{shape[1:-1]}']"
