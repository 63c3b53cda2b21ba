"""`Op`, which declares an operation, and what its lowering is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from attrs import field, frozen

from tfdsl.core.ir.axis_rules import INDEPENDENT, AxisRule

if TYPE_CHECKING:
    pass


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


class LoweringContext(Protocol):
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

    def error(self, message: str) -> Exception:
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
    # Whether `lower` also takes `cx`, a `LoweringContext`.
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
