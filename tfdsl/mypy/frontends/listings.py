"""Shows hints without an editor: as comments beside the source, or as data."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tfdsl.editor.results import Hint, Span, split_lines

# Comments are aligned, except after lines that are longer than this.
_MAX_COLUMN = 64


def annotate(text: str, hints: Iterable[Hint]) -> str:
    """Return the text of a file or a cell, with a comment on each line that has hints."""
    lines = split_lines(text.rstrip())
    comments: dict[int, list[str]] = defaultdict(list)
    for hint in hints:
        loss = f" ({hint.loss})" if hint.loss else ""
        comments[hint.span.line - 1].append(f"{hint.name}: {hint.label}{loss}")
    widths = (len(lines[index].rstrip()) for index in comments)
    column = max((width for width in widths if width <= _MAX_COLUMN), default=0)
    for index, parts in comments.items():
        lines[index] = f"{lines[index].rstrip():{column}}  # {', '.join(parts)}"
    return "\n".join(lines)


def _place(path: str, span: Span) -> dict[str, Any]:
    return {"file": path, "cell": span.cell, "line": span.line}


def as_data(path: str, hint: Hint) -> dict[str, Any]:
    def name(span: Span) -> str:
        return path if span.path == hint.span.path else os.path.relpath(span.path)

    values = [
        value._asdict() | {"lost": [_place(name(span), span) for span in value.lost]}
        for value in hint.values
    ]
    return _place(path, hint.span) | {
        "column": hint.span.column,
        "name": hint.name,
        "values": values,
    }
