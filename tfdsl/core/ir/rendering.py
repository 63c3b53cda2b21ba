"""Rendering: applies the current name scope, device and control dependencies to an expression.

They apply when an expression is rendered, not when it is written. Rendering therefore copies the
expression, stopping at nodes that are already rendered.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from attrs import define, field

from tfdsl.context import BuildContext, context
from tfdsl.core.ir.build import innermost_scope
from tfdsl.core.ir.nodes import NOWHERE, Node, Site, user_line
from tfdsl.core.ir.ops import Op
from tfdsl.core.ir.resources import READ
from tfdsl.core.ir.rewriting import Rewriter
from tfdsl.core.tensor import AnyTensor
from tfdsl.shapes.relations import take_conditions

_NAME = re.compile(r"[A-Za-z0-9.][\w.\-]*(/[\w.\-]+)*", re.ASCII)


@define(eq=False)
class Placement:
    """The combined settings of one `with` block and the blocks that enclose it."""

    scope: str = ""
    device: str | None = None
    waits: tuple[AnyTensor, ...] = ()
    outer: Placement | None = None
    # Whether anything has been rendered in the block.
    used: bool = False
    rewriter: Rewriter = field(factory=Rewriter)

    def site(self, name: str | None = None) -> Site:
        return Site(self.scope, check_name(name), self.device, len(self.waits))

    def use(self) -> None:
        placement: Placement | None = self
        while placement is not None and not placement.used:
            placement.used, placement = True, placement.outer

    def render(self, tensors: Sequence[AnyTensor]) -> list[AnyTensor]:
        self.use()
        for scope in context.scopes:
            for x in scope.anchors:
                x._node.site = NOWHERE
        if self.outer is None:
            return list(tensors)
        return self.rewriter.rewrite(tensors, self._needs_copy, self.site(), self.waits)

    def _needs_copy(self, node: Node) -> bool:
        if node.op is READ and node.site is not None:
            return bool(self.waits) and not node.site.waits
        return node.site is None and node.op.lower is not None


# The placement outside any block. Rendering with it copies nothing.
ROOT_PLACEMENT = BuildContext.placement = Placement()


@contextmanager
def placed_in(placement: Placement) -> Iterator[Placement]:
    before, context.placement = context.placement, placement
    try:
        yield placement
    finally:
        context.placement = before


def check_name(name: str | None) -> str | None:
    if name is not None and not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(
            "A name must be ASCII letters, digits and _ . - /, and start with a letter, a digit or "
            f"a dot (got {name!r})"
        )
    return name


def build_rendered_node(
    op: Op, inputs: Sequence[AnyTensor], params: dict[str, Any], name: str | None = None
) -> Node:
    """Build an already rendered node for a call of `op`, and render its inputs too."""
    placement, deferred = context.placement, take_conditions()
    site = placement.site(name)
    given = (*placement.render(inputs), *placement.waits)
    params, conditions = placement.rewriter.rename_sizes(params, deferred)
    scope = innermost_scope(given, params)
    return Node(op, given, params, scope, user_line(), conditions, site=site)
