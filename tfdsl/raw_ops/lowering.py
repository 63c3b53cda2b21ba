"""Lowers a raw op into a TensorFlow graph."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

from tfdsl.core.ir.axis_rules import OPAQUE
from tfdsl.core.ir.ops import LoweringContext, Op
from tfdsl.core.ir.resources import after_initialization
from tfdsl.ops.declared import static_sizes
from tfdsl.raw_ops.attributes import TracedFunction, to_tf_attribute
from tfdsl.raw_ops.definitions import Definition

# For each input of an op, the length of its list, or None if it is one tensor.
Counts: TypeAlias = tuple[int | None, ...]
AttributeValues: TypeAlias = tuple[tuple[str, Any], ...]


def emit(
    tf: Any,
    op: Definition,
    inputs: Sequence[Any],
    counts: Counts,
    settings: AttributeValues,
    function: Callable[[TracedFunction], Any],
) -> Any:
    """Call `tf.raw_ops`. Return an operation if it has no outputs, else an item for each output."""
    remaining = iter(inputs)
    arguments = {
        arg.name: next(remaining) if count is None else [next(remaining) for _ in range(count)]
        for arg, count in zip(op.inputs, counts, strict=True)
    }
    arguments |= {name: to_tf_attribute(tf, value, function) for name, value in settings}
    result = getattr(tf.raw_ops, op.name)(**arguments)
    return [result] if len(op.outputs) == 1 else result


def _run_with_references(
    tf: Any,
    op: Definition,
    inputs: list[Any],
    refs: Any,
    cx: LoweringContext,
    run: Callable[..., Any],
) -> Any:
    """Legacy ops mutate a reference in place, so pass a temporary variable and write it back."""
    if op.name == "IsVariableInitialized":
        return [tf.raw_ops.VarIsInitializedOp(resource=inputs[0])]
    given, temporaries = list(inputs), []
    for position, dtype, shape, is_variable, has_initial in refs:
        name = uuid.uuid4().hex
        given[position] = ref = tf.raw_ops.TemporaryVariable(
            shape=shape, dtype=dtype.name, var_name=name
        )
        if op.name != "Assign":
            old = inputs[position]
            if is_variable:
                with after_initialization(tf, old, has_initial, cx):
                    old = tf.raw_ops.ReadVariableOp(resource=old, dtype=dtype.name)
            given[position] = tf.raw_ops.Assign(ref=ref, value=old)
        temporaries.append((ref, name, shape, inputs[position] if is_variable else None))
    outputs = run(given)
    # An output may be a reference too, so copy it before its temporary variable is destroyed.
    copies = (tf.raw_ops.DeepCopy(x=y) for y in tf.nest.flatten(outputs))
    done = [outputs] if isinstance(outputs, tf.Operation) else list(copies)
    ends = list(done)
    for ref, name, shape, handle in temporaries:
        with tf.control_dependencies(done):
            new = tf.raw_ops.DestroyTemporaryVariable(ref=ref, var_name=name)
        if handle is not None:
            new = tf.raw_ops.AssignVariableOp(resource=handle, value=tf.ensure_shape(new, shape))
        ends.append(new)
    with tf.control_dependencies(ends):
        return tf.no_op() if isinstance(outputs, tf.Operation) else list(map(tf.identity, done))


def _verify_shape(tf: Any, y: Any, shape: Any, cx: LoweringContext) -> Any:
    """Check the inferred shape, which is partly a guess and relies on data a feed may replace."""
    if shape is None:
        return y
    static = tf.TensorShape(static_sizes(shape))
    # TensorFlow marks the output of `Shape` so that a function cannot return it directly.
    if not y.shape.is_subtype_of(static) or y.op.type == "Shape":
        y = tf.ensure_shape(y, static)
    for axis, size in enumerate(shape):
        if tf.is_tensor(size):
            found = tf.shape(y)[axis]
            cx.require(tf.equal(found, size), "it gave the size {} for {}", found, size)
    return y


def _lower(
    op: Definition,
    tf: Any,
    *inputs: Any,
    counts: Counts,
    settings: AttributeValues,
    refs: Any,
    shapes: Any,
    name: str | None,
    cx: LoweringContext,
    **graphs: Any,
) -> Any:
    def function(f: TracedFunction) -> Any:
        specs = [tf.TensorSpec(shape, dtype.name) for dtype, shape in f.specs]
        tf_function = cx.function(graphs[f.key], specs, f.constants, f.sizes)
        tf_function.add_to_graph()
        return tf_function

    def run(given: Sequence[Any]) -> Any:
        result = emit(tf, op, given, counts, (*settings, ("name", name)), function)
        if isinstance(result, tf.Operation):
            return result
        # An op whose only output is an empty list comes back as its operation.
        flat = tf.nest.flatten(list(result))
        return flat[0] if flat and isinstance(flat[0], tf.Operation) else flat

    outputs = _run_with_references(tf, op, list(inputs), refs, cx, run) if refs else run(inputs)
    if isinstance(outputs, tf.Operation):
        return outputs
    return [_verify_shape(tf, y, shape, cx) for y, shape in zip(outputs, shapes, strict=True)]


@cache
def raw_op(op: Definition, effect: bool, blocks: bool) -> Op:
    return Op(
        op.name,
        partial(_lower, op),
        contextual=True,
        effect=effect,
        blocks=blocks,
        axes=OPAQUE,
        xla=False,
    )
