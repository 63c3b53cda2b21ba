"""Losses. They return one value for each example, and never broadcast. `td.nn` exports them."""

from typing import Any

from tfdsl.core.dtypes import Floating, FloatingT, Integer, IntegerT, check_dtype
from tfdsl.core.ir.axis_rules import on_last
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext, define_op
from tfdsl.core.operands import operands, tensor
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops.elementwise import elementwise_op, tf_elementwise
from tfdsl.ops.lowering.dtypes import in_float32
from tfdsl.ops.lowering.indices import safe_indices
from tfdsl.ops.lowering.shapes import size_of
from tfdsl.ops.reductions import check_nonempty
from tfdsl.ops.selection import where
from tfdsl.shapes.axes import check_min_rank
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.relations import more_specific, same, suspect
from tfdsl.shapes.sizes import Shape
from tfdsl.shapes.symbolic import as_dim
from tfdsl.shapes.text import show

_ONE_HOT = "If the labels are one-hot, pass td.argmax(labels, axis=-1)."


def _describe_mismatch(a: Shape, b: Shape) -> str | None:
    if len(a) != len(b):
        return f"the ranks {len(a)} and {len(b)} differ"
    for axis, (m, n) in enumerate(zip(a, b, strict=True)):
        if not same(m, n):
            return f"the sizes {m} and {n} differ on axis {axis}"
    return None


def _squeeze_hint(shape: Shape, expected: Shape) -> str | None:
    for axis, size in enumerate(shape):
        if size == 1 and (*shape[:axis], *shape[axis + 1 :]) == expected:
            return f"Drop the axis of size 1 from {show(shape)} with td.squeeze(x, axis={axis})."
    return None


@define_op("cross_entropy", axes=on_last(1), xla=True, contextual=True)
@in_float32
def _cross_entropy(
    tf: Any, logits: Any, class_ids: Any, *, ignore: Any, smoothing: float, cx: LoweringContext
) -> Any:
    classes = size_of(tf, logits, -1)
    if ignore is not None:
        is_ignored = tf.equal(tf.cast(class_ids, tf.int64), tf.cast(ignore, tf.int64))
        # Replace the whole row, so that nothing in it can put a NaN in the gradient.
        logits = tf.where(is_ignored[..., None], tf.zeros((), logits.dtype), logits)
        class_ids = tf.where(is_ignored, tf.zeros((), tf.int64), tf.cast(class_ids, tf.int64))
    safe = safe_indices(tf, cx, tf.reshape(class_ids, [-1]), classes, ids=("class", "classes"))
    losses, _ = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(
        features=tf.reshape(logits, [-1, classes]), labels=safe
    )
    losses = tf.reshape(losses, tf.shape(class_ids))
    if smoothing:
        uniform = -tf.reduce_mean(tf.nn.log_softmax(logits), -1)
        losses = (1 - smoothing) * losses + smoothing * uniform
    return losses if ignore is None else tf.where(is_ignored, tf.zeros((), losses.dtype), losses)


def cross_entropy(
    logits: Of[FloatingT],
    class_ids: Of[IntegerT],
    *,
    ignore: int | None = None,
    smoothing: float = 0.0,
) -> Built[FloatingT]:
    """`-log_softmax(logits)` at each class id: "*batch classes" and "*batch" give "*batch".

    Where the id is `ignore`, the loss and its gradient are 0, whatever the logits. Any other id
    that is out of range fails the run. `smoothing` is the share of each label that is spread evenly
    over all the classes.

    >>> td.nn.cross_entropy(td.zeros((2, 4)), td.asarray([0, 3])).numpy().round(3)
    array([1.386, 1.386], dtype=float32)
    >>> td.nn.cross_entropy(td.zeros((2, 4)), td.asarray([0, -100]), ignore=-100).numpy().round(3)
    array([1.386, 0.   ], dtype=float32)
    """
    scores, ids = tensor("cross_entropy", logits, Floating), tensor("cross_entropy", class_ids)
    check_min_rank("cross_entropy", scores._shape, 1)
    batch, one_hot = scores._shape[:-1], ids._shape == scores._shape
    if one_hot and not issubclass(ids._dtype, Integer):
        raise DTypeError(
            f"Cannot apply cross_entropy to {ids._dtype}: its class ids must be integers", _ONE_HOT
        )
    check_dtype("cross_entropy", ids._dtype, Integer, "its class ids must be")
    prefix = f"Cannot apply cross_entropy to {show(scores._shape)} and {show(ids._shape)}"
    if reason := _describe_mismatch(batch, ids._shape):
        raise ShapeError(
            f"{prefix}: the class ids must be {show(batch)}, and {reason}",
            _squeeze_hint(ids._shape, batch)
            or (_ONE_HOT if one_hot else "The classes must be the last axis of the logits."),
        )
    if scores._shape[-1] == 1:
        suspect(
            f"{prefix}: there is one class, so the loss is always 0",
            "For two classes, give the model two outputs.",
        )
    check_nonempty("cross_entropy", scores._shape, (len(batch),))
    shape = tuple(map(more_specific, batch, ids._shape))
    if not 0 <= smoothing < 1:
        raise ValueError(f"smoothing must be at least 0 and less than 1 (got {smoothing})")
    label = None if ignore is None else as_dim(ignore, "The ignored label of cross_entropy")
    params = {"ignore": label, "smoothing": float(smoothing)}
    return apply(_cross_entropy, (scores, ids), shape, scores._dtype, **params)


