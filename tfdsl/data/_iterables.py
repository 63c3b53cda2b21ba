"""Batches that the user has made: a list, a function of the epoch, or a batched dataset."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from os import PathLike
from typing import Any

from tfdsl.core.trees.flatten import (
    LEAF_TYPES,
    TREES_HINT,
    field_names,
    flatten,
    paths,
    reject_hidden_arrays,
    unflatten,
)
from tfdsl.core.trees.opaque import is_array
from tfdsl.data._batches import Batches, dataset_blocks, make_batches, wrap_tensor
from tfdsl.data._blocks import Block, Share
from tfdsl.data._columns import count_rows
from tfdsl.data._fingerprints import hash_batch
from tfdsl.runtime.run import run
from tfdsl.shapes.errors import ShapeError

_ONE_PASS = (
    "An iterator gives its batches only once. Pass a list, or a function that takes the number of "
    "the epoch and returns its batches."
)


def _is_dataset(source: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(source, tf.data.Dataset)


def to_tensors(batch: Any) -> Any:
    """Convert the arrays of NumPy and TensorFlow in a batch."""
    tf, (leaves, structure) = sys.modules.get("tensorflow"), flatten(batch)
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, LEAF_TYPES):
            continue
        subject = f'Cannot use "{list(paths(structure, "batch"))[i]}"'
        if tf is not None and isinstance(leaf, tf.Tensor):
            leaves[i] = wrap_tensor(leaf)
        elif tf is not None and tf.is_tensor(leaf):
            raise TypeError(f"{subject}, which is a {type(leaf).__name__} and not a dense tensor")
        else:
            reject_hidden_arrays(subject, leaf, "Or leave it out of the batch.")
    if not any(isinstance(leaf, LEAF_TYPES) for leaf in leaves):
        raise TypeError(
            f"A batch must be a tree of tensors or arrays (got a {type(batch).__name__} with none "
            f"in it).\n{TREES_HINT}"
        )
    return run(unflatten(structure, leaves))


def _check_iterable(source: Any, subject: str) -> None:
    """Reject what Python can iterate over, but is far more likely to be examples than batches."""
    is_columns = isinstance(source, tuple) and bool(source) and all(map(is_array, source))
    is_tree = is_array(source) or isinstance(source, Mapping) or field_names(type(source))
    if is_columns or is_tree or isinstance(source, str | bytes | PathLike):
        advice = "To split examples into batches, use td.data.batches(examples, size)."
    elif not isinstance(source, Iterable):
        advice = "Pass a list, a batched tf.data.Dataset, or the result of td.data.batches."
    else:
        return
    raise TypeError(f"{subject} an iterable of batches (got {type(source).__name__}).\n{advice}")


def _rows_of_dataset(batch: Any, number: int) -> Any:
    batch = to_tensors(batch)
    try:
        count_rows(batch)
    except ShapeError as error:
        raise ShapeError(
            f"Item {number} of the data set is not a batch. {error.message}",
            "Batch it, or use td.data.from_dataset(dataset, Record, size).",
        ) from None
    return batch


def as_batches(source: Any, epochs: int) -> Batches[Any]:
    """Convert what `fit` was given, for a run that has `epochs` passes to make."""
    if isinstance(source, Batches):
        return source
    if _is_dataset(source):
        count = int(source.cardinality())
        blocks_of = dataset_blocks(source, lambda _: source, _rows_of_dataset, "")
        return make_batches(blocks_of, count if count > 0 else None, 0, [], dataset=source)
    is_function = callable(source) and not isinstance(source, Iterable)
    if not is_function:
        _check_iterable(source, "fit takes a function of the epoch, or")
    if isinstance(source, Iterator) and epochs > 1:
        raise TypeError(
            f"Cannot train for {epochs} epochs on a {type(source).__name__}.\n{_ONE_PASS}"
        )

    def blocks(epoch: int, share: Share, skip: int) -> Iterator[Block]:
        items, is_empty = source(epoch) if is_function else source, True
        if not _is_dataset(items):
            _check_iterable(items, "The function of the epoch must return")
        for batch in map(to_tensors, items):
            if share.workers > 1:
                count_rows(batch)
            is_empty = False
            yield share.cut(Block(batch, None))
        if is_empty:
            hint = f".\n{_ONE_PASS}" if isinstance(items, Iterator) else ""
            raise ValueError(f"The data set is empty in epoch {epoch + 1}{hint}")

    result = make_batches(blocks, _length(source), 0, [])
    result._hashes_batches = True
    if isinstance(source, list | tuple):
        result._digest_all = lambda: sum(int(hash_batch(to_tensors(x))[0]) for x in source)
    return result


def _length(source: Any) -> int | None:
    try:
        return len(source) if isinstance(source, Sized) else None
    except TypeError:
        # A loader may define `__len__` and still not know its length.
        return None
