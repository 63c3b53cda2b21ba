"""`Op`, which declares an operation, and the context that its lowering receives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from attrs import field, frozen

from tfdsl.core.ir.axis_rules import INDEPENDENT, AxisRule


class Batch(NamedTuple):
    """Which inputs are batched, with `size` examples on axis 0. All examples share the others."""

    size: Any
    mapped: Sequence[bool]

    def broadcast(self, tf: Any, tensors: Sequence[Any]) -> list[Any]:
        """Broadcast each shared tensor over the batch. `tensors` may be a prefix of the inputs."""
        pairs = zip(tensors, self.mapped, strict=False)
        return [x if mapped else self._repeat(tf, x) for x, mapped in pairs]

    def _repeat(self, tf: Any, x: Any) -> Any:
        sizes = [tf.shape(x)[i] if size is None else size for i, size in enumerate(x.shape)]
        return tf.broadcast_to(x, [self.size, *sizes])


class LoweringContext(Protocol):
    """The `cx` argument of a lowering that can fail or that has a subgraph.

    XLA drops assertions, so a failure is data: an int64 vector that the graph returns and the
    runtime raises. Execution continues, so a lowering must stay safe, say by clamping an index.
    """

    xla: bool
    # Whether the gradient of a loop body or a branch recomputes that body.
    recomputes: bool
    # Whether the graph is being exported, and so must not call back into Python.
    exported: bool
    # Whether the op is lowered for one example, and TensorFlow's vectorizer will then batch it.
    vectorized: bool

    def require(self, ok: Any, message: str, *values: Any) -> None:
        """Fail the run unless the scalar `ok` is true. Up to two integers fill `message`'s `{}`."""

    def inline(self, graph: Any, arguments: Sequence[Any], sizes: Sequence[Any]) -> tuple[Any, Any]:
        """Lower a subgraph of this op. Return its outputs, and its failure or None."""

    def vectorize(
        self, graph: Any, arguments: Sequence[Any], sizes: Sequence[Any], batch: Batch
    ) -> tuple[Any, Any]:
        """Like `inline`, for a batch of examples. Every output has the batch on axis 0."""

    def error(self, message: str) -> Exception:
        """Make an error that names this op's line, to raise now or while lowering its gradient."""

    def propagate(self, failure: Any) -> None:
        """Report a failure returned by `inline` as a failure of this op."""

    def propagate_backward(self, failure: Any) -> bool:
        """`propagate` from this op's gradient. Returns False inside a loop or branch gradient."""

    def halt_on_failure(self) -> list[Any]:
        """Return operations that raise any failure so far, for a kernel unsafe on bad input."""

    def success(self) -> Any:
        """Whether nothing has failed so far, or None if nothing could. Gates writes under XLA."""

    def function(self, graph: Any, specs: Sequence[Any], constants: Any, sizes: Any) -> Any:
        """Lower a subgraph to a TensorFlow function of `specs`, binding `constants` after them."""

    def faster_rows(self) -> Any:
        """The subclass of `Rows` that a pass has chosen for this op's loop, or None."""

    def no_failure(self) -> Any:
        """The failure vector that means success: all zeros."""

    def first_failure(self, earlier: Any, later: Any) -> Any:
        """`earlier` if it is a failure, else `later`."""


@frozen(eq=False)
class Op:
    """The declaration of an op, apart from its shape rule, which is the function that users call.

    The lowering is called as `lower(tf, *inputs, **params)`. Each symbolic size in `params`, at any
    depth of tuples, arrives as an int or an int32 scalar. The name is only for messages.
    """

    name: str
    lower: Callable[..., Any] | None
    axes: AxisRule = field(kw_only=True)
    # Whether "auto" may run it under XLA. False if XLA's errors differ or it is always far slower.
    xla: bool = field(kw_only=True)
    # Whether `lower` also takes `cx`, a `LoweringContext`.
    contextual: bool = False
    # Whether two equal calls may be lowered as one.
    merges: bool = True
    # Whether `vmap` may hand it to TensorFlow's vectorizer. If not, it is run for each example.
    vectorizes: bool = True
    # An optional batching rule: a lowering that also takes `batch`, and returns None to decline.
    batched: Callable[..., Any] | None = None
    # Whether it changes state, or its result differs each time. See `core/ir/effects.py`.
    effect: bool = False
    # Whether the effect assigns a variable. Under XLA it must write only if `cx.success()`.
    assigns: bool = False
    # Whether it may block on another thread.
    blocks: bool = False
    # Whether it may never terminate, like a loop with no `max_steps`.
    unbounded: bool = False
    # Whether it calls back into Python, so that running it twice would be observable.
    calls_python: bool = False


def define_op(
    name: str, *, axes: AxisRule, xla: bool, **traits: Any
) -> Callable[[Callable[..., Any]], Op]:
    """Turn the decorated lowering into an `Op`. `traits` are the other fields of `Op`."""
    return lambda lower: Op(name, lower, axes=axes, xla=xla, **traits)


def leaf_op(name: str) -> Op:
    """Make an op that is never lowered, because its nodes become arguments of the graph."""
    return Op(name, None, axes=INDEPENDENT, xla=True)


def unmerged_identity(name: str) -> Op:
    """Make an identity op whose calls are never merged, so that each marks a distinct tensor."""

    def batched(tf: Any, x: Any, *, batch: Batch) -> Any:
        return tf.identity(batch.broadcast(tf, [x])[0])

    define = define_op(name, axes=INDEPENDENT, xla=True, merges=False, batched=batched)
    return define(lambda tf, x: tf.identity(x))


DATA = leaf_op("data")
LITERAL = leaf_op("literal")
PLACEHOLDER = leaf_op("placeholder")
PARAMETER = leaf_op("parameter")
HANDLE = leaf_op("handle")