@elementwise_op("sigmoid_cross_entropy")
@in_float32
def _sigmoid_cross_entropy(tf: Any, logits: Any, labels: Any) -> Any:
    # Not `max(x, 0) - x * z + log1p(exp(-abs(x)))`, whose derivatives are wrong at 0.
    # A term with zero weight contributes 0, even for an infinite logit.
    weighted = tf.math.multiply_no_nan
    return weighted(tf.nn.softplus(logits), 1 - labels) + weighted(tf.nn.softplus(-logits), labels)


def _same_shape_operands(op: str, a: Any, b: Any) -> tuple[list[AnyTensor], Shape]:
    x, y = operands(op, (a, b), Floating)
    if reason := _describe_mismatch(x._shape, y._shape):
        raise ShapeError(
            f"Cannot apply {op} to {show(x._shape)} and {show(y._shape)}: {reason}",
            _squeeze_hint(x._shape, y._shape)
            or _squeeze_hint(y._shape, x._shape)
            or "A loss never broadcasts. If that is meant, use td.broadcast_to.",
        )
    return [x, y], tuple(map(more_specific, x._shape, y._shape))


def sigmoid_cross_entropy(logits: Of[FloatingT], labels: Of[FloatingT]) -> Built[FloatingT]:
    """The binary cross-entropy of `sigmoid(logits)` and `labels` in [0, 1], of the same shape.

    >>> td.nn.sigmoid_cross_entropy(td.asarray([0.0, 100.0]), td.ones(2)).numpy().round(3)
    array([0.693, 0.   ], dtype=float32)
    """
    inputs, shape = _same_shape_operands("sigmoid_cross_entropy", logits, labels)
    return apply(_sigmoid_cross_entropy, inputs, shape, inputs[0]._dtype)


def squared_error(a: Of[FloatingT], b: Of[FloatingT]) -> Built[FloatingT]:
    """`(a - b) ** 2`, for two tensors of the same shape.

    >>> td.nn.squared_error(td.asarray([1.0, 2.0]), td.asarray([1.0, 5.0])).numpy()
    array([0., 9.], dtype=float32)
    """
    inputs, shape = _same_shape_operands("squared_error", a, b)
    op = tf_elementwise("squared_error", "math.squared_difference")
    return apply(op, inputs, shape, inputs[0]._dtype)


def absolute_error(a: Of[FloatingT], b: Of[FloatingT]) -> Built[FloatingT]:
    """`abs(a - b)`, for two tensors of the same shape."""
    (x, y), _ = _same_shape_operands("absolute_error", a, b)
    return abs(x - y)


def huber_error(a: Of[FloatingT], b: Of[FloatingT], delta: float = 1.0) -> Built[FloatingT]:
    """The Huber loss: `0.5 * (a - b) ** 2` where `abs(a - b) <= delta`, and linear beyond.

    >>> td.nn.huber_error(td.asarray([0.5, 3.0]), td.zeros(2)).numpy()
    array([0.125, 2.5  ], dtype=float32)
    """
    (x, y), _ = _same_shape_operands("huber_error", a, b)
    # `abs` has no second derivative at 0, so the quadratic part must not go through it.
    error = x - y
    return where(abs(error) <= delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta))


@define_op("soft_cross_entropy", axes=on_last(1), xla=True)
@in_float32
def _soft_cross_entropy(tf: Any, logits: Any, probabilities: Any) -> Any:
    # A class that is masked with -inf and has probability 0 contributes 0.
    logs = tf.nn.log_softmax(logits)
    logs = tf.where(tf.equal(probabilities, 0) & tf.math.is_inf(logs), tf.zeros_like(logs), logs)
    return -tf.reduce_sum(probabilities * logs, -1)


def soft_cross_entropy(logits: Of[FloatingT], probabilities: Of[FloatingT]) -> Built[FloatingT]:
    """`cross_entropy` for a distribution over the last axis, such as smoothed one-hot labels.

    >>> round(float(td.nn.soft_cross_entropy(td.zeros(2), td.asarray([0.9, 0.1]))), 3)
    0.693
    """
    op = _soft_cross_entropy
    inputs, shape = _same_shape_operands(op.name, logits, probabilities)
    check_min_rank(op.name, shape, 1)
    check_nonempty(op.name, shape, (len(shape) - 1,))
    return apply(op, inputs, shape[:-1], inputs[0]._dtype)
