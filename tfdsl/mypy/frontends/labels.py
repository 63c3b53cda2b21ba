"""Describes abstract values for people: in short for a hint, and in full for a hover."""

from collections.abc import Callable, Iterable, Iterator

from mypy.types import Instance, Type, get_proper_type

from tfdsl.editor.results import Shaped, Span
from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.adapter.findings import Site
from tfdsl.mypy.adapter.fullnames import TENSOR
from tfdsl.mypy.domain.values import (
    Array,
    DictValue,
    FixedSeq,
    Record,
    SymbolicSeq,
    UnionValue,
    Value,
    is_dim,
)
from tfdsl.mypy.frontends.notebooks import original_names
from tfdsl.mypy.semantics.matching import leading_axes
from tfdsl.shapes.sizes import Dim, Shape, is_loose, symbols_of, unknown_size
from tfdsl.shapes.text import format_size, show

# The name of each dtype that has a short annotation.
ALIASES = {"Float16": "F16", "BFloat16": "BF16", "Float32": "F32", "Float64": "F64"}
ALIASES |= {"Int32": "I32", "Int64": "I64", "UInt8": "U8", "Bool": "Mask"}
_MAX_ITEMS, _MAX_DEPTH, _MAX_FIELDS = 4, 2, 12
Locate = Callable[[Site], Span | None]


def sizes_of(record: Record) -> Shape | None:
    """Return the sizes in a record's `@td.dims`, if it has any and they describe its fields."""
    if record.reshaped or not dims_of(record.info):
        return None
    known = record.names.binding.sizes
    return tuple(known[n] if n in known else unknown_size() for n in dims_of(record.info))


def _origins(sizes: Iterable[Dim]) -> Iterator[Site]:
    return (s.origin for s in symbols_of(tuple(sizes)) if s.loose and s.origin is not None)


def _kind(typ: Type | None) -> str | None:
    proper = get_proper_type(typ)
    if not (isinstance(proper, Instance) and proper.type.fullname == TENSOR and proper.args):
        return None
    kind = get_proper_type(proper.args[0])
    return kind.type.name if isinstance(kind, Instance) else None


def describe(value: Value, typ: Type | None, locate: Locate, depth: int = 0) -> Shaped | None:
    """Describe a value that has a shape or holds something that does. `typ` is mypy's type."""

    def spans(sites: Iterable[Site | None]) -> tuple[Span, ...]:
        return tuple(dict.fromkeys(filter(None, (locate(site) for site in sites if site))))

    if isinstance(value, Array):
        shape = show((*leading_axes(value.open), *value.shape))
        dtype = None if value.dtype is None else str(value.dtype)
        name = "ndarray" if value.host else "Tensor"
        short = f"{name}[{dtype}]" if dtype else name
        short = short if value.host else ALIASES.get(dtype or "", short)
        lost = spans([value.origin if value.open else None, *_origins(value.shape)])
        return Shaped(f"{short} {shape}", name, _kind(typ), dtype, shape[1:-1], lost)
    if isinstance(value, Record) and (sizes := sizes_of(value)) is not None:
        name, shape = original_names(value.info.name), show(sizes)
        return Shaped(f"{name} {shape}", name, shape=shape[1:-1], lost=spans(_origins(sizes)))
    name, template, items = _parts(value)
    if depth >= _MAX_DEPTH:
        return None
    parts = [describe(item, None, locate, depth + 1) for item in items]
    if not any(parts):
        return None
    texts = [part.text if part else _plain(item) for part, item in zip(parts, items, strict=True)]
    if name == "union":
        text = " | ".join(dict.fromkeys(texts))
    elif name != "tuple" and len(set(texts)) == 1:
        text = f"{name}[{texts[0]}]"
    else:
        if isinstance(value, DictValue):
            texts = [f"{key!r}: {text}" for key, text in zip(value.entries, texts, strict=False)]
        text = template.format(", ".join(texts[:_MAX_ITEMS] + ["…"] * (len(texts) > _MAX_ITEMS)))
    lost = tuple(dict.fromkeys(span for part in parts if part for span in part.lost))
    return Shaped(text, name, lost=lost)


def _parts(value: Value) -> tuple[str, str, list[Value]]:
    """Return a container's name, its brackets and its items."""
    if isinstance(value, FixedSeq):
        return (
            ("list", "[{}]", [*value.items]) if value.mutable else ("tuple", "({})", [*value.items])
        )
    if isinstance(value, SymbolicSeq):
        return "list" if value.mutable else "Iterable", "", [value.item]
    if isinstance(value, DictValue):
        return "dict", "{{{}}}", [*value.entries.values()] or [value.rest]
    return "union", "", [*value.options] if isinstance(value, UnionValue) else []


def _plain(value: Value) -> str:
    if isinstance(value, Record):
        return original_names(value.info.name)
    if is_dim(value):
        return format_size(value)
    return repr(value) if value is None or isinstance(value, float | str) else "…"


def details(value: Value, typ: Type | None, locate: Locate, span: Span) -> list[str]:
    """Return the paragraphs of a hover, in Markdown. There are none if no shape is involved."""
    shaped = describe(value, typ, locate)
    if is_dim(value) and not isinstance(value, int):
        return [] if is_loose(value) else [f"size `{format_size(value)}`"]
    if isinstance(value, FixedSeq) and value.is_shape:
        return [f"shape `{show(value.sizes)}`"]
    found = [f"`{shaped.text}`"] if shaped else []
    if shaped and isinstance(value, Array):
        facts = {"kind": shaped.kind, "dtype": shaped.dtype, "shape": f'"{shaped.shape}"'}
        found.append(", ".join(f"{name} `{fact}`" for name, fact in facts.items() if fact))
    if isinstance(value, Record):
        pairs = zip(dims_of(value.info), sizes_of(value) or (), strict=False)
        sizes = ", ".join(f"`{name} = {format_size(size)}`" for name, size in pairs)
        fields = ((name, describe(field, None, locate)) for name, field in value.fields.items())
        rows = [f"- {name}: `{field.text}`" for name, field in fields if field][:_MAX_FIELDS]
        found = found or [f"`{_plain(value)}`"] * bool(rows)
        found += filter(None, [sizes and f"sizes {sizes}", "\n".join(rows)])
    if shaped and (loss := shaped.explain_loss(span)):
        found.append(f"Not proved: {loss}.")
    return found
