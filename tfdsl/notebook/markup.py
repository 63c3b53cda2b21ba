"""HTML helpers. All colours are inherited or translucent, so they work in light and dark themes."""

from html import escape

LINE = "rgba(128,128,128,.45)"
MONOSPACE = "font:12px/1.45 ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
MAX_NAME = 60


class Markup(str):
    """HTML that is already escaped. Any other string is treated as text and escaped."""


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """Build an element, escaping text and attribute values. `_` in a keyword becomes `-`."""
    attrs = "".join(f' {k.replace("_", "-")}="{escape(str(v))}"' for k, v in attributes.items())
    inside = "".join(c if isinstance(c, Markup) else escape(c) for c in children)
    return Markup(f"<{name}{attrs}>" if name == "img" else f"<{name}{attrs}>{inside}</{name}>")


def card(heading: str, *parts: str) -> Markup:
    return tag(
        "div",
        tag("div", heading, style="font-weight:600;margin-bottom:4px"),
        *parts,
        style=f"{MONOSPACE};border:1px solid {LINE};border-radius:6px;padding:8px 10px;"
        "display:inline-block;max-width:100%;box-sizing:border-box;overflow:auto",
        # Otherwise Jupyter would render any text between two dollar signs with MathJax.
        **{"class": "tfdsl tex2jax_ignore mathjax_ignore"},
    )


def caption(text: str) -> Markup:
    return tag("div", text, style="opacity:.7;margin-top:4px")


def truncate_text(text: str, limit: int = MAX_NAME) -> str:
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 1] + "…"
