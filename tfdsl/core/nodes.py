"""The expression graph behind tensors: ops, their uses, and the traces that they belong to."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Sequence
from enum import Enum, auto
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from attrs import define, field, frozen

from tfdsl.core.axis_rules import INDEPENDENT, AxisRule
from tfdsl.core.tracebacks import PACKAGE

if TYPE_CHECKING:
    from tfdsl.shapes.relations import Condition

next_serial = itertools.count().__next__


class Where(NamedTuple):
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


def user_line() -> Where:
    frame = user_frame()
    return tuple.__new__(Where, (frame.f_code.co_filename, frame.f_lineno))


class Batch(NamedTuple):
    """Which of some TensorFlow tensors hold `size` examples on axis 0. The others are shared."""

    size: Any
    mapped: Sequence[bool]

    def spread(self, tf: Any, tensors: Sequence[Any]) -> list[Any]:
        """The first few of those tensors, with each shared one repeated for every example."""
        pairs = zip(tensors, self.mapped, strict=False)
        return [x if mapped else self._repeat(tf, x) for x, mapped in pairs]

    def _repeat(self, tf: Any, x: Any) -> Any:
        sizes = [tf.shape(x)[i] if size is None else size for i, size in enumerate(x.shape)]
        return tf.broadcast_to(x, [self.size, *sizes])


class Context(Protocol):
    """What a lowering that can fail, or that holds a graph, is given as `cx`.

    XLA drops assertions, so a failure is data: an int64 vector that the graph returns and that
    the runtime raises. A lowering must keep its kernel safe meanwhile, say by clamping an index.
    """

    xla: bool
    # Whether the gradient of a loop's or a branch's body computes that body again.
    recomputes: bool
    # Whether the graph is handed to others, and so may not call Python.
    exported: bool

    def require(self, ok: Any, message: str, *values: Any) -> None:
        """Fail the run unless the scalar `ok` is true. Up to two integers fill `message`'s `{}`."""

    def inline(self, graph: Any, arguments: Sequence[Any], sizes: Sequence[Any]) -> tuple[Any, Any]:
        """Lower a graph held by this op. Returns its outputs, and its failure or None."""

    def vectorize(
        self, graph: Any, arguments: Sequence[Any], sizes: Sequence[Any], batch: Batch
    ) -> tuple[Any, Any]:
        """`inline` for a batch of examples. Every output has the batch on axis 0."""

    def refusal(self, message: str) -> Exception:
        """An error to raise, now or while a gradient is lowered, that names this op's line."""

    def propagate(self, failure: Any) -> None:
        """Make a failure that came out of `inline` this op's own."""

    def propagate_backward(self, failure: Any) -> bool:
        """`propagate` for this op's gradient. False if that is inside a loop's or a branch's."""

    def halt_on_failure(self) -> list[Any]:
        """Operations that raise any failure so far, for a kernel that no clamping makes safe."""

    def success(self) -> Any:
        """Whether nothing has failed so far, or None if nothing could. It is for XLA's writes."""

    def function(self, graph: Any, specs: Sequence[Any], constants: Any, sizes: Any) -> Any:
        """A held graph as a TensorFlow function of `specs`. Its last arguments are `constants`."""

    def no_failure(self) -> Any:
        """The failure vector that means success: all zeros."""

    def first_failure(self, earlier: Any, later: Any) -> Any:
        """`earlier` if it is a failure, else `later`."""


@frozen(eq=False)
class Op:
    """All that tfdsl knows of an op, apart from its rule, which is the function that users call.

    The lowering is called as `lower(tf, *inputs, **params)`. Each symbolic size in `params`, at any
    depth of tuples, arrives as an int or an int32 scalar. The name is only for messages.
    """

    name: str
    lower: Callable[..., Any] | None
    axes: AxisRule = field(kw_only=True)
    # Whether "auto" may run it under XLA: not if XLA has other errors, or is always far slower.
    xla: bool = field(kw_only=True)
    # Whether `lower` also takes `cx`, a `Context`.
    contextual: bool = False
    # Whether two equal calls may be lowered as one.
    merges: bool = True
    # Whether `vmap` may hand it to TensorFlow's vectorizer. If not, it is run for each example.
    vectorizes: bool = True
    # Its own lowering for `vmap`, which also takes `batch`. It may return None to decline.
    batched: Callable[..., Any] | None = None
    # Whether it changes state, or gives another result each time. See `effects`.
    effect: bool = False
    # Whether that effect is to assign a variable. Under XLA it must heed `cx.success()`.
    assigns: bool = False
    # Whether it may wait for another thread.
    blocks: bool = False
    # Whether it may never end, as a loop with no bound.
    unbounded: bool = False
    # Whether it calls back into Python, so that running it twice would show.
    calls_python: bool = False


