"""Shows the graph of an expression as a listing or a diagram, without running it."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from tfdsl.core.ir.nodes import Node
from tfdsl.core.ir.ops import DATA, HANDLE, LITERAL
from tfdsl.core.tensor import AnyTensor
from tfdsl.notebook.extra import import_extra
from tfdsl.notebook.markup import LINE, Markup, tag, truncate_text
from tfdsl.shapes.text import show

MAX_SHOWN = 30
MAX_COUNTED = 100_000

# In pixels.
_LETTER, _HEIGHT, _ROW, _GAP, _MARGIN = 7.3, 22, 56, 14, 6
_LEAF, _OP = "rgba(46,160,120,.2)", "rgba(70,130,230,.18)"


class Excerpt(NamedTuple):
    """The nodes nearest to a tensor, oldest first, each with its outputs that are used."""

    outputs: dict[Node, dict[int, AnyTensor]]
    total: int

    @property
    def omitted(self) -> str:
        if self.total == len(self.outputs):
            return ""
        count = f"over {MAX_COUNTED:,}" if self.total > MAX_COUNTED else f"{self.total:,}"
        return f"{len(self.outputs)} of {count} nodes"


def _inputs(node: Node) -> list[AnyTensor]:
    return [x for x in node.inputs if x._node.op is not HANDLE]


def _nearest_nodes(
    root: AnyTensor, limit: int, expands: Callable[[Node], bool]
) -> dict[Node, dict[int, AnyTensor]]:
    found: dict[Node, dict[int, AnyTensor]] = {}
    queue = deque([root])
    while queue:
        x = queue.popleft()
        if x._node not in found and len(found) < limit:
            found[x._node] = {}
            queue += _inputs(x._node) if expands(x._node) else ()
        if x._node in found:
            found[x._node][x._index] = x
    return dict(sorted(found.items(), key=lambda item: item[0].serial))


def select_excerpt(root: AnyTensor) -> Excerpt:
    everything = _nearest_nodes(root, MAX_COUNTED + 1, lambda node: True)
    if len(everything) <= MAX_SHOWN:
        return Excerpt(everything, len(everything))
    # Skip nodes built only from numbers and keys, like new weights, which would crowd out the rest.
    fed = set[Node]()
    for node, outputs in everything.items():
        is_input = not _inputs(node) and (node.scope or (node.op is DATA and outputs[0]._shape))
        if is_input or any(x._node in fed for x in node.inputs):
            fed.add(node)
    shown = _nearest_nodes(root, MAX_SHOWN, lambda node: node in fed or root._node not in fed)
    return Excerpt(shown, len(everything))


def _label(node: Node) -> str:
    if node.op is LITERAL:
        value = node.payload
        return truncate_text(f"{value:.6g}" if isinstance(value, float) else repr(value), 16)
    if node.site is not None and node.site.name:
        return truncate_text(node.site.scope + node.site.name, 32)
    return truncate_text(node.op.name, 32)


def _shape(x: AnyTensor) -> str:
    return truncate_text(show(x._shape), 32)


def format_listing(found: Excerpt) -> list[str]:
    numbers = {node: i for i, node in enumerate(n for n in found.outputs if n.op is not LITERAL)}

    def name(x: AnyTensor) -> str:
        if x._node not in numbers:
            return _label(x._node) if x._node.op is LITERAL else "…"
        return f"%{numbers[x._node]}" + (f".{x._index}" if x._index else "")

    rows = []
    for node in numbers:
        tensors, inputs = found.outputs[node].values(), _inputs(node)
        call = f"({truncate_text(', '.join(map(name, inputs[:MAX_SHOWN])))})" if inputs else ""
        left = f"{truncate_text(', '.join(map(name, tensors)))} = {_label(node)}{call}"
        rows.append((left, truncate_text(", ".join(f"{x._dtype} {_shape(x)}" for x in tensors))))
    width = max((len(left) for left, _ in rows), default=0)
    return [f"{left:{width}}  {right}" for left, right in rows]


def _layout(widths: list[float], edges: list[tuple[int, int]]) -> tuple[dict[int, Any], list[Any]]:
    """The positions of the nodes and of the bends in long edges, and the edges' segments."""
    if not edges:
        return {0: (_MARGIN + widths[0] / 2, _MARGIN + _HEIGHT / 2)}, []
    from_edges = import_extra("fast_sugiyama", "Drawing a graph").from_edges
    ((points, _, _, segments),) = from_edges(
        edges, vertex_spacing=100, dummy_vertices=True, dummy_size=0.3
    )
    rows: dict[float, list[tuple[float, Any]]] = defaultdict(list)
    for number, (x, y) in points:
        rows[-y].append((x, number))
    positions = {}
    for depth, row in enumerate(rows[y] for y in sorted(rows)):
        right = -1e9
        # The layout library ignores the widths of labels.
        for x, number in sorted(row):
            half = widths[number] / 2 if number < len(widths) else 0
            x = max(x, right + _GAP + half)
            positions[number], right = (x, _MARGIN + _HEIGHT / 2 + depth * _ROW), x + half
    left = min(x - (widths[n] / 2 if n < len(widths) else 0) for n, (x, _) in positions.items())
    return {n: (x - left + _MARGIN, y) for n, (x, y) in positions.items()}, list(segments or ())


