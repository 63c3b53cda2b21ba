"""Mistakes from public bug reports, restated with named sizes. Each is followed by its fix."""

from typing import Annotated, Final

import tfdsl as td
from tfdsl import F16, F32, F64, I32, Mask

Scalar = Annotated[F32, ""]
BATCH: Final = 32


def column_minus_vector(predicted: Annotated[F32, "n 1"], targets: Annotated[F32, "n"]) -> Scalar:
    return td.mean((predicted - targets) ** 2)
    # error: Cannot subtract "n 1" and "n": the result would be "n n", which is the shape of neither  [shape]
    # note: Drop the axis of size 1 from "n 1", or give "n" the same axes. If "n n" is meant, index "n" with [None].


def column_minus_vector_fixed(predicted: Annotated[F32, "n 1"], targets: Annotated[F32, "n"]) -> Scalar:
    return td.mean((predicted - targets[:, None]) ** 2)


def row_sums(x: Annotated[F32, "rows cols"]) -> Annotated[F32, "rows cols"]:
    return x / td.sum(x, axis=1)
    # error: Cannot divide "rows cols" and "rows": the sizes cols and rows differ on axis -1  [shape]
    # note: Axes line up from the right. Index "rows" with [:, None], or pass keepdims=True to the reduction that made it.


def row_sums_fixed(x: Annotated[F32, "rows cols"]) -> Annotated[F32, "rows cols"]:
    return x / td.sum(x, axis=1, keepdims=True)


def batched_product(x: Annotated[F32, "m h"], w: Annotated[F32, "h n k"]) -> Annotated[F32, "m n k"]:
    return x @ w
    # error: Cannot multiply "m h" by "h n k": the inner sizes h and n differ  [shape]


def batched_product_fixed(x: Annotated[F32, "m h"], w: Annotated[F32, "h n k"]) -> Annotated[F32, "m n k"]:
    return td.einsum("mh,hnk->mnk", x, w)


def argmax_of_one(outputs: Annotated[F32, "n 1"], targets: Annotated[I32, "n"]) -> Annotated[Mask, "n"]:
    return td.argmax(outputs, axis=1) == targets
    # error: Cannot apply argmax on axis 1 of "n 1": its size is 1, so the result is always 0  [shape]
    # note: Did you mean another axis? If each example has one score, compare it to a threshold.


def argmax_of_one_fixed(outputs: Annotated[F32, "n 1"], targets: Annotated[F32, "n 1"]) -> Annotated[Mask, "n 1"]:
    return (outputs > 0.5) == (targets > 0.5)


def softmax_of_one(scores: Annotated[F32, "b t 1"]) -> Annotated[F32, "b t 1"]:
    return td.nn.softmax(scores)
    # error: Cannot apply softmax on axis 2 of "b t 1": its size is 1, so the result is always 1  [shape]
    # note: Did you mean another axis? For the probability of one score, use td.nn.sigmoid.


def softmax_of_one_fixed(scores: Annotated[F32, "b t 1"]) -> Annotated[F32, "b t 1"]:
    return td.nn.softmax(scores, axis=1)


def reversed_axes(scores: Annotated[F32, "b t k"]) -> Annotated[F32, "b t k"]:
    flipped = scores.T
    # error: Cannot apply .T to "b t k": it needs exactly 2 axes  [shape]
    # note: Use .mT to swap the last two axes, or td.permute_dims for any other order.
    return td.nn.softmax(flipped)


def reversed_axes_fixed(scores: Annotated[F32, "b t k"]) -> Annotated[F32, "b t k"]:
    return td.nn.softmax(scores, axis=1)


def summed_too_far(term: Annotated[F32, "b t z"], mask: Annotated[F32, "b t"]) -> Annotated[F32, "b t"]:
    each: Annotated[F32, "b t"] = td.sum(term)
    # error: The variable "each" must have shape "b t" (got ""): it needs 2 axes  [shape]
    return each * mask


def summed_too_far_fixed(term: Annotated[F32, "b t z"], mask: Annotated[F32, "b t"]) -> Annotated[F32, "b t"]:
    each: Annotated[F32, "b t"] = td.sum(term, axis=-1)
    return each * mask


def merged_heads(x: Annotated[F32, "b h t k"]) -> Annotated[F32, "b t h*k"]:
    b, h, t, k = x.shape
    return td.reshape(x, (b, t, h * k))
    # error: Cannot reshape "b h t k" to "b t h*k": that would mix axes, since neither of b*h and b*t divides the other  [shape]
    # note: Did you mean permute_dims(x, (0, 2, 1, 3)) first? To mix axes on purpose, flatten first: reshape(reshape(x, (-1,)), shape).


def merged_heads_fixed(x: Annotated[F32, "b h t k"]) -> Annotated[F32, "b t h*k"]:
    b, h, t, k = x.shape
    return td.reshape(td.permute_dims(x, (0, 2, 1, 3)), (b, t, h * k))


