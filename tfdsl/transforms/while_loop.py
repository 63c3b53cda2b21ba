"""`while_loop`: repeats a function while a data-dependent condition holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from attrs import evolve

from tfdsl.core.dtypes import Bool, D, DType
from tfdsl.core.ir.axis_rules import AxisRule
from tfdsl.core.ir.build import parameter
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.nodes import ScopeKind
from tfdsl.core.ir.ops import LoweringContext, define_op
from tfdsl.core.ir.tracing import tracing
from tfdsl.core.tensor import AnyTensor, Of, Operand
from tfdsl.shapes.symbolic import as_size
from tfdsl.sharding.collectives import agree_on, has_collectives
from tfdsl.transforms.backward import is_float, loop_invariants, lower_body
from tfdsl.transforms.bodies import FlatTree, apply_with_subgraphs, capture_subgraph, check_callable
from tfdsl.transforms.cond import as_predicate
from tfdsl.transforms.rules import check_carry
from tfdsl.transforms.stepping import failure_vector, with_shapes
from tfdsl.transforms.unrolled import should_unroll

C = TypeVar("C")
E = TypeVar("E", bound=DType)
F = TypeVar("F", bound=DType)

_UNBOUNDED = (
    "XLA cannot compile the gradient of a while_loop that has no max_steps.\n"
    'Pass max_steps=, or use backend="graph" or "auto".'
)
_AXES = AxisRule(lambda c: False, shapes=("sizes",), creates_shards=True, runs_collectives=True)


@define_op("while_loop", axes=_AXES, xla=True, contextual=True, vectorizes=False)
def while_op(
    tf: Any,
    *inputs: Any,
    test: Graph,
    body: Graph,
    sizes: Any,
    max_steps: Any,
    cx: LoweringContext,
    outline: bool = False,
) -> list[Any]:
    count, middle = len(body.outputs), len(test.arguments)
    init, test_closure = inputs[:count], inputs[count:middle]
    body_closure = loop_invariants(tf, inputs[middle:])

    def run_test(carry: Sequence[Any], earlier: Any) -> tuple[Any, Any, list[Any]]:
        (running,), failure = cx.inline(test, [*carry, *test_closure], sizes[0])
        failure = cx.first_failure(failure_vector(cx, earlier), failure_vector(cx, failure))
        if has_collectives(test, body):
            running, failure = agree_on(tf, running, failure)
        # Stop on a failure: the carry is then arbitrary, and the loop might never end.
        return running & tf.equal(failure[0], 0), failure, list(carry)

    def inline(given: Sequence[Any]) -> tuple[list[Any], Any]:
        return cx.inline(body, given, sizes[1])

    def outlined(given: Sequence[Any]) -> tuple[list[Any], Any]:
        options = {"autograph": False, "experimental_attributes": {"_noinline": True}}
        return tf.function(lambda: inline(given), **options)()  # type: ignore[no-any-return]

    def step(running: Any, failure: Any, carry: list[Any]) -> tuple[Any, Any, list[Any]]:
        inputs = [*carry, *body_closure()]
        carry, failure = lower_body(tf, cx, outlined if outline else inline, inputs)
        return run_test(with_shapes(carry, [x.shape for x in init]), failure)

    _, failure, carry = tf.while_loop(
        lambda running, *rest: running, step, run_test(init, None), maximum_iterations=max_steps
    )
    cx.propagate(failure)
    if not cx.xla or max_steps is not None:
        return list(carry)

    def reject(gradient: Any) -> Any:
        raise cx.error(_UNBOUNDED)

    guard = tf.custom_gradient(lambda x: (tf.identity(x), reject))
    return [guard(x) if is_float(x) else x for x in carry]


_unbounded_loop = evolve(while_op, unbounded=True)


def next_carry(caller: str, carry: FlatTree, tree: Any) -> list[AnyTensor]:
    """Check that `tree`, returned by a loop body, matches the carry, and return its tensors."""
    after = carry.match_tensors(tree, f"The carries before and after a step of {caller}")
    for path, a, b in zip(carry.paths, carry.tensors, after, strict=True):
        check_carry(caller, path, a._shape, b._shape)
    return after


def check_same_carry(caller: str, name: str, before: Any, after: Any) -> None:
    next_carry(caller, FlatTree(caller, name, before), after)


# The first three widen a carry of `Value` or `Build` tensors to `Kind`.
@overload
def while_loop(
    cond: Callable[[Of[D]], Operand[Bool]],
    body: Callable[[Of[D]], Of[D]],
    init: Of[D],
    /,
    *,
    max_steps: int | None = None,
) -> Of[D]: ...
@overload
def while_loop(
    cond: Callable[[tuple[Of[D], Of[E]]], Operand[Bool]],
    body: Callable[[tuple[Of[D], Of[E]]], tuple[Of[D], Of[E]]],
    init: tuple[Of[D], Of[E]],
    /,
    *,
    max_steps: int | None = None,
) -> tuple[Of[D], Of[E]]: ...
@overload
def while_loop(
    cond: Callable[[tuple[Of[D], Of[E], Of[F]]], Operand[Bool]],
    body: Callable[[tuple[Of[D], Of[E], Of[F]]], tuple[Of[D], Of[E], Of[F]]],
    init: tuple[Of[D], Of[E], Of[F]],
    /,
    *,
    max_steps: int | None = None,
) -> tuple[Of[D], Of[E], Of[F]]: ...
@overload
def while_loop(
    cond: Callable[[C], Operand[Bool]],
    body: Callable[[C], C],
    init: C,
    /,
    *,
    max_steps: int | None = None,
) -> C: ...
def while_loop(
    cond: Callable[[Any], Any],
    body: Callable[[Any], Any],
    init: Any,
    /,
    *,
    max_steps: int | None = None,
) -> Any:
    """Starting from the tree `init`, repeat `carry = body(carry)` while `cond(carry)` is true.

    Return the last carry. `max_steps` limits the iterations. A gradient under XLA requires it.

    >>> int(td.while_loop(lambda n: n < 100, lambda n: n * 2, td.asarray(1)))
    128
    """
    caller = "td.while_loop"
    check_callable(caller, "cond", cond)
    check_callable(caller, "body", body)
    limit = None if max_steps is None else as_size(max_steps, f"max_steps of {caller}")
    carry = FlatTree(caller, "carry", init)
    while should_unroll(carry.tensors) and isinstance(limit, int | None):
        value = carry.tree(carry.tensors)
        running = as_predicate(caller, cond(value))
        if not should_unroll([running]):
            break
        if limit == 0 or not running:
            return value
        carry = FlatTree(caller, "carry", carry.tree(next_carry(caller, carry, body(value))))
        limit = limit and limit - 1
    with tracing(caller, ScopeKind.CONTROL_FLOW) as scope:
        given = [parameter(scope, x._shape, x._dtype) for x in carry.tensors]
        after = next_carry(caller, carry, body(carry.tree(given)))
    step = capture_subgraph(scope, given, after)
    with tracing(caller, ScopeKind.CONTROL_FLOW) as scope:
        given = [parameter(scope, x._shape, x._dtype) for x in carry.tensors]
        running = as_predicate(caller, cond(carry.tree(given)))
    test = capture_subgraph(scope, given, [running])
    outputs = apply_with_subgraphs(
        _unbounded_loop if limit is None else while_op,
        (*carry.tensors, *test.closure, *step.closure),
        [(x._shape, x._dtype) for x in carry.tensors],
        test=test.graph,
        body=step.graph,
        sizes=(test.sizes, step.sizes),
        max_steps=limit,
    )
    return carry.tree(outputs)