def define_op(
    name: str, *, axes: AxisRule, xla: bool, **traits: Any
) -> Callable[[Callable[..., Any]], Op]:
    """Decorate a lowering to make an `Op` of it. `traits` are the other fields of `Op`."""
    return lambda lower: Op(name, lower, axes=axes, xla=xla, **traits)


def leaf_op(name: str) -> Op:
    """An op that is never lowered, since a graph takes its nodes as arguments."""
    return Op(name, None, axes=INDEPENDENT, xla=True)


DATA = leaf_op("data")
LITERAL = leaf_op("literal")
PLACEHOLDER = leaf_op("placeholder")
PARAMETER = leaf_op("parameter")
HANDLE = leaf_op("handle")


class Site(NamedTuple):
    """Where a node was rendered."""

    # Each name scope, outermost first, and a slash after each.
    scope: str = ""
    name: str | None = None
    device: str | None = None
    # How many of the node's last inputs it only waits for.
    waits: int = 0


NOWHERE = Site()


class ScopeKind(Enum):
    # What is built stays in the enclosing graph, as under `grad`.
    INLINE = auto()
    # A graph of its own, which serves calls from anywhere, as under `td.function`.
    FUNCTION = auto()
    # The rest are subgraphs: a custom gradient's pullback, a loop's body or a branch, and the
    # function of one example that `vmap` is given.
    PULLBACK = auto()
    CONTROL_FLOW = auto()
    VECTORIZED = auto()


@define(eq=False)
class Scope:
    """One trace of a function. Whatever depends on its parameters dies with it."""

    name: str
    kind: ScopeKind
    depth: int
    # Nodes with a greater serial were built in this trace.
    serial: int
    where: Where
    # The tensors that it differentiates for.
    watched: Sequence[Any] = ()
    # The tensors that it must still find in whatever is built from them.
    anchors: Sequence[Any] = ()
    closed: bool = False
    # The uses of `td.debug.print` in it, which its graph runs though no result needs them.
    prints: list[Any] = field(factory=list)


# Depending on a placeholder is like being in an outermost trace that never ends.
FED = Scope("placeholder", ScopeKind.INLINE, 0, -1, Where("", 0))
# So is depending on state: the value is not the same in every run.
STATEFUL = Scope("state", ScopeKind.INLINE, -1, -1, Where("", 0))


def is_traced(node: Node) -> bool:
    return node.scope is not None and node.scope.depth > 0


class Node:
    """One use of an op. A leaf holds its data, or its Python scalar, in `payload`.

    Any other node that was built under `td.debug.eager` holds its outputs there, as tensors.
    """

    __slots__ = (
        "conditions",
        "inputs",
        "op",
        "params",
        "payload",
        "scope",
        "serial",
        "site",
        "where",
    )

    def __init__(
        self,
        op: Op,
        inputs: tuple[Any, ...] = (),
        params: dict[str, Any] | None = None,
        scope: Scope | None = None,
        where: Where | None = None,
        conditions: tuple[Condition, ...] = (),
        payload: Any = None,
        site: Site | None = None,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.params = params
        # The innermost trace whose parameters it depends on.
        self.scope = scope
        self.where = where
        self.conditions = conditions
        self.payload = payload
        # None until it is rendered.
        self.site = site
        self.serial = next_serial()


def escaped_error(node: Node) -> RuntimeError:
    assert node.scope is not None
    return RuntimeError(
        f"This tensor was made at {node.where} while {node.scope.name} was being traced, and it "
        "has no value now that the trace has ended.\n"
        "Return it from the function, and do not store it in a global, a list or an object."
    )