def misplaced_masks(scores: Annotated[F32, "h b t t"], mask: Annotated[F32, "b t t"]) -> Annotated[F32, "h b t t"]:
    return scores * mask[:, None]
    # error: Cannot multiply the elements of "h b t t" and "b 1 t t": the sizes h and b differ on axis -4  [shape]


def misplaced_masks_fixed(scores: Annotated[F32, "h b t t"], mask: Annotated[F32, "b t t"]) -> Annotated[F32, "h b t t"]:
    return scores * mask


def integer_mean(hits: Annotated[I32, "n"]) -> Annotated[I32, ""]:
    return td.mean(hits)
    # error: Cannot apply mean to Int32: it takes floats or complex numbers  [dtype]
    # note: Convert it first, with td.astype(x, td.Float32).


def integer_mean_fixed(hits: Annotated[I32, "n"]) -> Scalar:
    return td.mean(td.astype(hits, td.Float32))


def byte_pixels(a: Annotated[td.U8, "n"], b: Annotated[td.U8, "n"]) -> Annotated[td.U8, "n"]:
    return td.nn.squared_error(a, b)
    # error: Cannot apply squared_error to UInt8: it takes floats  [dtype]
    # note: Convert it first, with td.astype(x, td.Float32).


def byte_pixels_fixed(a: Annotated[td.U8, "n"], b: Annotated[td.U8, "n"]) -> Annotated[F32, "n"]:
    return td.nn.squared_error(td.astype(a, td.Float32), td.astype(b, td.Float32))


def half_overflow(scores: Annotated[F16, "t t"], mask: Annotated[F16, "t t"]) -> Annotated[F16, "t t"]:
    return td.nn.softmax(scores - 1e10 * (1 - mask))
    # error: The value 10000000000.0 does not fit Float16, which holds at most 65504 either side of zero  [dtype]
    # note: Use a value in that range or a wider dtype.


def half_overflow_fixed(scores: Annotated[F16, "t t"], mask: Annotated[F16, "t t"]) -> Annotated[F16, "t t"]:
    return td.nn.softmax(scores - 1e4 * (1 - mask))


def unpadded(
    x: Annotated[F32, "b 28 28 1"], first: Annotated[F32, "5 5 1 c"], second: Annotated[F32, "5 5 c 64"]
) -> Annotated[F32, "b 3136"]:
    for kernel in (first, second):
        x = td.nn.max_pool2d(td.nn.conv2d(x, kernel), 2)
    return td.reshape(x, (-1, 7 * 7 * 64))
    # error: Cannot reshape "b 4 4 64" to "-1 3136": that would mix axes, since neither of b and (16*b)//49 divides the other  [shape]
    # note: Each item of the first axis has 1024 elements, not 3136.


def unpadded_fixed(
    x: Annotated[F32, "b 28 28 1"], first: Annotated[F32, "5 5 1 c"], second: Annotated[F32, "5 5 c 64"]
) -> Annotated[F32, "b 3136"]:
    for kernel in (first, second):
        x = td.nn.max_pool2d(td.nn.conv2d(x, kernel, padding="same"), 2)
    return td.reshape(x, (-1, 7 * 7 * 64))


def flat_image(x: Annotated[F32, "1028178"]) -> Annotated[F32, "478 717 3"]:
    return td.ensure_shape(x, "478 717 3")
    # error: The argument of "ensure_shape" must have shape "478 717 3" (got "1028178"): it needs 3 axes  [shape]


def flat_image_fixed(x: Annotated[F32, "1028178"]) -> Annotated[F32, "478 717 3"]:
    return td.reshape(x, (478, 717, 3))


def vector_product_fixed(m: Annotated[F32, "n d"], v: Annotated[F32, "d"]) -> Annotated[F32, "n"]:
    return m @ v


def _model(x: Annotated[F32, "b d"], w: Annotated[F32, "d k"]) -> Annotated[F32, "b k"]:
    return x @ w


def one_example(x: Annotated[F32, "d"], w: Annotated[F32, "d k"]) -> Annotated[F32, "1 k"]:
    return _model(x, w)
    # error: Argument "x" of "_model" must have shape "b d" (got "d"): it needs 2 axes  [shape]
    # note: Is the batch axis missing? Add it with x[None].


def one_example_fixed(x: Annotated[F32, "d"], w: Annotated[F32, "d k"]) -> Annotated[F32, "1 k"]:
    return _model(x[None], w)


def unflattened(x: Annotated[F32, "b h w c"], head: Annotated[F32, "c k"], labels: Annotated[F32, "b k"]) -> Annotated[F32, "b"]:
    return -td.sum(labels * td.nn.log_softmax(x @ head), axis=-1)
    # error: Cannot multiply the elements of "b k" and "b h w k": the sizes b and w differ on axis -2  [shape]
    # note: Axes line up from the right. Index "b k" with [:, None, None, :], or pass keepdims=True to the reduction that made it.


def unflattened_fixed(x: Annotated[F32, "b h w c"], head: Annotated[F32, "h*w*c k"], labels: Annotated[F32, "b k"]) -> Annotated[F32, "b"]:
    return -td.sum(labels * td.nn.log_softmax(td.reshape(x, (x.shape[0], -1)) @ head), axis=-1)


