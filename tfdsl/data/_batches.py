"""Batches of examples, in an order that depends only on a key and the number of the epoch."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np

from tfdsl import random, tree
from tfdsl.core.annotations.collect import tensor_fields
from tfdsl.core.forks import check_not_forked, leak_in_child
from tfdsl.core.ir.axis_rules import UNBATCHED
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import LoweringContext, define_op
from tfdsl.core.operands import data, from_host, is_host_leaf
from tfdsl.core.records import check_fields, checked_record
from tfdsl.core.tensor import AnyTensor, host_view
from tfdsl.core.trees.flatten import field_names, flatten, unflatten
from tfdsl.data._columns import count_rows, match_record_fields
from tfdsl.data._fingerprints import Fingerprints, hash_rows, unordered_digest, view_rows
from tfdsl.data._pipelines import has_fixed_order, skip_pass
from tfdsl.io._files import tf_error_reason
from tfdsl.ops.lowering.small_integers import gather_on_device
from tfdsl.random import Key
from tfdsl.raw_ops.quantized import BY_NAME
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.run import run
from tfdsl.shapes.binding import Subject

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Block(NamedTuple):
    """Batches of one size, which a compiled loop can take one after another."""

    examples: Any
    # The row indices into `examples` of each batch, or None if `examples` is a single batch.
    rows: AnyTensor | None

    @property
    def steps(self) -> int:
        return 1 if self.rows is None else self.rows.shape[0]

    @property
    def size(self) -> int:
        return len(tree.leaves(self.examples)[0]) if self.rows is None else self.rows.shape[1]


@define_op("batch", axes=UNBATCHED, xla=True, contextual=True)
def _batch(tf: Any, x: Any, rows: Any, number: Any, *, cx: LoweringContext) -> Any:
    chosen = tf.gather(rows, number)
    return tf.gather(x, chosen) if cx.xla else gather_on_device(tf, x, chosen)


def batch_of(examples: Any, rows: AnyTensor | None, number: AnyTensor) -> Any:
    """Gather one or several batches of a block. tfdsl made the indices, so none is checked."""
    if rows is None:
        return examples
    leading = (*number._shape, rows._shape[1])
    return tree.map(
        lambda x: apply(_batch, (x, rows, number), (*leading, *x._shape[1:]), x._dtype), examples
    )


class Batches(Generic[T_co]):
    """Batches of type `T`. `td.data.batches` and `td.data.from_dataset` make them."""

    __module__ = "tfdsl.data"

    # Maps an epoch's number to its blocks.
    _blocks: Callable[[int], Iterator[Block]]
    _count: int | None
    _size: int
    # All the examples, if they are in memory. The `rows` of a block are rows of these.
    _examples: Any
    # What determines the order, besides the data: the shuffle key and buffer size, where used.
    _shuffle: list[int]
    _dataset: Any

    def __init__(self, *args: NoReturn) -> None:
        raise TypeError("Batches cannot be called; make them with td.data.batches")

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        return hash_rows(self._examples)

    def _fingerprints_of(self, block: Block, first: int, count: int) -> Fingerprints:
        """The fingerprints of the examples in `count` batches of a block."""
        if block.rows is None:
            return (view_rows if self._examples is None else hash_rows)(block.examples)
        rows = host_view(block.rows)[first : first + count].ravel()
        return {path: column[rows] for path, column in self._fingerprints.items()}

    @cached_property
    def _whole_digest(self) -> int | None:
        return None if self._examples is None else unordered_digest(self._fingerprints)

    def _has_fixed_order(self) -> bool:
        return self._dataset is None or has_fixed_order(self._dataset)

    def epoch(self, number: int, /) -> Iterator[T_co]:
        """One pass over the examples. If they are shuffled, each `number` has its own order."""
        for block in self._blocks(number):
            for i in range(block.steps):
                yield run(batch_of(block.examples, block.rows, from_host(i)))

    def __iter__(self) -> Iterator[T_co]:
        """Iterate over epoch 0."""
        return self.epoch(0)

    def __len__(self) -> int:
        if self._count is None:
            raise TypeError("TensorFlow cannot tell the length of this data set")
        return self._count

    def __repr__(self) -> str:
        return f"<{'some' if self._count is None else self._count} batches of {self._size}>"


def _make_batches(
    blocks: Callable[[int], Iterator[Block]],
    count: int | None,
    size: int,
    shuffle: list[int],
    *,
    examples: Any = None,
    dataset: Any = None,
) -> Batches[Any]:
    result: Batches[Any] = object.__new__(Batches)
    result._blocks, result._count, result._size, result._shuffle = blocks, count, size, shuffle
    result._examples, result._dataset = examples, dataset
    return result


def _check_options(size: int, key: Key | None) -> None:
    if not isinstance(size, int | np.integer) or size < 1:
        raise ValueError(f"The size of a batch must be a positive int (got {size!r})")
    if key is not None and not isinstance(key, Key):
        raise TypeError(f"shuffle must be a key, such as td.random.key(0), or None (got {key!r})")


def _empty_error(size: int, drop_last: bool) -> ValueError:
    fewer = f", or has fewer than the {size} examples of one batch" if drop_last else ""
    return ValueError(f"The data set is empty{fewer}")


def batches(
    examples: T, size: int, /, *, shuffle: Key | None = None, drop_last: bool = False
) -> Batches[T]:
    """Split the rows of a tree into batches of `size`. The data stays on the device.

    With a key for `shuffle`, each epoch has its own order. `drop_last` drops a short last batch.
    Static values are copied into each batch unchanged, so convert a list of labels to a tensor.

    >>> [x.numpy() for x in td.data.batches(td.arange(5), 2)]
    [array([0, 1], dtype=int32), array([2, 3], dtype=int32), array([4], dtype=int32)]
    """
    _check_options(size, shuffle)
    leaves, structure = flatten(examples)
    # A NumPy scalar has no rows, so it goes into each batch as a number does.
    leaves = [x.item() if isinstance(x, np.generic) and is_host_leaf(x) else x for x in leaves]
    examples = run(unflatten(structure, leaves))
    length = count_rows(examples)
    if field_names(type(examples)):
        check_fields(examples, Subject('The data set "examples"'))
    full, remainder = divmod(length, size)
    count = full + bool(remainder and not drop_last)
    if not count:
        raise _empty_error(size, drop_last)

    def blocks(epoch: int) -> Iterator[Block]:
        order = np.arange(length, dtype=np.int32)
        if shuffle is not None:
            order = random.permutation(random.fold_in(shuffle, epoch), length).numpy()
        if full:
            yield Block(examples, from_host(order[: full * size].reshape(full, size)))
        if count > full:
            last = batch_of(examples, from_host(order[None, -remainder:]), from_host(0))
            yield Block(run(last), None)

    seed = [int(shuffle.bits)] if shuffle else []
    return _make_batches(blocks, count, size, seed, examples=examples)


def _to_record(cls: type, names: list[str], batch: Any, number: int) -> Any:
    subject = Subject(f'Batch {number} of "{cls.__name__}"')
    columns = match_record_fields(batch, names).items()
    fields = {name: data(x, tuple(x.shape), BY_NAME[x.dtype.name]) for name, x in columns}
    return checked_record(cls, fields, subject)


def from_dataset(
    dataset: Any,
    record: type[T],
    size: int,
    /,
    *,
    shuffle: Key | None = None,
    buffer: int = 10_000,
    drop_last: bool = False,
) -> Batches[T]:
    """Prefetched batches from a `tf.data.Dataset` of single examples, each checked as a `record`.

    An example is a dict with the record's fields, a tuple of them in order, or a mix such as
    `(features, label)`: a name goes to its field, and the rest fill the other fields in order.
    `shuffle` and `drop_last` are as for `batches`. Shuffling draws from the next `buffer` examples.

    >>> import tensorflow as tf
    >>> @frozen
    ... class Numbers:
    ...     values: Annotated[td.I64, "n"]
    >>> [batch.values.shape for batch in td.data.from_dataset(tf.data.Dataset.range(5), Numbers, 3)]
    [(3,), (2,)]
    """
    _check_options(size, shuffle)
    tf, names = tensorflow(), list(tensor_fields(record))
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"from_dataset takes a tf.data.Dataset (got {type(dataset).__name__})")
    for name, spec in match_record_fields(dataset.element_spec, names).items():
        if not isinstance(spec, tf.TensorSpec):
            raise TypeError(f'"{name}" in the data set must be a dense tensor (got {spec})')
    count, passes = int(dataset.batch(size, drop_last).cardinality()), 0
    if not count:
        raise _empty_error(size, drop_last)

    def blocks(epoch: int) -> Iterator[Block]:
        check_not_forked()
        nonlocal passes
        # In a resumed run, advance the data set's own shuffles past the epochs that are done.
        for _ in range(epoch - passes):
            skip_pass(dataset)
        source, number, passes = dataset, -1, max(passes, epoch) + 1
        if shuffle is not None:
            source = dataset.shuffle(buffer, int(random.fold_in(shuffle, epoch).bits), False)
        try:
            iterator = leak_in_child(iter(source.batch(size, drop_last).prefetch(2)))
            for number, batch in enumerate(iterator):
                yield Block(_to_record(record, names, batch, number), None)
                check_not_forked()
        except tf.errors.OpError as error:
            raise RunError(
                f"Batch {number + 1} of the data set failed: {tf_error_reason(error)}"
            ) from None
        if number < 0:
            raise _empty_error(size, drop_last)

    order = [int(shuffle.bits), int(buffer)] if shuffle else []
    return _make_batches(blocks, count if count > 0 else None, size, order, dataset=dataset)
