"""The expression graph behind tensors: nodes, and the traces that they belong to."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from enum import Enum, auto
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from attrs import define, field

from tfdsl.core.ir.ops import Op
from tfdsl.core.tracebacks import PACKAGE

if TYPE_CHECKING:
    from tfdsl.shapes.relations import Condition

next_serial = itertools.count().__next__


class SourceLine(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def user_frame() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_code.co_filename.startswith(PACKAGE) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def user_line() -> SourceLine:
    frame = user_frame()
    return tuple.__new__(SourceLine, (frame.f_code.co_filename, frame.f_lineno))


class Site(NamedTuple):
    """The name, device and control dependencies that a node was rendered with."""

    # The name scopes, outermost first, each followed by a slash.
    scope: str = ""
    name: str | None = None
    device: str | None = None
    # How many of the node's last inputs are control dependencies.
    waits: int = 0


NOWHERE = Site()


class ScopeKind(Enum):
    # The traced nodes stay in the enclosing graph, as under `grad`.
    INLINE = auto()
    # A standalone graph that can be called from anywhere, as under `td.function`.
    FUNCTION = auto()
    # The rest are subgraphs: a custom gradient's pullback, a loop body or a branch, and the
    # per-example function of `vmap`.
    PULLBACK = auto()
    CONTROL_FLOW = auto()
    VECTORIZED = auto()


@define(eq=False)
class Scope:
    """One trace of a function. Tensors that depend on its parameters are invalid once it ends."""

    name: str
    kind: ScopeKind
    depth: int
    # Nodes with a greater serial were built in this trace.
    serial: int
    where: SourceLine
    # The tensors that the trace differentiates with respect to.
    watched: Sequence[Any] = ()
    # The tensors that rendering must not copy, since the trace looks for them in its results.
    anchors: Sequence[Any] = ()
    closed: bool = False
    # The `td.debug.print` calls in the trace. Its graph runs them though no result needs them.
    prints: list[Any] = field(factory=list)


# The scope of nodes that depend on a placeholder. It acts as an outermost trace that never ends.
FED = Scope("placeholder", ScopeKind.INLINE, 0, -1, SourceLine("", 0))
# The same for nodes that depend on state, whose value may also differ between runs.
STATEFUL = Scope("state", ScopeKind.INLINE, -1, -1, SourceLine("", 0))


def is_traced(node: Node) -> bool:
    return node.scope is not None and node.scope.depth > 0


@define(eq=False, repr=False, weakref_slot=False, getstate_setstate=False)
class Node:
    """One application of an op. A leaf node holds its data or Python scalar in `payload`.

    Any other node built under `td.debug.eager` holds its outputs in `payload`, as tensors.
    """

    op: Op
    inputs: tuple[Any, ...] = ()
    params: dict[str, Any] | None = None
    # The innermost trace whose parameters the node depends on.
    scope: Scope | None = None
    where: SourceLine | None = None
    conditions: tuple[Condition, ...] = ()
    payload: Any = None
    # None until the node is rendered.
    site: Site | None = None
    serial: int = field(factory=next_serial, init=False)


def escaped_error(node: Node) -> RuntimeError:
    assert node.scope is not None
    return RuntimeError(
        f"This tensor was made at {node.where} while {node.scope.name} was being traced, and it "
        "has no value now that the trace has ended.\n"
        "Return it from the function, and do not store it in a global, a list or an object."
    )
