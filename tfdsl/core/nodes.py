"""The expression graph behind tensors: ops, their uses, and the traces that they belong to."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from attrs import define, frozen

if TYPE_CHECKING:
    from tfdsl.shapes.relations import Condition

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

next_serial = itertools.count().__next__


class Where(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def user_frame() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back is not None:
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

    def no_failure(self) -> Any:
        """The failure vector that means success: all zeros."""

    def first_failure(self, earlier: Any, later: Any) -> Any:
        """`earlier` if it is a failure, else `later`."""


@frozen(eq=False)
class Op:
    """A name and a lowering, which is called as `lower(tf, *inputs, **params)`.

    Each symbolic size in `params`, at any depth of tuples, arrives as an int or an int32 scalar.
    """

    name: str
    lower: Callable[..., Any] | None = None
    # Whether two equal uses may be lowered as one.
    merges: bool = True
    # Whether `lower` also takes `cx`, a `Context`.
    contextual: bool = False
    # Whether `vmap` may hand it to TensorFlow's vectorizer. If not, it is run for each example.
    vectorizes: bool = True
    # Its own lowering for a batch, which also takes `batch`. It may return None to decline.
    batched: Callable[..., Any] | None = None


def lowering(
    name: str,
    *,
    merges: bool = True,
    contextual: bool = False,
    vectorizes: bool = True,
    batched: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Decorate a lowering to make an `Op` of it."""
    return lambda lower: Op(name, lower, merges, contextual, vectorizes, batched)


# The leaves. They are never lowered: a graph takes them as arguments.
DATA = Op("data")
LITERAL = Op("literal")
PLACEHOLDER = Op("placeholder")
PARAMETER = Op("parameter")


@define(eq=False)
class Scope:
    """One trace of a function. Whatever depends on its parameters dies with it."""

    name: str
    depth: int
    # Nodes with a greater serial were built in this trace.
    serial: int
    where: Where
    # The tensors that it differentiates for.
    watched: Sequence[Any] = ()
    closed: bool = False


# Depending on a placeholder is like being in an outermost trace that never ends.
FED = Scope("placeholder", 0, -1, Where("", 0))


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.open: list[Scope] = []


scopes = _Scopes()


@contextmanager
def tracing(name: str, watched: Sequence[Any] = ()) -> Iterator[Scope]:
    scope = Scope(name, len(scopes.open) + 1, next_serial(), user_line(), watched)
    scopes.open.append(scope)
    try:
        yield scope
    finally:
        scopes.open.pop()
        scope.closed = True


class Node:
    """One use of an op. A leaf holds its data, or its Python scalar, in `payload`."""

    __slots__ = ("conditions", "inputs", "op", "params", "payload", "scope", "serial", "where")

    def __init__(
        self,
        op: Op,
        inputs: tuple[Any, ...] = (),
        params: dict[str, Any] | None = None,
        scope: Scope | None = None,
        where: Where | None = None,
        conditions: tuple[Condition, ...] = (),
        payload: Any = None,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.params = params
        # The innermost trace whose parameters it depends on.
        self.scope = scope
        self.where = where
        self.conditions = conditions
        self.payload = payload
        self.serial = next_serial()


def escaped_error(node: Node) -> RuntimeError:
    assert node.scope is not None
    return RuntimeError(
        f"This tensor was made at {node.where} while {node.scope.name} was being traced, and it "
        "has no value now that the trace has ended.\n"
        "Return it from the function, and do not store it in a global, a list or an object."
    )
