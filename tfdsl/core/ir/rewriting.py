"""Rewrites an expression by copying the nodes that change. The original nodes are not mutated."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfdsl.core.ir.build import data_dependent_size, dependencies, innermost_scope, map_sizes
from tfdsl.core.ir.nodes import Node, Site
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.tensor import AnyTensor, new_tensor
from tfdsl.shapes.relations import Condition
from tfdsl.shapes.sizes import Dim, Expr, Symbol, substitute
from tfdsl.shapes.unranked import UNRANKED


class Rewriter:
    """Maps nodes to their replacements. The map persists, so successive rewrites share copies."""

    def __init__(self, replacements: Mapping[Node, Node] = {}) -> None:
        self._copies = dict(replacements)
        self._sizes: dict[Symbol, Dim] = {}

    def rewrite(
        self,
        outputs: Sequence[AnyTensor],
        may_copy: Callable[[Node], bool],
        site: Site | None = None,
        waits: Sequence[AnyTensor] = (),
    ) -> list[AnyTensor]:
        """Return `outputs`, with a copy of each node that depends on a replaced node.

        The traversal stops where `may_copy` is false. With a `site`, every node reached is copied,
        is given that site, and gets the control dependencies `waits` as its last inputs.
        """

        def pending(tensors: Sequence[AnyTensor]) -> list[Node]:
            return [x._node for x in tensors if x._node not in self._copies and may_copy(x._node)]

        for node in toposort(pending(outputs), lambda node: pending(dependencies(node))):
            if site is None and not any(x._node in self._copies for x in dependencies(node)):
                continue
            if node.op.effect:
                raise TypeError(
                    f"This derivative needs the function built again, and so would repeat the "
                    f"effect {node.op.name} at {node.where}.\nMove the effect out of the function."
                )
            inputs = (*map(self._copy, node.inputs), *waits)
            params, conditions = self.rename_sizes(node.params or {}, node.conditions)
            scope = innermost_scope(inputs, params)
            self._copies[node] = Node(
                node.op, inputs, params, scope, node.where, conditions, site=site or node.site
            )
        return list(map(self._copy, outputs))

    def _copy(self, x: AnyTensor) -> AnyTensor:
        node = self._copies.get(x._node)
        if node is None:
            return x
        return new_tensor(node, self.rename_shape(x._shape), x._dtype, x._kind, x._index)

    def rename_shape(self, shape: Any) -> Any:
        return shape if shape is UNRANKED else map_sizes(shape, self._rename)

    def _rename(self, size: Expr) -> Any:
        """A copy may read other data than its original, so its data-dependent sizes are new."""
        for symbol in size.symbols:
            if symbol not in self._sizes and symbol.source:
                source, axis = symbol.source
                if source._node in self._copies:
                    fresh = data_dependent_size()
                    self._sizes[symbol] = fresh.size
                    fresh.source = self._copy(source), axis
        return substitute(size, self._sizes)

    def rename_sizes(
        self, params: dict[str, Any], conditions: Sequence[Condition]
    ) -> tuple[dict[str, Any], tuple[Condition, ...]]:
        claims = [c.claim._replace(size=self._rename(c.claim.size)) for c in conditions]
        return (
            {name: map_sizes(value, self._rename) for name, value in params.items()},
            tuple(Condition(claim, c.message) for claim, c in zip(claims, conditions, strict=True)),
        )


def replace_tensors(
    outputs: Sequence[AnyTensor], old: Sequence[AnyTensor], new: Sequence[AnyTensor]
) -> list[AnyTensor]:
    """Rebuild `outputs` with `new` in place of `old`. Each of those must be an op's only output."""
    # A node is built after its inputs, so nodes built before `old` cannot depend on it.
    start = min((x._node.serial for x in old), default=math.inf)
    rewriter = Rewriter({a._node: b._node for a, b in zip(old, new, strict=True)})
    return rewriter.rewrite(outputs, lambda node: node.serial > start)
