"""The build context: the per-thread state that is used while expressions are built."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tfdsl.core.ir.build import Interceptor
    from tfdsl.core.ir.nodes import Node, Scope
    from tfdsl.core.ir.rendering import Placement
    from tfdsl.core.signatures import CheckedCall
    from tfdsl.shapes.evidence import Evidence
    from tfdsl.shapes.relations import Condition


class BuildContext(threading.local):
    # The innermost name scope, device or control dependencies block. `rendering` sets the default.
    placement: Placement

    def __init__(self) -> None:
        # Each op call passes through these, last first, before it becomes a node.
        self.interceptors: tuple[Interceptor, ...] = ()
        # Size checks that the innermost public call or trace has deferred to run time. They are
        # attached to the next node that it builds, and never outlive that call or trace.
        self.conditions: tuple[Condition, ...] = ()
        # The traces in progress, outermost first.
        self.scopes: list[Scope] = []
        # The effects built in those traces, kept until a result is found to depend on them.
        self.effects: list[Node] = []
        # The calls in progress whose annotations are being checked, outermost first.
        self.calls: list[CheckedCall] = []
        # The `td.debug` modes that are on.
        self.debugging: frozenset[Literal["eager", "nans"]] = frozenset()
        # Whether the mypy plugin is calling the shape rules.
        self.static = False
        # Where the rules report to the plugin what they could not decide.
        self.evidence: Evidence | None = None


context = BuildContext()
