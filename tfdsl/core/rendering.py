"""The name scope, device and control dependencies in force, and how they reach an expression.

They apply when an expression is rendered, not when it is written. So rendering copies it, down to
the nearest nodes that have been rendered already.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from attrs import define, field

from tfdsl.context import BuildContext, context
from tfdsl.core.build import data_dependent_size, innermost_scope, map_sizes, needs_of
from tfdsl.core.nodes import NOWHERE, Node, Op, Site, user_line
from tfdsl.core.resources import READ
from tfdsl.core.tensor import AnyTensor, new_tensor
from tfdsl.shapes.relations import Condition, take_conditions
from tfdsl.shapes.sizes import Dim, Expr, Symbol, substitute
from tfdsl.shapes.unranked import UNRANKED

_NAME = re.compile(r"[A-Za-z0-9.][\w.\-]*(/[\w.\-]+)*", re.ASCII)


@define(eq=False)
class Place:
    """One `with` block, and all that are around it."""

    scope: str = ""
    device: str | None = None
    waits: tuple[AnyTensor, ...] = ()
    outer: Place | None = None
    # Whether anything has been rendered in it.
    used: bool = False
    _copies: dict[Node, Node] = field(factory=dict)
    _sizes: dict[Symbol, Dim] = field(factory=dict)

    def site(self, name: str | None = None) -> Site:
        return Site(self.scope, check_name(name), self.device, len(self.waits))

    def use(self) -> None:
        place: Place | None = self
        while place is not None and not place.used:
            place.used, place = True, place.outer

    def render(self, tensors: Sequence[AnyTensor]) -> list[AnyTensor]:
        self.use()
        for scope in context.scopes:
            for x in scope.anchors:
                x._node.site = NOWHERE
        if self.outer is None:
            return list(tensors)
        found, stack = set(), [x._node for x in tensors]
        while stack:
            node = stack.pop()
            if node not in found and node not in self._copies and self._is_recipe(node):
                found.add(node)
                stack += [x._node for x in needs_of(node)]
        # A node is younger than all that it needs.
        for node in sorted(found, key=lambda node: node.serial):
            inputs = (*map(self._copy, node.inputs), *self.waits)
            params, conditions = self.renamed(node.params or {}, node.conditions)
            scope = innermost_scope(inputs, params)
            self._copies[node] = Node(
                node.op, inputs, params, scope, node.where, conditions, site=self.site()
            )
        return list(map(self._copy, tensors))

    def _is_recipe(self, node: Node) -> bool:
        if node.op is READ and node.site is not None:
            return bool(self.waits) and not node.site.waits
        return node.site is None and node.op.lower is not None

    def _copy(self, x: AnyTensor) -> AnyTensor:
        node = self._copies.get(x._node)
        if node is None:
            return x
        return new_tensor(node, self.shape(x._shape), x._dtype, x._kind, x._index)

    def shape(self, shape: Any) -> Any:
        return shape if shape is UNRANKED else map_sizes(shape, self._size)

    def _size(self, size: Expr) -> Any:
        """A copy may read other data than its original, so a size that depends on data is new."""
        for symbol in size.symbols:
            if symbol not in self._sizes and symbol.source:
                source, axis = symbol.source
                if source._node in self._copies:
                    fresh = data_dependent_size()
                    self._sizes[symbol] = fresh.size
                    fresh.source = self._copy(source), axis
        return substitute(size, self._sizes)

    def renamed(
        self, params: dict[str, Any], conditions: Sequence[Condition]
    ) -> tuple[dict[str, Any], tuple[Condition, ...]]:
        claims = [c.claim._replace(size=self._size(c.claim.size)) for c in conditions]
        return (
            {name: map_sizes(value, self._size) for name, value in params.items()},
            tuple(Condition(claim, c.message) for claim, c in zip(claims, conditions, strict=True)),
        )


# Outside any block. It never copies anything.
PLAIN = BuildContext.place = Place()


@contextmanager
def within(place: Place) -> Iterator[Place]:
    before, context.place = context.place, place
    try:
        yield place
    finally:
        context.place = before


def check_name(name: str | None) -> str | None:
    if name is not None and not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(
            "A name must be ASCII letters, digits and _ . - /, and start with a letter, a digit or "
            f"a dot (got {name!r})"
        )
    return name


def rendered_node(
    op: Op, inputs: Sequence[AnyTensor], params: dict[str, Any], name: str | None = None
) -> Node:
    """A use of `op` that is rendered at once, and with it its inputs."""
    place, deferred = context.place, take_conditions()
    site = place.site(name)
    given = (*place.render(inputs), *place.waits)
    params, conditions = place.renamed(params, deferred)
    scope = innermost_scope(given, params)
    return Node(op, given, params, scope, user_line(), conditions, site=site)