def ids_as_weights(log_p: Annotated[F32, "n k"], ids: Annotated[I32, "n"]) -> Annotated[F32, "n"]:
    return -td.sum(td.astype(ids, td.Float32) * log_p, axis=1)
    # error: Cannot multiply the elements of "n" and "n k": the sizes n and k differ on axis -1  [shape]
    # note: Axes line up from the right. Index "n" with [:, None], or pass keepdims=True to the reduction that made it.


def ids_as_weights_fixed(log_p: Annotated[F32, "n k"], ids: Annotated[I32, "n"]) -> Annotated[F32, "n"]:
    return -td.sum(td.one_hot(ids, log_p.shape[1]) * log_p, axis=1)


def row_of_labels(logits: Annotated[F32, "n k"], ids: Annotated[I32, "1 n"]) -> Annotated[F32, "n"]:
    return td.nn.cross_entropy(logits, ids)
    # error: Cannot apply cross_entropy to "n k" and "1 n": the class ids must be "n", and the ranks 1 and 2 differ  [shape]
    # note: Drop the axis of size 1 from "1 n" with td.squeeze(x, axis=0).


def row_of_labels_fixed(logits: Annotated[F32, "n k"], ids: Annotated[I32, "1 n"]) -> Annotated[F32, "n"]:
    return td.nn.cross_entropy(logits, ids[0])


def elementwise_model(x: Annotated[F32, "n d"], w: Annotated[F32, "d"], y: Annotated[F32, "n"]) -> Annotated[F32, "n"]:
    return x * w - y
    # error: Cannot subtract "n d" and "n": the sizes d and n differ on axis -1  [shape]
    # note: Axes line up from the right. Index "n" with [:, None], or pass keepdims=True to the reduction that made it.


def elementwise_model_fixed(x: Annotated[F32, "n d"], w: Annotated[F32, "d"], y: Annotated[F32, "n"]) -> Annotated[F32, "n"]:
    return (x @ w[:, None])[:, 0] - y


def channels_first(x: Annotated[F32, "b c h w"], kernel: Annotated[F32, "3 3 c k"]) -> Annotated[F32, "b h w k"]:
    return td.nn.conv2d(x, kernel, padding="same")
    # error: Cannot convolve "b c h w" with "3 3 c k": the input has w channels, but the kernel takes c  [shape]
    # note: Channels come last. Did you mean td.permute_dims(x, (0, 2, 3, 1))?


def channels_first_fixed(x: Annotated[F32, "b c h w"], kernel: Annotated[F32, "3 3 c k"]) -> Annotated[F32, "b h w k"]:
    return td.nn.conv2d(td.moveaxis(x, 1, -1), kernel, padding="same")


def wider_branch(x: Annotated[F32, "b d"], w: Annotated[F32, "d h"]) -> Annotated[F32, "b d"]:
    return x + x @ w
    # error: Cannot add "b d" and "b h": the sizes d and h differ on axis -1  [shape]


def wider_branch_fixed(x: Annotated[F32, "b d"], w: Annotated[F32, "d d"]) -> Annotated[F32, "b d"]:
    return x + x @ w


def one_hot_ids(logits: Annotated[F32, "n k"], labels: Annotated[I32, "n k"]) -> Annotated[F32, "n"]:
    return td.nn.cross_entropy(logits, labels)
    # error: Cannot apply cross_entropy to "n k" and "n k": the class ids must be "n", and the ranks 1 and 2 differ  [shape]
    # note: If the labels are one-hot, pass td.argmax(labels, axis=-1).


def one_hot_ids_fixed(logits: Annotated[F32, "n k"], labels: Annotated[I32, "n k"]) -> Annotated[F32, "n"]:
    return td.nn.cross_entropy(logits, td.argmax(labels, axis=-1))


def last_batch(x: Annotated[F32, "n 1"]) -> Annotated[F32, "n 1"]:
    return td.ones((BATCH, 1)) * x
    # error: Cannot multiply the elements of "32 1" and "n 1": the sizes 32 and n differ on axis -2  [shape]


def last_batch_fixed(x: Annotated[F32, "n 1"]) -> Annotated[F32, "n 1"]:
    return td.ones((x.shape[0], 1)) * x


def mixed_floats(x: Annotated[F64, "b h w c"], kernel: Annotated[F32, "3 3 c k"]) -> Annotated[F32, "b h w k"]:
    return td.nn.conv2d(x, kernel, padding="same")
    # error: Cannot apply conv2d to Float64 and Float32: dtypes are never promoted  [dtype]
    # note: Convert one of them, as in td.astype(x, td.Float64).


def mixed_floats_fixed(x: Annotated[F64, "b h w c"], kernel: Annotated[F32, "3 3 c k"]) -> Annotated[F32, "b h w k"]:
    return td.nn.conv2d(td.astype(x, td.Float32), kernel, padding="same")