def draw_graph(found: Excerpt) -> Markup:
    nodes = list(found.outputs)
    numbers = {node: i for i, node in enumerate(nodes)}
    used = {
        (numbers[x._node], i) for i, n in enumerate(nodes) for x in _inputs(n) if x._node in numbers
    }
    labels = list(map(_label, nodes))
    shapes = [
        ""
        if node.op is LITERAL
        else truncate_text(" ".join(map(_shape, found.outputs[node].values())), 32)
        for node in nodes
    ]
    boxes = [len(label) * _LETTER + 16 for label in labels]
    # A shape is written beside the top of its edge, so it needs room to the right of the middle.
    widths = [max(box, 2 * len(s) * _LETTER * 0.9) for box, s in zip(boxes, shapes, strict=True)]
    positions, segments = _layout(widths, sorted(used))
    parts = []
    for source, target in segments:
        (x1, y1), (x2, y2) = positions[source], positions[target]
        y1 += _HEIGHT / 2 if source < len(nodes) else 0
        y2 -= _HEIGHT / 2 if target < len(nodes) else 0
        path = f"M{x1:.0f} {y1:.0f}C{x1:.0f} {y2 - 4:.0f} {x2:.0f} {y2 - 18:.0f} {x2:.0f} {y2:.0f}"
        path += "m-3 -6l3 6l3 -6" if target < len(nodes) else ""
        parts.append(tag("path", d=path, fill="none", stroke="currentColor", opacity=0.5))
    for i, node in enumerate(nodes):
        (x, y), inputs = positions[i], _inputs(node)
        is_cut = any(each._node not in numbers for each in inputs)
        box = tag(
            "rect",
            x=round(x - boxes[i] / 2),
            y=y - _HEIGHT / 2,
            width=round(boxes[i]),
            height=_HEIGHT,
            rx=5,
            fill=_OP if inputs else _LEAF,
            stroke="currentColor" if is_cut else LINE,
            stroke_dasharray="3 3" if is_cut else "none",
        )
        dtypes = ", ".join(dict.fromkeys(str(x._dtype) for x in found.outputs[node].values()))
        parts.append(
            tag(
                "g",
                tag("title", dtypes + (f", from {node.where}" if node.where else "")),
                box,
                tag("text", labels[i], x=round(x), y=y + 4, text_anchor="middle"),
                tag("text", shapes[i], x=round(x + 5), y=y + 23, font_size=10.5, opacity=0.8),
            )
        )
    width = max(x + (widths[n] / 2 if n < len(nodes) else 0) for n, (x, _) in positions.items())
    height = max(y for _, y in positions.values()) + _HEIGHT + _MARGIN
    size = {"width": round(width + _MARGIN), "height": round(height)}
    return tag(
        "svg", *parts, **size, fill="currentColor", role="img", style="display:block;max-width:none"
    )
