"""`describe`: a summary of a tensor or a tree, as text and as HTML."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdsl.core.ir.nodes import is_traced
from tfdsl.core.operands import from_host
from tfdsl.core.tensor import Tensor, concrete_value, host_view
from tfdsl.core.trees.flatten import TREES_HINT, flatten
from tfdsl.effects.variables import State
from tfdsl.notebook import expressions, values
from tfdsl.notebook.extra import MissingExtraError
from tfdsl.notebook.markup import Markup, caption, card, tag, truncate_text
from tfdsl.notebook.models import Table
from tfdsl.shapes.text import show


class Description:
    """A summary that displays as text in a terminal and as HTML in a notebook."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree

    def _heading(self) -> str:
        x = self._tree
        traced = f", traced in {x._node.scope.name}" if is_traced(x._node) else ""
        return truncate_text(
            f"Tensor[{x._kind.__name__}, {x._dtype}] {show(x._shape)}{traced}", 200
        )

    def _array(self) -> NDArray[Any] | None:
        value = concrete_value(self._tree)
        return None if value is None or value._dtype.type is np.void else host_view(value)

    def __repr__(self) -> str:
        if not isinstance(self._tree, Tensor):
            table = Table(self._tree)
            lines = [table.heading, *table.lines(), table.omitted]
        elif (array := self._array()) is not None:
            lines = [self._heading(), values.preview(array), values.statistics(array)]
        else:
            found = expressions.select_excerpt(self._tree)
            lines = [self._heading(), *expressions.format_listing(found), found.omitted]
        return "\n".join(filter(None, lines))

    def _repr_html_(self) -> str:
        if not isinstance(self._tree, Tensor):
            table = Table(self._tree)
            return card(table.heading, table.markup(), caption(table.omitted))
        try:
            return card(self._heading(), *self._render_body())
        except MissingExtraError as error:
            # Fall back to text: a traceback for every tensor would make the notebook useless.
            heading, _, text = repr(self).partition("\n")
            return card(heading, _preformatted(text), caption(str(error)))

    def _render_body(self) -> list[Markup]:
        if (array := self._array()) is not None:
            text = _preformatted(values.preview(array))
            return [text, caption(values.statistics(array)), *values.render_images(array)]
        found = expressions.select_excerpt(self._tree)
        return [expressions.draw_graph(found), caption(found.omitted)]


def _preformatted(text: str) -> Markup:
    style = "margin:0;padding:0;font:inherit;color:inherit;background:none;white-space:pre"
    return tag("pre", text, style=style)


def describe(tree: object, /) -> Description:
    """Summarize an expression's graph, a value's statistics or a model's layers, as text or HTML.

    Nothing is computed. In a notebook, tensors and records display this way by default.

    >>> td.describe(td.nn.relu(td.placeholder("b 3", td.Float32) @ td.ones((3, 2))))
    Tensor[Build, Float32] "b 2"
    %0 = placeholder     Float32 "b 3"
    %1 = full(1)         Float32 "3 2"
    %2 = matmul(%0, %1)  Float32 "b 2"
    %3 = relu(%2)        Float32 "b 2"
    """
    if isinstance(tree, State):
        tree = tree.read()
    if isinstance(tree, np.ndarray):
        tree = from_host(tree)
    if not isinstance(tree, Tensor) and flatten(tree)[1] is None:
        raise TypeError(
            f"td.describe takes a tensor or a tree (got {type(tree).__name__}).\n{TREES_HINT}"
        )
    return Description(tree)
